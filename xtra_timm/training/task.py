"""XTRA's objective (Eq. 10) as a timm task. `xtra pretrain` and the hook in timm's train.py both run it."""

import copy
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from timm.utils import unwrap_model
from torch import Tensor, nn

from ..configs.checked import Checked, NonNegative, Positive, Share, Size, Width
from ..errors import XtraError
from ..losses import factor_loss, info_nce_loss, volume_loss
from ..metrics.factors import orthogonality, usage
from ..models.xtra_vit import FactorOutput, XtraVisionTransformer
from .base import ModuleTask, ViTContainer
from .teacher import FrozenTeacher

DEFAULT_TEACHER = "facebook/dinov2-base"


@dataclass(frozen=True, kw_only=True)
class ObjectiveSettings(Checked):
    teacher: str = DEFAULT_TEACHER  # or "ema"
    teacher_size: Size | None = None  # by default the teacher's own
    teacher_momentum: Share = 0.996  # of an EMA teacher
    distill_weight: NonNegative = 1.0
    factor_weight: NonNegative = 0.45
    volume_weight: NonNegative = 0.05
    factor_form: Literal["log", "smooth_l1"] = "log"
    volume_form: Literal["orthogonality", "svd", "logdet"] = "orthogonality"
    temperature: Positive = 0.1
    temperature_start: Positive | None = None  # rises linearly to `temperature`
    temperature_warmup_epochs: NonNegative = 30.0
    head_hidden_dim: Width = 2048
    head_dim: Width = 256
    train_maps: bool | None = None  # by default, unless the student starts with trained maps

    def doubts(self, given: Collection[str]) -> Iterator[str]:
        yield from super().doubts(given)
        idle = "teacher_size" if self.teacher == "ema" else "teacher_momentum"
        if idle in given:
            yield f"{idle} has no effect with the teacher {self.teacher}."
        if "temperature_warmup_epochs" in given and self.temperature_start is None:
            yield "temperature_warmup_epochs has no effect without temperature_start."
        if not (self.distill_weight or self.factor_weight or self.volume_weight):
            yield "distill_weight, factor_weight and volume_weight are all 0, so these losses train nothing."


def _projection(dim: int, settings: ObjectiveSettings) -> nn.Module:
    # No batch norm: its statistics would tie the result to the number of ranks.
    hidden = settings.head_hidden_dim
    return nn.Sequential(nn.Linear(dim, hidden), nn.GELU(), nn.Linear(hidden, settings.head_dim))


class Student(ViTContainer):
    """Everything that has a gradient: the ViT and the projection heads."""

    def __init__(self, vit: XtraVisionTransformer, teacher_dim: int | None, settings: ObjectiveSettings) -> None:
        super().__init__()
        self.heads = nn.ModuleDict({"student": _projection(vit.embed_dim, settings)})
        if teacher_dim is not None:
            self.heads["teacher"] = _projection(teacher_dim, settings)
        self.vit = vit  # last, because timm takes the last two parameters for the classifier

    def forward(self, x: Tensor, teacher: Tensor, classify: bool) -> tuple[FactorOutput, Tensor, Tensor, Tensor | None]:
        features, out = self.vit.forward_both(x)
        if "teacher" in self.heads:
            teacher = self.heads["teacher"](teacher)
        return out, self.heads["student"](out.cls), teacher, self.vit.forward_head(features) if classify else None


