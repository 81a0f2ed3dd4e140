"""Pictures whose objects are known without labels, because we put them there.

The objects are the base model's own cut-outs from unlabelled photos.
"""

import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image, ImageFilter, ImageOps
from scipy import ndimage
from tqdm import tqdm

from xtra_timm.cache import ContextCache
from xtra_timm.io.pictures import load_picture
from xtra_timm.parts.levels import Levels

CUTTER, CUTTER_SIZE = "xtra_vit_base_patch16.dinov2_v3", 224
UNKNOWN = 255  # in a collage's numbers: an object that came with the ground
SHAPES = ((288, 288), (256, 352), (256, 384), (352, 256), (384, 256), (384, 288), (448, 320))
NEIGHBOURS = 8


class Photo(NamedTuple):
    path: Path
    mask: np.ndarray  # [H, W], of all that the model takes for an object
    look: torch.Tensor  # [D]: the object's mean patch
    is_lone: bool  # the mask is one sure piece, which the frame cuts at most at the bottom

    def cut_out(self) -> Image.Image:
        """RGBA. The edge is drawn in a little, as the model's masks have a rim."""
        alpha = Image.fromarray(self.mask).convert("L").filter(ImageFilter.GaussianBlur(2))
        alpha = alpha.point(lambda value: min(255, max(0, 3 * (value - 150))))
        return Image.merge("RGBA", [*load_picture(self.path).split(), alpha]).crop(alpha.getbbox())


class Collage(NamedTuple):
    picture: Image.Image
    numbers: Image.Image  # each pixel's object, or 0

    def paste(self, piece: Image.Image, x: float, y: float, number: int) -> None:
        corner, alpha = (round(x - piece.width / 2), round(y - piece.height / 2)), piece.getchannel("A")
        self.picture.paste(piece, corner, alpha)
        self.numbers.paste(number, corner, alpha.point(lambda value: 255 * (value > 127)))


def _is_lone(mask: np.ndarray, doubt: float) -> bool:
    if not 0.06 < mask.mean() < 0.65 or ndimage.label(mask)[1] > 1:
        return False
    on_frame = max(mask[0].mean(), mask[:, 0].mean(), mask[:, -1].mean())
    return bool(on_frame < 0.2 and doubt < 0.5)


@torch.no_grad()
def survey(paths: Sequence[Path], cache: Path) -> list[Photo]:
    model = timm.create_model(CUTTER, pretrained=True).eval()
    features, photos = ContextCache(cache, model, CUTTER_SIZE), []
    for path in tqdm(paths, "Cut-outs", mininterval=20):
        picture, (patches, stream) = load_picture(path), features.context(path)
        levels = Levels.decode(model, patches, stream, picture)
        mask = levels.labels(-1, picture.size) > 0
        margin = (levels.scores[0][1:].sum(dim=0) / levels.scores[0][0]).log().flatten()
        doubt = float((margin.abs() < 1).sum() / (margin > 0).sum().clamp(min=1))
        look = F.normalize(margin.sigmoid() ** 2 @ patches.flatten(0, 2), dim=0)
        photos.append(Photo(path, mask, look, _is_lone(mask, doubt)))
    return photos


def _sized(piece: Image.Image, side: float, angle: float, rng: random.Random) -> Image.Image:
    """With `side` as the root of its box's area, and mirrored half of the time."""
    scale = side / math.sqrt(piece.width * piece.height)
    piece = piece.resize((max(4, round(piece.width * scale)), max(4, round(piece.height * scale))))
    return (ImageOps.mirror(piece) if rng.random() < 0.5 else piece).rotate(angle, Image.Resampling.BICUBIC, True)


