"""Training a joint model's last blocks from the one-way model, by the route of the paper's Fig. 6.

The factor tokens enter two blocks before the end. All before that is frozen DINOv2, so it runs once for each photo. The
two blocks learn low-rank updates, which are all that the weight file must hold of them.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from lessons import lesson_cache
from torch import Tensor, nn
from tqdm import tqdm

from xtra_timm import XtraVisionTransformer
from xtra_timm.layers.attention import Beside, run_block
from xtra_timm.layers.mixing import affinity
from xtra_timm.losses import factor_loss, info_nce_loss, maps_loss, volume_loss
from xtra_timm.models.pretrained import DOWN, UP
from xtra_timm.models.xtra_vit import is_factor_key


@dataclasses.dataclass(frozen=True)
class Recipe:
    steps: int = 400
    batch_size: int = 4
    rank: int = 32
    lr: float = 1e-3
    token_lr: float = 2e-3
    token_scale: float = 0.35  # a short token is soon outweighed by what it reads, and so has something to tell
    distill_weight: float = 1.0
    factor_weight: float = 0.45
    volume_weight: float = 0.05
    maps_weight: float = 3.0
    features_weight: float = 20.0  # InfoNCE alone lets CLS and the patches drift
    smoothing: float = 0.3  # how far each patch's target moves towards the mean of those like it
    reading_weight: float = 1.0
    reading_share: float = 0.15  # of the last block's attention; the teacher's patches give no reason to read at all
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
    """The teacher with joint attention. The specialists and the stages stay frozen, and with them the tree.

    It has the paper's read-out, through which Eq. 3 and Eq. 4 reach the tokens.
    """
    name = f"{teacher.pretrained_cfg['architecture']}_joint"
    student = (
        timm.create_model(name, specialists=len(teacher.mixing.prototypes), readout="stream")
        .eval()
        .requires_grad_(False)
    )
    kept = {k: v for k, v in teacher.state_dict().items() if not k.startswith(("readout.", "joint_attention"))}
    student.load_state_dict(kept, strict=False)
    for parent in list(student.blocks[student.stream_start :].modules()):
        for child_name, child in list(parent.named_children()):
            if isinstance(child, nn.Linear):
                setattr(parent, child_name, LowRank(child, rank))
    for trained in (student.factor_token, student.mixing.proj, student.readout):
        trained.requires_grad_(True)
    return student


def run_last_blocks(student: XtraVisionTransformer, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The normed sequence, the factor tokens, and their share of the patches' attention in the last block."""
    attention, stream, seen = student.blocks[-1].attn, [student.factor_token], []
    with ExitStack() as hooks:
        for norm in (attention.q_norm, attention.k_norm):
            hooks.enter_context(norm.register_forward_hook(lambda _, __, y: seen.append(y)))
        for block in student.blocks[student.stream_start :]:
            x, stream = run_block(block, x, Beside(stream, True, 1, 0), False)
    queries, keys, _, factor_keys = seen
    logits = queries[:, :, 1::5] * attention.scale @ torch.cat([keys, factor_keys], dim=2).mT  # a sample will do
    return student.norm(x), stream[0], logits.softmax(dim=3)[..., keys.shape[2] :].sum(dim=3).mean()


def picture_losses(
    student: XtraVisionTransformer, teacher: XtraVisionTransformer, lesson: dict[str, Tensor], recipe: Recipe
) -> tuple[Tensor, dict[str, Tensor]]:
    """The student's CLS `[1, D]`, and the losses that need only one picture."""
    x, stream, share = run_last_blocks(student, lesson["hidden"])
    cls, patches = x[:, 0], x[:, 1:]
    tree = student.tree_from(patches.reshape(lesson["patches"].shape), stream)
    factors = student.factors_at(tree, -1, patches)
    route = student.mixing.proj(student.norm(stream).mean(dim=1)).log_softmax(dim=1)

    wanted_maps = teacher.tree_from(lesson["patches"], lesson["stream"]).maps
    wanted_route = teacher.mixing.route(teacher.norm(lesson["stream"]))
    wanted = lesson["patches"].flatten(1, 2)
    similar = affinity(F.normalize(wanted, dim=2), teacher.mixing.log_sharpness.exp())
    wanted = wanted.lerp(similar @ wanted, recipe.smoothing)
    maps = maps_loss(tree.maps, wanted_maps, smoothing=1e-5)  # the stages are frozen, so they leave no group empty
    return cls, {
        "factor": factor_loss(patches, factors, tree.maps[-1].detach()),
        "volume": volume_loss(factors),
        "maps": maps + 0.1 * F.kl_div(route, wanted_route, reduction="batchmean"),
        "features": F.mse_loss(patches, wanted) / wanted.var() + F.mse_loss(cls, lesson["cls"]) / lesson["cls"].var(),
        "reading": (recipe.reading_share / share).log().relu(),
    }


def train(
    teacher: XtraVisionTransformer, photos: Sequence[Path], recipe: Recipe, cache: Path | None
) -> dict[str, Tensor]:
    """The tensors of a joint model's weight file."""
    torch.manual_seed(recipe.seed)
    lessons, student = lesson_cache(teacher, cache), student_of(teacher, recipe.rank)
    student.factor_token.data *= recipe.token_scale
    weights = [p for p in student.parameters() if p.requires_grad and p is not student.factor_token]
    optimizer = torch.optim.Adam([{"params": weights}, {"params": [student.factor_token]}], betas=(0.9, 0.98))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, [recipe.lr, recipe.token_lr], recipe.steps, pct_start=0.05, cycle_momentum=False
    )
    passes = recipe.steps * recipe.batch_size // len(photos) + 1
    batches = torch.cat([torch.randperm(len(photos)) for _ in range(passes)]).split(recipe.batch_size)
    for batch in (bar := tqdm(batches[: recipe.steps], mininterval=20)):
        terms: dict[str, Tensor] = defaultdict(float)
        pairs = []
        for index in batch:
            lesson = {name: value.float() for name, value in lessons[photos[index]].items()}
            cls, losses = picture_losses(student, teacher, lesson, recipe)
            pairs.append(torch.cat([cls, lesson["cls"]]))
            for name, loss in losses.items():
                terms[name] += loss / len(batch)
        terms["distill"] = info_nce_loss(*torch.stack(pairs).unbind(dim=1))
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
