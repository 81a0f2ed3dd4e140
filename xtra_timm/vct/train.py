"""`xtra vct train`: the VQ-VAE's stage, if the model has one, and then the concepts'."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from .._progress import say
from ..configs.checked import BatchSize, Count, CountOrZero, NonNegative, Positive, Size, Workers
from ..errors import XtraError, first_line
from ..features.cache import cache_folder
from ..layers.image_tokenizers import VqVae
from ..models.checkpoints import describe_model
from ..models.device import resolve_device
from ..models.loading import has_weights, is_registered, open_model
from ..models.vct_model import VctModel
from ..training import ranks
from ..training.base import ModuleTask
from ..training.loop import LoopSettings, Trainer, make_loader
from ..training.run import Run
from .data import ConceptSet, Folder, open_concept_set
from .tasks import VctObjective, VctTask, VqVaeTask

MAX_DRAWS = 10**8


@dataclass(frozen=True, kw_only=True)
class VctSettings(LoopSettings, VctObjective):
    model: str = "vct_tiny"  # from scratch; a tagged name or a model's folder starts from its weights
    size: Size | None = None  # type: ignore[assignment]  # by default the model's
    steps: Count | None = 3000
    epochs: Count = 1_000_000  # so that `steps` ends the run
    epoch_steps: Count = 500  # pictures are drawn at random, so an epoch is only the time between checkpoints
    batch_size: BatchSize = 32
    lr: Positive = 2e-3
    warmup_steps: CountOrZero = 100
    weight_decay: NonNegative = 0.0
    clip_grad: Positive | None = 1.0
    workers: Workers = 0
    log_interval: Count = 100
    vqvae_steps: Count = 2000
    vqvae_batch_size: BatchSize = 32
    vqvae_lr: Positive = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.spread_weight or self.rate_weight) and not self.concept_noise:
            raise XtraError("spread_weight and rate_weight need concept_noise, without which the concepts only shrink.")
        if self.epoch_steps * max(self.batch_size, self.vqvae_batch_size) > MAX_DRAWS:
            raise XtraError(f"epoch_steps times the batch size is over the limit of {MAX_DRAWS} pictures in an epoch.")


class _Draws(Dataset):
    """An epoch of pictures drawn with replacement, and read a batch at a time."""

    def __init__(self, source: ConceptSet, settings: VctSettings) -> None:
        self.source, self.seed, self.length = source, settings.seed, settings.epoch_steps * settings.batch_size
        if isinstance(source, Folder):
            self.unreadable = source.files.unreadable
        self.set_epoch(0)

    def __len__(self) -> int:
        return self.length

    def set_epoch(self, epoch: int) -> None:
        self.indices = np.random.default_rng([self.seed, epoch]).integers(self.source.length, size=self.length)

    def __getitems__(self, positions: list[int]) -> list[torch.Tensor]:
        return [self.source.read(self.indices[positions]).pixels]


def _starts_trained(name: str) -> bool:
    """Unlike elsewhere, a bare name here stands for the architecture; its weights go by their tag."""
    return has_weights(name) and ("." in name or not is_registered(name))


def _build(settings: VctSettings) -> Any:
    args: dict[str, Any] = settings.model_args | ({"img_size": settings.size} if settings.size else {})
    if is_registered(settings.model) and not settings.model.startswith("vct_"):
        args = {}  # so that the complaint is about the model, and not about its arguments
    try:
        model = open_model(settings.model, pretrained=_starts_trained(settings.model), **args).as_vct()
    except TypeError as error:
        raise XtraError(f"model_args do not suit {settings.model}: {first_line(error)}") from error
    if model.in_chans != 3 or model.num_classes:
        raise XtraError("xtra vct train takes a model with 3 channels and no classifier.")
    return model


def _train_stage(task: ModuleTask, source: ConceptSet, settings: VctSettings, run: Run, model: VctModel) -> None:
    loader = make_loader(_Draws(source, settings), dataclasses.replace(settings, size=model.img_size[0]), list)
    Trainer(task, loader, settings, run, describe_model(model)).train()


def _train_vqvae(
    model: Any, source: ConceptSet, settings: VctSettings, run: Run, resume: bool, overwrite: bool
) -> None:
    first = dataclasses.replace(
        settings,
        epochs=VctSettings.epochs,
        steps=settings.vqvae_steps,
        batch_size=settings.vqvae_batch_size,
        lr=settings.vqvae_lr,
    )
    first_run = Run(run.folder / "vqvae", "vqvae", first, resume, overwrite)
    first_run.use_data(run.record["data"])
    ranks.barrier()  # every rank has looked at the folders before they change
    if ranks.rank() == 0:
        run.begin(range(0))
        say("Training the VQ-VAE, and then the concepts.")
    _train_stage(VqVaeTask(model.image_tokenizer.requires_grad_(True)), source, first, first_run, model)
    model.image_tokenizer.requires_grad_(False).zero_grad()


def train_vct(
    data: str, folder: Path, settings: VctSettings, device: str | None, resume: bool, overwrite: bool
) -> None:
    with ranks.locked_by_first(folder):
        run = Run(folder, "vct", settings, resume, overwrite)
        resolve_device(device)  # to refuse a wrong one before the unpacking
        torch.manual_seed(settings.seed)
        model = _build(settings)
        # Before the ranks join: unpacking a published set can outlast the process group's timeout.
        source = open_concept_set(data, model.img_size[0], cache_folder(), held_out=False)
        source.read(np.zeros(1, dtype=int))  # if nothing is readable, say so here and not from inside a worker
        if source.length < 2:
            raise XtraError(f"{data} holds one picture, in which nothing varies.")
        run.use_data(source.identity())
        with ranks.joined(device) as rank_device:
            if settings.disentangling_weight and settings.batch_size < 2 * ranks.world_size():
                raise XtraError("Concepts are swapped within a batch, so each rank needs at least 2 pictures.")
            model.to(rank_device)
            if isinstance(model.image_tokenizer, VqVae) and not run.resuming and not _starts_trained(settings.model):
                _train_vqvae(model, source, settings, run, resume, overwrite)
            _train_stage(VctTask(model, settings, settings.epoch_steps), source, settings, run, model)
