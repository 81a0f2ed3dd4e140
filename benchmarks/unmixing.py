"""`xtra pretrain --config unmix_cpu` on four kinds of object, and its ablations on birds: part NMI at size 288.

Each run trains on a set's training pictures, without their labels. Cars have one split, so all 100 train and the last
70 are scored. Run it with OMP_NUM_THREADS=1.
"""

import dataclasses
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import yaml
from common import Results, arguments, cpu_seconds, headline, held_out, paths, xtra_here

from xtra_timm.configs import load_settings
from xtra_timm.evaluation import read_dataset, score_labels
from xtra_timm.io.pictures import content_hash, load_picture
from xtra_timm.io.preprocess import Preprocess
from xtra_timm.layers import AggregationBlock
from xtra_timm.models.features import Store
from xtra_timm.models.loading import open_model
from xtra_timm.parts.decode import Levels
from xtra_timm.training.front import front_key
from xtra_timm.training.pretrain import PretrainSettings

SIZE = 288
KINDS = ("cub", "people", "cars", "faces")
MOST_PICTURES = 400
ABLATIONS: dict[str, dict[str, Any]] = {  # three seeds each
    "the recipe": {},
    "no MVC": {"volume_weight": 0},
    "MVC as a sum": {"volume_weight": 0.05 * 7**2},
    "MVC on pooled factors": {"volume_on": "pooled"},
    "soft assignment": {"model_args": {"unmixing": True, "assignment": "softmax"}},
    "no stages": {"model_args": {"unmixing": True, "num_stages": 0}},
}
LITERAL = {"model_args": {"specialists": 1, "readout": "stream"}, "distill_weight": 1.0, "patches_weight": 0}
DEPARTURES: dict[str, dict[str, Any]] = {  # one seed each, with the departure taken back
    "own factors only": {"own_share": 1.0},
    "no foreground loss": {"foreground_weight": 0},
    "patches not held": {"patches_weight": 0},
    "InfoNCE at 1": {"distill_weight": 1.0},
    "stages with projections": {},
    "the literal reading": LITERAL,
}


class Reader:
    """A model's trees. All these models share their frozen blocks, whose work is therefore cached."""

    def __init__(self, model: Any, cache: Path) -> None:
        self.model, self.preprocess, self.store = model, Preprocess.for_model(model, SIZE), Store(cache)
        self.key = f"fronts-{front_key(model, self.preprocess)}"

    def tree(self, path: Path, picture: Any) -> Any:
        def front() -> dict[str, torch.Tensor]:
            return {"sequence": self.model.run_front(self.preprocess.whole(picture)[None])[0].half()}

        sequence = self.store.get(f"{self.key}/{content_hash(path)[:32]}", front)["sequence"]
        columns, rows = self.preprocess.grid(*picture.size)
        return self.model.resume(sequence[None].float(), self.model.stream_start, rows, columns)[2]

    def nmi(self, data: Any) -> float:
        def label(sample: Any, loaded: Any) -> np.ndarray:
            levels = Levels.of(self.model, self.tree(sample.path, loaded.picture), loaded.picture)
            return levels.labels(-1, loaded.picture.size)

        return headline(score_labels(data, label, self.model.num_factors))

    def tokens_at_work(self, pictures: list[Path]) -> dict[str, float]:
        """The first stage's groups that win a patch, and the object's fine labels that follow the tokens' order."""
        trees = [self.tree(path, load_picture(path)) for path in pictures]
        tokens = self.model.factor_token
        before = tokens.data.clone()
        tokens.data[:, 1:] = before[:, 1 + torch.randperm(31, generator=torch.Generator().manual_seed(0))]
        others = [self.tree(path, load_picture(path)) for path in pictures]
        tokens.data = before
        first, second = (torch.cat([t.maps[0].argmax(dim=1).flatten() for t in each]) for each in (trees, others))
        groups = torch.cat([tree.maps[1].argmax(dim=1).flatten() for tree in trees]).unique()
        return {"groups": len(groups), "reordered": 100 * float((first != second)[first > 0].float().mean())}


def trained(root: Path, run: Path, changes: dict[str, Any]) -> tuple[Any, float]:
    """The model, and the processor time that its command took."""
    data, recipe = read_dataset(root), dataclasses.asdict(load_settings(PretrainSettings, "unmix_cpu", {}))
    shipped = dataclasses.asdict(PretrainSettings())
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "pictures")).mkdir()
        for i, path in enumerate(paths(data.train or data.test)[:MOST_PICTURES]):
            shutil.copy(path, folder / f"{i:03}{path.suffix}")
        settings = {key: value for key, value in recipe.items() if value != shipped[key]} | changes
        (config := Path(scratch, "recipe.yaml")).write_text(yaml.safe_dump(settings))
        seconds = cpu_seconds(lambda: xtra_here("pretrain", folder, "-o", run, "--config", config, "--overwrite"))
    return open_model(run).model, seconds


def fixed_grid(sample: Any, loaded: Any) -> np.ndarray:
    """Four rows by two columns over the whole picture."""
    width, height = loaded.picture.size
    return 2 * (4 * np.arange(height)[:, None] // height) + 2 * np.arange(width) // width


def measure_kind(root: Path, cache: Path, changes: dict[str, Any]) -> dict[str, float]:
    model, seconds = trained(root, cache / f"unmix-{root.name}{'-changed' * bool(changes)}", changes)
    reader, data = Reader(model, cache), held_out(root)
    with torch.no_grad():
        return {"nmi": reader.nmi(data), **reader.tokens_at_work(paths(data.test)[::5]), "seconds": seconds}


def measure_birds(root: Path, cache: Path, changes: dict[str, Any]) -> dict[str, float]:
    """On every third test bird."""
    with tempfile.TemporaryDirectory() as scratch:
        model, _ = trained(root, Path(scratch, "run"), changes | {"probe_epochs": None})
    data = held_out(root)
    with torch.no_grad():
        nmi = Reader(model, cache).nmi(dataclasses.replace(data, test=data.test[::3]))
    return {"nmi": nmi}


def with_projections(*args: Any, **options: Any) -> AggregationBlock:
    return AggregationBlock(*args, **options | {"projections": True})


def jobs(data: Path, cache: Path) -> dict[str, Callable[[], Any]]:
    birds, found = data / "cub", dict[str, Callable[[], Any]]()
    for kind in KINDS:
        found[kind] = partial(measure_kind, data / kind, cache, {})
    for kind in KINDS:
        found[f"{kind}, without Eq. 3"] = partial(
            measure_kind, data / kind, cache, {"factor_weight": 0, "probe_epochs": None}
        )
    for seed in range(3):
        for name, changes in ABLATIONS.items():
            found[f"{name}, seed {seed}"] = partial(measure_birds, birds, cache, changes | {"seed": seed})
    for name, changes in DEPARTURES.items():
        found[name] = partial(measure_birds, birds, cache, changes)
    patched = mock.patch("xtra_timm.models.xtra_vit.AggregationBlock", with_projections)
    found["stages with projections"] = patched(found["stages with projections"])
    found["a fixed grid"] = lambda: {"nmi": score_labels(held_out(birds), fixed_grid, 8, background=False)["nmi"]}
    return found


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", metavar="ENTRY", help="by default all that the result file lacks")
    args = parser.parse_args()
    results, every = Results("unmixing", args.fresh), jobs(args.data, args.cache)
    for name in filter(results.lacks, args.only or every):
        results[name] = every[name]()
