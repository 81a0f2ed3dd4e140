"""Running timm's own scripts, unmodified, with our models and our losses."""

import argparse
import dataclasses
import importlib.util
import logging
import runpy
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import timm.utils
import torch
from timm.data import resolve_data_config
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ..data.augment import TwoViews, collate_views
from ..errors import XtraError
from ..models.checkpoints import FORMAT_VERSION, read_checkpoint
from ..models.xtra_vit import XtraVisionTransformer
from . import ranks
from .collapse import CollapseWatch
from .objective import ObjectiveSettings
from .student import fit_position_table, refuse_earlier_run, with_todays_head
from .tally import summarize
from .task import XtraTask, require_factors
from .teacher import choose_parts_teacher, choose_teacher

_logger = logging.getLogger("xtra")
_HOOK_POINTS = ("_parse_args", "create_loader", "ClassificationTask", "train_one_epoch", "main")
_CLASHES = {
    "mixup": "it would pair views of different pictures",
    "cutmix": "it would pair views of different pictures",
    "cutmix_minmax": "it would pair views of different pictures",
    "aug_splits": "the hook makes its own two views",
    "aug_repeats": "copies of one picture would be each other's negatives",
    "naflex_loader": "the hook needs timm's standard loader",
    "train_img_sizes": "the hook needs timm's standard loader",
    "kd_model_name": "the hook has its own teacher",
    "torchscript": "the losses need more of the model than its forward method",
}


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def _as_script(script: Path, args: Sequence[str]) -> Iterator[None]:
    """Make the process look as it does under `python SCRIPT ARGS`, and let DDP take a CPU."""
    if not script.is_file():
        raise XtraError(f"No such script: {script}. timm's scripts are in a clone of huggingface/pytorch-image-models.")
    original = DistributedDataParallel.__init__

    def init(self: Any, module: Any, device_ids: Any = None, *rest: Any, **options: Any) -> None:
        on_cpu = next(module.parameters()).device.type == "cpu"
        original(self, module, None if on_cpu else device_ids, *rest, **options)

    with (
        _replaced(sys, "argv", [str(script), *args]),
        _replaced(sys, "path", [*sys.path, str(script.resolve().parent)]),
        _replaced(DistributedDataParallel, "__init__", init),
    ):
        try:
            yield
        except ModuleNotFoundError as error:
            raise XtraError(f"{script.name} needs the package {error.name}, which is not installed.") from error


def _starts_trained(args: argparse.Namespace) -> bool:
    return bool(args.pretrained or args.initial_checkpoint)


