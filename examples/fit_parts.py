"""Fit factors to a folder of unlabelled pictures, and save the model.

python examples/fit_parts.py birds/ bird-parts --factors 17
"""

import argparse

import timm

from xtra_timm.export import save_model
from xtra_timm.parts import FitSettings, fit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pictures")
parser.add_argument("output")
parser.add_argument("--model", default="xtra_vit_base_patch16")
parser.add_argument("--factors", type=int, default=8)
parser.add_argument("--size", type=int, default=448)
args = parser.parse_args()

save_model(fit(args.pictures, args.model, FitSettings(factors=args.factors, size=args.size)), args.output)

model = timm.create_model(f"local-dir:{args.output}", pretrained=True)  # it is an ordinary timm folder
print(f"{model.num_factors} factors")
