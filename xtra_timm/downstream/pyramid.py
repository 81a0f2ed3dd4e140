"""Four scales of features from a ViT that has one."""

from collections import OrderedDict

import torch.nn.functional as F
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from ..models.xtra_vit import XtraVisionTransformer

STRIDES = (4, 8, 16, 32)


class FeaturePyramid(nn.Module):
    """Takes the patches after each quarter of the blocks to the strides 4, 8, 16 and 32."""

    def __init__(self, vit: XtraVisionTransformer, channels: int) -> None:
        super().__init__()
        depth, dim = len(vit.blocks), vit.embed_dim
        self.out_channels = channels
        self.taps = [max(0, depth * quarter // 4 - 1) for quarter in (1, 2, 3, 4)]
        vit.prune_intermediate_layers(1, prune_norm=True)  # drops what would get no gradient
        self.vit = vit

        def double(inputs: int) -> nn.Module:
            return nn.ConvTranspose2d(inputs, channels, 2, stride=2)

        scalers = (
            [double(dim), LayerNorm2d(channels), nn.GELU(), double(channels)],
            [double(dim)],
            [nn.Conv2d(dim, channels, 1)],
            [nn.Conv2d(dim, channels, 1), nn.MaxPool2d(2, ceil_mode=True)],
        )
        self.levels = nn.ModuleList(
            nn.Sequential(LayerNorm2d(dim), *layers, LayerNorm2d(channels)) for layers in scalers
        )

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        indices = sorted(set(self.taps))
        taps = dict(zip(indices, self.vit.forward_intermediates(x, indices, intermediates_only=True)))
        features = OrderedDict()
        for i, (level, stride) in enumerate(zip(self.levels, STRIDES)):
            feature, size = level(taps[self.taps[i]]), tuple(-(-side // stride) for side in x.shape[2:])
            # Other patch sizes than 16 give other strides.
            features[str(i)] = feature if feature.shape[2:] == size else F.interpolate(feature, size, mode="bilinear")
        return features