class _WatchingSaver(timm.utils.CheckpointSaver):
    """Warns of a collapse at each checkpoint. Of all that train.py makes, only its saver has the task and the flags."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.watch: CollapseWatch | None = None
        model = None if self.task is None else timm.utils.unwrap_model(self.task.get_eval_model())
        if isinstance(model, XtraVisionTransformer) and _starts_trained(self.args):
            self.watch = watch = CollapseWatch(model, trained=True)
            self.task.register_forward_pre_hook(lambda _, inputs: watch.see(inputs[0]))

    def save_checkpoint(self, *args: Any, **options: Any) -> Any:
        self.args.xtra_warnings = [] if self.watch is None else self.watch.review()
        for warning in self.args.xtra_warnings:
            _logger.warning("%s `xtra export` teaches the parts again; or add --xtra-loss.", warning)
        return super().save_checkpoint(*args, **options)


def run_script(script: Path, args: Sequence[str]) -> None:
    with _as_script(script, args), _replaced(timm.utils, "CheckpointSaver", _WatchingSaver):
        runpy.run_path(str(script), run_name="__main__")


class _LoggingTask(XtraTask):
    """The stock loop logs only the total loss, so this task keeps its own account."""

    origin: dict[str, Any]  # how the run began; see `_Hook._origin`

    def get_task_state(self, module: torch.nn.Module | None = None, ema: bool = False) -> dict[str, Any]:
        return super().get_task_state(module, ema) | self.origin

    def start_epoch(self, epoch: int, log_interval: int) -> None:
        self.begin_step(epoch)
        self.sums: dict[str, Any] = defaultdict(float)
        self.count, self.log_interval = 0, log_interval

    def forward(self, input: Any, target: Any) -> dict[str, Tensor]:
        result = super().forward(input, target)
        terms = {name: value for name, value in result.items() if name != "loss"}
        for name, value in terms.items():
            self.sums[name] += value.float()
        if self.count % self.log_interval == 0 and ranks.rank() == 0:
            _logger.info("XTRA: %s", summarize({name: float(value) for name, value in terms.items()}))
        self.count += 1
        return result

    def epoch_means(self) -> dict[str, float]:
        means = ranks.mean_over_ranks(torch.stack(list(self.sums.values())) / self.count)
        return dict(zip(self.sums, means.tolist()))


class _Hook:
    """Stands in for four of train.py's globals."""

    def __init__(self, script: Any, settings: ObjectiveSettings, use_labels: bool, wants_teacher: bool) -> None:
        self.stock = argparse.Namespace(**{name: getattr(script, name) for name in _HOOK_POINTS})
        self.settings, self.use_labels, self.wants_teacher = settings, use_labels, wants_teacher
        script._parse_args, script.create_loader = self.parse_args, self.create_loader
        script.ClassificationTask, script.train_one_epoch = self.create_task, self.train_one_epoch

    def parse_args(self) -> tuple[argparse.Namespace, str]:
        self.args, text = self.stock._parse_args()
        for name, reason in _CLASHES.items():
            if getattr(self.args, name, None):
                raise XtraError(f"--xtra-loss cannot run with --{name.replace('_', '-')}: {reason}. Turn that off.")
        if getattr(self.args, "task", None) == "multilabel":
            raise XtraError(
                "--xtra-loss cannot run with --task multilabel: the hook replaces only the single-label task."
            )
        self.use_labels &= self.args.num_classes != 0
        if not self.use_labels:
            self.args.val_split = ""  # there is no accuracy to validate; checkpoints are ranked by loss
        self.origin = self._origin()
        return self.args, text

    def create_loader(self, dataset: Any, *args: Any, **options: Any) -> Any:
        if not options.get("is_training"):
            return self.stock.create_loader(dataset, *args, **options)
        if not options.get("use_prefetcher", True):
            options["collate_fn"] = collate_views
        loader = self.stock.create_loader(dataset, *args, **options)
        dataset.transform = TwoViews(dataset.transform, dataset.transform)
        return loader

    def _origin(self) -> dict[str, Any]:
        """The format that the run began in, and whether with trained weights. Its objective depends on both."""
        origin = {"first_format": FORMAT_VERSION, "started_trained": _starts_trained(self.args)}
        stored = None
        if self.args.resume:
            with suppress(XtraError):  # train.py also resumes from bare weights, and has its own words for a bad file
                stored = read_checkpoint(Path(self.args.resume)).get("task_state")
        if not stored:
            return origin
        refuse_earlier_run(stored.get("first_format", 1), self.args.resume, "--initial-checkpoint")
        if stored.get("started_trained", origin["started_trained"]) != origin["started_trained"]:
            began = "with" if stored["started_trained"] else "without"
            raise XtraError(f"The run began {began} --pretrained or --initial-checkpoint. Resume it in the same way.")
        return origin

    def create_task(self, model: Any, **options: Any) -> XtraTask:
        if self.use_labels and model.num_classes == 0:
            raise XtraError("The model has no classifier. Pass --num-classes, or --xtra-no-labels.")
        require_factors(model)
        args, settings, origin = self.args, self.settings, self.origin
        trained, pictures = origin["started_trained"], resolve_data_config(vars(args), model=model)
        if not (trained or args.resume or "pos_embed_grid" in args.model_kwargs):
            fit_position_table(model, max(pictures["input_size"][1:]))
        if model.in_chans == 1:  # as timm's loader does it
            pictures |= {key: [statistics.mean(pictures[key])] for key in ("mean", "std")}
        if trained and self.use_labels and not self.wants_teacher:  # a teacher would hold the features back
            settings = dataclasses.replace(settings, distill_weight=0)
        teacher = choose_teacher(pictures, settings)
        parts_teacher = choose_parts_teacher(model, trained, pictures, settings)
        with_todays_head(model)
        criterion = self.stock.ClassificationTask(model=model, **options).criterion if self.use_labels else None
        self.task = _LoggingTask(model, teacher, settings, criterion, parts_teacher)
        self.task.origin = origin
        return self.task

    def train_one_epoch(self, epoch: int, *args: Any, **options: Any) -> dict[str, float]:
        self.task.start_epoch(epoch, self.args.log_interval)
        metrics = self.stock.train_one_epoch(epoch, *args, **options)
        means = self.task.epoch_means()
        for warning in self.task.review_epoch(means) if ranks.rank() == 0 else []:
            _logger.warning(warning)
        return {**metrics, **means}  # they become columns of summary.csv


def run_hooked(
    script: Path, args: Sequence[str], settings: ObjectiveSettings, use_labels: bool, wants_teacher: bool
) -> None:
    """Run train.py with `XtraTask` in place of its classification task."""
    with _as_script(script, args):
        spec = importlib.util.spec_from_file_location("timm_train", script)
        if spec is None or spec.loader is None or "ClassificationTask" not in script.read_text(errors="replace"):
            raise XtraError(f"--xtra-loss needs the train.py of timm 1.0.28 or later, and {script} is not that.")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        if missing := [name for name in _HOOK_POINTS if not hasattr(module, name)]:
            raise XtraError(f"--xtra-loss cannot hook into {script}, which has no {missing[0]}.")
        _Hook(module, settings, use_labels, wants_teacher)
        module.main()
