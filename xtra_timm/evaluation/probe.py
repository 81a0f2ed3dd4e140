"""A look at a model while it pretrains: a nearest-neighbour score, and a sheet of overlays."""

import dataclasses
import tempfile
from collections.abc import Sequence

import torch
from PIL import Image, ImageOps

from ..annotations.layouts import read_dataset
from ..annotations.sample import AnnotatedSet, Sample, check_classes
from ..io.pictures import load_picture
from ..io.preprocess import Preprocess
from ..io.progress import in_threads
from ..models.xtra_vit import XtraVisionTransformer
from ..parts.colours import overlay
from ..parts.levels import Levels
from ..training.pretrain import SHEET_PICTURES, PretrainSettings
from ..training.report import Findings
from .knn import evaluate_knn

TILE = 192


def _spread(samples: Sequence[Sample], limit: int) -> list[Sample]:
    count = min(limit, len(samples))
    return [samples[i * len(samples) // count] for i in range(count)]


def _read_probe_set(root: str, limit: int) -> AnnotatedSet:
    """Checked now, so that a bad picture does not end the run hours later."""
    data = read_dataset(root)
    check_classes(data)
    data = dataclasses.replace(data, train=_spread(data.train, limit), test=_spread(data.test, limit))
    in_threads(lambda sample: load_picture(sample.path).size, [*data.train, *data.test], "Checking probe pictures")
    return data


@torch.no_grad()
def overlay_sheet(vit: XtraVisionTransformer, pictures: Sequence[Image.Image], size: int) -> Image.Image:
    """A row of the square pictures, read at `size`, and then a row for each level of their parts, coarsest first."""
    preprocess, rows = Preprocess.for_model(vit, size), 1 + len(vit.level_sizes)
    sheet = Image.new("RGB", (TILE * len(pictures), TILE * rows))
    for column, picture in enumerate(pictures):
        tile = picture.resize((TILE, TILE))
        _, patches, stream = vit.forward_backbone(preprocess.whole(picture)[None].to(vit.factor_token))
        levels = Levels.decode(vit, patches, stream, tile)
        tinted = [overlay(tile, levels.labels(level, tile.size)) for level in range(rows - 1)]
        for row, image in enumerate([tile, *reversed(tinted)]):
            sheet.paste(image, (TILE * column, TILE * row))
    return sheet


class TrainingProbe:
    """Looks every `probe_epochs`, and after the last. The sheet shows the probe's pictures, or else `samples`."""

    def __init__(self, settings: PretrainSettings, samples: list[Image.Image]) -> None:
        self.size, self.every, self.data = settings.size, settings.probe_epochs, None
        if settings.probe is not None:
            self.data = _read_probe_set(settings.probe, settings.probe_pictures)
            samples = [load_picture(sample.path) for sample in _spread(self.data.test, SHEET_PICTURES)]
        self.pictures = [ImageOps.fit(picture, (max(TILE, self.size),) * 2) for picture in samples]

    def __call__(self, vit: XtraVisionTransformer, epoch: int, is_last: bool) -> Findings:
        if not self.every or not (is_last or (epoch + 1) % self.every == 0):
            return Findings({}, None)
        scores = {}
        vit.eval()
        if self.data is not None:
            with tempfile.TemporaryDirectory() as cache:  # no later call has these weights
                knn = evaluate_knn(vit, self.data, self.size, device=vit.factor_token.device, cache=cache)
            scores["knn_top1"] = knn["top1"]
        return Findings(scores, overlay_sheet(vit, self.pictures, self.size) if self.pictures else None)
