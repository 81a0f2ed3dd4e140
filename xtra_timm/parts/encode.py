"""The first step, and the slow one: from a picture to what the network makes of it.

This is the only step that runs on a GPU. All that it gives is on the CPU.
"""

import copy
import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..cache import Store, cache_key, digest_of
from ..errors import XtraError
from ..io.flow import by_shape, stop_if_abandoned
from ..io.pictures import cut
from ..io.preprocess import Preprocess
from ..io.progress import warn
from ..layers.finder import Guesses
from ..layers.naming import CELLS
from ..models.finder import finder_for, vocabulary_for
from ..models.released import has_router
from ..models.xtra_vit import Tree, XtraVisionTransformer
from .kernels import HALVES, quick_twin
from .regions import Box

PRECISIONS = ("fp32", *HALVES, "int8")
FAST_SIZE = 6 / 7  # of the size: 288 for 336
LOOK_ASPECT = 1.6  # a closer look has at most the patches of a picture of this shape
MAX_ENLARGEMENT = 3.0
MIN_LOOK = 4  # patches along a side
OUTPUTS = ("cls", "patches", "stream", "hidden")  # of `forward_tapped`

_ACCELERATOR = threading.RLock()  # not every kind of GPU takes calls from several threads
_TWINNING = threading.Lock()
Key = TypeVar("Key")


class Features(NamedTuple):
    """What the network makes of one box of a picture. The trees are batches of one."""

    box: Box
    cls: Tensor  # [D]
    patches: Tensor  # [h, w, D]
    hidden: Tensor  # [lead + h * w, D]: see `forward_tapped`
    tree: Tree  # the maps that the user gets
    crisp: Tree  # those that decide the labels. They are smoothed less, and so keep small parts
    foreground: np.ndarray  # [h, w]: where a part beats the background
    guesses: Guesses | None  # the finder's, if the model has one
    likeness: np.ndarray | None  # [h, w], to a taught model's labelled patches. NaN off its parts

    def mean_patch(self, mask: np.ndarray) -> Tensor:
        """`[D]` of unit length, under a mask of any size that spans the box."""
        weights = F.adaptive_avg_pool2d(torch.from_numpy(mask)[None].float(), self.foreground.shape)
        return F.normalize(weights.flatten() @ self.patches.flatten(0, 1), dim=0)

    def likeness_on(self, patches: np.ndarray) -> float:
        """The `likeness` that a tenth of these patches `[h, w]` reach; NaN if they have none."""
        if self.likeness is None or not (known := patches & self.foreground).any():
            return math.nan
        return float(np.quantile(self.likeness[known], 0.9))


def choose_precision(precision: str | None, fast: bool, device: torch.device) -> str:
    if precision is None:
        if device.type != "cpu":
            return "fp16" if fast else "fp32"
        return "int8" if fast else "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
    if precision not in PRECISIONS:
        raise XtraError(f"The precision is one of {', '.join(PRECISIONS)}; got {precision!r}.")
    if precision == "int8" and device.type != "cpu":
        raise XtraError("int8 is for a CPU. Choose another precision, or pass --device cpu.")
    return precision


def _on_cpu(tree: Tree) -> Tree:
    maps, tokens, assignments = ([each.float().cpu() for each in field] for field in tree[:3])
    detail = None if tree.detail is None else tree.detail.float().cpu()
    return Tree(maps, tokens, assignments, detail)


