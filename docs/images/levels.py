"""Draw levels.jpg: python docs/images/levels.py"""

from pathlib import Path

import timm
from PIL import Image, ImageDraw, ImageOps

from xtra_timm import PartPredictor

DOCS, SIDE, TOP = Path(__file__).parents[1], 220, 28
PHOTOS = ("astronaut", "cat")

model = timm.create_model("xtra_vit_base_patch16", pretrained=True)
sheet = Image.new("RGB", (4 * SIDE, TOP + len(PHOTOS) * SIDE), "white")
for row, name in enumerate(PHOTOS):
    photo = ImageOps.fit(Image.open(DOCS / "photos" / f"{name}.jpg").convert("RGB"), (448, 448))
    for column, factors in enumerate((None, 8, 16, 32)):
        cell = PartPredictor(model, factors=factors)(photo).overlay() if factors else photo
        sheet.paste(
            cell.resize((SIDE - 4, SIDE - 4), Image.Resampling.LANCZOS), (column * SIDE + 2, TOP + row * SIDE + 2)
        )
        title = f"{factors} factors" if factors else "Photo"
        ImageDraw.Draw(sheet).text(((column + 0.5) * SIDE, TOP / 2), title, "black", anchor="mm", font_size=17)
sheet.save(DOCS / "images" / "levels.jpg", quality=90)
