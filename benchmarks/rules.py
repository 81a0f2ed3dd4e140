"""Each rule of `PartSettings`, turned off in turn: what the small model then scores, and how many results change.

It takes training pictures only, but for `scenes/`.
"""

import dataclasses
import hashlib
import sys
from pathlib import Path
from typing import Any

import beetles
import numpy as np
import skimage.data
import timm
from common import KINDS, SMALL, Results, arguments, teach
from names import KINDS as NAMED_KINDS
from names import named_rightly
from objects import part_scores, scenes
from PIL import Image, ImageDraw

from xtra_timm import PartPredictor
from xtra_timm.evaluation import read_dataset
from xtra_timm.parts import Parts, PartSettings
from xtra_timm.parts.grids import resized

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from trays import tray

EACH, NEVER = 14, 10**6
OFF: dict[str, Any] = {
    **{"surely_apart": 0.3, "apart": 0.6, "minor_share": 0, "absorbed_share": 0},
    **{"cut_weight": 1, "alike": 1, "alike_share": 0, "tiny_patches": 0, "flock": NEVER},
    **{"unlike_halves": -1, "ground_share": 0, "uneven_ground": NEVER, "dust_share": 0, "lone_dust_share": 0},
    **{"minor_island": 0, "rim_fill": 0, "scenery_share": NEVER, "crisp_share": 0, "shadow_depth": 0},
    **{"hole_share": 0, "piece_share": 1, "printed_share": 1, "convex_share": 0, "foreign": -1},
    **{"specimen_share": 1, "spot_share": 0, "look_gain": NEVER, "useful_enlargement": NEVER, "lone_share": 1},
    **{"cut_side_share": 1, "known_from_one": -1, "well_known": 1},
    **{"kind_votes": 0, "kind_likeness": -1, "name_score": -NEVER, "named_share": 0},
    **{"object_bias": 0, "taught_bias": 0, "taught_lift": 0, "speck": 0},
}


class Watched:
    """Settings that note which of them are read."""

    def __init__(self, settings: PartSettings) -> None:
        self.settings, self.read = settings, set[str]()

    def __getattr__(self, name: str) -> Any:
        self.read.add(name)
        return getattr(self.settings, name)


class Rerun:
    """A predictor that works on a picture again only if it read the setting that has changed."""

    def __init__(self, model: Any, cache: Path) -> None:
        self.predictor = PartPredictor(model, names=True, cache=cache)
        self.legend, self.first = self.predictor.legend, dict[bytes, tuple[Parts, set[str]]]()
        self.change({})

    def change(self, changes: dict[str, Any]) -> None:
        self.changes, self.results, self.changed = changes, dict[bytes, Parts](), 0

    def _run(self, picture: Image.Image) -> tuple[Parts, set[str]]:
        watched: Any = Watched(PartSettings(**self.changes))
        self.predictor.settings = watched
        if self.predictor.namer:
            self.predictor.namer.settings = watched
        return self.predictor(picture), watched.read

    def __call__(self, picture: Image.Image) -> Parts:
        key = hashlib.sha1(picture.tobytes()).digest()
        if key not in self.first:
            self.first[key] = self._run(picture)
        if key not in self.results:
            first, read = self.first[key]
            parts = self.results[key] = self._run(picture)[0] if read & self.changes.keys() else first
            differs = (parts.labels != first.labels) | (parts.object_labels != first.object_labels)
            self.changed += bool(differs.mean() > 0.001)
        return self.results[key]


def some(root: Path) -> Any:
    data = read_dataset(root)
    pool = data.train or data.test[:30]
    return dataclasses.replace(data, train=[], test=pool[:: len(pool) // EACH][:EACH])


def trays(loaded: list[Any]) -> list[tuple[Image.Image, list[float] | int]]:
    """Each with its things' areas, or else their number."""
    made = [tray(seed, count) for seed, count in ((1, 6), (3, 2), (5, 5), (7, 1), (4, 3), (0, 10))]
    picture = made[-1][0]
    draw, left, top = ImageDraw.Draw(picture), picture.width // 2 + 30, picture.height - 150
    draw.rectangle((left, top, left + 300, top + 50), "white", "black", 2)  # a ruler
    for x in range(left, left + 300, 10):
        draw.line((x, top, x, top + 25), "black", 2)
    found: list[Any] = [(picture, [thing.area for thing in things]) for picture, things in made]
    found += [(beetles.compose(loaded, 3, 2, cut_out, True)[0].reduce(2), 6) for cut_out in (False, True)]
    return [*found, (Image.fromarray(skimage.data.coins()).convert("RGB"), 24)]


def tray_scores(predict: Rerun, pictures: list[Any]) -> dict[str, float]:
    miscounted, errors = 0, []
    for picture, truth in pictures:
        areas = np.bincount(predict(picture).object_labels.ravel())[1:]
        miscounted += abs(len(areas) - (truth if isinstance(truth, int) else len(truth)))
        if not isinstance(truth, int) and len(areas) == len(truth):
            errors += np.abs(np.sort(areas) / np.sort(truth) - 1).tolist()
    return {"miscounted": miscounted, "worst area": 100 * max(errors, default=1)}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--rules", nargs="*", choices=OFF, default=list(OFF))
    args = parser.parse_args()
    results, small = Results("rules", args.fresh), timm.create_model(SMALL, pretrained=True).eval()
    sets, insects = {kind: some(args.data / kind) for kind in KINDS}, read_dataset(args.data / "beetles")
    loaded = [sample.load() for sample in insects.train[1:9]]
    on_trays = trays(loaded)
    strangers = [data.test[0].load().picture for data in sets.values()]
    shipped, taught = Rerun(small, args.cache), Rerun(teach(small, insects.train[:1], insects.part_names), args.cache)

    def factors(picture: Image.Image) -> np.ndarray:
        parts = shipped(picture)
        return resized(parts.sketches[parts.level], picture.size)

    def measure(changes: dict[str, Any]) -> dict[str, float]:
        shipped.change(changes), taught.change(changes)
        by_kind = {kind: part_scores(data, factors) for kind, data in sets.items()}
        alone = [sample.load().picture for kind in ("cub", "cars", "faces") for sample in sets[kind].test]
        scores = {
            "scenes": scenes(args.data / "scenes", lambda picture: shipped(picture).object_labels)["iou"],
            "nmi": np.mean([each["nmi"] for each in by_kind.values()]),
            "foreground": np.mean([each["foreground"] for each in by_kind.values() if "foreground" in each]),
            "not one object": int(sum(shipped(picture).object_labels.max() != 1 for picture in alone)),
            "names": np.mean([named_rightly(shipped, kind, sets[kind])["right"] for kind in NAMED_KINDS]),
            **tray_scores(shipped, on_trays),
            "taught": beetles.scores((each.mask, taught(each.picture).labels) for each in loaded)["miou"],
            "strangers": int(sum(taught(picture).labels.any() for picture in strangers)),
        }
        return scores | {
            "pictures": len(shipped.results) + len(taught.results),
            "changed": shipped.changed + taught.changed,
        }

    results["all"] = measure({})
    for name in filter(results.lacks, args.rules):
        results[name] = measure({name: OFF[name]})
