"""A predictor whose backbone's passes are kept on disk."""

from pathlib import Path

from torch import Tensor

from ..models.features import Store, cache_key
from ..models.fingerprint import digest_of
from ..parts.predictor import PartPredictor

NAMES = ("cls", "patches", "stream", "hidden")


def remember_passes(predictor: PartPredictor, cache: Path) -> PartPredictor:
    """In half precision, by the backbone's weights and its input. So a fit or a lesson reuses those of its source."""
    encoder, store, run = predictor.encoder, Store(cache), predictor.encoder.run
    key = cache_key(predictor.model, encoder.preprocess, backbone_only=True, stream=True)

    def remembered(pixels: Tensor) -> list[Tensor]:
        name = f"passes-{key}-{predictor.precision}{'-fast' * encoder.fast}/{digest_of(pixels)}"
        entry = store.get(name, lambda: {name: value.half() for name, value in zip(NAMES, run(pixels))})
        return [entry[name].to(encoder.like) for name in NAMES]

    encoder.run = remembered  # type: ignore[method-assign]
    return predictor
