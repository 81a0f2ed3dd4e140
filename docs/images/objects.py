"""Draw objects.jpg: python docs/images/objects.py"""

import csv
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from xtra_timm.cli import main

DOCS, HEIGHT = Path(__file__).parents[1], 380
SAUCER = (0.125, 0.04, 0.8, 0.975)  # its box in the photo, as fractions

with tempfile.TemporaryDirectory() as name:
    folder, scene = Path(name), Image.new("RGB", (600, 400))
    for left, photo in ((0, "cameraman"), (300, "astronaut")):
        scene.paste(ImageOps.fit(Image.open(DOCS / "photos" / f"{photo}.jpg"), (300, 400)), (left, 0))
    scene.save(folder / "scene.png")
    tray, cup = Image.new("RGB", (1500, 1100), "white"), Image.open(DOCS / "photos" / "coffee.jpg")
    saucer = Image.new("L", cup.size)
    ImageDraw.Draw(saucer).ellipse(np.multiply(SAUCER, cup.size * 2).tolist(), 255)
    cup.putalpha(saucer)
    for i, side in enumerate((420, 330, 480, 360, 450, 300)):
        piece = ImageOps.contain(cup, (side, side)).rotate(12 * i - 30, expand=True)
        tray.paste(piece, (260 + 490 * (i % 3) - piece.width // 2, 290 + 520 * (i // 3) - piece.height // 2), piece)
    tray.save(folder / "tray.png")
    main(["parts", name, "-o", f"{name}/out", "--csv"])
    shown = [Image.open(folder / "out" / f"{stem}.overlay.jpg") for stem in ("scene", "tray")]
    shown = [picture.resize((picture.width * HEIGHT // picture.height, HEIGHT)) for picture in shown]
    with (folder / "out" / "objects.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["picture"] == "tray.png" and not row["part"]]

sheet, left = Image.new("RGB", (sum(picture.width + 8 for picture in shown) + 240, HEIGHT), "white"), 0
for picture in shown:
    sheet.paste(picture, (left, 0))
    left += picture.width + 8
for i, column in enumerate(("object", "area", "length", "width")):
    lines = [column, *(f"{float(row[column]):.0f}" for row in rows)]
    ImageDraw.Draw(sheet).multiline_text((left + 60 * i, 2), "\n".join(lines), "black", font_size=13, spacing=8)
sheet.save(DOCS / "images" / "objects.jpg", quality=90)
