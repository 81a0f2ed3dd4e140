"""The settings of XTRA's objective, which `xtra pretrain` and the hook in timm's train.py share."""

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal, Self

from ..configs.checked import Checked, NonNegative, Positive, Share, Size, Width

DEFAULT_TEACHER = "facebook/dinov2-base"
HOLDING_WEIGHT = 100.0


@dataclass(frozen=True, kw_only=True)
class ObjectiveSettings(Checked):
    teacher: str = DEFAULT_TEACHER  # or "ema"
    teacher_size: Size | None = None  # by default the teacher's own
    teacher_momentum: Share = 0.996  # of an EMA teacher
    distill_weight: NonNegative = 1.0
    factor_weight: NonNegative = 0.45
    volume_weight: NonNegative = 0.05
    foreground_weight: NonNegative = 0.1  # this and the next two are for a student with `unmixing`
    own_share: Share = 0.25  # of Eq. 3, taken with a picture's own factors and not the other pictures'
    volume_on: Literal["tokens", "pooled"] = "tokens"  # the last stage's, or the factors that Eq. 3 pools
    maps_weight: NonNegative = 1.0  # 0 gives the paper's objective
    patches_weight: NonNegative | None = None  # by default `HOLDING_WEIGHT` if the student labels itself, or else 0
    maps_teacher: str | None = None  # see `choose_labeller`
    maps_teacher_size: Size | None = None  # by default the student's
    factor_form: Literal["log", "smooth_l1"] = "log"
    volume_form: Literal["orthogonality", "svd", "logdet"] = "orthogonality"
    temperature: Positive = 0.1
    temperature_start: Positive | None = None  # rises linearly to `temperature`
    temperature_warmup_epochs: NonNegative = 30.0
    head_hidden_dim: Width = 2048
    head_dim: Width = 256
    train_maps: bool | None = None  # by default, unless the student starts with trained maps and keeps them

    @property
    def uses_labeller(self) -> bool:
        return self.maps_weight > 0

    def without_map_loss(self) -> Self:
        return dataclasses.replace(
            self, maps_weight=0.0, patches_weight=None, maps_teacher=None, maps_teacher_size=None
        )

    def for_student(self, trained: bool) -> Self:
        """Settle `train_maps` and `patches_weight`, for a student that starts with `trained` maps or without."""
        # Eq. 3 rewards maps that fit each picture, so trained ones change only to follow another model's.
        learns = not trained or (self.uses_labeller and self.maps_teacher is not None)
        # Maps of the training pictures say nothing of other kinds of object. Holding the patches keeps those too.
        holding = 0.0 if learns else HOLDING_WEIGHT
        return dataclasses.replace(
            self,
            train_maps=learns if self.train_maps is None else self.train_maps,
            patches_weight=holding if self.patches_weight is None else self.patches_weight,
        )

    def doubts(self, given: Collection[str]) -> Iterator[str]:
        yield from super().doubts(given)
        idle = "teacher_size" if self.teacher == "ema" else "teacher_momentum"
        if idle in given:
            yield f"{idle} has no effect with the teacher {self.teacher}."
        if "temperature_warmup_epochs" in given and self.temperature_start is None:
            yield "temperature_warmup_epochs has no effect without temperature_start."
        for name in ("maps_teacher", "maps_teacher_size"):
            if name in given and not self.uses_labeller:
                yield f"{name} has no effect while maps_weight is 0."
        unmixes = getattr(self, "model_args", {}).get("unmixing")
        if "patches_weight" in given and not self.uses_labeller and not unmixes:
            yield "patches_weight has no effect while maps_weight is 0, unless the model has unmixing."
        if not (self.distill_weight or self.factor_weight or self.volume_weight or self.maps_weight):
            yield "distill_weight, factor_weight, volume_weight and maps_weight are all 0, so nothing trains."
