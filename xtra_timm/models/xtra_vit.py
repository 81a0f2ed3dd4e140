"""A vision transformer with factor tokens (XTRA, section 3)."""

import copy
import math
from collections.abc import Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, Final, NamedTuple

import torch
import torch.nn.functional as F
from timm.layers import Mlp, SwiGLU, SwiGLUPacked, get_norm_layer, to_2tuple
from torch import Tensor, nn

from ..errors import XtraError
from ..layers.aggregation import AggregationBlock
from ..layers.attention import Beside, OneWayAttention, OneWayBlock, run_block, with_blanks, without_blanks
from ..layers.landmarks import LandmarkHead
from ..layers.readout import FactorReadout, presence
from ..layers.resample import fit_to_patches, fold_resize, resample_positions
from ..layers.token_maps import Adapter, TokenMaps
from ..layers.vocabulary import Vocabulary
from .intermediates import Intermediates
from .named import check_names, naming_layer
from .pooling import FACTOR_POOLS, FactorPooling
from .recorded_args import record_input_size
from .schedule import resolve_schedule, stream_plan
from .stored import complete_pickle

MLP_LAYERS = {"mlp": Mlp, "swiglu": SwiGLU, "swiglu_packed": SwiGLUPacked}
STREAM_PREFIXES = ("factor_token", "adapters.", "aggregations.")
FACTOR_PREFIXES = (*STREAM_PREFIXES, "mixing.", "readout.", "naming.", "vocabulary.", "landmarks.")


def is_factor_key(name: str) -> bool:
    """Whether a parameter is one of those that XTRA adds to the backbone."""
    return name.startswith(FACTOR_PREFIXES)


def is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


class FactorOutput(NamedTuple):
    cls: Tensor  # [B, D]; the mean patch where the backbone has no class token
    patches: Tensor  # [B, N, D], row by row
    factors: Tensor  # [B, K, D], of unit length
    maps: Tensor  # [B, K, h, w], summing to 1 over K
    assignments: list[Tensor]  # [B, tokens after, tokens before] for each aggregation stage

    @property
    def presence(self) -> Tensor:
        """`[B, K]`: 0 for a factor that wins no patch, and 1 from a quarter of an equal share."""
        return presence(self.maps)


class Tree(NamedTuple):
    """The levels of the parts, finest first."""

    maps: list[Tensor]  # [B, tokens, h, w]
    tokens: list[Tensor]  # [B, tokens, D]
    assignments: list[Tensor]  # [B, tokens after, tokens before], between the levels
    detail: Tensor | None  # the last level's maps on a finer grid, where the model has them


def _class_for(model: nn.Module, specialists: int | None, unmixing: bool) -> Any:
    from .released import class_for  # here, as those are subclasses of the one below

    return type(model) if specialists is None and not unmixing else class_for(specialists, unmixing)


