"""Tables 6, 7, 16, 17 and 18: change one thing in the training of the small model's factor tokens.

The rows use the paper's read-out, in which the tokens come from the stream alone, except those marked "pooled".
"""

import dataclasses

import timm
from common import SMALL_V1, Results, arguments, paths, test_only

from xtra_timm.evaluation import evaluate_factors, evaluate_knn, read_dataset
from xtra_timm.parts import FitSettings, fit

SIZE = 96
DEFAULT = FitSettings(size=SIZE, max_pictures=256, view_pictures=64, token_pictures=256, token_steps=80)
CHANGES: dict[str, dict] = {
    "default": {},
    "no MVC": {"volume_weight": 0.0},
    "J = sum of squared singular values": {"volume_form": "svd"},
    "J = log-determinant": {"volume_form": "logdet"},
    "Gumbel-soft": {"model_args": {"assignment": "gumbel", "assignment_tau": 0.1}},
    "softmax": {"model_args": {"assignment": "softmax"}},
    "0 stages": {"model_args": {"num_stages": 0}},
    "1 stage": {"model_args": {"num_stages": 1}},
    "3 stages": {"model_args": {"num_stages": 3}},
    "volume weight 0.01": {"volume_weight": 0.01},
    "factor weight 0.25": {"factor_weight": 0.25},
    "4 factors": {"factors": 4},
    "12 factors": {"factors": 12},
    "pooled": {"model_args": {"readout": "pooled"}},
    "pooled, stream untrained": {"model_args": {"readout": "pooled"}, "token_steps": 1, "token_lr": 0.0},
}

if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    results, start = Results("ablations", args.fresh), timm.create_model(SMALL_V1, pretrained=True)
    photos = sorted((args.data / "photos").iterdir())[::8][:256]
    dogs, birds = read_dataset(args.data / "imagewoof"), paths(test_only(args.data / "cub").test)[::6]
    for seed in range(3):
        for name, change in CHANGES.items():
            if results.lacks(key := f"{name}, seed {seed}"):
                model_args = {"readout": "stream", "specialists": 0} | change.get("model_args", {})
                settings = dataclasses.replace(DEFAULT, **change | {"seed": seed, "model_args": model_args})
                model = fit(photos, start, settings, cache=args.cache)
                knn = evaluate_knn(model, dogs, SIZE, features="factors", cache=args.cache)["top1"]
                results[key] = evaluate_factors(model, birds, SIZE) | {"knn": knn}
