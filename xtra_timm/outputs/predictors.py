"""The model of a folder of results, and a predictor for each set of flags that its pictures have."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import torch
from timm.models import split_model_name_tag

from .._version import __version__
from ..defaults import SMALL_MODEL
from ..errors import XtraError
from ..io.device import resolve_device
from ..io.manifest import Manifest, digest, signature
from ..models.finder import FINDERS
from ..models.fingerprint import fingerprint
from ..models.loading import is_registered, lasting_name, open_model, public_name
from ..models.xtra_vit import XtraVisionTransformer
from ..parts.predictor import PartPredictor
from .stored import is_same_model


def settings_of(predictor: PartPredictor) -> dict[str, Any]:
    """What shapes a result, besides the model and the picture."""
    return {
        "size": predictor.size,
        "factors": predictor.model.level_sizes[predictor.level],
        "names": predictor.names,
        "vocabulary": digest(predictor.legend) if predictor.names else None,
        "fast": predictor.fast,
        "width": predictor.model.embed_dim,
        "precision": predictor.precision,
        "outline": predictor.outline,
        "detector": predictor.detector and predictor.detector.name,
        "finder": predictor.encoder.finder and FINDERS[predictor.model.embed_dim],
        "settings": predictor.settings.changes(),
        "version": __version__,
    }


def recorded_model(manifest: Manifest) -> str | None:
    """A name that opens the folder's model. A local one is sought beside the folder, and then as it was typed."""
    model = manifest.facts.get("model")
    if model is None or not model.startswith("local-dir:"):
        return model
    beside = os.path.normpath(manifest.folder.resolve() / model.removeprefix("local-dir:"))
    return f"local-dir:{beside}" if os.path.exists(beside) else manifest.facts.get("typed_model", model)


def rank_device(device: str | None) -> torch.device:
    resolved = resolve_device(device)
    if resolved.type == "cuda" and resolved.index is None and "LOCAL_RANK" in os.environ:
        return resolve_device(f"cuda:{os.environ['LOCAL_RANK']}")
    return resolved


class Predictors:
    """The model is opened when it is first needed, so a run that has nothing to do needs none.

    Args:
        manifest: The folder's.
        typed: `--model`. By default the folder's model, whose tag also completes a name without one.
        device: By default a GPU if there is one.
        batch_size: See `PartPredictor`.
    """

    def __init__(self, manifest: Manifest, typed: str | None, device: str | None, batch_size: int | None) -> None:
        self.manifest, self.typed, self.device, self.batch_size = manifest, typed, device, batch_size
        recorded = recorded_model(manifest)
        is_same_name = recorded and is_registered(recorded) and typed == split_model_name_tag(recorded)[0]
        self.name = (None if is_same_name else typed) or recorded or SMALL_MODEL
        self._made: dict[str, PartPredictor] = {}

    @cached_property
    def model(self) -> XtraVisionTransformer:
        # Skipping the random start saves a second. timm records the argument, so this model must not reach a user.
        args: dict[str, Any] = {"weight_init": "skip"} if self.name[:5] == "xtra_" and is_registered(self.name) else {}
        try:
            return open_model(self.name, **args).as_xtra()
        except XtraError as error:
            if self.typed or "model" not in self.manifest.facts:
                raise
            raise XtraError(f"{error} Name the model that wrote {self.manifest.folder} with --model.") from error

    @cached_property
    def _signature(self) -> str:
        """Of a model folder's files. While it stays the same, the model need not be loaded to be recognised."""
        folder = self.name.removeprefix("local-dir:")
        signatures = [signature(os.path.join(folder, name)) for name in ("config.json", "model.safetensors")]
        return digest(signatures) if all(signatures) and not is_registered(self.name) else ""

    @cached_property
    def weights(self) -> str:
        """The model's fingerprint; or the folder's, if that stands for the same model."""
        facts = self.manifest.facts
        if "weights" not in facts:
            return fingerprint(self.model)
        # A tag's numbers never change, but each machine rounds its resized kernels in its own way.
        is_same_tag = is_registered(self.name) and lasting_name(self.name, self.manifest.folder) == facts["model"]
        is_untouched = bool(self._signature) and self._signature == facts.get("model_files")
        if is_same_tag or is_untouched or is_same_model(self.model, facts["weights"]):
            return facts["weights"]
        if self.typed is None:
            raise XtraError(
                f"{public_name(self.name)} has changed since it wrote {self.manifest.folder}. "
                "Name it with --model to use it all the same, or name the earlier one."
            )
        return fingerprint(self.model)

    def facts(self) -> dict[str, str]:
        """For the manifest."""
        lasting, shown = lasting_name(self.name, self.manifest.folder), public_name(self.typed or self.name)
        return {"model": lasting, "typed_model": shown, "weights": self.weights, "model_files": self._signature}

    def choose_device(self, flags: Iterable[Mapping[str, Any]]) -> None:
        """The predictors share the model, and so a device. int8 runs only on a CPU."""
        if self.device is None and any(each.get("precision") == "int8" for each in flags):
            self.device = "cpu"

    def __getitem__(self, flags: Mapping[str, Any]) -> PartPredictor:
        if (key := digest(flags)) not in self._made:
            device = rank_device(self.device)
            predictor = PartPredictor(self.model, device=device, batch_size=self.batch_size, **flags)
            if (count := len(predictor.legend.names)) > 256:
                raise XtraError(f"A palette PNG holds 256 labels, and this level has {count} factors.")
            self._made[key] = predictor
        return self._made[key]
