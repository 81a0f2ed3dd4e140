"""`xtra finetune`: train on the one loop, then validate; and loading the result."""

import copy
import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field

from ..annotations.labels import LabelledSet, check_outlined, describe, read_labels, without_side
from ..annotations.layouts import hold_out, read_splits, unpacked
from ..annotations.records import LabelOptions
from ..annotations.sample import AnnotatedSet, Sample
from ..annotations.shapes import IGNORE
from ..configs.checked import BatchSize, Count, CountOrZero, Positive, Share, Size, Whole, Width
from ..data.identity import identity_of
from ..errors import XtraError
from ..io.discovery import find_pictures
from ..io.pictures import load_picture
from ..io.preprocess import Preprocess, check_square
from ..io.progress import in_threads, say, warn
from ..models.checkpoints import LAST, describe_model, read_checkpoint, rebuild_model
from ..models.xtra_vit import XtraVisionTransformer
from ..training import ranks
from ..training.base import ModuleTask
from ..training.batches import make_loader, pass_size
from ..training.collapse import PICTURES, CollapseWatch
from ..training.loop import Trainer
from ..training.run import RESULTS, Run
from ..training.settings import VitSettings
from ..training.student import build_student, resolve_init
from .detect import DetectionTask, Detector, Instances, collate_lists, score_detector
from .segment import SegmentationCrops, SegmentationTask, Segmenter, score_segmenter

WATCH_SIZE = 224


@dataclass(frozen=True, kw_only=True)
class FinetuneSettings(VitSettings, LabelOptions):
    init: Literal["pretrained", "dinov2", "scratch"] = "pretrained"
    channels: Annotated[Count, Field(le=4096)] = 256  # of the pyramid and the heads
    proposals: Width = 512  # regions sampled in each picture, for detection
    ignore_label: Whole | None = None
    labels: str | None = None  # for segmentation, if they are not in the data's folder
    size: Size = 512
    epochs: Count = 20
    batch_size: BatchSize = 8
    lr: Positive = 5e-4
    schedule: Literal["cosine", "linear"] = "linear"
    warmup_steps: CountOrZero = 20
    layer_decay: Share | None = 0.3
    clip_grad: Positive | None = None


def _check_readable(validation: list[Path]) -> None:
    """Validation stops at a picture that it cannot read, so find that one before the training."""
    in_threads(lambda path: load_picture(path).size, validation, "Checking validation pictures")


def _backbone(settings: FinetuneSettings, run: Run) -> XtraVisionTransformer:
    vit = build_student(settings, resolve_init(settings.model, settings.init), run)
    check_square(settings.size, max(vit.patch_embed.patch_size))
    return vit


def _watch(vit: XtraVisionTransformer, validation: list[Path], run: Run, device: torch.device) -> CollapseWatch | None:
    """The pyramid prunes the layers that make the maps, so this watches a twin that shares all its parameters."""
    settings = run.settings
    if settings.init != "pretrained" or run.released or ranks.rank() != 0:  # a released run's head is not at hand
        return None
    twin = copy.deepcopy(vit.to(device), {id(parameter): parameter for parameter in vit.parameters()})
    watch, preprocess = CollapseWatch(twin, trained=True), Preprocess.for_model(vit, min(settings.size, WATCH_SIZE))
    watch.see(torch.stack([preprocess.centre(load_picture(path)) for path in validation[:PICTURES]]))
    return watch


def _train(task: ModuleTask, loader: Any, run: Run, description: dict[str, Any], watch: CollapseWatch | None) -> None:
    task.watch = watch
    if not run.released:  # only a joint model's stages outlive the pruning, and its patches read them
        task.trainable_module.decayed = ("aggregations.",)
    Trainer(task, loader, run.settings, run, description).train()


def _masks(root: Path, settings: FinetuneSettings) -> tuple[AnnotatedSet, LabelledSet]:
    """A data set's own splits; or else its labels, or those given apart, split here."""
    data, labels = (None, None) if settings.labels else read_splits(unpacked(root), settings)
    if data is None or labels is None or not data.train:
        labels = read_labels(settings.labels or root, find_pictures([root]), settings)
        data = hold_out(labels)
    check_outlined(labels.samples, root)
    return data, labels


def _with_classes_of(run: Run, data: AnnotatedSet) -> AnnotatedSet:
    """A resumed run keeps its classes, though an earlier release ordered them otherwise or merged left and right."""
    if not run.resuming:
        return data
    names = read_checkpoint(run.last)["args"].xtra["built"]["head"]["class_names"]
    wanted = [names[0], *(name if name in names else without_side(name) for name in data.part_names[1:])]
    if wanted == names or not set(wanted) <= set(names):  # other data is refused later
        return data
    table = np.array([*map(names.index, wanted), IGNORE], np.int32)

    def renumbered(sample: Sample) -> Sample:
        return replace(sample, read_mask=partial(_renumbered_mask, sample, table))

    train, test = (list(map(renumbered, split)) for split in (data.train, data.test))
    return replace(data, train=train, test=test, part_names=names)


