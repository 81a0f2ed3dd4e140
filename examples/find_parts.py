"""Find the parts in one picture, and save them in colour.

python examples/find_parts.py docs/photos/cat.jpg cat-parts.jpg
"""

import argparse

import numpy as np

from xtra_timm.parts import PartPredictor, overlay

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("picture")
parser.add_argument("output")
parser.add_argument("--model", default="xtra_vit_base_patch16")
args = parser.parse_args()

labels, maps, factors = PartPredictor(args.model)(args.picture)
for factor, pixels in zip(*np.unique(labels, return_counts=True)):
    print(f"factor {factor}: {pixels / labels.size:.1%} of the picture")
overlay(args.picture, labels).save(args.output)
