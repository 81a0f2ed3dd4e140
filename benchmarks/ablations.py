"""The small model with no teacher of parts, on photos/: whole runs, and the paper's ablations on short ones.

Run it with OMP_NUM_THREADS=1.
"""

import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import yaml
from common import KINDS, Results, arguments, held_out, xtra_here
from frozen import Reader

from xtra_timm.configs import config_path
from xtra_timm.layers.attention import OneWayBlock
from xtra_timm.models.loading import open_model

SHORT_STEPS = 200
WHOLE: dict[str, dict[str, Any]] = {
    "whole": {},
    "whole, shown the object": {"maps_teacher": "xtra_vit_base_patch16.dinov2_v3", "maps_weight": 0},
}
BLIND = "tokens that read nothing"
ABLATIONS: dict[str, dict[str, Any]] = {
    "the recipe": {},
    "no MVC": {"volume_weight": 0},
    "soft assignment": {"model_args": {"assignment": "softmax"}},
    "no stages": {"model_args": {"num_stages": 0}},
    BLIND: {},
}


def measure(data: Path, cache: Path, run: Path, changes: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        recipe = yaml.safe_load(config_path("unmix_cpu").read_text()) | {"code_width": 256, "steps": 2000} | changes
        (config := Path(scratch, "recipe.yaml")).write_text(yaml.safe_dump(recipe))
        xtra_here("pretrain", data / "photos", "-o", run, "--config", config, "--resume")
    reader = Reader(open_model(run).model, cache)
    scores = reader.nmi({kind: held_out(data / kind) for kind in KINDS})
    return scores | {
        f"neighbours, {name}": reader.neighbours(held_out(data / name).test)["factors"] for name in ("cub", "imagewoof")
    }


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--whole", nargs="*", choices=WHOLE, default=list(WHOLE))
    args = parser.parse_args()
    results, runs = Results("ablations", args.fresh), args.cache / "ablations"
    for name in filter(results.lacks, args.whole):
        results[name] = measure(args.data, args.cache, runs / name, WHOLE[name])
    for seed in args.seeds:
        for name, changes in ABLATIONS.items():
            if results.lacks(key := f"{name}, seed {seed}"):
                with mock.patch.object(OneWayBlock, "read", lambda _, x, *__: x) if name == BLIND else nullcontext():
                    results[key] = measure(
                        args.data, args.cache, runs / key, changes | {"steps": SHORT_STEPS, "seed": seed}
                    )