class XtraTask(ModuleTask):
    """Takes batches `[2B, C, H, W]`: the teacher's views, then the student's.

    Args:
        vit: The student.
        teacher: A frozen teacher; or None, for an exponential moving average of the student.
        settings: The objective.
        criterion: A classification loss to add. Without one the labels are not read.
    """

    def __init__(
        self,
        vit: XtraVisionTransformer,
        teacher: FrozenTeacher | None,
        settings: ObjectiveSettings,
        criterion: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        if not isinstance(vit, XtraVisionTransformer):
            raise XtraError(f"XTRA's losses need a model with factor tokens, and {type(vit).__name__} has none.")
        first = vit.factor_token
        super().__init__(Student(vit, None if teacher is None else teacher.dim, settings).to(first))
        self.settings, self.criterion, self.temperature = settings, criterion, settings.temperature
        # DDP stops at a parameter with no gradient.
        if criterion is None:
            for name, parameter in vit.named_parameters():
                if name.startswith(("head.", "fc_norm.", "attn_pool.")):
                    parameter.requires_grad_(False)
        if settings.train_maps is False:
            vit.mixing.requires_grad_(False)
            if vit.hierarchical:  # there these make the maps too
                vit.factor_token.requires_grad_(False)
                vit.aggregations.requires_grad_(False)
        self.teacher = None if teacher is None else teacher.to(first)
        self.average = copy.deepcopy(self.trainable_module).requires_grad_(False) if teacher is None else None

    def begin_step(self, epoch: float) -> None:
        start, end = self.settings.temperature_start, self.settings.temperature
        if start is not None:
            self.temperature = start + (end - start) * min(
                1.0, epoch / max(self.settings.temperature_warmup_epochs, 1e-9)
            )

    @torch.no_grad()
    def _teach(self, x: Tensor) -> Tensor:
        if self.average is not None:
            return self.average.eval().heads["student"](self.average.vit.forward_patches(x)[0])
        assert self.teacher is not None
        return self.teacher(x)

    def forward(self, input: Tensor, target: Tensor) -> dict[str, Tensor]:
        settings = self.settings
        first, second = input.chunk(2)
        out, student, teacher, logits = self.trainable_module(second, self._teach(first), self.criterion is not None)
        maps = out.maps.detach() if settings.train_maps is False else out.maps
        terms = {
            "loss_distill": info_nce_loss(student, teacher, self.temperature, gather=True),
            "loss_factor": factor_loss(out.patches, out.factors, maps, settings.factor_form),
            "loss_volume": volume_loss(out.factors, settings.volume_form),
        }
        weights = (settings.distill_weight, settings.factor_weight, settings.volume_weight)
        loss = torch.stack([weight * term for weight, term in zip(weights, terms.values())]).sum()
        if self.criterion is not None:
            terms["loss_class"] = self.criterion(logits, target[len(first) :])
            loss = loss + terms["loss_class"]
        terms["orthogonality"] = orthogonality(out.factors.detach()).mean()
        terms |= {f"usage_{k}": share for k, share in enumerate(usage(out.maps))}
        return {"loss": loss} | {name: value.detach() for name, value in terms.items()}

    def review_epoch(self, means: dict[str, float]) -> list[str]:
        shares = [value for name, value in means.items() if name.startswith("usage_")]
        count, warnings = len(shares), []
        used = sum(share > 0.02 / count for share in shares)
        if used <= max(1, count // 4):
            warnings.append(f"Collapse: the maps use only {used} of {count} factors.")
        cosine = means["orthogonality"] / math.sqrt(count * (count - 1))
        if cosine > 0.9:
            warnings.append(
                f"Collapse: the factor tokens are nearly one vector (their typical cosine is {cosine:.2f})."
            )
        return warnings

    def update_ema(self, step: int | None = None) -> None:
        super().update_ema(step)
        if self.average is not None:
            for slow, fast in zip(self.average.parameters(), unwrap_model(self.trainable_module).parameters()):
                slow.lerp_(fast.detach(), 1 - self.settings.teacher_momentum)

    def _student(self, module: nn.Module | None, ema: bool) -> Any:
        module = self.get_trainable_module(ema=ema) if module is None else module
        return None if module is None else unwrap_model(module)

    def get_eval_model(self, module: nn.Module | None = None, ema: bool = False) -> nn.Module | None:
        """The plain ViT, so that a checkpoint's `state_dict` loads into `timm.create_model`'s result."""
        student = self._student(module, ema)
        return None if student is None else student.vit

    def get_task_state(self, module: nn.Module | None = None, ema: bool = False) -> dict[str, Any]:
        state = {"heads": self._student(module, ema).heads.state_dict()}
        return state | ({"teacher": self.average.state_dict()} if self.average is not None and not ema else {})

    def load_task_state(
        self, state: dict[str, Any] | None, strict: bool = True, module: nn.Module | None = None, ema: bool = False
    ) -> None:
        if state:
            self._student(module, ema).heads.load_state_dict(state["heads"], strict=strict)
        if self.average is not None and not ema:
            self.average.load_state_dict((state or {}).get("teacher") or self._student(module, ema).state_dict())
