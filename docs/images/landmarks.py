"""Draw landmarks.jpg: python docs/images/landmarks.py"""

import sys
import tempfile
from pathlib import Path

from PIL import Image

from xtra_timm.parts import PartPredictor, fit_landmarks

DOCS, SIZE = Path(__file__).parents[1], (480, 360)
sys.path.append(str(DOCS.parent / "tests" / "support"))
from creatures import NAMES, scene  # noqa: E402

with tempfile.TemporaryDirectory() as name:
    folder, (picture, (points,)) = Path(name), scene([(230 + 180j, 10)], SIZE, 2)
    picture.save(folder / "a.png")
    heads, cells = (f"{name}_x,{name}_y" for name in NAMES), (f"{at.real},{at.imag}" for at in points)
    (folder / "points.csv").write_text(f"file,{','.join(heads)}\na.png,{','.join(cells)}")
    model = fit_landmarks(folder / "a.png", folder / "points.csv", y_from="top", sheet=folder / "sheet.png")
    sheet = Image.new("RGB", (2 * SIZE[0] + 8, SIZE[1]), "white")
    sheet.paste(Image.open(folder / "sheet.png").crop((0, 0, *SIZE)))
others = scene([(110 + 120j, 70), (350 + 90j, 200), (280 + 260j, 330)], SIZE, 1.5)[0]
sheet.paste(PartPredictor(model)(others).overlay(), (SIZE[0] + 8, 0))
sheet.save(DOCS / "images" / "landmarks.jpg", quality=88)
