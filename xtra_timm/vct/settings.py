"""What VCT's jobs share: the loop's settings for samples that are drawn at random, and making the model."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

from ..configs.checked import BatchSize, Count, CountOrZero, NonNegative, Positive, Size, Workers
from ..errors import XtraError, first_line
from ..models.loading import has_weights, is_registered, open_model
from ..training.loop import LoopSettings
from .model import VctModel
from .sources import lasting_source

MAX_DRAWS = 10**8


@dataclass(frozen=True, kw_only=True)
class DrawnSettings(LoopSettings):
    model: str = "vct_tiny"  # from scratch; a tagged name or a model's folder starts from its weights
    size: Size | None = None  # type: ignore[assignment]  # by default the model's
    steps: Count | None = 3000
    epochs: Count = 1_000_000  # so that `steps` ends the run
    epoch_steps: Count = 500  # samples are drawn at random, so an epoch is only the time between checkpoints
    batch_size: BatchSize = 32
    lr: Positive = 2e-3
    warmup_steps: CountOrZero = 100
    weight_decay: NonNegative = 0.0
    clip_grad: Positive | None = 1.0
    workers: Workers = 0
    log_interval: Count = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_draws(self.batch_size)

    def check_draws(self, batch_size: int) -> None:
        if self.epoch_steps * batch_size > MAX_DRAWS:
            raise XtraError(f"epoch_steps times the batch size is over the limit of {MAX_DRAWS} pictures in an epoch.")

    @property
    def starts_trained(self) -> bool:
        """Unlike elsewhere, a bare name here stands for the architecture; its weights go by their tag."""
        return has_weights(self.model) and ("." in self.model or not is_registered(self.model))

    def sized(self, model: VctModel) -> Self:
        return dataclasses.replace(self, size=model.img_size[0])


def build_model(settings: DrawnSettings, **more: Any) -> Any:
    """The settings' model, with `more` arguments."""
    args: dict[str, Any] = settings.model_args | ({"img_size": settings.size} if settings.size else {}) | more
    if "tokenizer_config" in args:
        raise XtraError("Leave tokenizer_config out of model_args: it is read from tokenizer_source, with the weights.")
    if isinstance(source := args.get("tokenizer_source"), str) and source:
        args["tokenizer_source"] = lasting_source(source)
    if is_registered(settings.model) and not settings.model.startswith("vct_"):
        args = {}  # so that the complaint is about the model, and not about its arguments
    try:
        return open_model(settings.model, pretrained=settings.starts_trained, **args).as_vct()
    except TypeError as error:
        raise XtraError(f"model_args do not suit {settings.model}: {first_line(error)}") from error
