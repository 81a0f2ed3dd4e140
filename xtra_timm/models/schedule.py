"""How many factor tokens each stage has, and where the stages sit."""

from collections.abc import Sequence
from itertools import pairwise

from ..errors import XtraError

MAX_STAGES = 3
STREAM_BLOCKS = 3  # the fewest that the tokens pass through


def resolve_schedule(
    num_factors: int | None,
    num_stages: int | None,
    factor_schedule: Sequence[int] | None,
    stage_blocks: Sequence[int] | None,
) -> list[int]:
    """Token counts from first to last."""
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
    return counts


def even_stages(depth: int, stages: int) -> list[int]:
    return [depth * (i + 1) // (stages + 1) for i in range(stages)]


def checked_stages(blocks: Sequence[int], depth: int, stages: int) -> list[int]:
    if len(blocks) != stages or any(a >= b for a, b in pairwise([0, *blocks, depth + 1])):
        raise XtraError(f"{stages} stages need as many rising stage_blocks from 1 to {depth}; got {list(blocks)}.")
    return list(blocks)


def stream_plan(depth: int, stages: int, stage_blocks: Sequence[int] | None) -> tuple[int, list[int]]:
    """The number of blocks before the factor tokens enter, and before each stage. By default each level has one."""
    if stage_blocks is None:
        blocks = [max(1, depth - stages + i) for i in range(stages)]
    else:
        blocks = checked_stages(stage_blocks, depth, stages)
    return max(0, min([depth - STREAM_BLOCKS, *(count - 1 for count in blocks)])), blocks
