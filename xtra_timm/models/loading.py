"""The one loader: from whatever a user calls a model to the model, and its family."""

import enum
import json
import os
import pickle
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors import SafetensorError
from timm.models import split_model_name_tag
from torch import nn

from ..errors import XtraError, first_line, nearest
from ..io.files import relative_path
from . import dinov2, stored
from .checkpoints import BEST, LAST, model_in_checkpoint
from .convert import add_factor_tokens
from .fingerprint import backbone_state
from .hub_errors import DOWNLOAD_ERRORS, download_errors_as_advice, may_be_misnamed
from .pretrained import check_state
from .xtra_vit import XtraVisionTransformer

FOLDER_FORMAT = 4
CHECKPOINT_SUFFIXES = (".pth.tar", ".pth", ".pt")
HUB_NAME = re.compile(r"[A-Za-z0-9][\w-]*/\w[\w.-]*(?<!\.safetensors)(@.+)?", re.ASCII)
ModelSource = str | os.PathLike[str] | nn.Module


class Family(enum.Enum):
    XTRA = "factor tokens"
    VCT = "concept tokens"
    BACKBONE = "neither"


def family_of(model: nn.Module) -> Family:
    if isinstance(model, XtraVisionTransformer):
        return Family.XTRA
    # VCT is not known by its class, which XTRA's commands should not have to import.
    return Family.VCT if hasattr(model, "num_concepts") else Family.BACKBONE


@dataclass(frozen=True)
class Opened:
    """A model as it was found. The methods give it as one family, or say why it is not."""

    model: Any
    family: Family
    name: str
    provenance: dict[str, Any]

    def as_xtra(self) -> XtraVisionTransformer:
        """A model that has factor tokens."""
        if self.family is Family.VCT:
            raise XtraError(f"{self.name} has concept tokens, not factor tokens. See `xtra vct --help`.")
        if self.family is Family.BACKBONE:
            raise XtraError(f"{self.name} has no factor tokens. Give it some with `xtra fit --model`.")
        return self.model

    def as_ours(self) -> Any:
        """A model of either family."""
        return self.model if self.family is Family.VCT else self.as_xtra()

    def as_vit(self) -> XtraVisionTransformer:
        """Any plain ViT in our class, so that it takes any size. A backbone's factors are untrained."""
        if isinstance(self.model, XtraVisionTransformer):
            return self.model
        return add_factor_tokens(self.model, num_stages=0).eval()

    def as_vct(self) -> Any:
        if self.family is not Family.VCT:
            raise XtraError(f"{self.name} is not a VCT model. These are: {', '.join(timm.list_models('vct_*'))}.")
        return self.model


def is_registered(name: str) -> bool:
    """Whether timm's registry has the architecture. Such a name wins over a folder's; write ./NAME for the folder."""
    return ":" not in name and "/" not in name and timm.is_model(name)


def check_tag(name: str) -> None:
    architecture, tag = split_model_name_tag(name)
    if tag and name not in (tagged := timm.list_models(f"{architecture}.*", include_tags=True)):
        raise XtraError(f"Unknown tag in {name!r}.{nearest(name, tagged)}")


def has_weights(name: str) -> bool:
    """Only a registered name can stand for an architecture alone."""
    if not is_registered(name):
        return True
    check_tag(name)
    return bool(timm.get_pretrained_cfg(name).has_weights)


@contextmanager
def _failures_named(name: str, hub_id: str | None = None) -> Iterator[None]:
    try:
        yield
    except XtraError:
        raise
    except DOWNLOAD_ERRORS as error:
        with download_errors_as_advice(hub_id or name):
            raise error
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise XtraError(f"The config.json of {name} is damaged: {first_line(error)}") from error
    except (SafetensorError, pickle.UnpicklingError, EOFError) as error:
        raise XtraError(f"A file of {name} is damaged: {first_line(error)}") from error
    except (FileNotFoundError, RuntimeError, KeyError, ValueError, AssertionError, ArithmeticError) as error:
        raise XtraError(f"Cannot load {name}: {first_line(error)}") from error


def _open_registered(name: str, pretrained: bool, args: dict[str, Any]) -> Opened:
    if not has_weights(name) and pretrained:
        with_weights = timm.list_models("vct_*" if name.startswith("vct_") else "xtra_*", pretrained=True)
        raise XtraError(f"{name} has no pretrained weights. These do: {', '.join(with_weights)}.")
    with _failures_named(name, timm.get_pretrained_cfg(name).hf_hub_id):
        model = timm.create_model(name, pretrained=pretrained, **args)
    return Opened(model, family_of(model), name, {"copy_of": name})


def _open_dinov2(place: str) -> Opened:
    with download_errors_as_advice(dinov2.pin(place)):
        state = dinov2.to_timm_keys(safetensors.torch.load_file(dinov2.fetch(place, dinov2.FILENAME)))
    try:
        args = dinov2.read_architecture(place)
    except LocalEntryNotFoundError as error:
        raise XtraError(f"Cannot download the config.json of {place}, and it is not in the cache.") from error
    model = timm.create_model("xtra_vit_custom", **args)
    check_state(state, backbone_state(model), place)
    model.load_state_dict(state, strict=False)
    return Opened(model, Family.BACKBONE, place, {})


def _create_from_folder(folder: str, config: dict[str, Any], pretrained: bool, args: dict[str, Any]) -> nn.Module:
    """timm reads config.json only as plain UTF-8, so it gets the one that we have read, and the folder's weights."""
    overlay = {"file": folder} | args.get("pretrained_cfg_overlay", {})
    with tempfile.TemporaryDirectory() as copy:
        Path(copy, "config.json").write_text(json.dumps(config), encoding="utf-8")
        return timm.create_model(
            f"local-dir:{copy}", pretrained=pretrained, **args | {"pretrained_cfg_overlay": overlay}
        )


