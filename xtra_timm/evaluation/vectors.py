"""One vector for each picture, computed in batches and cached in shards."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..annotations.sample import AnnotatedSet
from ..cache import Store, Tensors, cache_folder, cache_key
from ..data.augment import dino_view
from ..errors import UnreadablePicture, XtraError
from ..io.device import resolve_device
from ..io.pictures import load_picture
from ..io.preprocess import Preprocess, check_square
from ..io.progress import progress
from ..models.loading import Family, ModelSource, open_model

FEATURES = ("backbone", "factors", "both")
SHARD = 256
BATCH = 16


def check_features(features: str, has_factors: bool) -> None:
    if features not in FEATURES:
        raise XtraError(f"features is one of {', '.join(FEATURES)}; got {features!r}.")
    if features != "backbone" and not has_factors:
        raise XtraError("This model has no factors, so only --features backbone applies.")


def _identity(path: Path) -> bytes:
    """Size and times stand in for a hash, so that a warm cache does not read a large data set again."""
    try:
        stat = path.stat()
    except OSError as error:
        raise UnreadablePicture(f"Cannot read {path}: {error.strerror}.") from error
    return os.fsencode(f"{path.resolve()} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}\n")


class Embedder:
    """Unit-length vectors: CLS ("backbone"), the factor tokens end to end ("factors"), or both with equal weight."""

    def __init__(
        self,
        model: ModelSource,
        size: int,
        features: str,
        device: str | torch.device | None,
        cache: str | os.PathLike[str] | None,
    ) -> None:
        opened = open_model(model)
        self.model, self.has_factors = opened.as_vit(), opened.family is Family.XTRA
        check_features(features, self.has_factors)
        self.device, self.features = resolve_device(device), features
        self.model.to(self.device).eval()
        self.preprocess = Preprocess.for_model(self.model, size)
        check_square(size, self.preprocess.patch)
        key = cache_key(self.model, self.preprocess, backbone_only=not self.has_factors)
        self.store = Store(cache_folder(cache) / f"vectors-{key}")

    def _view(self, view: str) -> Callable[[Image.Image], Tensor]:
        if view == "centre":
            return lambda picture: self.preprocess.centre(picture, crop_pct=0.875)
        side = round(self.preprocess.size / self.preprocess.patch) * self.preprocess.patch
        augment = dino_view(side, 1.0, 0.0) if view == "first" else dino_view(side, 0.1, 0.2)
        return lambda picture: self.preprocess.normalize(augment(picture))

    @torch.no_grad()
    def _compute(self, paths: Sequence[Path], view: str, start: int) -> Tensors:
        transform, batches = self._view(view), []
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool, torch.random.fork_rng(devices=[]):
            torch.manual_seed(2 * start + (view == "second"))
            for i in range(0, len(paths), BATCH):
                x = torch.stack([transform(picture) for picture in pool.map(load_picture, paths[i : i + BATCH])])
                x = x.to(self.model.factor_token)
                if self.has_factors:
                    out = self.model.forward_factors(x)
                    batches.append({"backbone": out.cls.clone(), "factors": out.factors.flatten(1)})
                else:
                    batches.append({"backbone": self.model.forward_patches(x)[0].clone()})
        return {key: F.normalize(torch.cat([b[key] for b in batches]).float(), dim=1).half() for key in batches[0]}

    def __call__(self, paths: Sequence[Path], view: str = "centre") -> Tensor:
        """`[n, width]` in half precision. The view is the "centre" crop, or DINO's "first" or "second"."""
        keys = ("backbone", "factors") if self.features == "both" else (self.features,)
        width = sum(self.model.embed_dim * (1 if key == "backbone" else self.model.num_factors) for key in keys)
        vectors = torch.empty(len(paths), width, dtype=torch.half)
        for start in progress(range(0, len(paths), SHARD), f"Features, {SHARD} pictures a step"):
            shard = paths[start : start + SHARD]
            name = hashlib.sha256(b"".join(map(_identity, shard))).hexdigest()[:32]
            entry = self.store.get(f"{view}-{start}-{name}", partial(self._compute, shard, view, start))
            vectors[start : start + SHARD] = torch.cat([entry[key] for key in keys], dim=1) * len(keys) ** -0.5
        return vectors

    def labelled(self, data: AnnotatedSet) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Training vectors and labels, then test vectors and labels."""
        train, test = (self([sample.path for sample in split]) for split in (data.train, data.test))
        return train, torch.tensor([s.label for s in data.train]), test, torch.tensor([s.label for s in data.test])
