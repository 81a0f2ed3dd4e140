"""The heads of the tags dinov2_v1 to dinov2_v3, and of what users made from them. They run, and are not trained.

Each replaces the same few methods of `XtraVisionTransformer`. `heads.py` gives a model the one that its weights need.
"""

from typing import Any

from timm.layers import trunc_normal_
from torch import Tensor, nn

from ..errors import XtraError
from ..layers.aggregation import AggregationBlock, mean_members
from ..layers.mixing import MixingHead
from ..layers.specialists import SpecialistHead
from .schedule import checked_stages, even_stages
from .xtra_vit import Tree, XtraVisionTransformer

MAX_SPECIALISTS = 256
SURE = 0.9  # a specialist's weight
SPECIALISTS_BLOCKS = 2  # that the tokens pass through


class ReleasedVit(XtraVisionTransformer):
    def _build_stages(self, projections: bool, dd: dict[str, Any]) -> None:
        args = self.head_args["assignment"], self.head_args["assignment_tau"]
        self.adapters = nn.ModuleList()
        self.aggregations = nn.ModuleList(
            AggregationBlock(self.embed_dim, count, *args, projections=projections, **dd)
            for count in self.factor_schedule[1:]
        )

    def has_trained_factors(self) -> bool:
        return True

    def init_factors(self) -> None:
        trunc_normal_(self.factor_token, std=0.02)
        for module in (*self.aggregations, self.mixing, self.readout):
            module.init_weights()


class OneLevelVit(ReleasedVit):
    """dinov2_v1. The tokens pass through every block, but the maps come from the patches alone."""

    def build_head(self, dd: dict[str, Any]) -> None:
        given, depth, stages = self.head_args["stage_blocks"], len(self.blocks), len(self.factor_schedule) - 1
        self.hierarchical, self.stream_start, self.token_gain = False, 0, 1.0
        self.stage_blocks = checked_stages(even_stages(depth, stages) if given is None else given, depth, stages)
        self._build_stages(True, dd)
        self.mixing = MixingHead(self.embed_dim, self.factor_schedule[-1], **dd)
        self.readout.set_kind(self.head_args["readout"] or ("stream" if self.joint else "pooled"))

    def _after_block(self, i: int, tokens: Tensor, levels: list[Tensor], assignments: list[Tensor]) -> Tensor:
        for stage, aggregation in enumerate(self.aggregations):
            if self.stage_blocks[stage] == i + 1:
                tokens, assignment = aggregation(tokens)
                assignments.append(assignment)
        return tokens

    def factor_tree(self, patches: Tensor, stream: Tensor, crisp: bool, made: list[Tensor] | None = None) -> Tree:
        if self.mixing is None:
            raise ValueError("This model's factors were removed by prune_intermediate_layers.")
        else:
            none: list[Tensor] = []
            return Tree([self.mixing(patches)], [stream], none, None)


class SpecialistVit(ReleasedVit):
    """dinov2_v2 and dinov2_v3. The tokens in the blocks choose among stored sets, which the stages then merge."""

    def build_head(self, dd: dict[str, Any]) -> None:
        args, depth = self.head_args, len(self.blocks)
        count, unmixing = args["specialists"] or 1, args["unmixing"]
        if not 0 < count <= MAX_SPECIALISTS:
            raise XtraError(f"There are 0 to {MAX_SPECIALISTS} specialists; got {count}.")
        if args["stage_blocks"] is not None:
            raise XtraError("With specialists the stages follow the last block, so they take no stage_blocks.")
        self.hierarchical, self.token_gain = True, 50.0 if unmixing else 1.0
        self.stream_start = max(0, depth - SPECIALISTS_BLOCKS)
        self.stage_blocks = [depth] * (len(self.factor_schedule) - 1)
        self._build_stages(not unmixing, dd)
        self.mixing = SpecialistHead(self.embed_dim, self.factor_schedule[0], count, unmixing, **dd)
        self.readout.set_kind(args["readout"] or "pooled")

    def stream_from(self, hidden: Tensor) -> Tensor:
        """The stream, if it reads only some tokens `[1, n, D]` of the last result of `forward_tapped`."""
        return self._run_blocks(hidden, True, [-1], len(self.blocks), self.stream_start)[1]

    def chosen_set(self, stream: Tensor) -> int | None:
        """The specialist that one picture's stream chooses, if it is sure."""
        weights = self.mixing.route(self.norm(stream))[0]
        return int(weights.argmax()) if weights.max() > SURE else None

    def _layers_of_stages(self) -> list[int]:
        return even_stages(len(self.blocks), len(self.aggregations))

    def _after_block(self, i: int, tokens: Tensor, levels: list[Tensor], assignments: list[Tensor]) -> Tensor:
        return tokens

    def factor_tree(self, patches: Tensor, stream: Tensor, crisp: bool, made: list[Tensor] | None = None) -> Tree:
        if self.mixing is None or self.readout is None:
            raise ValueError("This model's factors were removed by prune_intermediate_layers.")
        else:
            fine = self.mixing.specialise(self.norm.forward(stream))
            tokens = [fine[:, :, :-1]]
            assignments: list[Tensor] = []
            for aggregation in self.aggregations:
                merged, assignment = aggregation(tokens[-1], 1)
                tokens.append(merged)
                assignments.append(assignment)
            if not self.readout.pooled:  # the specialists' tokens know the kind of object, but not the picture
                tokens = [stream]
                for assignment in assignments:
                    tokens.append(mean_members(assignment, tokens[-1]))
            return Tree(self.mixing(patches, fine, assignments, crisp), tokens, assignments, None)


def class_for(specialists: int | None, unmixing: bool) -> type[XtraVisionTransformer]:
    if specialists or unmixing:
        return SpecialistVit
    return XtraVisionTransformer if specialists is None else OneLevelVit


def has_router(model: XtraVisionTransformer) -> bool:
    """Whether it chooses one kind of object for all that its tokens read."""
    return isinstance(model, SpecialistVit) and len(model.mixing.prototypes) > 1 and model.stream_start > 0
