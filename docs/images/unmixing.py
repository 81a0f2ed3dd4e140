"""Draw unmixing.png: the labels of eight pictures at four moments of one run of `unmix_cpu`, without the photos.

python docs/images/unmixing.py PICTURES
"""

import sys
import tempfile
from pathlib import Path
from unittest import mock

from PIL import Image, ImageDraw, ImageOps

from xtra_timm import PartPredictor
from xtra_timm.cli import main
from xtra_timm.io.discovery import pictures_in
from xtra_timm.io.pictures import load_picture
from xtra_timm.training.loop import Trainer

STEPS, TILE, MARGIN = (0, 25, 100, 499), 128, 72

paths = pictures_in(Path(sys.argv[1]))
pictures = [ImageOps.fit(load_picture(path), (288, 288)) for path in paths[7 :: len(paths) // 8][:8]]
sheet, take_step = Image.new("RGB", (MARGIN + TILE * len(pictures), TILE * len(STEPS))), Trainer._step


def draw_and_step(trainer: Trainer, batches: object) -> float:
    if trainer.step in STEPS:
        top, vit = TILE * STEPS.index(trainer.step), trainer.task.get_eval_model()
        ImageDraw.Draw(sheet).text((6, top + TILE // 2), f"step {trainer.step}", "white", font_size=14)
        for column, parts in enumerate(PartPredictor(vit, 288, "cpu")(pictures)):
            sheet.paste(parts.label_image().convert("RGB").resize((TILE, TILE)), (MARGIN + TILE * column, top))
        vit.train()
    return take_step(trainer, batches)


with tempfile.TemporaryDirectory() as run, mock.patch.object(Trainer, "_step", draw_and_step):
    assert main(["pretrain", sys.argv[1], "-o", run, "--config", "unmix_cpu", "--device", "cpu"]) == 0
sheet.quantize(64).save(Path(__file__).with_suffix(".png"), optimize=True)