class Encoder:
    """Runs a model, which it leaves as it is. Threads may share it.

    Args:
        model: On its device, and in evaluation mode.
        size: The short side at which pictures are read.
        fast: Read them at `FAST_SIZE` of that.
        precision: Of the blocks; one of `PRECISIONS`.
        batch_size: The most pictures that run together.
        cache: Keeps what the blocks give, in half precision, by their weights and their input.
    """

    def __init__(
        self,
        model: XtraVisionTransformer,
        size: int,
        fast: bool = False,
        precision: str = "fp32",
        batch_size: int = 1,
        cache: Store | None = None,
    ) -> None:
        self.model, self.batch_size, self.half = model, batch_size, HALVES.get(precision)
        self.fast = fast and not model.labelled  # that compares patches with stored ones of one scale
        self.preprocess = Preprocess.for_model(model, size)
        if self.fast:
            size = max(self.preprocess.patch, round(FAST_SIZE * size))
            self.preprocess = self.preprocess._replace(size=size)
        self.finder = finder_for(model)
        vocabulary = vocabulary_for(model)
        self.vocabulary = None if vocabulary is None else copy.deepcopy(vocabulary).cpu()
        self.routes = has_router(model) and not model.labelled
        self.precision, self._twin = precision, cast(tuple[Any, Any], (None, None))
        self.cache = cache
        if cache is not None:
            self.key = f"passes-{cache_key(model, self.preprocess, backbone_only=True, stream=True)}-{precision}"

    @property
    def backbone(self) -> Any:
        """In a lower precision the model's `quick_twin`, which is made again if the model has been trained since."""
        if self.precision == "fp32":
            return self.model
        versions = [(each.data_ptr(), each.is_inference() or each._version) for each in self.model.parameters()]
        with _TWINNING:
            if self._twin[0] != versions:
                self._twin = versions, quick_twin(self.model, self.precision)
            return self._twin[1]

    def pixels(self, picture: Image.Image, grid: tuple[int, int] | None = None) -> Tensor:
        """The network's input `[C, H, W]`, for so many columns and rows of patches."""
        columns, rows = grid or self.preprocess.grid(*picture.size)
        size = columns * self.preprocess.patch, rows * self.preprocess.patch
        gap = 2.0 if self.fast else 3.0  # lets Pillow shrink a large photo by a whole factor first
        return self.preprocess.normalize(picture.resize(size, Image.Resampling.BICUBIC, reducing_gap=gap))

    def encode(self, picture: Image.Image, box: Box | None = None) -> Features:
        """Read an upright RGB picture; or a box of it, as if that were the picture."""
        pixels = self.pixels(picture if box is None else cut(picture, box))
        return self([pixels], [box or (0, 0, *picture.size)])[0]

    def closest_scale(self, box: Box) -> float:
        """The network's pixels for each of the picture's, in a closer look at this box."""
        width, height, size = box[2] - box[0], box[3] - box[1], self.preprocess.size
        by_area = size * math.sqrt(LOOK_ASPECT / (width * height))
        return min(size / min(width, height), by_area, MAX_ENLARGEMENT)

    def look(self, picture: Image.Image, box: Box) -> Features:
        """Read a box at its `closest_scale`."""
        stop_if_abandoned()
        shown = cut(picture, box)
        patches_per_pixel = self.closest_scale(box) / self.preprocess.patch
        columns, rows = (max(MIN_LOOK, round(side * patches_per_pixel)) for side in shown.size)
        while True:
            try:
                return self([self.pixels(shown, (columns, rows))], [box])[0]
            except torch.OutOfMemoryError:
                if not self._halve_batches(self.batch_size):
                    raise

    def in_batches(self, inputs: Iterable[tuple[Key, Tensor, tuple[int, int]]]) -> Iterator[tuple[Key, Features]]:
        """Read whole pictures, each given by a key, its `pixels` and its own size.

        A batch has one shape, so they may come back in another order.
        """
        for waiting in by_shape(inputs, lambda item: item[1].shape, self.batch_size):
            while waiting:
                keys, pixels, sizes = zip(*waiting[: self.batch_size])
                try:
                    features = self(pixels, [(0, 0, width, height) for width, height in sizes])
                except torch.OutOfMemoryError:
                    if not self._halve_batches(len(keys)):
                        raise
                else:
                    del waiting[: len(keys)]
                    yield from zip(keys, features)

    def _halve_batches(self, failed: int) -> bool:
        if failed > 1:
            self.batch_size = failed // 2
            warn(f"Out of memory with {failed} pictures at once. Going on with {self.batch_size}.")
        return failed > 1

    def _device_lock(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.model.factor_token.is_cpu else _ACCELERATOR

    def _autocast(self) -> torch.autocast:
        device = self.model.factor_token.device
        return torch.autocast(device.type, self.half, enabled=self.half is not None)

    def _blocks(self, pixels: Tensor) -> list[Tensor]:
        """The `OUTPUTS`, for a batch `[B, C, H, W]`."""

        def run() -> tuple[Tensor, ...]:
            backbone = self.backbone
            with self._autocast():
                return backbone.forward_tapped(pixels.to(self.model.factor_token))

        if self.cache is None:
            return [each.to(self.model.factor_token) for each in run()]
        name = f"{self.key}/{digest_of(pixels)}"
        kept = self.cache.get(name, lambda: {key: each.half() for key, each in zip(OUTPUTS, run())})
        return [kept[key].to(self.model.factor_token) for key in OUTPUTS]

    def _trees(self, patches: Tensor, stream: Tensor) -> tuple[Tree, Tree]:
        """The `tree` and the `crisp` one, for a batch of one."""
        model = self.model
        factors = model.factor_tree(patches, stream, self.fast)
        tree = _on_cpu(model.named_tree(factors, patches, stream))
        if model.labelled:
            return tree, tree
        # Factors that were merged under names are labelled first, so that each keeps its own pixels.
        return tree, _on_cpu(factors if self.fast else model.factor_tree(patches, stream, True))

    def _likeness(self, patches: Tensor, foreground: np.ndarray) -> np.ndarray:
        layer, likeness = self.model.naming, np.full(foreground.shape, math.nan)
        exemplars = layer.exemplars[layer.votes[:, 1:].any(dim=1)]
        cosines = F.normalize(patches[torch.from_numpy(foreground)], dim=1) @ exemplars.T
        if cosines.numel():
            likeness[foreground] = cosines.float().amax(dim=1).cpu().numpy()
        return likeness

    def _features(self, box: Box, cls: Tensor, patches: Tensor, stream: Tensor, hidden: Tensor) -> Features:
        tree, crisp = self._trees(patches[None], stream[None])
        scores = crisp.maps[-1] if crisp.detail is None else crisp.detail
        on_parts = (scores[:, 1:].amax(dim=1) > scores[:, 0]).float()
        foreground = (on_parts if crisp.detail is None else F.max_pool2d(on_parts, CELLS))[0].bool().numpy()
        likeness = self._likeness(patches, foreground) if self.model.labelled else None
        cls, patches, hidden = (each.float().cpu() for each in (cls, patches, hidden))
        guesses = None if self.finder is None else self.finder(hidden[-foreground.size :].view(patches.shape))
        return Features(box, cls, patches, hidden, tree, crisp, foreground, guesses, likeness)

    @torch.inference_mode()
    def __call__(self, pixels: Sequence[Tensor], boxes: Sequence[Box]) -> list[Features]:
        """For inputs of one shape, and the box that each shows."""
        with self._device_lock():
            outputs = self._blocks(torch.stack(list(pixels)))
            return [self._features(*each) for each in zip(boxes, *outputs)]

    @torch.inference_mode()
    def glance(self, pixels: Tensor) -> Features:
        """For `[3, H, W]` between 0 and 1, which show one object whose outline is known. Its box means nothing."""
        with self._device_lock():
            cls, patches, stream, hidden = self._blocks(self.preprocess.standardize(pixels)[None])
            tree = _on_cpu(self.model.tree_from(patches, stream, True))
        cls, patches, hidden = (each[0].float().cpu() for each in (cls, patches, hidden))
        return Features((0, 0, 1, 1), cls, patches, hidden, tree, tree, np.ones(patches.shape[:2], bool), None, None)

    @torch.inference_mode()
    def unit_patches(self, pixels: Tensor) -> Tensor:
        """`[h, w, D]` and nothing else, for `[3, H, W]` between 0 and 1."""
        batch = self.preprocess.standardize(pixels)[None].to(self.model.factor_token)
        with self._device_lock(), self._autocast():
            return F.normalize(self.backbone.forward_patches(batch)[1][0].float(), dim=2).cpu()

    def factors(self, features: Features, maps: list[Tensor], level: int) -> Tensor:
        """A level's factors `[K, D]`. A model that pools the patches does so under these maps."""
        like = self.model.factor_token
        with self._device_lock():
            tree = Tree([maps[level].to(like)], [features.tree.tokens[level].to(like)], [], None)
            patches = features.patches.flatten(0, 1)[None].to(like)
            return self.model.factors_at(tree, 0, patches)[0].float().cpu()

    # dinov2_v2 and dinov2_v3 choose one set of parts for all that their tokens read: they route.

    def _stream_within(self, features: Features, patches: np.ndarray) -> Tensor:
        like = self.model.factor_token
        lead = len(features.hidden) - patches.size
        shown = F.pad(torch.from_numpy(patches).flatten(), (lead, 0), value=True)
        with self._autocast():
            return self.backbone.stream_from(features.hidden[None, shown].to(like)).to(like)

    def routed_kind(self, features: Features, patches: np.ndarray) -> int | None:
        """The set that such a model chooses for some patches `[h, w]`, if it is sure."""
        with self._device_lock():
            return self.model.chosen_set(self._stream_within(features, patches))

    def routed_trees(self, features: Features, patches: np.ndarray) -> tuple[Tree, Tree]:
        """The `tree` and the `crisp` one, if those patches alone choose the set."""
        with self._device_lock():
            stream = self._stream_within(features, patches)
            return self._trees(features.patches[None].to(stream), stream)
