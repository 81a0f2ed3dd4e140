"""Landmarks from a few labelled pictures: the small model, and the mean of three draws.

Wings and the mouse are taught from the first half of their set, and scored through `PartPredictor` on 25 pictures
of the second. Birds and quadrupeds are scored in their boxes. With --training, only training pictures are used.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import timm
from common import SMALL, Results, arguments, cpu_seconds, xtra_here
from PIL import Image

from xtra_timm import PartPredictor
from xtra_timm.annotations.landmarks import LabelledPoints, read_landmarks
from xtra_timm.annotations.records import LabelOptions
from xtra_timm.evaluation import read_dataset
from xtra_timm.io.discovery import find_all_pictures
from xtra_timm.io.pictures import load_picture
from xtra_timm.landmarks.views import as_complex
from xtra_timm.teach.landmarks import landmark_encoder, teach_head, with_landmarks

COUNTS = {"wings": (1, 5), "mouse": (3, 10), "cub": (1, 5, 20), "quadrupeds": (1, 5, 20)}
SCORED = {"wings": 25, "mouse": 25, "cub": 80, "quadrupeds": 50}
FILES = {"wings": "landmarks.tps", "mouse": "labeled-data"}


def splits(root: Path, training: bool) -> tuple[LabelledPoints, list[Path], dict[Path, Any]]:
    """The labels, the pictures that may teach, and those that score, each with its box or None."""
    labels = read_landmarks(root / FILES.get(root.name, ""), find_all_pictures(root), LabelOptions())
    if root.name in FILES:
        paths = list(labels.pictures)
        pool, test = paths[: len(paths) // 2], dict.fromkeys(paths[len(paths) // 2 :])
        boxes = dict.fromkeys(pool)
    else:
        data = read_dataset(root)
        boxes, test = ({each.path: each.box.ravel() for each in split} for split in (data.train, data.test))
        pool = list(boxes)
    if training:
        pool, test = pool[: len(pool) * 2 // 5], {path: boxes[path] for path in pool[len(pool) * 2 // 5 :]}
    count = min(len(test), 20 if training else SCORED[root.name])
    return labels, pool, {(path := list(test)[i]): test[path] for i in np.linspace(0, len(test) - 1, count, dtype=int)}


def changed(picture: Image.Image, points: np.ndarray, how: str, rng: np.random.Generator) -> tuple[Any, np.ndarray]:
    if how == "mirrored":
        return picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT), picture.width - points.conj()
    angle = rng.uniform(0, 360) * (how == "turned")
    turned = picture.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor=picture.getpixel((2, 2)))
    return turned, (points - complex(*picture.size) / 2) * np.exp(-1j * np.radians(angle)) + complex(*turned.size) / 2


def errors(predictor: PartPredictor, labels: LabelledPoints, test: dict[Path, Any], how: str) -> np.ndarray:
    """A row for each landmark: its error in pixels, that in lengths or box sides, its confidence, and the objects."""
    rows, rng = [], np.random.default_rng(0)
    for path, box in test.items():
        picture, true = changed(load_picture(path), as_complex(labels.pictures[path][0]), how, rng)
        if box is None:
            objects = [np.array(list(each.values())) for each in predictor(picture).landmarks.values()]
            best = max(objects, key=lambda each: each[:, 2].sum())
            points, confidence, unit, count = (
                as_complex(best),
                best[:, 2],
                abs(true - true[:, None]).max(),
                len(objects),
            )
        else:
            (points, confidence), unit, count = predictor.placer.in_box(picture, box), max(box[2:] - box[:2]), 1
        rows.append(np.stack(np.broadcast_arrays(abs(points - true), abs(points - true) / unit, confidence, count), 1))
    return np.concatenate(rows)


def scores(rows: np.ndarray) -> dict[str, float]:
    is_seen = np.isfinite(rows[:, 0])
    pixels, shares, confidence, count = rows[is_seen].T
    is_low = confidence <= np.quantile(confidence, 0.1)
    found = {"pixels": pixels.mean(), "per cent": 100 * shares.mean(), "PCK": 100 * (shares < 0.1).mean()}
    found |= {"least sure against the rest": shares[is_low].mean() / shares[~is_low].mean(), "objects": count.mean()}
    return found | {"confidence": confidence.mean()} | ({} if is_seen.all() else {"hidden": rows[~is_seen, 2].mean()})


def teaching_time(data: Path) -> dict[str, float]:
    """Both as commands, with the small model."""
    with tempfile.TemporaryDirectory() as scratch:
        wings, photos = sorted((data / "wings" / "images").iterdir())[:5], sorted((data / "photos").iterdir())[:100]
        fit = "fit", *wings, "--landmarks", data / "wings" / "landmarks.tps", "-o", Path(scratch, "model")
        parts = "parts", *photos, "--model", SMALL, "-o", Path(scratch, "parts")
        return {f"{words[0]} seconds": cpu_seconds(lambda w=words: xtra_here(*w)) for words in (fit, parts)}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="*", choices=COUNTS, default=list(COUNTS))
    parser.add_argument("--training", action="store_true", help="one draw, for choosing among methods")
    args = parser.parse_args()
    results, small = Results("landmarks", args.fresh), timm.create_model(SMALL, pretrained=True).eval()
    encoder, strangers = landmark_encoder(small, "cpu"), sorted((args.data / "photos").iterdir())[:5]
    for name in args.sets:
        labels, pool, test = splits(args.data / name, args.training)
        for count in COUNTS[name][:2] if args.training else COUNTS[name]:
            if not args.training and not results.lacks(f"{name}, {count}"):
                continue
            draws: dict[str, list[dict[str, float]]] = {}
            for seed in range(1 if args.training else 3):
                chosen = [pool[i] for i in np.random.RandomState(seed).permutation(len(pool))[:count]]
                head = teach_head(encoder, labels._replace(pictures={path: labels.pictures[path] for path in chosen}))
                predictor = PartPredictor(with_landmarks(small, head), device="cpu")
                for how in ("", "turned", "mirrored")[: 3 if (name, count) == ("wings", 1) else 1]:
                    draws.setdefault(how, []).append(scores(errors(predictor, labels, test, how)))
                if name in FILES:
                    found = [each for path in strangers for each in predictor(path).landmarks.values()]
                    draws[""][-1]["on other photos"] = np.mean(
                        [at.confidence for each in found for at in each.values()]
                    )
            for how, each in draws.items():
                key, means = f"{name}, {count}, {how}".strip(", "), {k: np.mean([d[k] for d in each]) for k in each[0]}
                if args.training:
                    print(key, {k: round(float(value), 2) for k, value in means.items()}, flush=True)
                else:
                    results[key] = means
    if not args.training and results.lacks("teaching"):
        results["teaching"] = teaching_time(args.data)
