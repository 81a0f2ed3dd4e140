"""`xtra pretrain`: the paper's training without labels."""

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import Field
from timm.data import resolve_model_data_config
from torchvision.transforms import Compose

from ..configs.checked import Count, NonNegative, Positive
from ..data.augment import TwoViews, collate_views
from ..data.pictures import load_picture
from ..data.preprocess import Preprocess, check_square
from ..data.training_sets import Unlabelled, identity_of_set, unlabelled_dataset
from ..errors import XtraError
from ..models.checkpoints import describe_model, read_checkpoint
from ..models.heads import match_head
from . import ranks
from .loop import Trainer, VitSettings, make_loader
from .run import Run
from .student import build_student, resolve_init
from .task import ObjectiveSettings, XtraTask
from .teacher import FrozenTeacher


@dataclass(frozen=True, kw_only=True)
class PretrainSettings(VitSettings, ObjectiveSettings):
    init: Literal["pretrained", "dinov2", "scratch"] | None = None
    dataset: str = ""  # one of timm's readers, such as "wds/"
    num_samples: Count | None = None  # for a stream that does not know its length
    color_jitter: Annotated[NonNegative, Field(le=2)] = 0.4
    lr: Positive = 1e-4
    min_lr: NonNegative = 1e-5
    warmup_epochs: NonNegative = 15.0
    clip_grad: Positive | None = 3.0

    def doubts(self, given: Collection[str]) -> Iterator[str]:
        yield from super().doubts(given)
        if "num_samples" in given and not self.dataset:
            yield "num_samples has no effect without dataset."


def pretrain(
    data: str, folder: Path, settings: PretrainSettings, device: str | None, resume: bool, overwrite: bool
) -> None:
    if settings.batch_size < 2:
        raise XtraError("A contrastive loss needs a batch of at least 2.")
    with ranks.locked_by_first(folder):
        _pretrain(data, Run(folder, "pretrain", settings, resume, overwrite), settings, device)


def _pretrain(data: str, run: Run, settings: PretrainSettings, device: str | None) -> None:
    init = resolve_init(settings.model, settings.init)
    if settings.train_maps is None:  # Eq. 3 alone rewards maps that fit each picture, and they lose their identity
        settings = dataclasses.replace(settings, train_maps=init != "pretrained")
    with ranks.joined(device) as rank_device:
        per_rank = settings.batch_size // ranks.world_size()
        readers = max(1, settings.workers) * ranks.world_size()
        dataset = unlabelled_dataset(data, settings.dataset, per_rank, settings.seed, settings.num_samples, readers)
        run.use_data(identity_of_set(dataset, data, settings.dataset))
        loader = make_loader(dataset, settings, collate_views)
        torch.manual_seed(settings.seed)
        vit = build_student(settings, init).to(rank_device)
        if run.resuming:  # the run may have begun when its model's name stood for another head
            match_head(vit, read_checkpoint(run.last)["state_dict"])
        preprocess = Preprocess.for_model(vit, settings.size)
        check_square(settings.size, preprocess.patch)
        views = TwoViews.dino(settings.size, preprocess.normalize, settings.color_jitter)
        dataset.transform = views if isinstance(dataset, Unlabelled) else Compose([load_picture, views])
        if isinstance(dataset, Unlabelled):
            dataset[0]  # if nothing is readable, say so here and not from inside a worker
        teacher = None
        if settings.teacher != "ema":
            teacher = FrozenTeacher(settings.teacher, resolve_model_data_config(vit), settings.teacher_size)
        Trainer(XtraTask(vit, teacher, settings), loader, settings, run, describe_model(vit)).train()
