"""After plain fine-tuning, which moves the features from under the factor tokens, those learn their parts again."""

from pathlib import Path
from typing import Any

import torch

from ..errors import XtraError
from ..io.device import resolve_device
from ..io.discovery import pictures_in
from ..io.progress import say, warn
from ..models.checkpoints import read_checkpoint
from ..models.loading import open_model
from ..models.xtra_vit import XtraVisionTransformer
from .fit import MIN_PICTURES, FitSettings, train_factors


def teach_again(model: Any, checkpoint: Path, device: str | None = None) -> bool:
    """Change a model from train.py in place, but for its features and its classifier. Returns whether it did.

    The weights that the run began with label the run's own pictures. A model whose classifier reads its factors is
    left alone, as are named parts, a released head, and a run with XTRA's losses.
    """
    stored = read_checkpoint(checkpoint)
    flags, is_plain = vars(stored["args"]), "terms" not in (stored.get("task_state") or {})
    start = flags.get("initial_checkpoint") or (flags.get("pretrained") and flags["model"])
    if not (is_plain and start and type(model) is XtraVisionTransformer and model.has_trained_factors()):
        return False
    if model.pools_factors or model.naming is not None:
        return False
    root = Path(flags.get("data_dir") or flags.get("data") or checkpoint)
    folder = root / flags["train_split"] if (root / flags["train_split"]).is_dir() else root
    try:
        if len(paths := pictures_in(folder) if folder.is_dir() else []) < MIN_PICTURES:
            raise XtraError(f"There are fewer than {MIN_PICTURES} pictures in {folder}.")
        parts_teacher = open_model(start).as_xtra().to(resolve_device(device))
    except XtraError as error:
        warn(f"The factor tokens stay as they were, so their parts may have drifted. {error}")
        return False
    say(f"Teaching the factor tokens again, on {folder}. --keep-tokens leaves that out.")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        train_factors(
            model.to(resolve_device(device)),
            paths,
            parts_teacher,
            FitSettings(numbering_weight=1, presence_weight=0),
            holds_stream=model.joint,
        )
    model.cpu()
    return True
