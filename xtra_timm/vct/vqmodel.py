"""B.5: a pretrained discrete autoencoder as VCT's image tokenizer. diffusers' `VQModel` stands in for BEiT's."""

from typing import Any

import torch
from torch import Tensor, nn

from ..errors import XtraError, require
from .image_tokenizers import Quantised, nearest_codes, to_maps, to_tokens
from .sources import check_complete, loading, split_source


def load_vqmodel(source: str) -> Any:
    """From a folder, `OWNER/NAME` or `OWNER/NAME/SUBFOLDER`."""
    place, subfolder = split_source(source)
    diffusers = require("diffusers", "vq")
    with loading(source, diffusers):
        config = diffusers.VQModel.load_config(place, subfolder=subfolder or None)
        if (kind := config.get("_class_name")) != "VQModel":
            raise XtraError(f"{source} holds {kind or 'another kind of model'}, and not a VQModel of diffusers.")
        vqmodel, report = diffusers.VQModel.from_pretrained(
            place, subfolder=subfolder or None, output_loading_info=True
        )
    check_complete(source, report)
    return vqmodel


def stride_of(config: dict[str, Any]) -> int:
    """Pixels along the side of one code."""
    return 2 ** (len(config["block_out_channels"]) - 1)


class VqModelTokenizer(Quantised):
    """The frozen `VQModel`, and a linear map that learns to widen its codes, which may have as few as 3 values."""

    def __init__(self, config: dict[str, Any], in_chans: int, dim: int, patch_size: int) -> None:
        super().__init__()
        if patch_size != stride_of(config):
            raise XtraError(f"This VQModel has a code for every {stride_of(config)} pixels. Leave out patch_size.")
        self.vqmodel = require("diffusers", "vq").VQModel.from_config(config).requires_grad_(False).eval()
        if (channels := self.vqmodel.config.in_channels) != in_chans:
            raise XtraError(f"This VQModel takes pictures of {channels} channel(s), and in_chans is {in_chans}.")
        self.predicted_dim, width = self.codebook.shape
        self.proj = nn.Linear(width, dim)

    @property
    def codebook(self) -> Tensor:
        return self.vqmodel.quantize.embedding.weight

    def codes(self, pixels: Tensor) -> Tensor:
        with torch.no_grad():
            return nearest_codes(to_tokens(self.vqmodel.encode(pixels).latents), self.codebook)

    def embed(self, codes: Tensor) -> Tensor:
        return self.proj(self.codebook[codes] / self.codebook.std())  # codebooks differ in scale by thousands of times

    def decode(self, predicted: Tensor) -> Tensor:
        # Not VQModel.decode, which would search the codebook again or, by its config, expect indices.
        maps = to_maps(self.codebook[predicted.argmax(dim=-1)])
        guide = maps if self.vqmodel.config.norm_type == "spatial" else None
        return self.vqmodel.decoder(self.vqmodel.post_quant_conv(maps), guide)
