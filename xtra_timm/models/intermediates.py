"""timm's interface to the blocks' features, for `XtraVisionTransformer`."""

from typing import Any

import torch
from timm.models import VisionTransformer
from timm.models._features import feature_take_indices
from torch import Tensor

from ..errors import XtraError


class Intermediates(VisionTransformer):
    def forward_intermediates(
        self,
        x: Tensor,
        indices: int | list[int] | None = None,
        return_prefix_tokens: bool = False,
        norm: bool = False,
        stop_early: bool = False,
        output_fmt: str = "NCHW",
        intermediates_only: bool = False,
        output_dict: bool = False,
        attn_mask: Tensor | None = None,
    ) -> Any:
        """As in timm. Intermediates hold the patches, and prefix tokens are CLS and registers, never factors."""
        if output_fmt not in ("NCHW", "NLC"):
            raise ValueError(f"output_fmt is NCHW or NLC; got {output_fmt}.")
        if attn_mask is not None:
            raise ValueError("XTRA models take no attention mask.")
        taps, last = feature_take_indices(len(self.blocks), indices)
        depth = last + 1 if stop_early else len(self.blocks)
        if self.pools_factors and not intermediates_only:
            depth = len(self.blocks)  # the final features include the factors, which need every stage
        grid = self._patchify(x)
        tokens, stream, made, tapped = self._run_blocks(self._embed(grid), self._needs_stream(), taps, depth)
        if not torch.jit.is_scripting():
            tapped[-1] = self._touch_factors(tapped[-1])
        if norm:
            tapped = [self.norm(y) for y in tapped]
        prefixes = [y[:, : self.num_lead_tokens] for y in tapped]
        features = [y[:, self.num_lead_tokens :] for y in tapped]
        if output_fmt == "NCHW":
            features = [y.transpose(1, 2).unflatten(2, (grid.shape[1], grid.shape[2])).contiguous() for y in features]
        if torch.jit.is_scripting():
            return features if intermediates_only else (self._finish(tokens, stream, made, grid), features)
        else:
            with_prefixes = return_prefix_tokens and self.num_lead_tokens > 0
            final = None if intermediates_only else self._finish(tokens, stream, made, grid)
            return _pack_intermediates(final, features, prefixes if with_prefixes else None, output_dict)

    def prune_intermediate_layers(
        self, indices: int | list[int] = 1, prune_norm: bool = False, prune_head: bool = True
    ) -> list[int]:
        """As in timm. Without its head or its last blocks, a model also loses its maps and factors."""
        depth = len(self.blocks)
        if self.pools_factors and not prune_head and feature_take_indices(depth, indices)[1] + 1 < depth:
            raise XtraError("A head that pools the factors needs every block; pass prune_head=True.")
        taken = super().prune_intermediate_layers(indices, prune_norm=prune_norm, prune_head=prune_head)
        if prune_head or len(self.blocks) < depth:
            stages = sum(count < len(self.blocks) for count in self.stage_blocks) if self.joint else 0
            del self.aggregations[stages:]
            del self.adapters[max(0, len(self.blocks) - self.stream_start) if self.joint else 0 :]
            for name in ("mixing", "naming", "readout"):
                setattr(self, name, None)
        return taken


def _pack_intermediates(
    final: Tensor | None, features: list[Tensor], prefixes: list[Tensor] | None, as_dict: bool
) -> Any:
    """The containers that timm's `forward_intermediates` promises."""
    if as_dict:
        entries = {"image_intermediates": features, "image_intermediates_prefix": prefixes, "image_features": final}
        return {key: value for key, value in entries.items() if value is not None}
    taps = features if prefixes is None else list(zip(features, prefixes))
    return taps if final is None else (final, taps)
