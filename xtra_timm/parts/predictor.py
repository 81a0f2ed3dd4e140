"""Pictures in, parts out. `PartPredictor.predict` has the steps in order, and each has its own file."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..cache import Store
from ..defaults import DEFAULT_MODEL
from ..errors import XtraError
from ..io.arrays import load_any_picture
from ..io.device import resolve_device
from ..io.discovery import find_pictures
from ..landmarks.placer import Placer, Pose
from ..landmarks.points import landmarks_of
from ..layers.vocabulary import FIRST_VALUE
from ..models.loading import ModelSource, open_model
from ..models.stand_in import stand_in_for
from .closer import look_closer
from .colours import preview
from .encode import Encoder, Features, choose_precision
from .grouping import Instance
from .labels import Namer, joined_maps, label, mean_patches
from .legend import Legend
from .levels import level_of, reading_size
from .objects import find_objects
from .outlines import outline
from .outside import BoxDetector, refiner_named
from .result import Parts
from .settings import PartSettings
from .specimens import find_specimens
from .window import Window, find_window, windows_of

GPU_BATCH = 16


class PartPredictor:
    """Finds the objects in pictures, and their parts, as `xtra parts` does.

    Args:
        model: A name (for its pretrained weights), a Hub name, a folder, a run, a checkpoint, or
            an XTRA model. A model is moved to the device and put in evaluation mode.
        size: The short side at which pictures are read. By default 336; or 400 for the small model, or
            the size that the model was taught at.
        device: By default a GPU if there is one.
        factors: Which level to give, by its number of factors: 32, 16 or 8 as shipped. By default
            the coarsest.
        names: Label each part by its name, in a fixed vocabulary. A model that you named or taught
            always does.
        fast: Give nearly the same parts in a fraction of the time. Pictures are read at 6/7 of the
            size and in a lower precision, and the small shipped model stands in for the base one,
            with its narrower `factors`. A taught model has only the lower precision.
        precision: Of the blocks: "fp32", "bf16", "fp16", or on a CPU "int8". By default "bf16" on
            a CPU that has it, and else "fp32"; with `fast`, "int8" on a CPU and "fp16" elsewhere.
        batch_size: The most pictures of one shape that run together: by default 1 on a CPU and 16
            elsewhere. It is halved whenever a GPU runs out of memory.
        detector: A detector of transformers, such as "facebook/detr-resnet-50", whose boxes are
            taken as the objects.
        outline: "colour", or "sam" to refine those outlines with SAM 2, which takes some seconds
            for each object.
        settings: The thresholds, or a dictionary of those that differ from `PartSettings()`.
        cache: A folder that keeps the backbone's outputs in half precision, so that other settings
            or another fit of the same backbone are quick to try.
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
        settings: PartSettings | Mapping[str, Any] | None = None,
        cache: str | os.PathLike[str] | None = None,
    ) -> None:
        if batch_size is not None and (not isinstance(batch_size, int) or batch_size < 1):
            raise XtraError(f"batch_size must be a positive whole number; got {batch_size!r}.")
        self.settings = settings if isinstance(settings, PartSettings) else PartSettings.of(settings or {})
        self.device = resolve_device(device)
        self.fast, self.precision = fast, choose_precision(precision, fast, self.device)
        given = open_model(model).as_xtra()
        self.model = ((fast and stand_in_for(given)) or given).to(self.device).eval()
        self.size = reading_size(self.model, size, fast=fast)
        batch_size = batch_size or (1 if self.device.type == "cpu" else GPU_BATCH)
        store = None if cache is None else Store(cache)
        self.encoder = Encoder(self.model, self.size, fast, self.precision, batch_size, store)

        self.level, self.namer = self._level_and_namer(factors)
        self.names = (names and self.model.part_names is None) or self.model.vocabulary is not None
        if self.names and self.namer is None:
            raise XtraError(
                f"Names need a shipped DINOv2 model or one made from it, and at most {FIRST_VALUE} factors."
            )
        self.legends = [Legend.of(self.model, level) for level in range(len(self.model.level_sizes))]
        self.legends += [self.namer.legend] if self.namer else []
        self.legend = self.legends[-1 if self.names else self.level]

        head = self.model.landmarks
        self.placer = None if head is None else Placer(head, self.encoder.unit_patches, self.encoder.preprocess.patch)
        self.landmark_names: list[str] = [] if head is None else head.names
        self.detector = None if detector is None else BoxDetector(detector, self.device)
        self.outline, self.refiner = outline, refiner_named(outline, self.device)

    def _level_and_namer(self, factors: int | None) -> tuple[int, Namer | None]:
        vocabulary = self.encoder.vocabulary
        named_at = None if vocabulary is None else vocabulary.spec["level"]
        if named_at is not None and factors not in (None, named_at):
            raise XtraError(f"This model's factors were named at the level of {named_at}, and so it has no other.")
        level = level_of(self.model, named_at or factors)
        count = self.model.level_sizes[level]
        if vocabulary is None or count > FIRST_VALUE:
            return level, None
        return level, Namer(vocabulary, count, self.settings)

    @torch.inference_mode()
    def predict(
        self, picture: Image.Image, given: Sequence[Window] | None = None, features: Features | None = None
    ) -> Parts:
        """All the steps, for one picture. Several threads may call it at once.

        Args:
            picture: Upright and RGB.
            given: Its objects, if they are known.
            features: The first step's result, if a batch has made it already.
        """
        encoder, settings, shrunk = self.encoder, self.settings, preview(picture)
        if given is None and self.detector is not None:
            given = windows_of(picture.size, self.detector(shrunk, picture.size))

        features = features or encoder.encode(picture)
        found: Sequence[Window | Instance] = find_objects(picture, shrunk, features, given, encoder, settings)
        poses: dict[int, Pose] = {}
        if self.placer is not None:
            found, poses = find_specimens(picture, found, given is not None, self.placer)
        instances = look_closer(picture, features, found, encoder, settings)
        objects = [label(instance, encoder, self.namer) for instance in instances]
        canvas = outline(picture, objects, self.model, self.level, self.names, self.refiner, settings)

        maps = joined_maps(features, objects, self.legends)
        vectors = [mean_patches(each, features) for each in maps]
        factors = vectors[-1][:-1] if self.names else encoder.factors(features, maps, self.level)
        return Parts(
            self.legend.to_values(canvas.labels),
            maps[-1 if self.names else self.level][0].numpy(),
            factors.numpy(),
            legend=self.legend,
            object_labels=canvas.objects,
            kinds=canvas.kinds,
            landmarks={number: landmarks_of(self.landmark_names, *poses[number]) for number in sorted(poses)},
            landmark_names=self.landmark_names,
            picture=shrunk,
            level=self.level,
            legends=self.legends,
            sketches=canvas.sketches[: len(self.legends)],
            vectors=[each.numpy() for each in vectors],
        )

    def __call__(self, pictures: Any, *, box: Any = None, mask: Any = None, objects: Any = None) -> Any:
        """The `Parts` of one picture, or a list of them for several.

        Args:
            pictures: A path, a PIL image, a file's bytes, or an array or tensor of RGB from 0 to 255
                or to 1. Several are a list of those, a folder (in the order of its sorted paths),
                or a batch with four dimensions.
            box: Left, top, right and bottom of one object, in the upright picture's pixels. All
                else is background.
            mask: `[H, W]`, true on one object. All of it is shared among the parts, and all else
                is background.
            objects: A list of such boxes and masks, for several objects. They are numbered in that
                order.
        """
        is_alone = box is not None or mask is not None
        if is_alone and objects is not None:
            raise XtraError("Give either one object's box or mask, or a list of objects.")
        if _is_many(pictures):
            if is_alone or objects is not None:
                raise XtraError("A box or a mask belongs to one picture. Pass one picture at a time.")
            return self._predict_many(pictures)
        picture = load_any_picture(pictures)
        if is_alone:
            window = find_window(picture.size, box, mask)
            parts = self.predict(picture, [window], self.encoder.encode(picture, window.box))
            parts.window = window.box
        else:
            parts = self.predict(picture, None if objects is None else windows_of(picture.size, objects))
        return _with_source(parts, pictures)

    def _predict_many(self, pictures: Any) -> list[Parts]:
        def inputs() -> Iterator[Any]:
            for place, source in enumerate(_one_by_one(pictures)):
                picture = load_any_picture(source)
                yield (place, source, picture), self.encoder.pixels(picture), picture.size

        found = {}
        for (place, source, picture), features in self.encoder.in_batches(inputs()):
            found[place] = _with_source(self.predict(picture, None, features), source)
        return [found[place] for place in range(len(found))]


def _with_source(parts: Parts, source: Any) -> Parts:
    """A file's path takes its picture's place, so that a list of results stays small."""
    if isinstance(source, str | os.PathLike):
        parts.picture = Path(source).absolute()
    return parts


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
