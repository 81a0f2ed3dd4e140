"""A vision transformer with factor tokens (XTRA, section 3)."""

import math
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any, Final, NamedTuple

import torch
from timm.layers import Mlp, SwiGLU, SwiGLUPacked, get_norm_layer, to_2tuple, trunc_normal_
from timm.models import VisionTransformer
from timm.models._features import feature_take_indices
from timm.models._manipulate import checkpoint
from timm.models.vision_transformer import global_pool_nlc
from torch import Tensor, nn

from ..errors import XtraError
from ..layers.aggregation import AggregationBlock
from ..layers.attention import OneWayAttention, OneWayBlock
from ..layers.mixing import MixingHead
from ..layers.readout import FactorReadout
from ..layers.resample import fit_to_patches, fold_resize, resample_positions
from .recorded_args import record_input_size
from .schedule import resolve_schedule

MLP_LAYERS = {"mlp": Mlp, "swiglu": SwiGLU, "swiglu_packed": SwiGLUPacked}
FACTOR_PREFIXES = ("factor_token", "aggregations.", "mixing.", "readout.")


def is_factor_key(name: str) -> bool:
    """Whether a parameter is one of those that XTRA adds to the backbone."""
    return name.startswith(FACTOR_PREFIXES)


class FactorOutput(NamedTuple):
    cls: Tensor  # [B, D]; the mean patch where the backbone has no class token
    patches: Tensor  # [B, N, D], row by row
    factors: Tensor  # [B, K, D], of unit length
    maps: Tensor  # [B, K, h, w], summing to 1 over K
    assignments: list[Tensor]  # [B, tokens after, tokens before] for each aggregation stage


