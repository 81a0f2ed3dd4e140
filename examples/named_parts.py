"""From a few labelled pictures to a table of one part's area in every picture.

python examples/named_parts.py cars/ labels.json wheel wheels.csv
"""

import argparse
import csv
from pathlib import Path

from xtra_timm.parts import PartPredictor, fit_labels

parser = argparse.ArgumentParser(description=__doc__)
for name in ("pictures", "labels", "part", "output"):
    parser.add_argument(name)
parser.add_argument("--model", default="xtra_vit_base_patch16")
parser.add_argument("--size", type=int, default=448)
args = parser.parse_args()

taught = fit_labels(args.pictures, args.labels, args.model, size=args.size)
print("Worth labelling next:", *(path.name for path in taught.label_next))

predictor = PartPredictor(taught.model, args.size)
with open(args.output, "w", newline="", encoding="utf-8") as file:
    table = csv.writer(file)
    table.writerow(["picture", "regions", "area"])
    for path in sorted(Path(args.pictures).glob("*.[jJpP][pPnN]*[gG]")):  # .jpg, .jpeg and .png
        regions = predictor(path).regions(args.part)
        table.writerow([path.absolute(), len(regions), sum(region.area for region in regions)])
