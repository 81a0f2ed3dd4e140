"""The settings of `xtra fit`."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from ...configs.checked import Checked, Count, ModelArgs, NonNegative, Seed, Share, Size, Whole

MIN_PICTURES = 16


@dataclass(frozen=True)
class FitSettings(Checked):
    factors: Annotated[Whole, Field(ge=2, le=256)] = 8  # with the background
    size: Size = 448  # short side
    seed: Seed = 0
    max_pictures: Annotated[Whole, Field(ge=MIN_PICTURES)] = 2000  # a larger folder is sampled
    view_pictures: Count = 96  # seen a second time, cropped and mirrored
    steps: Count = 150  # for each level of each kind of object
    starts: Count = 8  # from other random tokens; the lowest loss wins
    factor_weight: NonNegative = 0.45
    own_share: Share = 0.25  # of Eq. 3, taken with a picture's own factors and not the other pictures'
    volume_weight: NonNegative = 0.05
    volume_form: Literal["orthogonality", "svd", "logdet"] = "orthogonality"
    model_args: ModelArgs = field(default_factory=dict)  # such as specialists and num_stages