class XtraVisionTransformer(VisionTransformer):
    """timm's ViT with a stream of factor tokens beside it, for pictures of any size.

    Args:
        num_factors: Number K of factors that come out.
        num_stages: Aggregation stages, 0 to 3. Each halves the tokens, so the stream starts with K * 2**stages.
        factor_schedule: Token counts from first to last, such as (32, 16, 8), in place of the two above.
        stage_blocks: How many blocks come before each stage. By default the stages are evenly spaced.
        assignment: "hard", "gumbel" or "softmax"; see `AggregationBlock`.
        assignment_tau: Temperature of the assignment.
        readout: "pooled" or "stream"; see `FactorReadout`. By default "stream" if `joint`, as in the paper.
        joint: All tokens read all, as in the paper. Otherwise CLS and the patches do not read the factors.
        global_pool: As in timm, or "factor" to classify from the factor tokens.
        pos_embed_grid: Rows and columns of the stored position table, which is resampled for each input.
        pos_embed_antialias: Antialias that resampling, as timm does and DINOv2 does not.
        norm_eps: Epsilon of the backbone's norms, if not the layer's default.
        mlp_layer: As in timm, or one of "mlp", "swiglu" and "swiglu_packed".
        **kwargs: The other arguments of timm's `VisionTransformer`.
    """

    joint: Final[bool]
    stage_blocks: list[int]
    factor_schedule: list[int]

    def __init__(
        self,
        *,
        num_factors: int | None = None,
        num_stages: int | None = None,
        factor_schedule: Sequence[int] | None = None,
        stage_blocks: Sequence[int] | None = None,
        assignment: str = "hard",
        assignment_tau: float = 1.0,
        readout: str | None = None,
        joint: bool = False,
        global_pool: str = "token",
        pos_embed_grid: int | Sequence[int] = 37,
        pos_embed_antialias: bool = False,
        norm_eps: float | None = None,
        mlp_layer: str | type[nn.Module] = "mlp",
        **kwargs: Any,
    ) -> None:
        weight_init = kwargs.pop("weight_init", "")
        kwargs["dynamic_img_size"] = True
        # timm moves the final norm to `fc_norm` under average pooling, and the pretrained one would be dropped.
        kwargs.setdefault("fc_norm", False)
        if norm_eps is not None:
            kwargs["norm_layer"] = partial(get_norm_layer(kwargs.get("norm_layer") or "layernorm"), eps=norm_eps)
        super().__init__(
            global_pool="" if global_pool == "factor" else global_pool,
            block_fn=OneWayBlock,
            attn_layer=OneWayAttention,
            mlp_layer=MLP_LAYERS[mlp_layer] if isinstance(mlp_layer, str) else mlp_layer,
            weight_init="skip",
            **kwargs,
        )
        dd = {"device": kwargs.get("device"), "dtype": kwargs.get("dtype")}
        dim = self.embed_dim
        self.joint = joint
        self.factor_schedule, self.stage_blocks = resolve_schedule(
            len(self.blocks), num_factors, num_stages, factor_schedule, stage_blocks
        )
        self.num_factors = self.factor_schedule[-1]
        self.num_lead_tokens: int = self.num_prefix_tokens  # CLS and registers
        self.pos_embed_grid = to_2tuple(pos_embed_grid)
        self.pos_embed_antialias = pos_embed_antialias
        self.pos_embed: nn.Parameter | None
        if self.pos_embed is not None:
            length = math.prod(self.pos_embed_grid) + (0 if self.no_embed_class else self.num_lead_tokens)
            self.pos_embed = nn.Parameter(torch.empty(1, length, dim, **dd))

        self.factor_token = nn.Parameter(torch.empty(1, self.factor_schedule[0], dim, **dd))
        self.aggregations = nn.ModuleList(
            AggregationBlock(dim, count, assignment, assignment_tau, **dd) for count in self.factor_schedule[1:]
        )
        self.mixing = MixingHead(dim, self.num_factors, **dd)
        self.readout = FactorReadout(dim, readout or ("stream" if joint else "pooled"), **dd)
        # Both modes have the same parameters. This tells their checkpoints apart.
        self.register_buffer("joint_attention", torch.tensor(int(joint), device=dd["device"]))
        self._set_pool(global_pool)
        if weight_init != "skip":
            self.weight_init_mode = weight_init
            self.init_weights(needs_reset=False)

    def init_weights(self, mode: str = "", needs_reset: bool = True) -> None:
        super().init_weights(mode, needs_reset=needs_reset)
        trunc_normal_(self.factor_token, std=0.02)
        self.joint_attention.fill_(int(self.joint))
        for module in (*self.aggregations, self.mixing, self.readout):
            module.init_weights()  # type: ignore[operator]

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        stored = state_dict.get(prefix + "joint_attention")
        if stored is not None and not stored.is_meta and bool(stored) != self.joint:
            modes = ("one-way", "joint")
            raise XtraError(
                f"The checkpoint is for {modes[bool(stored)]} attention, but the model has {modes[self.joint]} "
                f"attention. Use the model name {'without' if self.joint else 'with'} '_joint'."
            )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    @torch.jit.ignore
    def no_weight_decay(self) -> set[str]:
        # Under plain fine-tuning these get no gradient, and decay alone would erode them.
        return super().no_weight_decay() | {name for name, _ in self.named_parameters() if is_factor_key(name)}

    @torch.jit.ignore
    def group_matcher(self, coarse: bool = False) -> dict[str, Any]:
        matcher = super().group_matcher(coarse)
        stages = [(rf"^aggregations\.{i}\.", (count - 1,)) for i, count in enumerate(self.stage_blocks)]
        heads = [(r"^(?:mixing|readout)\.", (99999,))]
        return {"stem": matcher["stem"] + "|factor_token", "blocks": matcher["blocks"] + stages + heads}

    def _set_pool(self, global_pool: str) -> None:
        if global_pool == "factor" and not isinstance(self.fc_norm, nn.Identity):
            raise XtraError("global_pool='factor' needs fc_norm=False: a norm after pooling would mix the shares.")
        self.global_pool = global_pool
        self.num_prefix_tokens = self.num_lead_tokens + (self.num_factors if global_pool == "factor" else 0)

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        super().reset_classifier(num_classes, "" if global_pool == "factor" else global_pool)
        if global_pool is not None:
            self._set_pool(global_pool)

    def set_input_size(
        self, img_size: tuple[int, int] | None = None, patch_size: tuple[int, int] | None = None
    ) -> None:
        """Change the default input size or the patch size. The position table stays as it is."""
        kernel = self.patch_embed.proj.weight
        self.patch_embed.set_input_size(img_size=img_size, patch_size=patch_size)
        if patch_size is not None:
            with torch.no_grad():
                self.patch_embed.proj.weight.copy_(fold_resize(kernel, self.patch_embed.patch_size))
            for info in self.feature_info:
                info["reduction"] = self.patch_embed.feat_ratio()
        record_input_size(self, patch_size)

    def _patchify(self, x: Tensor) -> Tensor:
        patch_h, patch_w = self.patch_embed.patch_size
        stretch = not self.patch_embed.dynamic_img_pad
        return self.patch_embed(fit_to_patches(x, self.in_chans, patch_h, patch_w, stretch))

    def _pos_embed(self, x: Tensor) -> Tensor:
        """A patch grid `[B, h, w, D]` to the sequence of CLS, registers and patches."""
        lead: list[Tensor] = []
        if self.cls_token is not None:
            lead.append(self.cls_token.expand(x.shape[0], -1, -1))
        if self.reg_token is not None:
            lead.append(self.reg_token.expand(x.shape[0], -1, -1))
        if self.pos_embed is not None:
            start = 0 if self.no_embed_class else self.num_lead_tokens
            x = x + resample_positions(self.pos_embed[:, start:], self.pos_embed_grid[0], x, self.pos_embed_antialias)
            if start > 0:
                lead = [torch.cat(lead, dim=1) + self.pos_embed[:, :start]]
        lead.append(x.flatten(1, 2))
        return self.pos_drop(torch.cat(lead, dim=1))

    def _embed(self, grid: Tensor, for_maps: bool = False) -> Tensor:
        x = self._pos_embed(grid)
        if not for_maps and self.global_pool != "factor":  # maps need every patch
            x = self.patch_drop(x)
        return self.norm_pre(x)

    def _run_blocks(
        self, x: Tensor, with_factors: bool, taps: list[int], depth: int
    ) -> tuple[Tensor, Tensor, list[Tensor], list[Tensor]]:
        """Run the first `depth` blocks, with the factor tokens at the end of the sequence.

        Returns the backbone's tokens, the factor tokens (empty without `with_factors`), the assignments, and the
        backbone's tokens after each block in `taps`.
        """
        assignments: list[Tensor] = []
        tapped: list[Tensor] = []
        count = self.factor_schedule[0] if with_factors else 0
        if with_factors:
            x = torch.cat([x, self.factor_token.expand(x.shape[0], -1, -1)], dim=1)
        for i, block in enumerate(self.blocks):
            if i < depth:
                readers = 0 if self.joint else count
                if self.grad_checkpointing and not torch.jit.is_scripting():
                    x = checkpoint(block, x, readers)
                else:
                    x = block(x, readers)
                if i in taps:
                    tapped.append(x[:, :-count] if with_factors else x)
                for stage, aggregation in enumerate(self.aggregations):
                    if with_factors and self.stage_blocks[stage] == i + 1:
                        merged, assignment = aggregation(x[:, -count:])
                        x = torch.cat([x[:, :-count], merged], dim=1)
                        count = self.factor_schedule[stage + 1]
                        assignments.append(assignment)
        if with_factors:
            return x[:, :-count], x[:, -count:], assignments, tapped
        return x, x[:, :0], assignments, tapped

    def maps_from_patches(self, patches: Tensor) -> Tensor:
        """The maps `[B, K, h, w]`, from the final patches `[B, h, w, D]`, which may come from a cache."""
        if self.mixing is not None:
            return self.mixing(patches)
        raise ValueError("This model's factors were removed by prune_intermediate_layers.")

    def _factorize(self, tokens: Tensor, stream: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
        """Factors `[B, K, D]` and maps `[B, K, h, w]`, from the final tokens and the end of the stream."""
        if self.mixing is not None and self.readout is not None:
            patches = tokens[:, self.num_lead_tokens :]
            maps = self.maps_from_patches(patches.unflatten(1, (grid.shape[1], grid.shape[2])))
            return self.readout(stream, patches, maps), maps
        raise ValueError("This model's factors were removed by prune_intermediate_layers.")

    @torch.jit.unused
    def _touch_factors(self, x: Tensor) -> Tensor:
        """Add an exact zero that depends on every factor parameter: DDP stops at a parameter with no gradient."""
        names = [name for name, p in self.named_parameters() if p.requires_grad and is_factor_key(name)]
        if not names:
            return x
        return x + torch.cat([attrgetter(name)(self).flatten()[:0] for name in names]).sum().to(x.dtype)

    def _features(self, tokens: Tensor, factors: Tensor) -> Tensor:
        if self.global_pool != "factor":
            return tokens
        lead = self.num_lead_tokens
        return torch.cat([tokens[:, :lead], factors.to(tokens.dtype), tokens[:, lead:]], dim=1)

    def _finish(self, tokens: Tensor, stream: Tensor, grid: Tensor) -> Tensor:
        x = self.norm(tokens)
        if self.global_pool == "factor":
            x = self._features(x, self._factorize(x, stream, grid)[0])
        if not torch.jit.is_scripting() and self.training:
            x = self._touch_factors(x)
        return x

    def _needs_stream(self) -> bool:
        return self.joint or self.global_pool == "factor"

    def forward_features(self, x: Tensor) -> Tensor:
        """`[B, num_prefix_tokens + N, D]`: CLS, registers, the factors if they are pooled, then the patches."""
        grid = self._patchify(x)
        tokens, stream, _, _ = self._run_blocks(self._embed(grid), self._needs_stream(), [-1], len(self.blocks))
        return self._finish(tokens, stream, grid)

    def forward_factors(self, x: Tensor) -> FactorOutput:
        """Features, factor tokens and part maps of the pictures `[B, C, H, W]`."""
        return self.forward_both(x)[1]

    def forward_both(self, x: Tensor) -> tuple[Tensor, FactorOutput]:
        """The results of `forward_features` and of `forward_factors`, from one pass."""
        grid = self._patchify(x)
        tokens, stream, assignments, _ = self._run_blocks(self._embed(grid, True), True, [-1], len(self.blocks))
        tokens = self.norm(tokens)
        factors, maps = self._factorize(tokens, stream, grid)
        out = FactorOutput(self._summary(tokens), tokens[:, self.num_lead_tokens :], factors, maps, assignments)
        return self._features(tokens, factors), out

    def forward_patches(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """CLS `[B, D]` and the patch grid `[B, h, w, D]`, without the cost of the factors in a one-way model."""
        grid = self._patchify(x)
        tokens = self.norm(self._run_blocks(self._embed(grid, True), self.joint, [-1], len(self.blocks))[0])
        return self._summary(tokens), tokens[:, self.num_lead_tokens :].unflatten(1, (grid.shape[1], grid.shape[2]))

    def _summary(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0] if self.has_class_token else tokens[:, self.num_lead_tokens :].mean(dim=1)

    def _factor_terms(self, x: Tensor) -> Tensor:
        # Scaled so that the sum of K orthogonal unit tokens has the size of a normed token.
        return x[:, self.num_lead_tokens : self.num_prefix_tokens] * math.sqrt(self.embed_dim / self.num_factors)

    def pool(self, x: Tensor, pool_type: str | None = None) -> Tensor:
        if self.attn_pool is not None:
            return self.attn_pool(x if self.pool_include_prefix else x[:, self.num_prefix_tokens :])
        pool_type = self.global_pool if pool_type is None else pool_type
        if pool_type == "factor":
            if self.global_pool != "factor":
                raise ValueError("Only a model made with global_pool='factor' has factors among its features.")
            return self._factor_terms(x).sum(dim=1)
        return global_pool_nlc(x, pool_type, self.num_prefix_tokens, self.pool_include_prefix)

    def forward_shares(self, x: Tensor) -> Tensor:
        """Each part's share `[B, K, classes]` of the logits, under `global_pool="factor"`.

        In evaluation the shares sum over K to `self(x)`. The head's bias is split equally.
        """
        if self.global_pool != "factor" or self.num_classes == 0:
            raise XtraError("Shares need a model with global_pool='factor' and a classifier (num_classes > 0).")
        return self._factor_terms(self.forward_features(x)) @ self.head.weight.T + self.head.bias / self.num_factors

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))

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
        if self.global_pool == "factor" and not intermediates_only:
            depth = len(self.blocks)  # the final features include the factors, which need every stage
        grid = self._patchify(x)
        tokens, stream, _, tapped = self._run_blocks(self._embed(grid), self._needs_stream(), taps, depth)
        if not torch.jit.is_scripting() and self.training:
            tapped[-1] = self._touch_factors(tapped[-1])
        if norm:
            tapped = [self.norm(y) for y in tapped]
        prefixes = [y[:, : self.num_lead_tokens] for y in tapped]
        features = [y[:, self.num_lead_tokens :] for y in tapped]
        if output_fmt == "NCHW":
            features = [y.transpose(1, 2).unflatten(2, (grid.shape[1], grid.shape[2])).contiguous() for y in features]
        if torch.jit.is_scripting():
            return features if intermediates_only else (self._finish(tokens, stream, grid), features)
        else:
            with_prefixes = return_prefix_tokens and self.num_lead_tokens > 0
            final = None if intermediates_only else self._finish(tokens, stream, grid)
            return _pack_intermediates(final, features, prefixes if with_prefixes else None, output_dict)

    def prune_intermediate_layers(
        self, indices: int | list[int] = 1, prune_norm: bool = False, prune_head: bool = True
    ) -> list[int]:
        """As in timm. Without its head or its last blocks, a model also loses its maps and factors."""
        depth = len(self.blocks)
        if self.global_pool == "factor" and not prune_head and feature_take_indices(depth, indices)[1] + 1 < depth:
            raise XtraError("A head that pools the factors needs every block; pass prune_head=True.")
        taken = super().prune_intermediate_layers(indices, prune_norm=prune_norm, prune_head=prune_head)
        if prune_head or len(self.blocks) < depth:
            stages = sum(count < len(self.blocks) for count in self.stage_blocks) if self.joint else 0
            self.aggregations = nn.ModuleList(list(self.aggregations)[:stages])
            self.mixing = self.readout = None  # type: ignore[assignment]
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
