"""`xtra pretrain`: the paper's training without labels."""

import dataclasses
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import torch
from PIL import Image
from pydantic import Field
from timm.data import resolve_model_data_config
from torchvision.transforms import Compose

from ..cache import Store, cache_folder
from ..configs.checked import Count, NonNegative, Positive
from ..data.augment import TwoViews, collate_views
from ..data.training_sets import Unlabelled, identity_of_set, unlabelled_dataset
from ..errors import XtraError
from ..io.pictures import load_picture
from ..io.preprocess import Preprocess, check_square
from ..models.checkpoints import LAST, describe_model, read_checkpoint
from ..models.xtra_vit import XtraVisionTransformer
from . import ranks
from .batches import make_loader, pass_size
from .cached import CachedPictures
from .loop import Trainer
from .objective import ObjectiveSettings
from .report import Probe
from .run import Run
from .settings import VitSettings
from .student import build_student, refuse_earlier_run, resolve_init, with_todays_head
from .task import XtraTask
from .teacher import PartsTeacher, choose_parts_teacher, choose_teacher

SHEET_PICTURES = 8


@dataclass(frozen=True, kw_only=True)
class PretrainSettings(VitSettings, ObjectiveSettings):
    init: str | None = None  # "pretrained", "dinov2", "scratch", or a model of the same shapes
    dataset: str = ""  # one of timm's readers, such as "wds/"
    num_samples: Count | None = None  # for a stream that does not know its length
    color_jitter: Annotated[NonNegative, Field(le=2)] = 0.4
    lr: Positive = 1e-4
    min_lr: NonNegative = 1e-5
    warmup_epochs: NonNegative = 15.0
    clip_grad: Positive | None = 3.0
    cache_front: bool = False  # see `CachedPictures`
    probe: str | None = None  # a data set with classes, for the nearest-neighbour probe
    probe_epochs: Count | None = 5  # between probes, and between sheets of overlays
    probe_pictures: Count = 5000  # at most, from each split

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
        if resume and (folder / LAST).is_file():
            record = getattr(read_checkpoint(folder / LAST)["args"], "xtra", {})
            if record.get("job") == "pretrain":
                refuse_earlier_run(record.get("first_format", 1), folder, "--init pretrained --model")
        run = Run(folder, "pretrain", settings, resume, overwrite)
        with ranks.joined(device) as rank_device:
            _pretrain(data, run, rank_device, make_probe)


def _cached_loader(
    dataset: Any, vit: XtraVisionTransformer, parts_teacher: PartsTeacher | None, settings: PretrainSettings
) -> Any:
    if settings.trainable_blocks != 0 or settings.distill_weight:
        raise XtraError("cache_front needs a frozen backbone: trainable_blocks and distill_weight of 0.")
    if not isinstance(dataset, Unlabelled) or not isinstance(dataset.sources[0], Path):
        raise XtraError("cache_front takes a folder of pictures, and neither tar files nor a data set of timm's.")
    teacher = None if parts_teacher is None else parts_teacher.model.to(vit.factor_token)
    cached = CachedPictures(dataset.sources, vit.eval(), settings.size, Store(cache_folder()), teacher, settings.kin)
    return make_loader(cached, dataclasses.replace(settings, workers=0))


def _pretrain(data: str, run: Run, device: torch.device, make_probe: MakeProbe | None) -> None:
    init = run.record["started_as"] = resolve_init(run.settings.model, run.settings.init)
    settings: PretrainSettings = run.settings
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
    teacher = choose_teacher(pictures, settings)
    is_trained = init not in ("dinov2", "scratch")
    start = build_student(settings, init) if is_trained and run.resuming else vit  # the run may have another head
    parts_teacher = choose_parts_teacher(start, is_trained, pictures, settings)
    with_todays_head(vit)
    if settings.cache_front:
        loader, parts_teacher = _cached_loader(dataset, vit, parts_teacher, settings), None
    task = XtraTask(vit, teacher, settings, parts_teacher=parts_teacher)
    if settings.cache_front:
        task.watch.see(torch.stack([preprocess.centre(picture) for picture in samples]))
    Trainer(task, loader, settings, run, describe_model(vit), probe).train()
