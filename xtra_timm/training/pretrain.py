"""`xtra pretrain`: the paper's training without labels."""

import dataclasses
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from PIL import Image
from pydantic import Field
from timm.data import resolve_model_data_config
from torchvision.transforms import Compose

from ..configs.checked import Count, NonNegative, Positive
from ..data.augment import TwoViews, collate_views
from ..data.training_sets import Unlabelled, identity_of_set, unlabelled_dataset
from ..errors import XtraError
from ..io.pictures import load_picture
from ..io.preprocess import Preprocess, check_square
from ..io.progress import warn
from ..models.checkpoints import describe_model
from ..models.xtra_vit import XtraVisionTransformer
from . import ranks
from .batches import make_loader, pass_size
from .front import FrontCache
from .labeller import choose_labeller
from .loop import Trainer
from .objective import ObjectiveSettings
from .report import Probe
from .run import Run
from .settings import VitSettings
from .student import build_student, resolve_init
from .task import XtraTask
from .teacher import FrozenTeacher

SHEET_PICTURES = 8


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
    cache_front: bool = False  # see `FrontCache`
    probe: str | None = None  # a data set with classes, for the nearest-neighbour probe
    probe_epochs: Count | None = 5  # between probes, and between sheets of overlays
    probe_pictures: Count = 5000  # at most, from each split

    def as_released(self) -> Self:
        return self.without_map_loss()

    def doubts(self, given: Collection[str]) -> Iterator[str]:
        yield from super().doubts(given)
        if "num_samples" in given and not self.dataset:
            yield "num_samples has no effect without dataset."
        if "probe" in given and self.probe_epochs is None:
            yield "probe has no effect while probe_epochs is null."


# Scoring and drawing lie above this package, so the caller supplies them. It gets a few of the training pictures.
MakeProbe = Callable[[PretrainSettings, list[Image.Image]], Probe]


def pretrain(
    data: str,
    folder: Path,
    settings: PretrainSettings,
    device: str | None,
    resume: bool,
    overwrite: bool,
    make_probe: MakeProbe | None = None,
) -> None:
    """Train a student, and leave the run in a folder.

    Args:
        data: Where the pictures are; see `unlabelled_dataset`.
        folder: For the run.
        settings: The recipe.
        device: By default the best that there is.
        resume: Continue the run in the folder, if there is one.
        overwrite: Replace it.
        make_probe: Such as `TrainingProbe`. Without it there are no kNN scores and no sheets.
    """
    if settings.batch_size < 2 * settings.grad_accum_steps:
        passes = " in each of its passes" if settings.grad_accum_steps > 1 else ""
        raise XtraError(f"A contrastive loss needs a batch of at least 2{passes}.")
    with ranks.locked_by_first(folder):
        run = Run(folder, "pretrain", settings, resume, overwrite)
        if run.released and settings.uses_labeller:
            warn("This run began before there was a map loss, and goes on without one.")
        with ranks.joined(device) as rank_device:
            _pretrain(data, run, rank_device, make_probe)


def _cached_loader(dataset: Any, task: XtraTask, vit: XtraVisionTransformer, settings: PretrainSettings) -> Any:
    back = len(vit.blocks) - vit.stream_start
    if settings.trainable_blocks is None or settings.trainable_blocks > back:
        raise XtraError(
            f"cache_front needs frozen blocks before the factor tokens: trainable_blocks of at most {back}."
        )
    if task.teacher is None or task.labeller is not None:
        raise XtraError("cache_front needs a frozen teacher, and maps_weight: 0.")
    if not isinstance(dataset, Unlabelled) or not isinstance(dataset.sources[0], Path):
        raise XtraError("cache_front takes a folder of pictures, and neither tar files nor a data set of timm's.")
    cached = FrontCache(dataset.sources, vit, settings.size, task.teacher)
    return make_loader(cached, dataclasses.replace(settings, workers=0))


def _pretrain(data: str, run: Run, device: torch.device, make_probe: MakeProbe | None) -> None:
    init = run.record["started_as"] = resolve_init(run.settings.model, run.settings.init)
    settings: PretrainSettings = run.settings.for_student(trained=init == "pretrained")
    readers = max(1, settings.workers) * ranks.world_size()
    dataset = unlabelled_dataset(
        data, settings.dataset, pass_size(settings), settings.seed, settings.num_samples, readers
    )
    run.use_data(identity_of_set(dataset, data, settings.dataset))
    loader = make_loader(dataset, settings, collate_views)
    torch.manual_seed(settings.seed)
    vit = build_student(settings, init, run).to(device)
    preprocess = Preprocess.for_model(vit, settings.size)
    check_square(settings.size, preprocess.patch)
    views = TwoViews.dino(settings.size, preprocess.normalize, settings.color_jitter)
    samples = []
    if isinstance(dataset, Unlabelled):  # if nothing is readable, this says so here and not from inside a worker
        samples = dataset.samples(SHEET_PICTURES)
    dataset.transform = views if isinstance(dataset, Unlabelled) else Compose([load_picture, views])
    probe = make_probe(settings, samples) if make_probe is not None and settings.probe_epochs else None

    pictures = resolve_model_data_config(vit) | {"mean": preprocess.mean, "std": preprocess.std}
    teacher = None if settings.teacher == "ema" else FrozenTeacher(settings.teacher, pictures, settings.teacher_size)
    labeller = choose_labeller(vit, init == "pretrained", pictures, settings, run.first_format)
    task = XtraTask(vit, teacher, settings, labeller=labeller)
    if not run.released:
        task.decay_factors()
    if settings.cache_front:
        loader = _cached_loader(dataset, task, vit, settings)
        task.watch.see(torch.stack([preprocess.centre(picture) for picture in samples]))
    Trainer(task, loader, settings, run, describe_model(vit), probe).train()
