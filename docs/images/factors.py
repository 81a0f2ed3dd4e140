"""Draw factors.jpg, our version of the paper's Figs. 7 to 9.

python docs/images/factors.py [PHOTO ... -o SHEET]
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from xtra_timm import PartPredictor

DOCS, WIDTH, TOP = Path(__file__).parents[1], 150, 24


def bundled() -> list[Image.Image]:
    """Two scenes of two objects each, an animal, and another object."""
    photos = {
        path.stem: ImageOps.fit(Image.open(path).convert("RGB"), (448, 448)) for path in (DOCS / "photos").glob("*.jpg")
    }
    pairs = [(photos["astronaut"], photos["cameraman"]), (photos["cat"], ImageOps.mirror(photos["cat"]))]
    return [Image.fromarray(np.hstack(pair)) for pair in pairs] + [photos["cat"], photos["coffee"]]


def row(photo: Image.Image, predictor: PartPredictor) -> np.ndarray:
    """The overlay, and then the photo as bright as each factor's map."""
    parts, size = predictor(photo), (WIDTH, round(WIDTH * photo.height / photo.width))
    small, cells = np.asarray(photo.resize(size)), [np.asarray(parts.overlay().resize(size))]
    sharpened = parts.maps**2.5 / (parts.maps**2.5).sum(axis=0)
    for plane in sharpened:
        weight = np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR))
        cells.append((small * (0.12 + 0.88 * weight[..., None])).astype(np.uint8))
    return np.hstack([np.pad(cell, ((2, 2), (2, 2), (0, 0)), constant_values=255) for cell in cells])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos", nargs="*")
parser.add_argument("-o", "--output", default=DOCS / "images" / "factors.jpg")
args = parser.parse_args()
predictor = PartPredictor("xtra_vit_base_patch16_joint")
rows = np.vstack([row(photo, predictor) for photo in [Image.open(p).convert("RGB") for p in args.photos] or bundled()])
sheet = ImageOps.expand(Image.fromarray(rows), (0, TOP, 0, 0), "white")
for column, title in enumerate(["Labels", *(f"Factor {k}" for k in range(8))]):
    ImageDraw.Draw(sheet).text(((column + 0.5) * (WIDTH + 4), TOP / 2), title, "black", anchor="mm", font_size=16)
sheet.save(args.output, quality=88)
