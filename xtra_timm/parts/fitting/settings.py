"""The settings of `xtra fit`."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from ...configs.checked import Checked, Count, ModelArgs, NonNegative, Positive, Seed, Share, Size, Whole

MIN_PICTURES = 16


@dataclass(frozen=True)
class FitSettings(Checked):
    factors: Annotated[Whole, Field(ge=2, le=256)] = 8  # with the background
    size: Size = 224  # of the square that each picture is stretched to
    seed: Seed = 0
    max_pictures: Annotated[Whole, Field(ge=MIN_PICTURES)] = 2000  # a larger folder is sampled
    steps: Count = 300
    lr: Positive = 2e-3
    maps_weight: NonNegative = 1.0  # of keeping to the parts that the model has. 0 starts from random tokens
    numbering_weight: NonNegative = 0.0  # of keeping their numbers too, which leaves no factor free to divide one
    presence_weight: NonNegative = 0.3
    unmix_weight: NonNegative = 0.2
    own_share: Share = 0.25
    factor_weight: NonNegative = 0.45
    volume_weight: NonNegative = 0.05
    volume_form: Literal["orthogonality", "svd", "logdet"] = "orthogonality"
    model_args: ModelArgs = field(default_factory=dict)  # such as num_stages
