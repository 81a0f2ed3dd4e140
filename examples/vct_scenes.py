"""Take scenes apart and join them, with a VCT model that has a mask decoder.

xtra vct train scenes -o scenes-run --config vct_scenes_cpu
xtra export scenes-run -o scenes-model
python examples/vct_scenes.py scenes-model first.png second.png joined.png
"""

import argparse

import timm
import torch
from PIL import Image
from torchvision.utils import save_image

from xtra_timm.vct import background_token, decompose, recombine

parser = argparse.ArgumentParser(description=__doc__)
for name in ("model", "first", "second", "output"):
    parser.add_argument(name)
args = parser.parse_args()

model = timm.create_model(f"local-dir:{args.model}", pretrained=True).eval().requires_grad_(False)
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
concepts = model.encode(torch.stack([transform(Image.open(path).convert("RGB")) for path in (args.first, args.second)]))

background = background_token(model, concepts)
alone = decompose(model, concepts[:1], background)[0]  # each concept of the first scene, on the background
joined = recombine(model, concepts[:1], concepts[1:], background)  # the objects of both scenes
save_image(torch.cat([alone, joined]), args.output, nrow=len(alone) + 1, padding=0, normalize=True, value_range=(-1, 1))
