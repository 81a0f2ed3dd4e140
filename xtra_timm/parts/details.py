"""What a label file carries beside its pixels, so that galleries, tables and searches need no second pass."""

import io
import json
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from .colours import shrunk_size
from .legend import Legend
from .predictor import Prediction

FORMAT_VERSION = 1
CHUNK = b"xtRa"  # private, and dropped by an editor that changes the pixels
SKETCH_SIDE = 384


class Details(NamedTuple):
    facts: dict[str, Any]
    maps: np.ndarray  # [K, h, w], from 0 to 255
    vectors: np.ndarray  # [K + 1, D], as in `Prediction`
    sketch: np.ndarray  # the bytes of a small grey PNG of the finest labels

    @classmethod
    def of(cls, prediction: Prediction, level: int, facts: dict[str, Any]) -> "Details":
        parts, levels = prediction.parts, prediction.levels
        first = next(i for i, scores in enumerate(levels.scores) if len(scores) <= 256)
        sketch, size = io.BytesIO(), shrunk_size((parts.labels.shape[1], parts.labels.shape[0]), SKETCH_SIDE)
        Image.fromarray(levels.labels(first, size)).save(sketch, "PNG")
        facts = facts | {
            "format": FORMAT_VERSION,
            "names": parts.legend.names,
            "values": parts.legend.values,
            "present": [parts.names.index(name) for name in parts.present],
            "level": level - first,
            "parents": [parents.tolist() for parents in levels.parents[first:]],
            "colours": [colours.tobytes().hex() for colours in prediction.colours[first:]],
        }
        maps = np.round(255 * parts.maps).astype(np.uint8)
        return cls(facts, maps, prediction.vectors.astype(np.float16), np.frombuffer(sketch.getvalue(), np.uint8))

    @property
    def legend(self) -> Legend:
        return Legend(tuple(self.facts["names"]), tuple(self.facts["values"]))

    def pack(self) -> bytes:
        packed = io.BytesIO()
        facts = np.array(json.dumps(self.facts).encode())
        np.savez_compressed(packed, facts=facts, maps=self.maps, vectors=self.vectors, sketch=self.sketch)
        return packed.getvalue()

    @classmethod
    def unpack(cls, packed: bytes) -> "Details":
        with np.load(io.BytesIO(packed)) as arrays:
            return cls(json.loads(arrays["facts"].item()), arrays["maps"], arrays["vectors"], arrays["sketch"])
