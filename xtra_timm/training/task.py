"""XTRA's objective (Eq. 10) and the map loss as a timm task, which `xtra pretrain` and the hook in train.py run."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from timm.utils import unwrap_model
from torch import Tensor, nn

from ..errors import XtraError
from ..layers.specialists import OBJECT_GAIN
from ..losses import factor_loss, info_nce_loss, maps_loss, volume_loss
from ..losses.unmixing import foreground_loss, pooled_factors, unmixing_loss
from ..losses.volume import mean_volume_loss
from ..metrics.factors import orthogonality, usage
from ..models.xtra_vit import FactorOutput, XtraVisionTransformer
from .base import ModuleTask, ViTContainer
from .collapse import CollapseWatch
from .labeller import Labeller, patches_loss
from .objective import ObjectiveSettings
from .teacher import FrozenTeacher


def require_factors(vit: nn.Module) -> None:
    if not isinstance(vit, XtraVisionTransformer):
        raise XtraError(f"XTRA's losses need a model with factor tokens, and {type(vit).__name__} has none.")


def _projection(dim: int, settings: ObjectiveSettings) -> nn.Module:
    # No batch norm: its statistics would tie the result to the number of ranks.
    hidden = settings.head_hidden_dim
    return nn.Sequential(nn.Linear(dim, hidden), nn.GELU(), nn.Linear(hidden, settings.head_dim))


class StudentOutput(NamedTuple):
    out: FactorOutput
    levels: list[Tensor]  # the maps [B, K, h, w], finest first
    tokens: list[Tensor]  # [B, K, D] for each level
    patches: Tensor  # [B, h, w, D], in the labeller's width
    student: Tensor  # [B, head_dim]
    teacher: Tensor  # [B, head_dim]
    logits: Tensor | None


class Student(ViTContainer):
    """Everything that has a gradient: the ViT and the projection heads."""

    def __init__(
        self,
        vit: XtraVisionTransformer,
        teacher_dim: int | None,
        settings: ObjectiveSettings,
        labeller_dim: int | None = None,
    ) -> None:
        super().__init__()
        self.heads = nn.ModuleDict({"student": _projection(vit.embed_dim, settings)})
        if teacher_dim is not None:
            self.heads["teacher"] = _projection(teacher_dim, settings)
        if labeller_dim is not None:
            self.heads["patches"] = nn.Linear(vit.embed_dim, labeller_dim)
        self.vit = vit  # last, because timm takes the last two parameters for the classifier

    def train(self, mode: bool = True) -> "Student":
        super().train(mode)
        if not self.vit.factor_token.requires_grad:  # frozen stages have nothing to explore, and noise spoils the maps
            self.vit.aggregations.eval()
        return self

    def forward(self, x: Tensor, teacher: Tensor, classify: bool) -> StudentOutput:
        """`x` is pictures, or the sequences of `FrontCache`."""
        if x.dim() == 4:
            features, out, tree = self.vit.forward_all(x)
        else:
            side = math.isqrt(x.shape[1] - self.vit.num_lead_tokens)
            features, out, tree = self.vit.resume(x, self.vit.stream_start, side, side, crisp=True)
        if self.vit.hierarchical and self.vit.readout.pooled and not self.vit.unmixing:
            # An empty group pools nothing. Making that orthonormal would magnify its map's gradient a thousandfold.
            fixed = tree._replace(maps=[maps.detach() for maps in tree.maps])
            out = out._replace(factors=self.vit.factors_at(fixed, -1, out.patches))
        patches = out.patches.unflatten(1, out.maps.shape[2:])
        return StudentOutput(
            out,
            tree.maps,
            tree.tokens,
            self.heads["patches"](patches) if "patches" in self.heads else patches,
            self.heads["student"](out.cls),
            self.heads["teacher"](teacher) if "teacher" in self.heads else teacher,
            self.vit.forward_head(features) if classify else None,
        )


class XtraTask(ModuleTask):
    """Takes batches `[2B, C, H, W]`: the teacher's views, then the student's. Or those of `FrontCache`.

    Args:
        vit: The student.
        teacher: A frozen teacher; or None, for an exponential moving average of the student.
        settings: The objective.
        criterion: A classification loss to add. Without one the labels are not read.
        labeller: From `choose_labeller`. Without one there is no map loss.
    """

    watch: CollapseWatch

    def __init__(
        self,
        vit: XtraVisionTransformer,
        teacher: FrozenTeacher | None,
        settings: ObjectiveSettings,
        criterion: Callable[[Tensor, Tensor], Tensor] | None = None,
        labeller: Labeller | None = None,
    ) -> None:
        require_factors(vit)
        first, labeller_dim = vit.factor_token, None
        if labeller is not None and settings.patches_weight and not labeller.is_copy:
            labeller_dim = labeller.model.embed_dim
        super().__init__(Student(vit, None if teacher is None else teacher.dim, settings, labeller_dim).to(first))
        self.settings, self.criterion, self.temperature = settings, criterion, settings.temperature
        self.unmixes = vit.unmixing
        # DDP stops at a parameter with no gradient.
        if criterion is None:
            for name, parameter in vit.named_parameters():
                if name.startswith(("head.", "fc_norm.", "attn_pool.")):
                    parameter.requires_grad_(False)
        if vit.unmixing:  # the losses pool the factors themselves
            vit.readout.requires_grad_(False)
        elif vit.hierarchical and not vit.readout.pooled:  # nothing reads the tokens that the last stage makes
            for stage in vit.aggregations[-1:]:
                stage.v.requires_grad_(False)
                stage.proj.requires_grad_(False)
        if settings.train_maps is False:
            vit.mixing.requires_grad_(False)
            if vit.hierarchical:  # there these make the maps too
                vit.factor_token.requires_grad_(False)
                vit.aggregations.requires_grad_(False)
        self.teacher = None if teacher is None else teacher.to(first)
        self.labeller = None if labeller is None else labeller.to(first)
        self.average = copy.deepcopy(self.trainable_module).requires_grad_(False) if teacher is None else None
        self.watch = CollapseWatch(vit, trained=settings.train_maps is False)

    def decay_factors(self) -> None:
        """Put under weight decay the matrices of those factor blocks that a loss trains. Call before the optimiser."""
        settings, student = self.settings, self.trainable_module
        trains_vectors = settings.factor_weight > 0 or settings.volume_weight > 0
        has_map_loss = self.labeller is not None
        stages_matter = has_map_loss if student.vit.hierarchical else student.vit.joint
        trained = {
            "readout.": trains_vectors,
            "mixing.": settings.factor_weight > 0 or has_map_loss,
            "aggregations.": trains_vectors or stages_matter,
        }
        student.decayed = tuple(block for block, is_trained in trained.items() if is_trained)

    def compile(self, backend: str = "inductor", mode: str | None = None, **compile_kwargs: Any) -> Any:
        for frozen in (self.teacher, self.labeller):
            if frozen is not None:
                frozen.compile(backend=backend, mode=mode, **compile_kwargs)
        return super().compile(backend, mode, **compile_kwargs)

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

    def _literal_terms(self, out: FactorOutput) -> dict[str, Tensor]:
        settings = self.settings
        maps = out.maps.detach() if settings.train_maps is False else out.maps
        return {
            "loss_factor": factor_loss(out.patches, out.factors, maps, settings.factor_form),
            "loss_volume": volume_loss(out.factors, settings.volume_form),
        }

    def _unmixing_terms(self, x: Tensor, result: StudentOutput) -> dict[str, Tensor]:
        """Eq. 3 at every level, so that it also trains the stages; and Eq. 4 on the parts of the last."""
        settings, patches = self.settings, result.out.patches
        parts = [maps[:, 1:].flatten(2) for maps in result.levels]
        grid = patches.unflatten(1, result.out.maps.shape[2:])
        factors = pooled_factors(patches, parts[-1]) if settings.volume_on == "pooled" else result.tokens[-1][:, 1:]
        terms = {
            "loss_factor": torch.stack([unmixing_loss(patches, maps, settings.own_share) for maps in parts]).mean(),
            "loss_volume": mean_volume_loss(factors, settings.volume_form),
            "loss_foreground": foreground_loss(grid, result.tokens[0][:, 0] / OBJECT_GAIN),
        }
        if settings.patches_weight and self.labeller is None:  # random tokens would spoil a pretrained model's patches
            vit = self._student(None, ema=False).vit
            with torch.no_grad():
                alone = vit.patches_alone(x if x.dim() == 3 else vit.run_front(x))
            terms["loss_patches"] = patches_loss(grid, alone.view_as(grid))
        return terms

    def _label_terms(self, x: Tensor, result: StudentOutput) -> dict[str, Tensor]:
        if self.labeller is None:
            return {}
        labels = self.labeller(x)
        shared = [maps for maps in result.levels if maps.shape[1] in labels.maps]
        terms = {"loss_maps": maps_loss(shared, [labels.maps[maps.shape[1]] for maps in shared])}
        if self.settings.patches_weight:
            terms["loss_patches"] = patches_loss(result.patches, labels.patches)
        return terms

    def forward(self, input: Tensor, target: Tensor) -> dict[str, Tensor]:
        settings = self.settings
        if input.dim() == 3:  # from `FrontCache`
            second, taught = input, target
        else:
            first, second = input.chunk(2)
            self.watch.see(second)
            taught = self._teach(first)
        result = self.trainable_module(second, taught, self.criterion is not None)
        out = result.out
        terms = {
            "loss_distill": info_nce_loss(result.student, result.teacher, self.temperature, gather=True),
            **(self._unmixing_terms(second, result) if self.unmixes else self._literal_terms(out)),
            **self._label_terms(second, result),
        }
        weights = (getattr(settings, f"{name.removeprefix('loss_')}_weight") for name in terms)
        loss = torch.stack([weight * term for weight, term in zip(weights, terms.values())]).sum()
        if self.criterion is not None:
            terms["loss_class"] = self.criterion(result.logits, target[len(second) :])
            loss = loss + terms["loss_class"]
        terms["orthogonality"] = orthogonality(out.factors.detach()).mean()
        terms |= {f"usage_{k}": share for k, share in enumerate(usage(out.maps))}
        return {"loss": loss} | {name: value.detach() for name, value in terms.items()}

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
