"""B.5: the disentangling loss, with a shift of a generator's latent in place of a swap."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..losses.precision import no_autocast
from ..training.base import ModuleTask
from .generators import Generator
from .model import VctModel
from .swap_loss import disentangling_loss


class Navigator(nn.Module):
    """One direction for each concept, and the concept tokenizer that must tell along which a latent moved.

    `latent_noise` is ours. The loss ignores how far the concepts move, so a direction may lie mostly where the latent
    changes nothing. If the pair also differs by noise, a direction must change the picture enough to stand out.
    """

    def __init__(self, model: VctModel, generator: Generator, latent_noise: float) -> None:
        super().__init__()
        self.generator, self.img_size, self.latent_noise = generator, model.img_size, latent_noise
        self.image_tokenizer, self.tokenizer = model.image_tokenizer, model.tokenizer
        self.basis = nn.Parameter(nn.init.orthogonal_(torch.empty(generator.latent_size, model.num_concepts)))

    def no_weight_decay(self) -> set[str]:
        return {"basis", "tokenizer.prototypes"}

    def directions(self) -> Tensor:
        """`[M, L]`, orthonormal whatever `basis` is."""
        with no_autocast(self.basis):
            return torch.linalg.qr(self.basis).Q.T

    def _concepts(self, pictures: Tensor) -> Tensor:
        pictures = F.interpolate(pictures, self.img_size, mode="bilinear", antialias=True)
        return self.tokenizer(self.image_tokenizer(pictures))

    def forward(self, slots: Tensor, shifts: Tensor) -> Tensor:
        latents = self.generator.sample(len(slots))
        with torch.no_grad():
            plain = self.generator(latents + self.latent_noise * torch.randn_like(latents))
        shifted = self.generator(latents + shifts[:, None] * self.directions()[slots])
        before, after = self._concepts(torch.cat([plain, shifted])).chunk(2)
        return disentangling_loss(before, after, slots, torch.ones_like(shifts))


class DirectionTask(ModuleTask):
    def __init__(self, navigator: Navigator) -> None:
        super().__init__(navigator)

    def forward(self, slots: Tensor, shifts: Tensor) -> dict[str, Tensor]:
        return {"loss": self.trainable_module(slots, shifts)}
