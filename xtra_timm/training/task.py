"""XTRA's objective (Eq. 10) as a timm task. `xtra pretrain`, `xtra fit` and the hook in train.py all run it."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from timm.utils import unwrap_model
from torch import Tensor, nn

from ..cache import Tensors
from ..errors import XtraError
from ..losses import info_nce_loss
from ..losses.precision import widen
from ..metrics.factors import orthogonality, usage
from ..models.frozen import resume
from ..models.xtra_vit import XtraVisionTransformer
from .base import ModuleTask, ViTContainer
from .collapse import CollapseWatch
from .objective import ObjectiveSettings
from .teacher import FrozenTeacher, PartsTeacher
from .terms import FactorTerms, StudentView

PROBE_LENGTH = 3.0  # a longer one takes the place in the frame for the object


def require_factors(vit: nn.Module) -> None:
    if not isinstance(vit, XtraVisionTransformer):
        raise XtraError(f"XTRA's losses need a model with factor tokens, and {type(vit).__name__} has none.")


def _projection(dim: int, settings: ObjectiveSettings) -> nn.Module:
    # No batch norm: its statistics would tie the result to the number of ranks.
    hidden = settings.head_hidden_dim
    return nn.Sequential(nn.Linear(dim, hidden), nn.GELU(), nn.Linear(hidden, settings.head_dim))


class StudentOutput(NamedTuple):
    seen: StudentView
    alone: Tensor | None  # [B, h, w, D]: the patches as they would be without the factor tokens, if they are held
    pair: tuple[Tensor, Tensor] | None  # the student's and the teacher's projections [B, head_dim]
    logits: Tensor | None


class Student(ViTContainer):
    """Everything that has a gradient: the ViT, the projection heads, and the probe for the object."""

    decayed = ("adapters.", "mixing.", "readout.")

    def __init__(
        self, vit: XtraVisionTransformer, teacher_dim: int | None, settings: ObjectiveSettings, moves_patches: bool
    ) -> None:
        super().__init__()
        self.moves_patches = moves_patches
        self.holds_patches = vit.joint and settings.patches_weight > 0
        self.probe = nn.Parameter(0.1 * torch.randn(vit.embed_dim))
        self.heads = nn.ModuleDict()
        if settings.distill_weight:
            self.heads["student"] = _projection(vit.embed_dim, settings)
            self.heads.update({} if teacher_dim is None else {"teacher": _projection(teacher_dim, settings)})
        self.vit = vit  # last, because timm takes the last two parameters for the classifier

    def _seen(self, cls: Tensor, patches: Tensor, stream: Tensor, made: list[Tensor]) -> StudentView:
        # The maps must not move the patches, as Eq. 3 would reward making them all alike. Only where classes and a
        # teacher of parts both hold them may they, so that a fine-tuned backbone keeps what tells the parts apart.
        vit, fixed = self.vit, patches.detach()
        tree = vit.factor_tree(patches if self.moves_patches else fixed, stream, False, made)
        factors = [vit.factors_at(tree, level, fixed.flatten(1, 2)) for level in range(len(tree.maps))]
        return StudentView(cls, patches, tree.maps, factors, PROBE_LENGTH * F.normalize(self.probe, dim=0))

    def forward(self, x: Tensor | Tensors, taught: Tensor | None, classify: bool) -> StudentOutput:
        """`x` is pictures, or a batch of `CachedPictures`. `taught` is the teacher's view of them."""
        if isinstance(x, dict):
            alone = x["patches"].to(self.probe) if self.holds_patches else None
            return StudentOutput(self._seen(*resume(self.vit, x)), alone, None, None)
        vit, alone, pair = self.vit, None, None
        grid = vit._patchify(x)
        embedded, depth = vit._embed(grid, True), len(vit.blocks)
        front = vit._run_blocks(embedded, False, [], vit.stream_start)[0]
        raw, stream, made, _ = vit._run_blocks(front, True, [], depth, vit.stream_start)
        tokens = vit.norm(raw)
        seen = self._seen(vit._summary(tokens), vit._patch_grid(tokens, grid), stream, made)
        if self.holds_patches:
            with torch.no_grad():
                alone = vit._patch_grid(vit.norm(vit._run_blocks(front, False, [], depth, vit.stream_start)[0]), grid)
        if taught is not None:
            pair = self.heads["student"](seen.cls), self.heads["teacher"](taught) if "teacher" in self.heads else taught
        logits = vit.forward_head(vit._finish(raw, stream, made, grid)) if classify else None
        return StudentOutput(seen, alone, pair, logits)


