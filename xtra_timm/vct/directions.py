"""`xtra vct directions`: orthogonal directions in the latent space of a frozen generator (B.5)."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..configs import load_settings
from ..configs.checked import Count, CountOrZero, Number, Positive, Share
from ..errors import XtraError
from ..io.progress import say
from ..models.checkpoints import describe_model
from ..training import ranks
from ..training.loop import Trainer, make_loader
from ..training.run import Run
from .direction_task import DirectionTask, Navigator
from .generators import Generator, Network
from .settings import DrawnSettings, build_model
from .sheets import sheet_of

DIRECTIONS, TRAVERSALS = "directions.safetensors", "traversals.png"
STAMP = {"format": "1", "software": "xtra vct directions"}
EFFECT_SAMPLES, SHEET_LATENTS, SHEET_STEPS = 64, 2, 7


@dataclass(frozen=True, kw_only=True)
class DirectionSettings(DrawnSettings):
    steps: Count | None = 600
    lr: Positive = 5e-3
    warmup_steps: CountOrZero = 20
    directions: Count = 8
    max_shift: Positive = 2.0  # in the latent's own units
    latent_noise: Share = 0.1  # of max_shift
    pixel_range: tuple[Number, Number] = (-1.0, 1.0)  # the generator's black and white

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.directions < 2:
            raise XtraError("Directions are learned by telling them apart, so there must be at least 2.")
        if self.pixel_range[0] >= self.pixel_range[1]:
            raise XtraError(f"pixel_range is the value of black, and then that of white; got {list(self.pixel_range)}.")
        if self.ema_decay is not None:
            raise XtraError("ema_decay does not apply to directions.")
        if taken := {"num_concepts", "in_chans", "image_tokenizer"} & self.model_args.keys():
            raise XtraError(f"Leave {min(taken)} out of model_args: `directions` and the generator decide it.")


class _Shifts(Dataset):
    """Which direction each latent of an epoch moves along, and how far: at least a quarter of `max_shift`."""

    def __init__(self, settings: DirectionSettings) -> None:
        self.settings = settings

    def __len__(self) -> int:
        return self.settings.epoch_steps * self.settings.batch_size

    def __getitems__(self, positions: list[int]) -> list[Tensor]:
        count = len(positions)
        signs = 2 * torch.randint(2, (count,)) - 1
        shifts = signs * self.settings.max_shift * torch.empty(count).uniform_(0.25, 1)
        return [torch.randint(self.settings.directions, (count,)), shifts]


@torch.no_grad()
def _effects(generator: Generator, directions: Tensor, settings: DirectionSettings) -> Tensor:
    """`[M]`: the mean change of a pixel, from -1 to 1, under the largest shift."""
    total = directions.new_zeros(len(directions))
    for latents in generator.sample(EFFECT_SAMPLES, settings.seed).split(settings.batch_size // ranks.world_size()):
        plain = generator(latents)
        for slot, direction in enumerate(directions):
            total[slot] += (generator(latents + settings.max_shift * direction) - plain).abs().mean((1, 2, 3)).sum()
    return total / EFFECT_SAMPLES


@torch.no_grad()
def _save(generator: Generator, directions: Tensor, effects: Tensor, settings: DirectionSettings, run: Run) -> None:
    tensors = {"directions": directions.unflatten(1, generator.latent_shape), "effects": effects}
    with run.writing(DIRECTIONS) as partial:
        partial.write_bytes(safetensors.torch.save({k: v.cpu().contiguous() for k, v in tensors.items()}, STAMP))
    shifts = torch.linspace(-settings.max_shift, settings.max_shift, SHEET_STEPS).to(directions)
    rows = []
    for slot, direction in enumerate(directions):
        walks = [generator(start + shifts[:, None] * direction) for start in generator.sample(SHEET_LATENTS, 0)]
        gap = torch.ones_like(walks[0][:1])
        rows.append((f"direction {slot}", torch.cat([part for walk in walks for part in (gap, walk)][1:])))
    with run.writing(TRAVERSALS) as partial:
        sheet_of(rows).save(partial, "PNG")
    say(f"Wrote {DIRECTIONS} and {TRAVERSALS} in {run.folder}")


def find_directions(
    generator: Network,
    folder: str | os.PathLike[str],
    *,
    latent_shape: int | Sequence[int] | None = None,
    mapping: Network | None = None,
    config: str | Path | None = None,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> Tensor:
    """Learn orthonormal directions that each change one thing in a generator's pictures, and draw them.

    Args:
        generator: From a batch of latents to pictures `[B, 1 or 3, H, W]`: a module, which is left as it is, or a file
            of `torch.export.save`.
        folder: For the run, `directions.safetensors` and `traversals.png`.
        latent_shape: Of the standard normal noise for one picture. A file states its own.
        mapping: From that noise to the generator's latents, as in StyleGAN. The directions then lie in its output.
        config: A YAML file of settings, or a shipped recipe's name.
        device: Such as "cpu" or "cuda:1"; by default a GPU if there is one.
        resume: Continue the run in `folder`, if there is one.
        overwrite: Replace the run in `folder`.
        **settings: Such as `directions`, `max_shift` and `steps`. They win over `config`.

    Returns:
        `[directions, *shape of a latent]` on the CPU, from the one that changes the pixels most.
    """
    folder, chosen = Path(folder), load_settings(DirectionSettings, config, settings)
    noise_shape = (latent_shape,) if isinstance(latent_shape, int) else latent_shape
    with ranks.locked_by_first(folder):
        run = Run(folder, "directions", chosen, resume, overwrite, results=(DIRECTIONS, TRAVERSALS))
        with ranks.joined(device) as rank_device:
            frozen = Generator(generator, mapping, noise_shape, chosen.pixel_range, rank_device)
            if chosen.directions > frozen.latent_size:
                raise XtraError(f"A latent of {frozen.latent_size} values has no more orthogonal --directions.")
            run.use_data(frozen.identity())
            torch.manual_seed(chosen.seed)
            model = build_model(chosen, image_tokenizer="cnn", num_concepts=chosen.directions, in_chans=frozen.channels)
            navigator = Navigator(model, frozen, chosen.latent_noise * chosen.max_shift).to(rank_device)
            loader = make_loader(_Shifts(chosen), chosen.sized(model), list)
            trainer = Trainer(DirectionTask(navigator), loader, chosen, run, describe_model(model))
            ranks.barrier()  # every rank has looked at the folder before it changes
            trainer.train()
            directions = navigator.directions().detach()
            effects, order = _effects(frozen, directions, chosen).sort(descending=True)
            if ranks.rank() == 0:
                _save(frozen, directions[order], effects, chosen, run)
    return directions[order].unflatten(1, frozen.latent_shape).cpu()
