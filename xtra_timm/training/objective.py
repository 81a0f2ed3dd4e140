"""The settings of XTRA's objective, which `xtra pretrain`, `xtra fit` and the hook in timm's train.py share."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from ..configs.checked import Checked, Count, NonNegative, Positive, Share, Size, Width

DEFAULT_TEACHER = "facebook/dinov2-base"


@dataclass(frozen=True, kw_only=True)
class ObjectiveSettings(Checked):
    """A term that is logged as `loss_x` has the weight `x_weight`."""

    teacher: str = DEFAULT_TEACHER  # of CLS; or "ema"
    teacher_size: Size | None = None  # by default the teacher's own
    teacher_momentum: Share = 0.996  # of an EMA teacher
    distill_weight: NonNegative = 1.0  # InfoNCE between the student's CLS and the teacher's
    summary_weight: NonNegative = 0.1  # InfoNCE between the sum of the parts' tokens and the student's CLS
    factor_weight: NonNegative = 0.45  # Eq. 3, on the tokens
    unmix_weight: NonNegative = 0.2  # Eq. 3, on the maps
    own_share: Share = 0.25  # of that, taken with a picture's own factors and not its kin's
    kin: Count = 6  # pictures of a batch that count as of one kind
    code_width: Width = 64  # of the part codes that it rebuilds; pictures of many kinds need more
    volume_weight: NonNegative = 0.05  # Eq. 4
    volume_form: Literal["orthogonality", "svd", "logdet"] = "orthogonality"
    presence_weight: NonNegative = 0.0  # of using every factor on every kind
    foreground_weight: NonNegative = 1.0
    maps_weight: NonNegative = 1.0  # at 0, a `maps_teacher` shows only where the object is
    numbering_weight: NonNegative = 1.0  # within that term: keeping the teacher's numbers too
    maps_teacher: str | None = None  # see `choose_parts_teacher`
    maps_teacher_size: Size | None = None  # by default the student's
    patches_weight: NonNegative = 10.0  # a joint model's patches stay as they would be without the tokens
    temperature: Positive = 0.1
    temperature_start: Positive | None = None  # rises linearly to `temperature`
    temperature_warmup_epochs: NonNegative = 30.0
    head_hidden_dim: Width = 2048
    head_dim: Width = 256

    def doubts(self, given: Collection[str]) -> Iterator[str]:
        yield from super().doubts(given)
        idle = "teacher_size" if self.teacher == "ema" else "teacher_momentum"
        if idle in given:
            yield f"{idle} has no effect with the teacher {self.teacher}."
        if "temperature_warmup_epochs" in given and self.temperature_start is None:
            yield "temperature_warmup_epochs has no effect without temperature_start."
        if "numbering_weight" in given and not self.maps_weight:
            yield "numbering_weight has no effect while maps_weight is 0."
        if not (self.unmix_weight or self.maps_weight):
            yield "unmix_weight and maps_weight are both 0, so nothing divides the object into parts."
