"""The settings of `xtra fit`."""

from dataclasses import dataclass, field
from typing import Any

from ...errors import XtraError

MIN_PICTURES = 16


@dataclass(frozen=True)
class FitSettings:
    factors: int = 8  # with the background
    size: int = 448  # short side
    seed: int = 0
    max_pictures: int = 2000  # a larger folder is sampled
    view_pictures: int = 96  # seen a second time, cropped and mirrored
    token_pictures: int = 48  # whose keys and values train the factor stream
    token_steps: int = 24
    token_batch_size: int = 8
    token_lr: float = 2e-3
    factor_weight: float = 0.45
    volume_weight: float = 0.05
    volume_form: str = "orthogonality"
    model_args: dict[str, Any] = field(default_factory=dict)  # such as num_stages, assignment and readout

    def __post_init__(self) -> None:
        if not 2 <= self.factors <= 256:
            raise XtraError(f"There are 2 to 256 factors, the background included; got {self.factors}.")
        if self.max_pictures < MIN_PICTURES:
            raise XtraError(f"max_pictures must be at least {MIN_PICTURES}; got {self.max_pictures}.")
        if not 0 <= self.seed < 2**32:
            raise XtraError(f"The seed must be from 0 to 2**32 - 1; got {self.seed}.")
        for name in ("view_pictures", "token_pictures", "token_steps", "token_batch_size"):
            if getattr(self, name) < 1:
                raise XtraError(f"{name} must be at least 1; got {getattr(self, name)}.")
