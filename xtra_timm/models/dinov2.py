"""DINOv2 checkpoints in the `transformers` layout."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from torch import Tensor

from ..errors import XtraError
from .hub_errors import WEIGHTS
from .hub_errors import download_errors_as_advice as download_errors_as_advice

REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
}
FILENAME = WEIGHTS
_RENAMES = (
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.register_tokens", "reg_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^encoder\.layer", "blocks"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"mlp\.weights_in", "mlp.fc1"),
    (r"mlp\.weights_out", "mlp.fc2"),
    (r"^layernorm", "norm"),
)


def is_dinov2(state: Mapping[str, Tensor]) -> bool:
    return "embeddings.cls_token" in state


def to_timm_keys(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    renamed: dict[str, Tensor] = {}
    pieces: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in state.items():
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        if match := re.fullmatch(r"(.*)\.attention\.attention\.(query|key|value)\.(weight|bias)", key):
            pieces[f"{match[1]}.attn.qkv.{match[3]}"][match[2]] = value
        elif key != "embeddings.mask_token":
            renamed[key] = value
    for key, qkv in pieces.items():
        if len(qkv) == 3:  # otherwise it is reported as missing
            renamed[key] = torch.cat([qkv["query"], qkv["key"], qkv["value"]])
    if "reg_token" in renamed:  # registers have no position; timm's table has a row for each
        table = renamed["pos_embed"]
        renamed["pos_embed"] = torch.cat([table[:, :1], torch.zeros_like(renamed["reg_token"]), table[:, 1:]], dim=1)
    return renamed


def pin(repo: str) -> str:
    """A Hub id with our pinned revision, if it names none and we have one."""
    return f"{repo}@{REVISIONS[repo]}" if repo in REVISIONS else repo


def fetch(name: str, filename: str) -> Path:
    """A file of a Hub repository (`user/repo[@revision]`) or of a local copy of one."""
    if Path(name).is_dir():
        return Path(name) / filename
    repo, _, revision = pin(name).partition("@")
    return Path(hf_hub_download(repo, filename, revision=revision or None))


def read_architecture(name: str) -> dict[str, Any]:
    """The constructor arguments that a DINOv2 repository's config.json stands for."""
    config = json.loads(fetch(name, "config.json").read_bytes())
    if config.get("model_type") not in ("dinov2", "dinov2_with_registers"):
        raise XtraError(f"{name} is neither a timm model nor a DINOv2 repository, by its config.json.")
    dim, registers = config["hidden_size"], config.get("num_register_tokens", 0)
    args = {
        "embed_dim": dim,
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "patch_size": config["patch_size"],
        "mlp_ratio": config["mlp_ratio"],
        "norm_eps": config["layer_norm_eps"],
        "init_values": 1.0,
        "pos_embed_grid": config["image_size"] // config["patch_size"],
        "reg_tokens": registers,
        "pos_embed_antialias": config["model_type"] == "dinov2_with_registers",
    }
    if config.get("use_swiglu_ffn"):
        gate = (int(int(dim * config["mlp_ratio"]) * 2 / 3) + 7) // 8 * 8
        args |= {"mlp_layer": "swiglu_packed", "act_layer": "silu", "mlp_ratio": (2 * gate + 0.5) / dim}
    return args