def _renumbered_mask(sample: Sample, table: np.ndarray, *args: Any) -> np.ndarray:
    assert sample.read_mask is not None
    return table[sample.read_mask(*args)]


def _segment(root: Path, settings: FinetuneSettings, run: Run, device: torch.device) -> dict[str, Any] | None:
    data, labels = _masks(root, settings)
    data = _with_classes_of(run, data)
    if pass_size(settings) < 2:
        raise XtraError("UPerNet's batch norm needs at least 2 pictures on each rank, in each pass.")
    run.use_data(identity_of([*(sample.path for sample in data.train), *data.train_annotations], data.part_names))
    _check_readable([sample.path for sample in data.test])
    vit = _backbone(settings, run)
    watch = _watch(vit, [sample.path for sample in data.test], run, device)
    head: dict[str, Any] = {"class_names": data.part_names, "channels": settings.channels, "size": settings.size}
    description = describe_model(vit) | {"head": head}
    model = Segmenter(vit, **head).to(device)
    if ranks.world_size() > 1 and device.type != "cpu":
        torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)
    loader = make_loader(SegmentationCrops(data, model.preprocess), settings)
    if ranks.rank() == 0:
        say(describe(labels))
    _train(SegmentationTask(model), loader, run, description, watch)
    return score_segmenter(model.eval(), data) if ranks.rank() == 0 else None


def _detect(root: Path, settings: FinetuneSettings, run: Run, device: torch.device) -> dict[str, Any] | None:
    data, labels = read_splits(root, settings)
    data = _with_classes_of(run, data)
    if not data.train or not any(sample.shapes for sample in data.train):
        raise XtraError(
            f"Expected COCO's layout in {root}: annotations/instances_{{train,val}}2017.json and their folders. "
            "LabelMe's or YOLO's files in train/ and val/ do too."
        )
    if not any(sample.shapes for sample in data.test):
        raise XtraError(f"The validation split of {root} has no annotations to score.")
    if boxes := sum(shape.form == "box" for sample in labels.samples for shape in sample.shapes):
        warn(f"{boxes} annotation(s) have no segmentation. Their boxes stand in as masks, also in the mask scores.")
    loader = make_loader(Instances(data.train, data.part_names), settings, collate_lists)
    run.use_data(identity_of([*data.train_annotations, *(sample.path for sample in data.train)]))
    _check_readable([sample.path for sample in data.test])
    vit = _backbone(settings, run)
    watch = _watch(vit, [sample.path for sample in data.test], run, device)
    head: dict[str, Any] = {"class_names": data.part_names}
    head |= {"channels": settings.channels, "size": settings.size, "proposals": settings.proposals}
    description = describe_model(vit) | {"head": head}
    model = Detector(vit, **head).to(device)
    if ranks.rank() == 0:
        say(describe(labels))
    _train(DetectionTask(model), loader, run, description, watch)
    return score_detector(model.eval(), data.test, data.part_names) if ranks.rank() == 0 else None


def finetune(
    job: str, root: Path, folder: Path, settings: FinetuneSettings, device: str | None, resume: bool, overwrite: bool
) -> dict[str, Any] | None:
    """The validation scores; None on all ranks but the first."""
    if not root.is_dir():
        raise XtraError(f"No such folder: {root}.")
    with ranks.locked_by_first(folder):
        run = Run(folder, job, settings, resume, overwrite, results=[RESULTS])
        with ranks.joined(device) as rank_device:
            torch.manual_seed(settings.seed)
            scores = {"segment": _segment, "detect": _detect}[job](root, settings, run, rank_device)
        if scores is not None:
            run.save_results(scores)
    return scores


def load_run(path: str | os.PathLike[str]) -> Segmenter | Detector:
    """The model of an `xtra finetune` run or checkpoint, in evaluation mode. Its `predict` takes an RGB picture."""
    path = Path(path)
    checkpoint = read_checkpoint(path / LAST if path.is_dir() else path)
    record = getattr(checkpoint["args"], "xtra", {})
    if record.get("job") not in ("segment", "detect"):
        raise XtraError(f"{path} is not from `xtra finetune`. Use `xtra export` on it.")
    kind = Segmenter if record["job"] == "segment" else Detector
    model = kind(rebuild_model(record["built"]), **record["built"]["head"])
    model.load_state_dict(checkpoint["state_dict"])
    return model.eval()
