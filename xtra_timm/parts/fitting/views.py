"""A second view of a picture, cropped and mirrored, and where its patches lie in the first."""

import random
import zlib

import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from ...io.preprocess import Preprocess
from ...models.features import Entry, FeatureCache, Store
from ...models.xtra_vit import XtraVisionTransformer


def view_cache(store: Store, model: XtraVisionTransformer, size: int) -> FeatureCache:
    """Entries hold "patches" `[h, w, D]` and their "places" `[h, w, 2]`, as x and y from -1 to 1 in the picture."""
    preprocess = Preprocess.for_model(model, size)

    def compute(picture: Image.Image) -> Entry:
        rng = random.Random(zlib.crc32(picture.resize((8, 8)).tobytes()))  # one crop for each picture, so it caches
        side = rng.uniform(0.55, 0.8)
        left, top = rng.uniform(0, 1 - side), rng.uniform(0, 1 - side)
        width, height = picture.size
        columns, rows = preprocess.grid(width, height)
        box = (left * width, top * height, (left + side) * width, (top + side) * height)
        view = picture.resize((columns * preprocess.patch, rows * preprocess.patch), Image.Resampling.BICUBIC, box=box)
        patches = model.forward_patches(preprocess.normalize(ImageOps.mirror(view))[None].to(model.factor_token))[1]
        x = left + side * (1 - (torch.arange(columns) + 0.5) / columns)
        y = top + side * (torch.arange(rows) + 0.5) / rows
        return {"patches": patches[0].half(), "places": torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=2) * 2 - 1}

    return FeatureCache(store, "views", model, preprocess, compute)


def sample_at(planes: Tensor, places: Tensor) -> Tensor:
    """The values `[n, C]` of `planes` `[C, h, w]` at a view's places."""
    values = F.grid_sample(planes[None], places[None].to(planes), padding_mode="border", align_corners=False)
    return values[0].flatten(1).T
