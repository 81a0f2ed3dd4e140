"""Training a joint model's last blocks from the one-way model, by the route of the paper's Fig. 6.

The factor tokens enter two blocks before the end. All before that is frozen DINOv2, so it runs once for each photo. The
two blocks learn low-rank updates, which are all that the weight file must hold of them. Eq. 3 reaches them through the
maps of the one-way model's specialists, which it has already trained.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from lessons import lesson_cache
from torch import Tensor, nn
from tqdm import trange

from xtra_timm import XtraVisionTransformer
from xtra_timm.layers.attention import Beside, run_block
from xtra_timm.losses import info_nce_loss
from xtra_timm.losses.unmixing import pooled_factors, unmixing_loss
from xtra_timm.losses.volume import mean_volume_loss
from xtra_timm.models.pretrained import DOWN, UP
from xtra_timm.models.xtra_vit import is_factor_key


@dataclasses.dataclass(frozen=True)
class Recipe:
    steps: int = 200
    batch_size: int = 4  # photos of one kind, as Eq. 3 rebuilds each from the others' factors
    patches: int = 192  # of each, for Eq. 3 and Eq. 4
    rank: int = 32
    lr: float = 7e-4
    token_lr: float = 2e-3
    distill_weight: float = 1.0
    factor_weight: float = 0.45
    volume_weight: float = 0.05
    holding_weight: float = 20.0  # InfoNCE alone lets CLS and the patches drift
    route_weight: float = 0.3  # keeps the one-way model's choice of a specialist
    seed: int = 0


class LowRank(nn.Module):
    """A frozen linear layer, and an update to its matrix that starts at zero."""

    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        self.linear = linear
        self.down = nn.Parameter(torch.randn(rank, linear.in_features) * linear.in_features**-0.5)
        self.up = nn.Parameter(torch.zeros(linear.out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x) + F.linear(F.linear(x, self.down), self.up)


def student_of(teacher: XtraVisionTransformer, rank: int) -> XtraVisionTransformer:
    """The teacher with joint attention. The specialists and the stages stay frozen, and with them the tree."""
    name = f"{teacher.pretrained_cfg['architecture']}_joint"
    student = timm.create_model(name, specialists=len(teacher.mixing.prototypes)).eval().requires_grad_(False)
    student.load_state_dict(teacher.state_dict() | {"joint_attention": student.joint_attention})
    for parent in list(student.blocks[student.stream_start :].modules()):
        for child_name, child in list(parent.named_children()):
            if isinstance(child, nn.Linear):
                setattr(parent, child_name, LowRank(child, rank))
    for trained in (student.factor_token, student.mixing.proj):
        trained.requires_grad_(True)
    return student


def routes(model: XtraVisionTransformer, stream: Tensor) -> Tensor:
    """The logarithms `[B, S]` of the specialists' weights."""
    return model.mixing.proj(model.norm(stream).mean(dim=1)).log_softmax(dim=1)


def read_lesson(
    student: XtraVisionTransformer, teacher: XtraVisionTransformer, lesson: dict[str, Tensor], count: int
) -> tuple[Tensor, ...]:
    """One photo's CLS, holding and routing losses, `count` of DINOv2's patches, and each level's parts on them."""
    x, stream = lesson["hidden"], [student.factor_token]
    for block in student.blocks[student.stream_start :]:
        x, stream = run_block(block, x, Beside(stream, True, 1, 0), False)
    x = student.norm(x)
    cls, patches = x[:, 0], x[:, 1:].reshape(lesson["patches"].shape)
    holding = sum(F.mse_loss(own, lesson[key]) / lesson[key].var() for key, own in (("cls", cls), ("patches", patches)))
    route = F.kl_div(routes(student, stream[0]), routes(teacher, lesson["stream"]), reduction="sum", log_target=True)
    chosen = torch.randperm(x.shape[1] - 1)[:count]
    levels = [maps.flatten(2)[:, 1:, chosen] for maps in student.tree_from(patches, stream[0]).maps]
    return cls, holding[None], route[None], lesson["patches"].flatten(1, 2)[:, chosen], *levels


def batch_losses(
    student: XtraVisionTransformer, teacher: XtraVisionTransformer, lessons: Sequence[dict[str, Tensor]], count: int
) -> dict[str, Tensor]:
    readings = (read_lesson(student, teacher, lesson, count) for lesson in lessons)
    cls, holding, route, patches, *levels = map(torch.cat, zip(*readings))
    factors = pooled_factors(patches, levels[-1])
    return {
        "distill": info_nce_loss(cls, torch.cat([lesson["cls"] for lesson in lessons])),
        "factor": torch.stack([unmixing_loss(patches, maps, own_share=0.0) for maps in levels]).mean(),
        "volume": mean_volume_loss(factors),
        "holding": holding.mean(),
        "route": route.mean(),
    }


def batches_of_one_kind(kinds: Tensor, size: int) -> Iterator[Tensor]:
    """Without end. Every photo is as likely as any other to lead a batch; a rare kind's is filled with others."""
    while True:
        is_alike = kinds == kinds[torch.randint(len(kinds), ())]
        yield (is_alike + torch.rand(len(kinds))).topk(size).indices


def train(
    teacher: XtraVisionTransformer, photos: Sequence[Path], recipe: Recipe, cache: Path | None
) -> dict[str, Tensor]:
    """The tensors of a joint model's weight file."""
    torch.manual_seed(recipe.seed)
    lessons, student = lesson_cache(teacher, cache), student_of(teacher, recipe.rank)
    weights = [p for p in student.parameters() if p.requires_grad and p is not student.factor_token]
    optimizer = torch.optim.Adam([{"params": weights}, {"params": [student.factor_token]}], betas=(0.9, 0.98))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, [recipe.lr, recipe.token_lr], recipe.steps, pct_start=0.05, cycle_momentum=False
    )
    kinds = torch.cat([routes(teacher, lessons[photo]["stream"].float()).argmax(dim=1) for photo in photos])
    for _, batch in zip(bar := trange(recipe.steps, mininterval=20), batches_of_one_kind(kinds, recipe.batch_size)):
        chosen = [{name: value.float() for name, value in lessons[photos[index]].items()} for index in batch]
        terms = batch_losses(student, teacher, chosen, recipe.patches)
        optimizer.zero_grad()
        sum(getattr(recipe, f"{name}_weight") * term for name, term in terms.items()).backward()
        torch.nn.utils.clip_grad_norm_([*weights, student.factor_token], 3.0)
        optimizer.step()
        schedule.step()
        bar.set_postfix({name: term.item() for name, term in terms.items()}, refresh=False)

    stored = {key: value for key, value in student.state_dict().items() if is_factor_key(key)}
    for name, layer in student.named_modules():
        if isinstance(layer, LowRank):
            stored |= {f"{name}.weight{UP}": layer.up.detach(), f"{name}.weight{DOWN}": layer.down.detach()}
    return stored
