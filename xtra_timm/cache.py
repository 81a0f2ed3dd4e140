"""Features on disk, one file for each picture, under keys that name everything they depend on."""

import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs
import safetensors.torch
import torch
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor

from .io.device import resolve_device
from .io.files import atomic_file
from .io.manifest import digest, signature
from .io.pictures import content_hash, load_picture
from .io.preprocess import Preprocess
from .models.fingerprint import fingerprint
from .models.frozen import first_block, offered
from .models.loading import ModelSource, open_model
from .models.xtra_vit import STREAM_PREFIXES, XtraVisionTransformer, is_factor_key

VERSION = 1  # raise it when loading or preprocessing changes
Tensors = dict[str, Tensor]


def cache_folder(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(given or os.environ.get("XTRA_CACHE") or platformdirs.user_cache_dir("xtra-timm"))


def cache_key(model: XtraVisionTransformer, preprocess: Preprocess, backbone_only: bool, stream: bool = False) -> str:
    """With `backbone_only`, models share a key unless they differ in weights that reach the patches or the `stream`."""

    def matters(name: str) -> bool:
        if name.startswith("head."):
            return False
        reaches = name.startswith(STREAM_PREFIXES) and (stream or model.joint)
        return not backbone_only or not is_factor_key(name) or reaches

    digest = hashlib.sha256(f"{VERSION} {fingerprint(model, matters)} {preprocess}".encode()).hexdigest()
    return f"{preprocess.size}-{digest[:24]}"


def digest_of(pixels: torch.Tensor) -> str:
    """A name for a model's input."""
    return hashlib.sha256(str(pixels.shape).encode() + pixels.contiguous().numpy().tobytes()).hexdigest()[:32]


class Store:
    """Entries of tensors by name, in a folder. Without one they share a nameless file, which not even a kill leaves."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self.folder = Path(folder) if folder else None
        self.scratch = None if folder else tempfile.TemporaryFile()  # noqa: SIM115 (see `close`)
        self.spans: dict[str, tuple[int, int]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.spans if self.folder is None else (self.folder / f"{name}.safetensors").exists()

    def _read(self, name: str) -> bytes:
        if self.scratch is None:
            return Path(f"{self.folder}/{name}.safetensors").read_bytes()
        start, length = self.spans[name]
        self.scratch.seek(start)
        return self.scratch.read(length)

    def _write(self, name: str, content: bytes) -> None:
        if self.scratch is None:
            with atomic_file(Path(f"{self.folder}/{name}.safetensors")) as partial:
                partial.write_bytes(content)
        else:
            self.spans[name] = self.scratch.seek(0, os.SEEK_END), self.scratch.write(content)

    def get(self, name: str, compute: Callable[[], Tensors]) -> Tensors:
        with suppress(FileNotFoundError, KeyError, SafetensorError):
            return safetensors.torch.load(self._read(name))
        with torch.no_grad():
            entry = {key: value.cpu().contiguous() for key, value in compute().items()}
        self._write(name, safetensors.torch.save(entry))
        return entry

    def close(self) -> None:
        if self.scratch is not None:
            self.scratch.close()


@functools.cache
def _hash(picture: Path, signature: str) -> str:
    return content_hash(picture)[:32]


class FeatureCache:
    """Keeps what `compute` makes of each picture, by its bytes and by a key for all else that matters."""

    def __init__(self, store: Store | Path, key: str, compute: Callable[[Image.Image], Tensors]) -> None:
        self.store = store if isinstance(store, Store) else Store(store)
        self.key, self.compute = key, compute

    def name(self, picture: Path) -> str:
        return f"{self.key}/{_hash(picture, signature(picture))}"

    def __contains__(self, picture: Path) -> bool:
        return self.name(picture) in self.store

    def __getitem__(self, picture: Path) -> Tensors:
        return self.store.get(self.name(picture), lambda: self.compute(load_picture(picture)))


def patch_cache(store: Store | Path, model: XtraVisionTransformer, size: int) -> FeatureCache:
    """Whole pictures' final patch tokens, as "patches" `[h, w, D]` in half precision."""
    preprocess = Preprocess.for_model(model, size)

    def compute(picture: Image.Image) -> Tensors:
        return {"patches": model.forward_patches(preprocess.whole(picture)[None].to(model.factor_token))[1][0].half()}

    return FeatureCache(store, f"patches-{cache_key(model, preprocess, backbone_only=True)}", compute)


def frozen_cache(store: Store | Path, model: XtraVisionTransformer, size: int, square: bool = True) -> FeatureCache:
    """What the backbone has `offered`. With `square` each picture is stretched, so that they can share a batch."""
    preprocess = Preprocess.for_model(model, size)
    backbone = fingerprint(model, lambda name: not is_factor_key(name) and not name.startswith(("head.", "joint")))

    def compute(picture: Image.Image) -> Tensors:
        shown = picture.resize((size, size), Image.Resampling.BICUBIC) if square else preprocess.resize(picture)
        return offered(model, preprocess.normalize(shown))

    name = digest([backbone, preprocess, first_block(model)])
    return FeatureCache(store, f"offered{VERSION}-{size}{'' if square else '-whole'}-{name}", compute)


class ContextCache:
    """What `tree_from` needs of whole pictures: the patches `[h, w, D]`, and the stream `[M, D]`.

    The patches are kept apart, so that every one-way model on a backbone shares them.
    """

    def __init__(self, store: Store | Path, model: XtraVisionTransformer, size: int) -> None:
        self.model, self.preprocess = model, Preprocess.for_model(model, size)
        self.patches = patch_cache(store, model, size)
        self.streams = f"streams-{cache_key(model, self.preprocess, backbone_only=True, stream=True)}"

    def stream(self, picture: Path) -> Tensor:
        """One pass of the model gives this and the patches, so ask for it first."""
        store, name = self.patches.store, self.patches.name(picture)

        def compute() -> Tensors:
            pixels = self.preprocess.whole(load_picture(picture))[None].to(self.model.factor_token)
            _, patches, stream = self.model.forward_backbone(pixels)
            store.get(name, lambda: {"patches": patches[0].half()})
            return {"stream": stream[0].half()}

        return store.get(name.replace(self.patches.key, self.streams), compute)["stream"]

    def context(self, picture: Path) -> tuple[Tensor, Tensor]:
        """The arguments of `tree_from`, for a batch of one."""
        like = self.model.factor_token
        stream = self.stream(picture)[None].to(like)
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
