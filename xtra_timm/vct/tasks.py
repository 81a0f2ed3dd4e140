"""What VCT and its VQ-VAE minimise."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from timm.utils import unwrap_model
from torch import Tensor, nn

from ..configs.checked import Checked, CountOrZero, NonNegative, Positive
from ..training.base import ModuleTask
from .bottleneck import dependence_loss, rate_loss, spread_loss
from .code_usage import CodeUsage
from .image_tokenizers import ImageTokenizer, Quantised, VqVae
from .model import VctModel
from .swap_loss import disentangling_loss, swap_one


@dataclass(frozen=True, kw_only=True)
class VctObjective(Checked):
    reconstruction_weight: Positive = 20.0
    disentangling_weight: NonNegative = 1.0
    # The rest is our bottleneck, which is off by default.
    concept_noise: NonNegative = 0.0  # added to the concepts that are reconstructed from
    spread_weight: NonNegative = 0.0
    rate_weight: NonNegative = 0.0
    dependence_weight: NonNegative = 0.0
    settling_steps: CountOrZero = 0  # the costs rise over these, and the disentangling loss starts after them


class Reconstruction(NamedTuple):
    concepts: Tensor  # [B, M, D]
    loss: Tensor  # cross-entropy on codes, or else squared error
    codes: Tensor | None  # [B, N], of a quantised tokenizer


def reconstruct(model: Any, pixels: Tensor, noise: float = 0.0, embeddings: Tensor | None = None) -> Reconstruction:
    """Encode and decode pictures. Their `embeddings` spare the "clip" tokenizer its costly part."""
    tokenizer = model.image_tokenizer
    codes = tokenizer.codes(pixels) if isinstance(tokenizer, Quantised) else None
    if codes is not None:
        concepts = model.tokenizer(tokenizer.embed(codes))
    else:
        concepts = model.tokenizer(tokenizer(pixels) if embeddings is None else tokenizer.embed(embeddings))
    noisy = concepts + noise * torch.randn_like(concepts)
    if codes is not None:
        return Reconstruction(concepts, F.cross_entropy(model.detokenizer(noisy).mT, codes), codes)
    return Reconstruction(concepts, F.mse_loss(model.decode(noisy), pixels), None)


@contextmanager
def _statistics_kept(module: nn.Module) -> Iterator[None]:
    """Batch norms work as before, but learn nothing: their statistics should be those of real pictures."""
    norms = [m for m in module.modules() if isinstance(m, nn.BatchNorm2d) and m.training and m.track_running_stats]
    for norm in norms:
        norm.track_running_stats = False
    try:
        yield
    finally:
        for norm in norms:
            norm.track_running_stats = True


def swap_loss(model: VctModel, concepts: Tensor) -> Tensor:
    """The disentangling loss, which trains the concept tokenizer alone."""
    with torch.no_grad(), _statistics_kept(model):
        swapped, slots, moved = swap_one(concepts)
        tokens = model.image_tokenizer(model.decode(torch.cat([concepts, swapped])))
    before, after = model.tokenizer(tokens).chunk(2)
    return disentangling_loss(before, after, slots, moved)


class _Losses(nn.Module):
    """DDP needs every use of the weights within one `forward`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def no_weight_decay(self) -> set[str]:
        return {f"model.{name}" for name in getattr(self.model, "no_weight_decay", set)()}


class _ConceptLosses(_Losses):
    def forward(
        self, pixels: Tensor, embeddings: Tensor | None, noise: float, disentangle: bool, separate: bool
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        concepts, reconstruction, codes = reconstruct(self.model, pixels, noise, embeddings)
        terms = {
            "loss_reconstruction": reconstruction,
            "loss_disentangling": swap_loss(self.model, concepts) if disentangle else pixels.new_zeros(()),
            "loss_spread": spread_loss(concepts),
            "loss_rate": rate_loss(concepts, noise) if noise else pixels.new_zeros(()),
        }
        if separate:
            terms["loss_dependence"] = dependence_loss(concepts, noise)
        return terms, codes


class _VqVaeLosses(_Losses):
    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.model.losses(pixels)


class _Task(ModuleTask):
    def __init__(self, losses: _Losses, tokenizer: ImageTokenizer) -> None:
        super().__init__(losses)
        self.usage = CodeUsage(tokenizer.predicted_dim)

    def review_epoch(self, means: dict[str, float]) -> list[str]:
        return self.usage.review(means)

    def get_eval_model(self, module: nn.Module | None = None, ema: bool = False) -> nn.Module | None:
        """The model without its wrapper, so that a checkpoint's `state_dict` loads into it."""
        module = self.get_trainable_module(ema=ema) if module is None else module
        return None if module is None else unwrap_model(module).model


class VctTask(_Task):
    def __init__(self, model: VctModel, objective: VctObjective, epoch_steps: int) -> None:
        super().__init__(_ConceptLosses(model), model.image_tokenizer)
        self.objective, self.epoch_steps, self.step = objective, epoch_steps, 0

    def begin_step(self, epoch: float) -> None:
        self.step = round(epoch * self.epoch_steps)

    def forward(self, pixels: Tensor, embeddings: Tensor | None = None) -> dict[str, Tensor]:
        ours = self.objective
        settled = min(1.0, (self.step + 1) / (ours.settling_steps + 1))
        disentangle = ours.disentangling_weight > 0 and settled == 1
        terms, codes = self.trainable_module(
            pixels, embeddings, ours.concept_noise, disentangle, ours.dependence_weight > 0
        )
        weights = {
            "loss_reconstruction": ours.reconstruction_weight,
            "loss_disentangling": ours.disentangling_weight,
            "loss_spread": ours.spread_weight * settled,
            "loss_rate": ours.rate_weight * settled,
            "loss_dependence": ours.dependence_weight * settled,
        }
        loss = torch.stack([weights[name] * term for name, term in terms.items()]).sum()
        usage = {} if codes is None else self.usage.measure(codes)
        return {"loss": loss} | {name: term.detach() for name, term in terms.items()} | usage


class VqVaeTask(_Task):
    def __init__(self, vqvae: VqVae) -> None:
        super().__init__(_VqVaeLosses(vqvae), vqvae)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        reconstruction, quantising, codes = self.trainable_module(pixels)
        losses = {"loss": reconstruction + quantising, "loss_reconstruction": reconstruction.detach()}
        return losses | self.usage.measure(codes)
