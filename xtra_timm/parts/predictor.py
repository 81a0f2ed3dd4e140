"""Pictures in, parts out, in each picture's own pixels."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from .._progress import warn
from ..data.arrays import load_any_picture
from ..data.discovery import find_pictures
from ..data.preprocess import Preprocess
from ..errors import XtraError
from ..models.device import resolve_device
from ..models.loading import DEFAULT_MODEL, ModelSource, open_model
from ..models.xtra_vit import Tree
from .backbone import Backbone, choose_precision
from .colours import level_colours, preview
from .flow import by_shape
from .found import Parts
from .legend import Legend
from .levels import Levels, level_of
from .refine import cell_colours
from .window import Window, find_window

FAST_SIZE = 6 / 7  # of the size: 384 for 448
GPU_BATCH = 16
Key = TypeVar("Key")


class Prepared(NamedTuple):
    """All that the later steps need of a picture, which is little even if the picture is large."""

    pixels: Tensor  # [C, H, W], for the model
    cells: Image.Image
    preview: Image.Image
    size: tuple[int, int]
    window: Window | None


class Reading(NamedTuple):
    """What the model makes of one picture, on the CPU."""

    tree: Tree  # a batch of one, without its tokens
    maps: Tensor  # [K, h, w], of the level that was asked for
    factors: Tensor  # [K, D]
    vectors: Tensor  # [K + 1, D], of unit length: each part's mean patch, and then CLS


class Prediction(NamedTuple):
    parts: Parts
    levels: Levels
    colours: list[np.ndarray]  # [K, 3] for each level
    vectors: np.ndarray  # as in `Reading`


def _is_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)


def _is_many(source: Any) -> bool:
    if isinstance(source, np.ndarray | torch.Tensor):
        return source.ndim == 4
    is_one = isinstance(source, str | bytes | bytearray | memoryview) or hasattr(source, "read")
    return _is_folder(source) or (isinstance(source, Iterable) and not is_one)


def _one_by_one(pictures: Any) -> Iterator[Any]:
    for source in [pictures] if _is_folder(pictures) else pictures:
        if _is_folder(source):
            yield from (entry.path for entry in find_pictures([source]))
        elif _is_many(source):
            raise XtraError("Expected a flat list of pictures. Give a picture's pixels as an array.")
        else:
            yield source


def _path_of(source: Any) -> Path | None:
    return Path(source).absolute() if isinstance(source, str | os.PathLike) else None


def _each_tree(tree: Tree) -> Iterator[Tree]:
    maps, assignments = ([level.cpu() for level in levels] for levels in (tree.maps, tree.assignments))
    detail = None if tree.detail is None else tree.detail.cpu()
    for i in range(len(maps[0])):
        own_maps, own_assignments = ([level[i, None] for level in levels] for levels in (maps, assignments))
        yield Tree(own_maps, [], own_assignments, None if detail is None else detail[i, None])


class PartPredictor:
    """Finds the parts in pictures, as `xtra parts` does.

    Args:
        model: A name (for its pretrained weights), a Hub name, a folder, a run, a checkpoint, or an XTRA model. A
            model is moved to the device and put in evaluation mode.
        size: The short side at which pictures are read.
        device: By default a GPU if there is one.
        factors: Which level to give, by its number of factors: 32, 16 or 8 as shipped. By default the coarsest.
        fast: Give nearly the same parts in a fraction of the time. Pictures are read at 6/7 of the size and in a lower
            precision, and DINOv2-small stands in for DINOv2-base.
        precision: Of the blocks: "fp32", "bf16", "fp16", or on a CPU "int8". By default "fp32"; with `fast`, "int8" on
            a CPU and "fp16" elsewhere.
        batch_size: The most pictures of one shape that run together: by default 1 on a CPU and 16 elsewhere. It is
            halved whenever a GPU runs out of memory.
    """

    def __init__(
        self,
        model: ModelSource = DEFAULT_MODEL,
        size: int = 448,
        device: str | torch.device | None = None,
        *,
        factors: int | None = None,
        fast: bool = False,
        precision: str | None = None,
        batch_size: int | None = None,
    ) -> None:
        if batch_size is not None and (not isinstance(batch_size, int) or batch_size < 1):
            raise XtraError(f"batch_size must be a positive whole number; got {batch_size!r}.")
        self.device = resolve_device(device)
        self.fast, self.precision = fast, choose_precision(precision, fast, self.device)
        self.batch_size = batch_size or (1 if self.device.type == "cpu" else GPU_BATCH)
        self.model = open_model(model).as_xtra().to(self.device).eval()
        self.size, self.preprocess = size, Preprocess.for_model(self.model, size)
        self.level = level_of(self.model, factors)
        self.legend = Legend.of(self.model, self.level)
        self.backbone = Backbone(self.model, fast, self.precision)
        if fast:
            patch = max(self.backbone.vit.patch_embed.patch_size)
            self.preprocess = self.preprocess._replace(size=max(patch, round(FAST_SIZE * size)), patch=patch)

    def __call__(self, pictures: Any, *, box: Any = None, mask: Any = None) -> Any:
        """The `Parts` of one picture, or a list of them for several.

        Args:
            pictures: A path, a PIL image, a file's bytes, or an array or tensor of RGB from 0 to 255 or to 1. Several
                are a list of those, a folder (in the order of its sorted paths), or a batch with four dimensions.
            box: Left, top, right and bottom of one object, in the upright picture's pixels. All else is background.
            mask: `[H, W]`, true on one object. All of it is shared among the parts, and all else is background.
        """
        if not _is_many(pictures):
            picture = load_any_picture(pictures)
            parts = self.predict(picture, find_window(picture.size, box, mask)).parts
            parts._picture = _path_of(pictures) or parts._picture
            return parts
        if box is not None or mask is not None:
            raise XtraError("A box or a mask belongs to one picture. Pass one picture at a time.")
        sources = enumerate(_one_by_one(pictures))
        inputs = (((i, _path_of(source)), self.prepare(load_any_picture(source))) for i, source in sources)
        found = {}
        for (i, path), prepared, reading in self.read_all(inputs):
            found[i] = self.finish(prepared, reading).parts
            found[i]._picture = path or found[i]._picture
        return [found[i] for i in range(len(found))]

    def predict(self, picture: Image.Image, window: Window | None = None) -> Prediction:
        """All three steps, for a picture that is already upright and RGB."""
        prepared = self.prepare(picture, window)
        return self.finish(prepared, *self._read([prepared]))

    def prepare(self, picture: Image.Image, window: Window | None = None) -> Prepared:
        """The step before the model. Any thread may call it."""
        small = preview(picture)
        shown = picture if window is None else picture.crop(window.box)
        columns, rows = self.preprocess.grid(*shown.size)
        if self.fast and window is None and min(small.size) >= 2 * self.preprocess.size:
            shown = small
        patch = self.preprocess.patch
        pixels = self.preprocess.normalize(shown.resize((columns * patch, rows * patch), Image.Resampling.BICUBIC))
        return Prepared(pixels, cell_colours(shown, columns, rows), small, picture.size, window)

    def read_all(self, inputs: Iterable[tuple[Key, Prepared]]) -> Iterator[tuple[Key, Prepared, Reading]]:
        """The model's step, in batches of one shape. So the pictures may come back in another order."""
        for batch in by_shape(inputs, lambda item: item[1].pixels.shape, self.batch_size):
            while batch:
                keys, prepared = zip(*batch[: self.batch_size])
                try:
                    readings = self._read(prepared)
                except torch.OutOfMemoryError:
                    if len(prepared) == 1:
                        raise
                    self.batch_size = len(prepared) // 2
                    warn(f"Out of memory with {len(prepared)} pictures at once. Going on with {self.batch_size}.")
                else:
                    del batch[: len(prepared)]
                    yield from zip(keys, prepared, readings)

    @torch.inference_mode()
    def _read(self, batch: Sequence[Prepared]) -> list[Reading]:
        """A picture with a window comes alone."""
        cls, grid, stream = self.backbone(torch.stack([prepared.pixels for prepared in batch]))
        seen = tree = self.model.tree_from(grid, stream, crisp=self.fast)
        if (window := batch[0].window) is not None:
            seen = tree._replace(maps=[window.restrict(maps.float()) for maps in tree.maps])
        patches, maps = grid.flatten(1, 2), seen.maps[self.level].float()
        factors = self.model.factors_at(seen, self.level, patches).float()
        # The maps are soft on purpose. Sharpened, they weigh little but the part's own patches.
        weights = (8 * maps.flatten(2).clamp(min=1e-9).log()).softmax(dim=2)
        vectors = torch.cat([weights @ F.normalize(patches.float(), dim=2), cls[:, None].float()], dim=1)
        return list(map(Reading, _each_tree(tree), maps.cpu(), factors.cpu(), F.normalize(vectors, dim=2).cpu()))

    @torch.inference_mode()
    def finish(self, prepared: Prepared, reading: Reading) -> Prediction:
        """The step after the model. Any thread may call it."""
        levels, window = Levels.of(reading.tree, prepared.cells), prepared.window
        if window is None:
            labels = levels.labels(self.level, prepared.size)
        else:
            if window.certain:
                levels.scores[-1][0] = -1
            labels = window.paste(levels.labels(self.level, window.inside.shape[::-1]), prepared.size)
        colours = level_colours(self.model.num_factors, [parents.tolist() for parents in levels.parents])
        parts = Parts(self.legend.to_values(labels), reading.maps.numpy(), reading.factors.numpy())
        parts._legend, parts._colours, parts._picture = self.legend, colours[self.level], prepared.preview
        parts.window = window and window.box
        return Prediction(parts, levels, colours, reading.vectors.numpy())
