"""`xtra vct train`: the VQ-VAE's stage, if the model has one, and then the concepts'."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch.utils.data import Dataset

from ..cache import cache_folder
from ..configs.checked import BatchSize, Count, Positive
from ..errors import XtraError
from ..io.device import resolve_device
from ..io.progress import say
from ..models.checkpoints import describe_model
from ..training import ranks
from ..training.base import ModuleTask
from ..training.loop import Trainer, make_loader
from ..training.run import Run
from .clip import ClipTokenizer
from .data import ConceptSet, Folder, open_concept_set
from .embeddings import MAX_EMBEDDED, Embedded, embed_set
from .image_tokenizers import VqVae
from .model import VctModel
from .settings import DrawnSettings, build_model
from .tasks import VctObjective, VctTask, VqVaeTask


@dataclass(frozen=True, kw_only=True)
class VctSettings(DrawnSettings, VctObjective):
    tokenizer_source: str | None = None  # wins over that of model_args
    embedded_pictures: Annotated[Count, Field(ge=2, le=MAX_EMBEDDED)] = 3072  # the "clip" tokenizer trains on these
    vqvae_steps: Count = 2000
    vqvae_batch_size: BatchSize = 32
    vqvae_lr: Positive = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.spread_weight or self.rate_weight or self.dependence_weight) and not self.concept_noise:
            raise XtraError("The bottleneck's weights need concept_noise, without which the concepts only shrink.")
        self.check_draws(self.vqvae_batch_size)


class _Draws(Dataset):
    """An epoch of pictures drawn with replacement, and read a batch at a time; or only of those `embedded`."""

    def __init__(self, source: ConceptSet, settings: VctSettings, embedded: Embedded | None = None) -> None:
        self.source, self.seed, self.length = source, settings.seed, settings.epoch_steps * settings.batch_size
        self.embedded = embedded
        if isinstance(source, Folder):
            self.unreadable = source.files.unreadable
        self.set_epoch(0)

    def __len__(self) -> int:
        return self.length

    def set_epoch(self, epoch: int) -> None:
        count = self.source.length if self.embedded is None else len(self.embedded.indices)
        self.indices = np.random.default_rng([self.seed, epoch]).integers(count, size=self.length)

    def __getitems__(self, positions: list[int]) -> list[torch.Tensor]:
        drawn = self.indices[positions]
        if self.embedded is None:
            return [self.source.read(drawn).pixels]
        return [self.source.read(self.embedded.indices[drawn]).pixels, self.embedded.embeddings[drawn]]


def _build(settings: VctSettings) -> Any:
    source = {} if settings.tokenizer_source is None else {"tokenizer_source": settings.tokenizer_source}
    model = build_model(settings, **source)
    if model.in_chans != 3 or model.num_classes:
        raise XtraError("xtra vct train takes a model with 3 channels and no classifier.")
    return model


def _train_stage(task: ModuleTask, draws: _Draws, settings: VctSettings, run: Run, model: VctModel) -> None:
    Trainer(task, make_loader(draws, settings.sized(model), list), settings, run, describe_model(model)).train()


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
    _train_stage(VqVaeTask(model.image_tokenizer.requires_grad_(True)), _Draws(source, first), first, first_run, model)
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
        embedded = None
        if isinstance(tokenizer := model.image_tokenizer, ClipTokenizer):
            embedded = embed_set(tokenizer, source, settings.embedded_pictures, cache_folder(), resolve_device(device))
            if not settings.starts_trained:
                tokenizer.fit(embedded.embeddings)
        draws = _Draws(source, settings, embedded)
        with ranks.joined(device) as rank_device:
            if settings.disentangling_weight and settings.batch_size < 2 * ranks.world_size():
                raise XtraError("Concepts are swapped within a batch, so each rank needs at least 2 pictures.")
            if settings.dependence_weight and settings.batch_size < 4 * ranks.world_size():
                raise XtraError("Dependence is measured within a batch, so each rank needs at least 4 pictures.")
            model.to(rank_device)
            if isinstance(model.image_tokenizer, VqVae) and not run.resuming and not settings.starts_trained:
                _train_vqvae(model, source, settings, run, resume, overwrite)
            _train_stage(VctTask(model, settings, settings.epoch_steps), draws, settings, run, model)
