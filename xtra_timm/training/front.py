"""Training on a CPU: the frozen blocks, which are most of the work, see each picture once."""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from ..data.augment import dino_view
from ..data.training_sets import SkippingDataset
from ..io.manifest import digest
from ..io.pictures import content_hash, load_picture
from ..io.preprocess import Preprocess
from ..io.progress import progress
from ..models.features import Entry, Store, cache_folder
from ..models.fingerprint import fingerprint
from ..models.xtra_vit import XtraVisionTransformer
from .teacher import FrozenTeacher

STRIDE = 2  # a step takes every second row and column of the patches


def front_key(vit: XtraVisionTransformer, preprocess: Preprocess) -> str:
    """Models share it unless they differ before the factor tokens enter."""
    blocks = (f"blocks.{i}." for i in range(vit.stream_start))
    front = ("cls_token", "reg_token", "pos_embed", "patch_embed.", "norm_pre.", *blocks)
    return f"{preprocess.size}-{digest([fingerprint(vit, lambda name: name.startswith(front)), preprocess])}"


class FrontCache(SkippingDataset):
    """For each picture, the sequence where the factor tokens enter, and the teacher's vector.

    The student sees the whole picture, as a square. The teacher sees one of DINO's views, which stays the same.
    """

    def __init__(self, paths: Sequence[Path], vit: XtraVisionTransformer, size: int, teacher: FrozenTeacher) -> None:
        super().__init__(len(paths))
        self.paths, self.vit, self.teacher = paths, vit, teacher
        self.preprocess, self.store = Preprocess.for_model(vit, size), Store(cache_folder())
        self.key = f"squares-{front_key(vit, self.preprocess)}"
        self.taught: dict[int, Tensor] = {}
        for index in progress(range(len(paths)), "Features"):
            self[index]

    def _front(self, path: Path) -> Entry:
        square = load_picture(path).resize((self.preprocess.size,) * 2, Image.Resampling.BICUBIC)
        pixels = self.preprocess.normalize(square)[None].to(self.vit.factor_token)
        was_training = self.vit.training
        sequence = self.vit.eval().run_front(pixels)[0].half()
        self.vit.train(was_training)
        return {"sequence": sequence}

    def _teach(self, path: Path, seed: int) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            view = dino_view(self.preprocess.size, blur=0.1, solarize=0.0)(load_picture(path))
        return self.teacher(self.preprocess.normalize(view)[None].to(self.vit.factor_token))[0].cpu()

    def read(self, index: int) -> tuple[Tensor, Tensor]:
        path = self.paths[index]
        sequence = self.store.get(f"{self.key}/{content_hash(path)[:32]}", lambda: self._front(path))["sequence"]
        if index not in self.taught:
            self.taught[index] = self._teach(path, seed=index)
        lead, side = self.vit.num_lead_tokens, self.preprocess.size // self.preprocess.patch
        kept = max(1, side // STRIDE)
        y, x = torch.randint(side - STRIDE * (kept - 1), (2,)).tolist()
        patches = sequence[lead:].unflatten(0, (side, side))[y::STRIDE, x::STRIDE][:kept, :kept]
        return torch.cat([sequence[:lead], patches.flatten(0, 1)]).float(), self.taught[index]
