"""Pictures in, parts out, in each picture's own pixels."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from PIL import Image

from ..errors import XtraError
from ..io.arrays import load_any_picture
from ..io.discovery import find_pictures
from ..io.flow import by_shape
from ..io.progress import warn
from ..models.device import resolve_device
from ..models.loading import DEFAULT_MODEL, ModelSource, open_model
from .colours import level_colours
from .decode import Levels, Reading, level_of, read_maps, reading_size
from .encode import Encoder, Prepared, choose_precision
from .result import Legend, Parts, Shown
from .window import Window, find_window

GPU_BATCH = 16
Key = TypeVar("Key")


class Prediction(NamedTuple):
    """The parts, with what a gallery and a search need of the other levels."""

    parts: Parts
    levels: Levels
    colours: list[np.ndarray]  # [K, 3] for each level
    vectors: list[np.ndarray]  # as in `Reading`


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


class PartPredictor:
    """Finds the parts in pictures, as `xtra parts` does.

    Args:
        model: A name (for its pretrained weights), a Hub name, a folder, a run, a checkpoint, or an XTRA model. A
            model is moved to the device and put in evaluation mode.
        size: The short side at which pictures are read. By default 448, or the size that the model was taught at.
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
        size: int | None = None,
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
        self.size = reading_size(self.model, size)
        self.level = level_of(self.model, factors)
        self.legend = Legend.of(self.model, self.level)
        self.encoder = Encoder(self.model, self.size, fast, self.precision)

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
            return self.predict(picture, find_window(picture.size, box, mask), _path_of(pictures)).parts
        if box is not None or mask is not None:
            raise XtraError("A box or a mask belongs to one picture. Pass one picture at a time.")
        sources = enumerate(_one_by_one(pictures))
        inputs = (((i, _path_of(source)), self.encoder.prepare(load_any_picture(source))) for i, source in sources)
        found = {i: self.finish(prepared, reading, path).parts for (i, path), prepared, reading in self.read(inputs)}
        return [found[i] for i in range(len(found))]

    def predict(self, picture: Image.Image, window: Window | None = None, path: Path | None = None) -> Prediction:
        """All the steps, for a picture that is already upright and RGB."""
        prepared = self.encoder.prepare(picture, window)
        return self.finish(prepared, self._read_batch([prepared])[0], path)

    def read(self, inputs: Iterable[tuple[Key, Prepared]]) -> Iterator[tuple[Key, Prepared, Reading]]:
        """The model's step, in batches of one shape. So the pictures may come back in another order."""
        for batch in by_shape(inputs, lambda item: item[1].pixels.shape, self.batch_size):
            while batch:
                keys, prepared = zip(*batch[: self.batch_size])
                try:
                    readings = self._read_batch(prepared)
                except torch.OutOfMemoryError:
                    if len(prepared) == 1:
                        raise
                    self.batch_size = len(prepared) // 2
                    warn(f"Out of memory with {len(prepared)} pictures at once. Going on with {self.batch_size}.")
                else:
                    del batch[: len(prepared)]
                    yield from zip(keys, prepared, readings)

    @torch.inference_mode()
    def _read_batch(self, batch: Sequence[Prepared]) -> list[Reading]:
        """A picture with a window comes alone."""
        cls, patches, stream = self.encoder(batch)
        return read_maps(self.model, cls, patches, stream, self.level, self.fast, batch[0].window)

    @torch.inference_mode()
    def finish(self, prepared: Prepared, reading: Reading, path: Path | None = None) -> Prediction:
        """The step after the model. Any thread may call it."""
        levels, window = Levels.of(self.model, reading.tree, prepared.cells), prepared.window
        if window is None:
            labels = levels.labels(self.level, prepared.size)
        else:
            if window.certain:
                levels.scores[-1][0] = -1
            labels = window.paste(levels.labels(self.level, window.inside.shape[::-1]), prepared.size)
        colours = level_colours(self.model.num_factors, levels.tree)
        parts = Parts(self.legend.to_values(labels), reading.maps.numpy(), reading.factors.numpy())
        parts._legend, parts._colours, parts._shown = self.legend, colours[self.level], Shown.of(prepared.preview, path)
        parts.window = window and window.box
        return Prediction(parts, levels, colours, [vectors.numpy() for vectors in reading.vectors])