class Studio:
    """Makes the same collage whenever it is given the same seed."""

    def __init__(self, photos: Sequence[Photo]) -> None:
        self.lone = [photo for photo in photos if photo.is_lone]
        self.grounds = [photo for photo in photos if photo.mask.mean() < 0.3]
        looks = torch.stack([photo.look for photo in self.lone])
        self.alike = (looks @ looks.T).topk(min(NEIGHBOURS, len(looks))).indices.tolist()  # itself first

    def __call__(self, seed: int) -> Collage:
        rng = random.Random(seed)
        (make,) = rng.choices([self.crowd, self.close_up, self.tray], [0.65, 0.2, 0.15])
        return make(rng.choice(SHAPES), rng)

    def _ground(self, size: tuple[int, int], rng: random.Random) -> Collage:
        """The emptiest of many crops of photos."""
        crops = []
        for photo in rng.choices(self.grounds, k=30):
            height, width = photo.mask.shape
            scale = rng.uniform(0.45, 0.8) * min(width / size[0], height / size[1])
            left, top = rng.choice([0, width - scale * size[0]]), rng.choice([0, height - scale * size[1]])
            box = left, top, min(width, left + scale * size[0]), min(height, top + scale * size[1])
            numbers = Image.fromarray(photo.mask).convert("L").resize(size, Image.Resampling.NEAREST, box)
            crops.append((np.mean(numbers), photo.path, box, numbers))
        _, path, box, numbers = min(crops, key=lambda crop: crop[0])
        return Collage(load_picture(path).resize(size, box=box), numbers)

    def _plain(self, size: tuple[int, int], rng: random.Random) -> Collage:
        grey = rng.choice([rng.randint(190, 255), rng.randint(20, 255)])
        colour = tuple(min(255, grey + rng.randint(-15, 15)) for _ in range(3))
        return Collage(Image.new("RGB", size, colour), Image.new("L", size))

    def crowd(self, size: tuple[int, int], rng: random.Random) -> Collage:
        """Objects that touch and overlap, mostly of like kinds."""
        collage, count, first = self._ground(size, rng), rng.randint(2, 5), rng.randrange(len(self.lone))
        usual = min(size) * rng.uniform(0.45, 1.2) / count**0.35
        x, y = (side * rng.uniform(0.2, 0.8) for side in size)
        for number in range(1, count + 1):
            index = rng.choice(self.alike[first]) if rng.random() < 0.7 else rng.randrange(len(self.lone))
            photo = self.lone[first if rng.random() < 0.2 else index]
            piece = _sized(photo.cut_out(), usual * rng.uniform(0.65, 1.3), rng.gauss(0, 5), rng)
            is_cut = photo.mask[-1].mean() > 0.2
            collage.paste(piece, x, max(y, size[1] + 8 - piece.height / 2) if is_cut else y, number)
            x += rng.choice([-1, 1]) * rng.uniform(0.4, 0.9) * piece.width
            y += rng.gauss(0, 0.3) * piece.height
            if not (0.08 < x / size[0] < 0.92 and 0.15 < y / size[1] < 0.9):
                x, y = (side * rng.uniform(0.1, 0.9) for side in size)
        return collage

    def pile(self, seed: int) -> Collage:
        """One object on top of one of another kind, as a rider is. Otherwise all that is stacked would seem one."""
        rng = random.Random(seed)
        size = rng.choice(SHAPES)
        collage, side = self._ground(size, rng), min(size) * rng.uniform(0.45, 0.8)
        pieces = [_sized(rng.choice(self.lone).cut_out(), side * share, 0, rng) for share in (1, rng.uniform(0.4, 0.9))]
        x, y = size[0] * rng.uniform(0.35, 0.65), size[1] * rng.uniform(0.55, 0.7)
        places = [(x, y), (x + rng.gauss(0, 0.15) * side, y - rng.uniform(0.2, 0.6) * pieces[0].height)]
        for index in rng.sample([0, 1], 2):
            collage.paste(pieces[index], *places[index], index + 1)
        return collage

    def close_up(self, size: tuple[int, int], rng: random.Random) -> Collage:
        """One object that fills the frame, as a specimen or a face does: in its own photo, or on another ground."""
        photo = rng.choice(self.lone)
        if rng.random() < 0.3:
            collage = rng.choice([self._ground, self._plain])(size, rng)
            turned = photo.cut_out().rotate(rng.choice([0, 90, rng.uniform(0, 360)]), expand=True)
            collage.paste(ImageOps.contain(turned, size), size[0] / 2, size[1] / 2, 1)
            return collage
        y, x = photo.mask.nonzero()
        row = rng.choice([np.median(y), np.quantile(y, 0.25)])
        half = rng.uniform(0.3, 0.6) * math.sqrt(np.ptp(x) * np.ptp(y) / (size[0] * size[1])) * np.array(size)
        centre = np.array([np.median(x[np.abs(y - row) < 10]), row])
        box = (*np.maximum(centre - half, 0).tolist(), *np.minimum(centre + half, photo.mask.shape[::-1]).tolist())
        numbers = Image.fromarray(photo.mask.astype(np.uint8)).resize(size, Image.Resampling.NEAREST, box)
        return Collage(load_picture(photo.path).resize(size, box=box), numbers)

    def tray(self, size: tuple[int, int], rng: random.Random) -> Collage:
        """Small objects of one kind, in rows."""
        collage, first = rng.choice([self._ground, self._plain, self._plain])(size, rng), rng.randrange(len(self.lone))
        pitch, spin = rng.uniform(45, 100), rng.choice([10, 180])
        columns, rows = (int(side // pitch) for side in size)
        for number in range(columns * rows):
            if rng.random() < 0.85:
                piece = self.lone[rng.choice(self.alike[first])].cut_out()
                side = pitch * rng.uniform(0.5, 1.0) * math.sqrt(min(piece.size) / max(piece.size))
                x = (number % columns + rng.gauss(0.5, 0.07)) * size[0] / columns
                y = (number // columns + rng.gauss(0.5, 0.07)) * size[1] / rows
                collage.paste(_sized(piece, side, rng.uniform(-spin, spin), rng), x, y, number + 1)
        return collage
