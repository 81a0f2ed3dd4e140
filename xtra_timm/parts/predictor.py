"""Pictures in, parts out, in each picture's own pixels."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..errors import XtraError
from ..io.arrays import load_any_picture
from ..io.discovery import find_pictures
from ..io.flow import by_shape
from ..io.progress import warn
from ..layers.vocabulary import FIRST_VALUE
from ..models.device import resolve_device
from ..models.finder import vocabulary_for
from ..models.loading import DEFAULT_MODEL, ModelSource, open_model
from ..models.stand_in import stand_in_for
from ..models.xtra_vit import XtraVisionTransformer
from .decode import level_of, mean_patches, reading_size
from .encode import Encoder, Prepared, View, choose_precision
from .legend import Legend
from .names import Namer
from .objects import ObjectSearch, Sighting, joined_maps
from .outside import Detector, refiner_named
from .painting import Canvas
from .result import Parts, Shown
from .window import Window, find_window, windows_of

GPU_BATCH = 16
Key = TypeVar("Key")


class Reading(NamedTuple):
    """What the model makes of one picture, on the CPU."""

    sightings: list[Sighting]
    maps: Tensor  # [K, h, w], of the level that was asked for
    factors: Tensor  # [K, D]
    vectors: list[Tensor]  # [K + 1, D] for each of the predictor's `legends`: see `mean_patches`


class Prediction(NamedTuple):
    """The parts, with what a gallery, a table and a search need besides."""

    parts: Parts
    legends: list[Legend]  # of each level, finest first, and then of the vocabulary if there is one
    sketches: list[np.ndarray]  # the labels by each of those, at a small size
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


def _level_and_namer(model: XtraVisionTransformer, factors: int | None) -> tuple[int, Namer | None]:
    vocabulary = vocabulary_for(model)
    named_at = None if vocabulary is None else vocabulary.spec["level"]
    if named_at is not None and factors not in (None, named_at):
        raise XtraError(f"This model's factors were named at the level of {named_at}, and so it has no other.")
    level = level_of(model, named_at or factors)
    count = model.level_sizes[level]
    return level, None if vocabulary is None or count > FIRST_VALUE else Namer(vocabulary, count)


class PartPredictor:
    """Finds the objects in pictures, and their parts, as `xtra parts` does.

    Args:
        model: A name (for its pretrained weights), a Hub name, a folder, a run, a checkpoint, or an XTRA model. A
            model is moved to the device and put in evaluation mode.
        size: The short side at which pictures are read. By default 336, or the size that the model was taught at.
        device: By default a GPU if there is one.
        factors: Which level to give, by its number of factors: 32, 16 or 8 as shipped. By default the coarsest.
        names: Label each part by its name, in a fixed vocabulary. A model that you named or taught always does.
        fast: Give nearly the same parts in a fraction of the time. Pictures are read at 6/7 of the size and in a lower
            precision, and the small shipped model stands in for the base one, with its narrower `factors`. A taught
            model has only the lower precision.
        precision: Of the blocks: "fp32", "bf16", "fp16", or on a CPU "int8". By default "fp32"; with `fast`, "int8" on
            a CPU and "fp16" elsewhere.
        batch_size: The most pictures of one shape that run together: by default 1 on a CPU and 16 elsewhere. It is
            halved whenever a GPU runs out of memory.
        detector: A detector of transformers, such as "facebook/detr-resnet-50", whose boxes are taken as the objects.
        outline: "colour", or "sam" to refine those outlines with SAM 2, which takes some seconds for each object.
    """

    def __init__(
        self,
        model: ModelSource = DEFAULT_MODEL,
        size: int | None = None,
        device: str | torch.device | None = None,
        *,
        factors: int | None = None,
        names: bool = False,
        fast: bool = False,
        precision: str | None = None,
        batch_size: int | None = None,
        detector: str | None = None,
        outline: str = "colour",
    ) -> None:
        if batch_size is not None and (not isinstance(batch_size, int) or batch_size < 1):
            raise XtraError(f"batch_size must be a positive whole number; got {batch_size!r}.")
        self.device = resolve_device(device)
        self.fast, self.precision = fast, choose_precision(precision, fast, self.device)
        self.batch_size = batch_size or (1 if self.device.type == "cpu" else GPU_BATCH)
        given = open_model(model).as_xtra()
        self.model = ((fast and stand_in_for(given)) or given).to(self.device).eval()
        self.size = reading_size(self.model, size)
        self.level, self.namer = _level_and_namer(self.model, factors)
        self.names = (names and self.model.part_names is None) or self.model.vocabulary is not None
        if self.names and self.namer is None:
            raise XtraError(
                f"Names need a shipped DINOv2 model or one made from it, and at most {FIRST_VALUE} factors."
            )
        self.legends = [Legend.of(self.model, level) for level in range(len(self.model.level_sizes))]
        self.legends += [self.namer.legend] if self.namer else []
        self.legend = self.legends[-1 if self.names else self.level]
        self.encoder = Encoder(self.model, self.size, fast, self.precision)
        self.search = ObjectSearch(self.model, self.encoder, self.namer)
        self.detector = None if detector is None else Detector(detector, self.device)
        self.outline, self.refiner = outline, refiner_named(outline, self.device)

    def __call__(self, pictures: Any, *, box: Any = None, mask: Any = None, objects: Any = None) -> Any:
        """The `Parts` of one picture, or a list of them for several.

        Args:
            pictures: A path, a PIL image, a file's bytes, or an array or tensor of RGB from 0 to 255 or to 1. Several
                are a list of those, a folder (in the order of its sorted paths), or a batch with four dimensions.
            box: Left, top, right and bottom of one object, in the upright picture's pixels. All else is background.
            mask: `[H, W]`, true on one object. All of it is shared among the parts, and all else is background.
            objects: A list of such boxes and masks, for several objects. They are numbered in that order.
        """
        is_alone = box is not None or mask is not None
        if is_alone and objects is not None:
            raise XtraError("Give either one object's box or mask, or a list of objects.")
        if not _is_many(pictures):
            picture = load_any_picture(pictures)
            windows = None if objects is None else windows_of(picture.size, objects)
            windows = [find_window(picture.size, box, mask)] if is_alone else windows
            return self.predict(picture, windows, is_alone, _path_of(pictures)).parts
        if is_alone or objects is not None:
            raise XtraError("A box or a mask belongs to one picture. Pass one picture at a time.")
        sources = enumerate(_one_by_one(pictures))
        inputs = (((i, _path_of(source)), self.encoder.prepare(load_any_picture(source))) for i, source in sources)
        found = {}
        for (i, path), prepared, scan in self.scan(inputs):
            found[i] = self.finish(prepared, self.read(prepared, scan), path).parts
        return [found[i] for i in range(len(found))]

    @torch.inference_mode()
    def predict(
        self, picture: Image.Image, windows: list[Window] | None = None, alone: bool = False, path: Path | None = None
    ) -> Prediction:
        """All the steps, for a picture that is already upright and RGB."""
        prepared = self.encoder.prepare(picture, windows, alone)
        return self.finish(prepared, self.read(prepared, self.encoder([prepared])[0]), path)

    def scan(self, inputs: Iterable[tuple[Key, Prepared]]) -> Iterator[tuple[Key, Prepared, View]]:
        """The backbone's pass over whole pictures, in batches of one shape. So they may come back in another order."""
        for batch in by_shape(inputs, lambda item: item[1].pixels.shape, self.batch_size):
            while batch:
                keys, prepared = zip(*batch[: self.batch_size])
                try:
                    with torch.inference_mode():
                        views = self.encoder(prepared)
                except torch.OutOfMemoryError:
                    if len(prepared) == 1:
                        raise
                    self.batch_size = len(prepared) // 2
                    warn(f"Out of memory with {len(prepared)} pictures at once. Going on with {self.batch_size}.")
                else:
                    del batch[: len(prepared)]
                    yield from zip(keys, prepared, views)

    @torch.inference_mode()
    def read(self, prepared: Prepared, scan: View) -> Reading:
        """Find a scanned picture's objects, which may take further passes."""
        try:
            return self._read(prepared, scan)
        except torch.OutOfMemoryError:
            if self.batch_size == 1:
                raise
        self.batch_size //= 2
        warn(f"Out of memory in a closer look. Going on with {self.batch_size} pictures at once.")
        torch.cuda.empty_cache()
        return self.read(prepared, scan)

    def _read(self, prepared: Prepared, scan: View) -> Reading:
        windows = prepared.windows
        if windows is None and self.detector is not None:
            windows = windows_of(prepared.picture.size, self.detector(prepared.preview, prepared.picture.size))
        whole = self.search.inspect(scan)
        sightings = self.search(prepared.picture, whole, windows)
        maps = joined_maps(whole, sightings, [len(legend.names) for legend in self.legends])
        patches = scan.patches.flatten(1, 2)
        vectors = [mean_patches(each[0], patches[0], scan.cls[0]).cpu() for each in maps]
        if self.names:
            return Reading(sightings, maps[-1][0].float().cpu(), vectors[-1][:-1], vectors)
        factors = self.model.factors_at(whole.named._replace(maps=maps), self.level, patches)
        return Reading(sightings, maps[self.level][0].float().cpu(), factors[0].float().cpu(), vectors)

    @torch.inference_mode()
    def finish(self, prepared: Prepared, reading: Reading, path: Path | None = None) -> Prediction:
        """The step after the model. Any thread may call it."""
        canvas = Canvas(self.model, prepared.picture, len(reading.sightings), self.level, self.names, self.refiner)
        for sighting in reading.sightings:
            canvas.paint(sighting)
        parts = Parts(self.legend.to_values(canvas.labels), reading.maps.numpy(), reading.factors.numpy())
        parts._legend, parts._shown = self.legend, Shown.of(prepared.preview, path)
        parts._objects, parts._kinds = canvas.numbered_objects()
        parts.window = prepared.box if prepared.alone else None
        sketches = [*canvas.sketches, canvas.named_sketch][: len(self.legends)]
        return Prediction(parts, self.legends, sketches, [vectors.numpy() for vectors in reading.vectors])
