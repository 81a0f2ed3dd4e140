"""VCT on a CPU: the disentangling loss over three seeds, the shipped weights, scenes and Cars3D."""

import json
from pathlib import Path

from common import Results, arguments, xtra

MIG = ["--metrics", "mig"]
TAGS = {"shipped": "vct_tiny.shapes_v1", "refined": "vct_tiny.shapes_v2"}


def runs(cars3d: Path | None) -> dict[str, tuple[object, list[object] | None, list[str]]]:
    """By name: the data, the flags that train (or None, to score the shipped weights) and the flags that score."""
    table: dict[str, tuple[object, list[object] | None, list[str]]] = {name: ("shapes", None, []) for name in TAGS}
    for config in ("vct_cpu", "vct_shapes_cpu"):
        for seed in range(3):
            flags: list[object] = ["--config", config, "--seed", seed]
            table[f"{config}-with-{seed}"] = ("shapes", flags, MIG)
            table[f"{config}-without-{seed}"] = ("shapes", [*flags, "--disentangling-weight", 0], MIG)
    table["scenes"] = ("scenes", ["--config", "vct_scenes_cpu"], [])
    if cars3d:
        table["cars3d"] = (cars3d, [], [*MIG, "betavae", "factorvae"])
        table["cars3d-bottleneck"] = (cars3d, ["--config", "vct_shapes_cpu"], [*MIG, "betavae", "factorvae"])
    return table


if __name__ == "__main__":
    parser = arguments(__doc__, data=False)
    parser.add_argument("--cars3d", type=Path, help="the folder of Cars3D's 183 .mat files")
    parser.add_argument("--only", nargs="+", choices=runs(Path()), metavar="RUN")
    args = parser.parse_args()
    results = Results("vct", args.fresh)
    for name, (data, training, scoring) in runs(args.cars3d).items():
        if results.lacks(name) and name in (args.only or [name]):
            model = TAGS[name] if training is None else args.cache / "vct" / name
            if training is not None:
                xtra("vct", "train", data, "-o", model, *training, "--overwrite" if args.fresh else "--resume")
            # Recipes were chosen by the sample of seed 0, so the scores take another.
            scores = json.loads(xtra("vct", "eval", data, "--model", model, "--seed", 1, "--json", *scoring))
            results[name] = {key: scores[key] for key in scores if key not in ("format", "task", "model", "data")}
