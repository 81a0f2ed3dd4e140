"""Draw levels.jpg: python docs/images/levels.py"""

from pathlib import Path

import timm
from PIL import Image, ImageDraw, ImageOps

from xtra_timm import PartPredictor

DOCS, SIDE, TOP = Path(__file__).parents[1], 300, 28
PHOTOS = ("astronaut", "cameraman")
COLUMNS = {"Photo": None, "Names": {"names": True}, "8 factors": {}, "32 factors": {"factors": 32}}

model = timm.create_model("xtra_vit_small_patch16", pretrained=True)
sheet = Image.new("RGB", (4 * SIDE, TOP + len(PHOTOS) * SIDE), "white")
for row, name in enumerate(PHOTOS):
    photo = ImageOps.fit(Image.open(DOCS / "photos" / f"{name}.jpg").convert("RGB"), (448, 448))
    for column, (title, options) in enumerate(COLUMNS.items()):
        cell = photo if options is None else PartPredictor(model, **options)(photo).overlay()
        sheet.paste(
            cell.resize((SIDE - 4, SIDE - 4), Image.Resampling.LANCZOS), (column * SIDE + 2, TOP + row * SIDE + 2)
        )
        ImageDraw.Draw(sheet).text(((column + 0.5) * SIDE, TOP / 2), title, "black", anchor="mm", font_size=17)
sheet.save(DOCS / "images" / "levels.jpg", quality=85)
