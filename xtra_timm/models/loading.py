"""From a name on the command line to a model on a device."""

import hashlib
import json
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from safetensors import SafetensorError
from timm.models import split_model_name_tag
from torch import nn

from ..errors import XtraError, first_line, nearest
from . import dinov2
from .convert import add_factor_tokens
from .pretrained import check_state
from .xtra_vit import XtraVisionTransformer, is_factor_key

DEFAULT_MODEL = "xtra_vit_base_patch16"


def resolve_device(device: str | torch.device | None) -> torch.device:
    """The named device, or else a GPU if there is one."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if device is None:
        return accelerator or torch.device("cpu")
    try:
        device = torch.device(device)
    except RuntimeError:
        raise XtraError(f"{device!r} is not a device. Examples: cpu, cuda, cuda:1, mps.") from None
    if device.type != "cpu" and (
        accelerator is None
        or accelerator.type != device.type
        or (device.index or 0) >= torch.accelerator.device_count()
    ):
        raise XtraError(f"There is no device {device} on this machine.")
    return device


def check_name(name: str) -> None:
    """Refuse a misspelt registry name or tag."""
    architecture, tag = split_model_name_tag(name)
    if not timm.is_model(architecture):
        raise XtraError(f"Unknown model {name!r}.{nearest(name, timm.list_models())}")
    if tag and name not in (tagged := timm.list_models(f"{architecture}.*", include_tags=True)):
        raise XtraError(f"Unknown tag in {name!r}.{nearest(name, tagged)}")


@contextmanager
def _explain(name: str) -> Iterator[None]:
    try:
        yield
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        repo = name.partition(":")[2] or timm.get_pretrained_cfg(name).hf_hub_id
        with dinov2.explain_download(repo):
            raise error
    except (SafetensorError, json.JSONDecodeError, pickle.UnpicklingError, EOFError) as error:
        raise XtraError(f"A file of {name} is damaged: {first_line(error)}") from error
    except (FileNotFoundError, RuntimeError, KeyError) as error:
        raise XtraError(f"Cannot load {name}: {first_line(error)}") from error


def _load_dinov2(name: str) -> XtraVisionTransformer:
    with dinov2.explain_download(dinov2.pin(name)):
        state = dinov2.to_timm_keys(safetensors.torch.load_file(dinov2.fetch(name, dinov2.FILENAME)))
    try:
        args = dinov2.read_architecture(name)
    except LocalEntryNotFoundError as error:
        raise XtraError(f"Cannot download the config.json of {name}, and it is not in the cache.") from error
    model = timm.create_model("xtra_vit_custom", **args)
    check_state(state, backbone_state(model), name)
    model.load_state_dict(state, strict=False)
    return model


def _is_dinov2_name(name: str) -> bool:
    if Path(name, "config.json").is_file():
        return "model_type" in Path(name, "config.json").read_text(encoding="utf-8", errors="replace")
    return ":" not in name and name.count("/") == 1 and name[0] not in "./" and not Path(name).parent.exists()


def load_model(name: str, **args: Any) -> tuple[Any, bool]:
    """A pretrained model in evaluation mode, and whether it has trained factors.

    The name is a registry name, `local-dir:FOLDER`, `hf-hub:USER/REPO`, or a DINOv2 repository or folder.
    """
    if _is_dinov2_name(name):
        return _load_dinov2(name).eval(), False
    if ":" not in name:
        if "/" in name or (not timm.is_model(name) and Path(name).exists()):
            raise XtraError(f"{name} is not a model name. For a model's folder, write local-dir:{name}")
        check_name(name)
        if not timm.get_pretrained_cfg(name).has_weights:
            with_weights = ", ".join(
                timm.list_models("vct_*" if name.startswith("vct_") else "xtra_*", pretrained=True)
            )
            raise XtraError(f"{name} has no pretrained weights. These do: {with_weights}.")
    elif name.partition(":")[0].replace("_", "-") not in ("hf-hub", "local-dir"):
        raise XtraError(f"Unknown model source in {name!r}; expected local-dir: or hf-hub:.")
    with _explain(name):
        model = timm.create_model(name, pretrained=True, **args).eval()
    return model, isinstance(model, XtraVisionTransformer)


def is_vct(model: nn.Module) -> bool:
    return hasattr(model, "num_concepts")  # not by its class, which XTRA's commands should not have to import


def load_vit(source: str | nn.Module) -> tuple[XtraVisionTransformer, bool]:
    """Any plain ViT as an XTRA model, so that it takes any size; and whether it has trained factors."""
    model, has_factors = load_model(source) if isinstance(source, str) else (source, True)
    if isinstance(model, XtraVisionTransformer):
        return model, has_factors
    return add_factor_tokens(model, num_stages=0).eval(), False


def load_xtra(source: str | nn.Module) -> XtraVisionTransformer:
    """A model that has trained factors."""
    model, has_factors = load_model(source) if isinstance(source, str) else (source, True)
    if not has_factors or not isinstance(model, XtraVisionTransformer):
        name = source if isinstance(source, str) else type(source).__name__
        if is_vct(model):
            raise XtraError(f"{name} has concept tokens, not factor tokens. See `xtra vct --help`.")
        raise XtraError(f"{name} has no factor tokens. Give it some with `xtra fit --model`.")
    return model


def backbone_state(model: nn.Module) -> dict[str, torch.Tensor]:
    """The tensors that make a ViT's features: neither the factors nor the classifier."""
    skipped = ("head.", "joint_attention")
    return {k: v for k, v in model.state_dict().items() if not is_factor_key(k) and not k.startswith(skipped)}


def fingerprint(model: nn.Module, include: Callable[[str], bool] = lambda name: True) -> str:
    """A hash of what decides a model's outputs: its layers, its settings, and the tensors that `include` takes."""
    digest = hashlib.blake2b(digest_size=16)
    for name, module in model.named_modules():
        if name and include(name + ".") and name != "aggregations":
            settings = [getattr(module, key, None) for key in ("num_heads", "hard", "tau", "eps", "pooled")]
            digest.update(f"{name} {type(module).__name__} {settings}".encode())
    stages = model.stage_blocks if include("aggregations.") else None
    digest.update(f"{stages} {model.pos_embed_grid} {model.pos_embed_antialias}".encode())
    for name, tensor in model.state_dict().items():
        if include(name):
            digest.update(f"{name} {tensor.shape} {tensor.dtype}".encode())
            digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
