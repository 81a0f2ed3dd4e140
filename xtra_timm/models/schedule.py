"""How many factor tokens each stage has, and where the stages sit."""

from collections.abc import Sequence
from itertools import pairwise

from ..errors import XtraError

MAX_STAGES = 3


def resolve_schedule(
    depth: int,
    num_factors: int | None,
    num_stages: int | None,
    factor_schedule: Sequence[int] | None,
    stage_blocks: Sequence[int] | None,
) -> tuple[list[int], list[int]]:
    """Token counts from first to last, and the number of blocks before each stage."""
    if factor_schedule is None:
        if num_stages is None:
            num_stages = 2 if stage_blocks is None else len(stage_blocks)
        if not 0 <= num_stages <= MAX_STAGES:
            raise XtraError(f"There are 0 to {MAX_STAGES} aggregation stages; got {num_stages}.")
        counts = [(8 if num_factors is None else num_factors) << i for i in range(num_stages, -1, -1)]
    else:
        counts = list(factor_schedule)
    stages = len(counts) - 1
    if not 0 <= stages <= MAX_STAGES or counts[-1] < 2 or any(a <= b for a, b in pairwise(counts)):
        raise XtraError(
            f"A factor schedule is 1 to {MAX_STAGES + 1} falling token counts, the last 2 or more; got {counts}."
        )
    if num_factors not in (None, counts[-1]) or num_stages not in (None, stages):
        raise XtraError(f"factor_schedule={counts} contradicts num_factors={num_factors} or num_stages={num_stages}.")
    blocks = [depth * (i + 1) // (stages + 1) for i in range(stages)] if stage_blocks is None else list(stage_blocks)
    if len(blocks) != stages or any(a >= b for a, b in pairwise([0, *blocks, depth + 1])):
        raise XtraError(f"{stages} stages need as many rising stage_blocks from 1 to {depth}; got {blocks}.")
    return counts, blocks