class XtraTask(ModuleTask):
    """Takes batches `[2B, C, H, W]`: the teacher's views, then the student's. Or those of `CachedPictures`.

    Args:
        vit: The student, with today's head.
        teacher: A frozen teacher of CLS; or None, for an exponential moving average of the student.
        settings: The objective.
        criterion: A classification loss to add. Without one the labels are not read.
        parts_teacher: From `choose_parts_teacher`. Without one, or maps in the batches, there is no map loss.
    """

    watch: CollapseWatch

    def __init__(
        self,
        vit: XtraVisionTransformer,
        teacher: FrozenTeacher | None,
        settings: ObjectiveSettings,
        criterion: Callable[[Tensor, Tensor], Tensor] | None = None,
        parts_teacher: PartsTeacher | None = None,
    ) -> None:
        require_factors(vit)
        first = vit.factor_token
        moves_patches = criterion is not None and parts_teacher is not None and settings.maps_weight > 0
        super().__init__(Student(vit, None if teacher is None else teacher.dim, settings, moves_patches).to(first))
        self.settings, self.criterion, self.temperature = settings, criterion, settings.temperature
        self.terms = FactorTerms(vit.embed_dim, settings).to(widen(first))
        for name, parameter in vit.named_parameters():  # DDP stops at a parameter with no gradient
            reads_output = name.startswith("norm.") and not settings.distill_weight and not vit.joint
            if criterion is None and (reads_output or name.startswith(("head.", "fc_norm.", "attn_pool."))):
                parameter.requires_grad_(False)
        self.teacher = None if teacher is None else teacher.to(first)
        self.parts_teacher = None if parts_teacher is None else parts_teacher.to(first)
        is_averaged = teacher is None and settings.distill_weight > 0
        self.average = copy.deepcopy(self.trainable_module).requires_grad_(False) if is_averaged else None
        self.watch = CollapseWatch(vit, trained=False)

    def compile(self, backend: str = "inductor", mode: str | None = None, **compile_kwargs: Any) -> Any:
        for frozen in (self.teacher, self.parts_teacher):
            if frozen is not None:
                frozen.compile(backend=backend, mode=mode, **compile_kwargs)
        return super().compile(backend, mode, **compile_kwargs)

    def begin_step(self, epoch: float) -> None:
        start, end = self.settings.temperature_start, self.settings.temperature
        if start is not None:
            share = min(1.0, epoch / max(self.settings.temperature_warmup_epochs, 1e-9))
            self.temperature = start + (end - start) * share

    @torch.no_grad()
    def _teach(self, x: Tensor) -> Tensor | None:
        if self.average is not None:
            return self.average.eval().heads["student"](self.average.vit.forward_patches(x)[0])
        return self.teacher(x) if self.teacher is not None and self.settings.distill_weight else None

    def forward(self, input: Tensor | Tensors, target: Any) -> dict[str, Tensor]:
        if isinstance(input, dict):
            result, labels = self.trainable_module(input, None, False), target or None
        else:
            first, second = input.chunk(2)
            self.watch.see(second)
            result = self.trainable_module(second, self._teach(first), self.criterion is not None)
            labels = self.parts_teacher and self.parts_teacher(second, result.seen.patches.shape[1:3])
        seen = result.seen
        terms = self.terms(seen, labels)
        if result.pair is not None:
            terms["loss_distill"] = info_nce_loss(result.pair[0], result.pair[1], self.temperature, gather=True)
        if result.alone is not None:
            terms["loss_patches"] = 1 - F.cosine_similarity(seen.patches.float(), result.alone.float(), dim=3).mean()
        weights = (getattr(self.settings, f"{name.removeprefix('loss_')}_weight") for name in terms)
        loss = torch.stack([weight * term for weight, term in zip(weights, terms.values())]).sum()
        if self.criterion is not None:
            terms["loss_class"] = self.criterion(result.logits, target[len(seen.cls) :])
            loss = loss + terms["loss_class"]
        terms["orthogonality"] = orthogonality(seen.factors[-1].detach()).mean()
        terms |= {f"usage_{k}": share for k, share in enumerate(usage(seen.maps[-1]))}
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
        student = self._student(module, ema)
        state = {"heads": student.heads.state_dict(), "probe": student.probe.detach()}
        if not ema:
            state["terms"] = self.terms.state_dict()
        return state | ({"teacher": self.average.state_dict()} if self.average is not None and not ema else {})

    def load_task_state(
        self, state: dict[str, Any] | None, strict: bool = True, module: nn.Module | None = None, ema: bool = False
    ) -> None:
        student = self._student(module, ema)
        if state:
            student.heads.load_state_dict(state["heads"], strict=strict)
            student.probe.data.copy_(state["probe"])
            if not ema:
                self.terms.load_state_dict(state["terms"])
        if self.average is not None and not ema:
            self.average.load_state_dict((state or {}).get("teacher") or student.state_dict())
