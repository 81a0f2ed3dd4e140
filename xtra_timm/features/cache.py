"""Features on disk, one file for each picture, under keys that name everything they depend on."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import platformdirs
import safetensors.torch
import torch
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor

from .._files import atomic_file
from ..data.pictures import content_hash, load_picture
from ..data.preprocess import Preprocess
from ..models.device import resolve_device
from ..models.fingerprint import fingerprint
from ..models.loading import ModelSource, open_model
from ..models.xtra_vit import XtraVisionTransformer, is_factor_key

VERSION = 1  # raise it when loading or preprocessing changes
Entry = dict[str, Tensor]


def cache_folder(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(given or os.environ.get("XTRA_CACHE") or platformdirs.user_cache_dir("xtra-timm"))


def cache_key(model: XtraVisionTransformer, preprocess: Preprocess, backbone_only: bool, also: str = "") -> str:
    """With `backbone_only`, models share a key unless they differ in `also` or in weights that reach the patches."""

    def reaches_patches(name: str) -> bool:
        if not is_factor_key(name):
            return True
        return model.joint and (name == "factor_token" or not model.hierarchical)

    def matters(name: str) -> bool:
        return not name.startswith("head.") and (not backbone_only or name == also or reaches_patches(name))

    digest = hashlib.sha256(f"{VERSION} {fingerprint(model, matters)} {preprocess}".encode()).hexdigest()
    return f"{preprocess.size}-{digest[:24]}"


def read_or_compute(file: Path, compute: Callable[[], Entry]) -> Entry:
    try:
        return safetensors.torch.load(file.read_bytes())
    except (FileNotFoundError, SafetensorError):
        with torch.no_grad():
            entry = {key: value.cpu().contiguous() for key, value in compute().items()}
    with atomic_file(file) as partial:
        partial.write_bytes(safetensors.torch.save(entry))
    return entry


class FeatureCache:
    """Keeps what `compute` takes from the backbone, by kind of feature, weights, size and the picture's bytes."""

    def __init__(
        self,
        folder: Path,
        kind: str,
        model: XtraVisionTransformer,
        preprocess: Preprocess,
        compute: Callable[[Image.Image], Entry],
        also: str = "",
    ) -> None:
        self.folder = folder / f"{kind}-{cache_key(model, preprocess, backbone_only=True, also=also)}"
        self.compute = compute

    def file(self, picture: Path) -> Path:
        return self.folder / f"{content_hash(picture)[:32]}.safetensors"

    def __getitem__(self, picture: Path) -> Entry:
        return read_or_compute(self.file(picture), lambda: self.compute(load_picture(picture)))


def patch_cache(folder: Path, model: XtraVisionTransformer, size: int) -> FeatureCache:
    """Whole pictures' final patch tokens, as "patches" `[h, w, D]` in half precision."""
    preprocess = Preprocess.for_model(model, size)

    def compute(picture: Image.Image) -> Entry:
        return {"patches": model.forward_patches(preprocess.whole(picture)[None].to(model.factor_token))[1][0].half()}

    return FeatureCache(folder, "patches", model, preprocess, compute)


class ContextCache:
    """What `forward_context` gives for whole pictures: the patches `[h, w, D]`, and the stream `[M, D]`.

    The patches are kept apart, so that every one-way model on a backbone shares them.
    """

    def __init__(self, folder: Path, model: XtraVisionTransformer, size: int) -> None:
        self.model, self.preprocess = model, Preprocess.for_model(model, size)
        self.patches = patch_cache(folder, model, size)
        self.streams = folder / f"streams-{cache_key(model, self.preprocess, backbone_only=True, also='factor_token')}"

    def stream(self, picture: Path) -> Tensor:
        """One pass of the model gives this and the patches, so ask for it first."""
        patch_file = self.patches.file(picture)

        def compute() -> Entry:
            pixels = self.preprocess.whole(load_picture(picture))[None].to(self.model.factor_token)
            patches, stream = self.model.forward_context(pixels)
            read_or_compute(patch_file, lambda: {"patches": patches[0].half()})
            return {"stream": stream[0].half()}

        return read_or_compute(self.streams / patch_file.name, compute)["stream"]

    def context(self, picture: Path) -> tuple[Tensor, Tensor]:
        """The arguments of `tree_from`, for a batch of one. The stream is skipped where it cannot change the maps."""
        model, like = self.model, self.model.factor_token
        routed = model.hierarchical and len(model.mixing.prototypes) > 1
        count = model.factor_schedule[0 if model.hierarchical else -1]
        stream = self.stream(picture)[None].to(like) if routed else like.new_zeros(1, count, model.embed_dim)
        return self.patches[picture]["patches"][None].to(like), stream


def patch_tokens(
    model: ModelSource,
    size: int = 448,
    *,
    device: str | torch.device | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> Callable[[Path], Tensor]:
    """A function from a picture's path to its cached patch tokens `[h, w, D]`, to run another method on them."""
    vit = open_model(model).as_vit().to(resolve_device(device)).eval()
    features = patch_cache(cache_folder(cache), vit, size)
    return lambda path: features[Path(path)]["patches"].float()
