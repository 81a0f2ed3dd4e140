"""The settings of `xtra fit`."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from ...configs.checked import BatchSize, Checked, Count, ModelArgs, NonNegative, Seed, Size, Whole

MIN_PICTURES = 16


@dataclass(frozen=True)
class FitSettings(Checked):
    factors: Annotated[Whole, Field(ge=2, le=256)] = 8  # with the background
    size: Size = 448  # short side
    seed: Seed = 0
    max_pictures: Annotated[Whole, Field(ge=MIN_PICTURES)] = 2000  # a larger folder is sampled
    view_pictures: Count = 96  # seen a second time, cropped and mirrored
    token_pictures: Count = 48  # that train the factor vectors
    token_steps: Count = 24
    token_batch_size: BatchSize = 8
    token_lr: NonNegative = 2e-3
    factor_weight: NonNegative = 0.45
    volume_weight: NonNegative = 0.05
    volume_form: Literal["orthogonality", "svd", "logdet"] = "orthogonality"
    model_args: ModelArgs = field(default_factory=dict)  # such as specialists, num_stages and readout