class XtraVisionTransformer(FactorPooling, Intermediates):
    """timm's ViT with factor tokens beside it, for pictures of any size.

    Learnt tokens pass through the last blocks, and stages between those blocks merge them. Each token makes a map of
    where its part is, and comes out as a description of that part.

    Args:
        num_factors: Number K of factors that come out.
        num_stages: Aggregation stages, 0 to 3. Each halves the tokens, so the stream starts with K * 2**stages.
        factor_schedule: Token counts from first to last, such as (32, 16, 8), in place of the two above.
        stage_blocks: How many blocks come before each stage. By default one block follows each.
        assignment: "hard", "gumbel" or "softmax"; see `AggregationBlock`.
        assignment_tau: Temperature of the assignment.
        readout: "stream" or "pooled"; see `FactorReadout`. By default "stream", unless the parts were taught.
        specialists: With `unmixing` and `stream_tokens`, it describes the head of earlier weights; see `released.py`.
        part_names: The maps are these parts, the background first. `xtra name` and `xtra fit --labels` set them.
        part_values: Each named part's value in the labels, if not its index.
        merge_factors: The named part of each factor of one level; see `MergedFactors`.
        exemplars: In place of that, the number of labelled patches; see `LabelledParts`.
        taught_size: The short side at which those patches were read, and so the model's default for finding parts.
        vocabulary: The arguments of a `Vocabulary`, in place of the shipped one. `xtra name` sets them.
        landmarks: The arguments of a `LandmarkHead`. `xtra fit --landmarks` sets them.
        joint: All tokens read all, as in the paper. Otherwise CLS and the patches do not read the factors.
        global_pool: As in timm; or "parts" or "factor", to classify from the factor tokens. Under "parts" each
            counts as far as its part is in the picture.
        pos_embed_grid: Rows and columns of the stored position table, which is resampled for each input.
        pos_embed_antialias: Antialias that resampling, as timm does and DINOv2 does not.
        both_norms: With `fc_norm=True`, keep the final norm too. Loading weights that have it sets this.
        norm_eps: Epsilon of the backbone's norms, if not the layer's default.
        mlp_layer: As in timm, or one of "mlp", "swiglu" and "swiglu_packed".
        **kwargs: The other arguments of timm's `VisionTransformer`.
    """

    __jit_unused_properties__ = ["level_sizes"]
    joint: Final[bool]
    hierarchical: bool  # whether it has maps at every level
    labelled: Final[bool]
    stage_blocks: list[int]
    factor_schedule: list[int]

    def __init__(
        self,
        *,
        num_factors: int | None = None,
        num_stages: int | None = None,
        factor_schedule: Sequence[int] | None = None,
        specialists: int | None = None,
        unmixing: bool = False,
        stage_blocks: Sequence[int] | None = None,
        assignment: str = "hard",
        assignment_tau: float = 1.0,
        readout: str | None = None,
        stream_tokens: int | None = None,
        part_names: Sequence[str] | None = None,
        part_values: Sequence[int] | None = None,
        merge_factors: Sequence[int] | None = None,
        exemplars: int = 0,
        taught_size: int | None = None,
        vocabulary: Mapping[str, Any] | None = None,
        landmarks: Mapping[str, Any] | None = None,
        joint: bool = False,
        global_pool: str = "token",
        pos_embed_grid: int | Sequence[int] = 37,
        pos_embed_antialias: bool = False,
        both_norms: bool = False,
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
            global_pool="" if global_pool in FACTOR_POOLS else global_pool,
            block_fn=OneWayBlock,
            attn_layer=OneWayAttention,
            mlp_layer=MLP_LAYERS[mlp_layer] if isinstance(mlp_layer, str) else mlp_layer,
            weight_init="skip",
            **kwargs,
        )
        dd: dict[str, Any] = {"device": kwargs.get("device"), "dtype": kwargs.get("dtype")}
        dim = self.embed_dim
        self.joint = joint
        if both_norms and isinstance(self.norm, nn.Identity):
            self.norm: nn.Module = copy.deepcopy(self.fc_norm)
        self.factor_schedule = resolve_schedule(num_factors, num_stages, factor_schedule, stage_blocks)
        self.num_factors = self.factor_schedule[-1]
        self.num_lead_tokens: int = self.num_prefix_tokens  # CLS and registers
        self.pos_embed_grid = to_2tuple(pos_embed_grid)
        self.pos_embed_antialias = pos_embed_antialias
        self.pos_embed: nn.Parameter | None
        if self.pos_embed is not None:
            length = math.prod(self.pos_embed_grid) + (0 if self.no_embed_class else self.num_lead_tokens)
            self.pos_embed = nn.Parameter(torch.empty(1, length, dim, **dd))

        if stream_tokens not in (None, self.factor_schedule[0]) and (not specialists or readout == "stream"):
            raise XtraError(f"stream_tokens={stream_tokens} needs specialists and the 'pooled' read-out.")
        self.factor_token = nn.Parameter(torch.empty(1, stream_tokens or self.factor_schedule[0], dim, **dd))
        self.adapters: Any = nn.ModuleList()
        self.aggregations: Any = nn.ModuleList()
        self.mixing: Any = nn.Identity()
        self.readout: Any = FactorReadout(dim, "stream", **dd)
        self.head_args: dict[str, Any] = {"stage_blocks": stage_blocks, "readout": readout}
        self.head_args |= {"assignment": assignment, "assignment_tau": assignment_tau}
        self.head_args |= {"specialists": specialists, "unmixing": unmixing}
        self.labelled = exemplars > 0
        self.__class__ = _class_for(self, specialists, unmixing)
        self.build_head(dd)
        # Both modes have the same parameters. This tells their checkpoints apart.
        self.register_buffer("joint_attention", torch.tensor(int(joint), device=dd["device"]))
        levels = self.factor_schedule if self.hierarchical else self.factor_schedule[-1:]
        self.naming: Any = naming_layer(dim, levels, part_names, merge_factors, exemplars, **dd)
        self.vocabulary: Any = None if vocabulary is None else Vocabulary(dim, **vocabulary, **dd)
        self.landmarks: Any = None if landmarks is None else LandmarkHead(dim, **landmarks, **dd)
        self.taught_size = taught_size
        self.part_names = None if part_names is None else list(part_names)
        self.part_values = None if part_values is None else list(part_values)
        if self.part_names is not None:
            check_names(self.part_names, self.part_values)
            self.num_factors = len(self.part_names)
        self._set_pool(global_pool)
        if weight_init != "skip":
            self.weight_init_mode = weight_init
            self.init_weights(needs_reset=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(complete_pickle(state))
        self.__class__ = _class_for(self, self.head_args["specialists"], self.head_args["unmixing"])

    def build_head(self, dd: dict[str, Any]) -> None:
        """Make the layers between the factor tokens and their maps, on the device and with the dtype in `dd`."""
        args, dim, counts = self.head_args, self.embed_dim, self.factor_schedule
        self.hierarchical = True
        self.token_gain = 10.0  # a token must outweigh what the blocks add to it, or all become alike
        self.stream_start, self.stage_blocks = stream_plan(len(self.blocks), len(counts) - 1, args["stage_blocks"])
        self.adapters = nn.ModuleList(Adapter(dim, **dd) for _ in self.blocks[self.stream_start :])
        self.aggregations = nn.ModuleList(
            AggregationBlock(dim, count, args["assignment"], args["assignment_tau"], projections=False, **dd)
            for count in counts[1:]
        )
        self.mixing = TokenMaps(dim, counts, **dd)
        self.readout.set_kind(args["readout"] or ("pooled" if self.labelled else "stream"))

    @torch.no_grad()
    def init_factors(self) -> None:
        """Random tokens, each near one of the next level, so that the groups start equal."""
        tokens = torch.randn(self.factor_schedule[-1], self.embed_dim, device="cpu")
        for stage, count in zip(self.aggregations[::-1], self.factor_schedule[-2::-1]):
            stage.groups.copy_(0.1 * tokens)
            parents = [0, *(1 + i % (len(tokens) - 1) for i in range(count - 1))]
            tokens = 0.8 * tokens[parents] + 0.6 * torch.randn(count, self.embed_dim, device="cpu")
        self.factor_token.copy_(0.1 * tokens)
        for module in (*self.adapters, self.mixing, self.readout):
            module.init_weights()

    def has_trained_factors(self) -> bool:
        """The patch MLP's last layer starts at zero."""
        return bool(self.mixing.fc2.weight.any())

    @property
    def level_sizes(self) -> list[int]:
        """The number of factors at each level of `forward_levels`."""
        return self.factor_schedule if self.hierarchical and self.part_names is None else [self.num_factors]

    def init_weights(self, mode: str = "", needs_reset: bool = True) -> None:
        super().init_weights(mode, needs_reset=needs_reset)
        self.joint_attention.fill_(int(self.joint))
        self.init_factors()

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        from .heads import match_head  # here, as the released heads are subclasses of this one

        stored = state_dict.get(prefix + "joint_attention")
        if stored is not None and not stored.is_meta and bool(stored) != self.joint:
            modes = ("one-way", "joint")
            raise XtraError(
                f"The checkpoint is for {modes[bool(stored)]} attention, but the model has {modes[self.joint]} "
                f"attention. Use the model name {'without' if self.joint else 'with'} '_joint'."
            )
        match_head(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    @torch.jit.ignore
    def no_weight_decay(self) -> set[str]:
        # Under plain fine-tuning these get no gradient, and decay alone would erode them.
        return super().no_weight_decay() | {name for name, _ in self.named_parameters() if is_factor_key(name)}

    def _layers_of_stages(self) -> list[int]:
        return self.stage_blocks

    @torch.jit.ignore
    def group_matcher(self, coarse: bool = False) -> dict[str, Any]:
        matcher = super().group_matcher(coarse)
        stages = [(rf"^aggregations\.{i}\.", (max(count - 1, 0),)) for i, count in enumerate(self._layers_of_stages())]
        heads = [(r"^(?:adapters|mixing|readout|naming)\.", (99999,))]
        return {"stem": matcher["stem"] + "|factor_token", "blocks": matcher["blocks"] + stages + heads}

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
        if not for_maps and not self.pools_factors:  # maps need every patch
            x = self.patch_drop(x)
        return self.norm_pre(x)

    def _before_block(self, i: int, tokens: Tensor) -> Tensor:
        for place, adapter in enumerate(self.adapters):
            if self.stream_start + place == i:
                tokens = adapter(tokens)
        return tokens

    def _after_block(self, i: int, tokens: Tensor, levels: list[Tensor], assignments: list[Tensor]) -> Tensor:
        """Pass any stage that follows block i, and note in the two lists what went in and where it went."""
        for stage, aggregation in enumerate(self.aggregations):
            if self.stage_blocks[stage] == i + 1:
                levels.append(tokens)
                tokens, assignment = aggregation(tokens, self.factor_schedule[stage + 1])
                assignments.append(assignment)
        return tokens

    def _run_blocks(
        self, x: Tensor, with_factors: bool, taps: list[int], depth: int, first: int = 0
    ) -> tuple[Tensor, Tensor, list[Tensor], list[Tensor]]:
        """Run the blocks from `first` up to `depth`. They see the tokens where `forward_features` has them.

        Returns the backbone's tokens; the stream, which is every level's factor tokens in one row (none without
        `with_factors`); the stages' assignments; and the backbone's tokens after each block in `taps`.
        """
        tokens: list[Tensor] = []  # one `[B, M, D]`, once they have entered
        levels: list[Tensor] = []
        assignments: list[Tensor] = []
        tapped: list[Tensor] = []
        lead = self.num_lead_tokens
        blanks = self.num_prefix_tokens - lead
        x = with_blanks(x, lead, blanks)
        for i, block in enumerate(self.blocks):
            if first <= i < depth:
                if with_factors and i == self.stream_start:
                    tokens = [(self.token_gain * self.factor_token).expand(x.shape[0], -1, -1)]
                beside = Beside([self._before_block(i, each) for each in tokens], self.joint, lead, blanks)
                if torch.jit.is_scripting():
                    x = block(x, beside=beside)
                    tokens = beside.tokens
                else:
                    x, tokens = run_block(block, x, beside, self.grad_checkpointing)
                tokens = [self._after_block(i, each, levels, assignments) for each in tokens]
                if i in taps:
                    tapped.append(without_blanks(x, lead, blanks, 1))
        stream = torch.cat(levels + tokens, dim=1) if len(tokens) > 0 else x[:, :0]
        return without_blanks(x, lead, blanks, 1), stream, assignments, tapped

    def read(self, keys: Tensor, values: Tensor) -> tuple[Tensor, list[Tensor]]:
        """A one-way model's stream and assignments, without a pass of its backbone.

        `keys` and `values` `[B, blocks, heads, N, head_dim]` are those of its last blocks; see `frozen.py`.
        """
        tokens = (self.token_gain * self.factor_token).expand(len(keys), -1, -1)
        levels: list[Tensor] = []
        assignments: list[Tensor] = []
        for i in range(self.stream_start, len(self.blocks)):
            back = i - len(self.blocks)
            tokens = self.blocks[i].read(self._before_block(i, tokens), keys[:, back], values[:, back])
            tokens = self._after_block(i, tokens, levels, assignments)
        return torch.cat([*levels, tokens], dim=1), assignments

    def tree_from(self, patches: Tensor, stream: Tensor, crisp: bool = False, made: list[Tensor] | None = None) -> Tree:
        """The one way to the maps, from the patch grid and the stream of `forward_backbone`.

        With `crisp` they are smoothed less. `made` are the stages' assignments, which are otherwise made again.
        """
        return self.named_tree(self.factor_tree(patches, stream, crisp, made), patches, stream)

    def named_tree(self, tree: Tree, patches: Tensor, stream: Tensor) -> Tree:
        """The second half of `tree_from`: a user's named parts in place of the factors, if the model has any."""
        if self.naming is None:
            return tree
        else:
            none = tree.assignments[:0]
            if self.labelled:
                detail = self.naming(patches, tree.maps[-1][:, :1])
                maps = F.avg_pool2d(detail, 4).to(patches.dtype)
                return Tree([maps], [torch.zeros_like(stream[:, :1]).expand(-1, maps.shape[1], -1)], none, detail)
            else:
                maps, tokens = self.naming(tree.maps, tree.assignments, tree.tokens)
                return Tree([maps], [tokens], none, None)

    def factor_tree(self, patches: Tensor, stream: Tensor, crisp: bool, made: list[Tensor] | None = None) -> Tree:
        """The first half of `tree_from`."""
        if self.mixing is None:
            raise ValueError("This model's factors were removed by prune_intermediate_layers.")
        else:
            tokens = list(stream.split(self.factor_schedule, dim=1))
            if made is None:
                counts = self.factor_schedule
                made = [stage.assignment(tokens[i], counts[i + 1]) for i, stage in enumerate(self.aggregations)]
            return Tree(self.mixing(patches, tokens, made, crisp), tokens, made, None)

    def factors_at(self, tree: Tree, level: int, patches: Tensor) -> Tensor:
        """The unit-length factor vectors `[B, K, D]` of one level, for the patches `[B, N, D]`."""
        if self.readout is None:
            raise ValueError("This model's factors were removed by prune_intermediate_layers.")
        else:
            return self.readout(tree.tokens[level], patches, tree.maps[level])

    def _patch_grid(self, tokens: Tensor, grid: Tensor) -> Tensor:
        return tokens[:, self.num_lead_tokens :].unflatten(1, (grid.shape[1], grid.shape[2]))

    @torch.jit.unused
    def _touch_factors(self, x: Tensor) -> Tensor:
        """Add an exact zero that depends on every factor parameter: DDP stops at a parameter with no gradient."""
        if not self.training and not (torch.is_grad_enabled() and is_distributed()):
            return x
        names = [name for name, p in self.named_parameters() if p.requires_grad and is_factor_key(name)]
        if not names:
            return x
        return x + torch.cat([attrgetter(name)(self).flatten()[:0] for name in names]).sum().to(x.dtype)

    def _finish(self, tokens: Tensor, stream: Tensor, made: list[Tensor], grid: Tensor) -> Tensor:
        x = self.norm(tokens)
        if self.pools_factors:
            tree = self.tree_from(self._patch_grid(x, grid), stream, False, made)
            x = self._features(x, self.factors_at(tree, -1, x[:, self.num_lead_tokens :]), tree.maps[-1])
        if not torch.jit.is_scripting():
            x = self._touch_factors(x)
        return x

    def _needs_stream(self) -> bool:
        return self.joint or self.pools_factors

    def forward_features(self, x: Tensor) -> Tensor:
        """`[B, num_prefix_tokens + N, D]`: CLS, registers, the factors if they are pooled, then the patches."""
        grid = self._patchify(x)
        tokens, stream, made, _ = self._run_blocks(self._embed(grid), self._needs_stream(), [-1], len(self.blocks))
        return self._finish(tokens, stream, made, grid)

    def forward_factors(self, x: Tensor) -> FactorOutput:
        """Features, factor tokens and the coarsest part maps of the pictures `[B, C, H, W]`."""
        return self.forward_all(x)[1]

    def forward_levels(self, x: Tensor) -> list[Tensor]:
        """The maps `[B, K, h, w]` of each level, finest first, for the pictures `[B, C, H, W]`.

        Each level is its stage's assignment times the level before, and the last is `forward_factors(x).maps`.
        """
        return self.forward_all(x)[2].maps

    def forward_all(self, x: Tensor) -> tuple[Tensor, FactorOutput, Tree]:
        """The results of `forward_features` and of `forward_factors`, and the tree, from one pass."""
        grid = self._patchify(x)
        tokens, stream, made, _ = self._run_blocks(self._embed(grid, True), True, [-1], len(self.blocks))
        tokens = self.norm(tokens)
        patches = tokens[:, self.num_lead_tokens :]
        tree = self.tree_from(self._patch_grid(tokens, grid), stream, False, made)
        factors, maps = self.factors_at(tree, -1, patches), tree.maps[-1]
        out = FactorOutput(self._summary(tokens), patches, factors, maps, made if len(made) > 0 else tree.assignments)
        return self._features(tokens, factors, maps), out, tree

    def forward_backbone(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What leaves the blocks: CLS `[B, D]`, the patch grid `[B, h, w, D]` and the stream `[B, M, D]`."""
        cls, patches, stream, _ = self.forward_tapped(x)
        return cls, patches, stream

    def forward_tapped(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The same, and the sequence `[B, lead + N, D]` that enters the last two blocks.

        There DINOv2 still tells two like objects apart, which is what the object finder needs.
        """
        grid, depth = self._patchify(x), len(self.blocks)
        tokens, stream, _, tapped = self._run_blocks(self._embed(grid, True), True, [max(0, depth - 3)], depth)
        tokens = self.norm(tokens)
        return self._summary(tokens), self._patch_grid(tokens, grid), stream, tapped[0]

    def forward_patches(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """CLS `[B, D]` and the patch grid `[B, h, w, D]`, without the cost of the factors in a one-way model."""
        grid = self._patchify(x)
        tokens = self.norm(self._run_blocks(self._embed(grid, True), self.joint, [-1], len(self.blocks))[0])
        return self._summary(tokens), self._patch_grid(tokens, grid)

    def _summary(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0] if self.has_class_token else tokens[:, self.num_lead_tokens :].mean(dim=1)

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))