def _open_repository(scheme: str, place: str, pretrained: bool, args: dict[str, Any]) -> Opened:
    """A folder or a Hub repository, in timm's layout or in that of DINOv2."""
    with _failures_named(place):
        if place in dinov2.REVISIONS:
            return _open_dinov2(place)
        config = json.loads(dinov2.fetch(place, "config.json").read_bytes())
        if not isinstance(config, dict):
            raise XtraError(f"The config.json of {place} is damaged: it is not a JSON object.")
        if "architecture" not in config:
            return _open_dinov2(place)
        stamp = config.get("xtra_timm", {})
        if stamp.get("format", 1) > FOLDER_FORMAT:
            raise XtraError(f"{place} has format {stamp['format']}, from a newer xtra-timm. Upgrade to read it.")
        args = stored.folder_args(config) | args
        if scheme == "local-dir":
            model = _create_from_folder(place, config, pretrained, args)
        else:
            model = timm.create_model(f"{scheme}:{place}", pretrained=pretrained, **args)
    provenance = stamp.get("provenance", {}) if scheme == "local-dir" else {"copy_of": f"{scheme}:{place}"}
    return Opened(model, family_of(model), place, provenance)


def _open_path_or_repository(name: str, pretrained: bool, args: dict[str, Any]) -> Opened:
    """For a name such as runs/first that is not on the disk. Only the Hub can tell whether it is a mistyped path."""
    try:
        return _open_repository("hf-hub", name, pretrained, args)
    except XtraError as error:
        if not may_be_misnamed(error.__cause__):
            raise
        raise XtraError(f"No such file or folder: {name}. If you mean a repository, write hf-hub:{name}.") from error


def _checkpoint_at(path: Path) -> Path | None:
    """A checkpoint file; of a run, the best if they were ranked, and otherwise the last."""
    if path.is_file() or path.name.endswith(CHECKPOINT_SUFFIXES):
        return path
    return next((path / name for name in (BEST, LAST) if (path / name).is_file()), None)


def _locate(source: str | os.PathLike[str]) -> tuple[str, str]:
    """Where a model is: "registry", "hf-hub" or "local-dir", and its name there."""
    text = os.fspath(source)
    scheme, colon, rest = text.partition(":")
    if not isinstance(source, str):
        return "local-dir", text
    if colon and scheme.replace("_", "-") in ("hf-hub", "local-dir"):
        return scheme.replace("_", "-"), rest
    if is_registered(text):
        return "registry", text
    path = Path(text)
    if path.exists() or path.is_absolute() or text.endswith(CHECKPOINT_SUFFIXES):
        return "local-dir", text
    if colon:
        raise XtraError(f"Unknown model source in {text!r}; expected local-dir: or hf-hub:.")
    if "/" not in text:
        raise XtraError(f"Unknown model {text!r}: no such name, file or folder.{nearest(text, timm.list_models())}")
    is_hub_name = HUB_NAME.fullmatch(text) is not None and not path.parent.exists()
    return "hf-hub" if text in dinov2.REVISIONS or is_hub_name else "local-dir", text


def lasting_name(source: str, folder: Path) -> str:
    """A name for the same model that holds from `folder`, and after a default tag has changed."""
    scheme, place = _locate(source)
    if scheme == "registry":
        return f"{split_model_name_tag(place)[0]}.{timm.get_pretrained_cfg(place).tag}"
    return f"{scheme}:{relative_path(place, folder) if scheme == 'local-dir' else place}"


def public_name(source: str) -> str:
    """A model's name for a file that may be shared: an absolute path is cut to its end."""
    place = Path(source.removeprefix("local-dir:"))
    return place.name if place.is_absolute() else source


def open_model(source: ModelSource, *, pretrained: bool = True, ema: bool = False, **args: Any) -> Opened:
    """Open a model, in evaluation mode. One that is already a module is returned as it is.

    Args:
        source: A timm name; a Hub repository, with or without `hf-hub:`; a model's folder, with or without
            `local-dir:`; a run or a checkpoint, ours or train.py's. Repositories and folders may be DINOv2's own.
        pretrained: Load the weights, and not the architecture alone.
        ema: Take a checkpoint's averaged weights.
        **args: For the model's constructor.
    """
    if isinstance(source, nn.Module):
        return Opened(source, family_of(source), type(source).__name__, {})
    scheme, place = _locate(source)
    checkpoint = _checkpoint_at(Path(place)) if scheme == "local-dir" else None
    if checkpoint is not None:
        model, provenance = model_in_checkpoint(checkpoint, pretrained, ema, args)
        opened = Opened(model, family_of(model), str(checkpoint), provenance)
    elif ema:
        raise XtraError(f"--ema needs a checkpoint, and {place} is not one.")
    elif scheme == "registry":
        opened = _open_registered(place, pretrained, args)
    elif scheme == "hf-hub" and place == source and place not in dinov2.REVISIONS:
        opened = _open_path_or_repository(place, pretrained, args)
    elif scheme == "local-dir" and not os.path.exists(place):
        raise XtraError(f"No such file or folder: {place}.")
    elif scheme == "local-dir" and not Path(place, "config.json").is_file():
        raise XtraError(f"{place} holds no {LAST} and no config.json, so it is neither a run nor a model.")
    else:
        opened = _open_repository(scheme, place, pretrained, args)
    opened.model.eval()
    return opened
