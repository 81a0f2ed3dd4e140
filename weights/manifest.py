"""Writing a weight file together with its entry in the manifest."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch

FOLDER = Path(__file__).parent


def store(filename: str, state: dict[str, torch.Tensor], models: list[str], provenance: dict[str, Any]) -> None:
    content = safetensors.torch.save({key: value.half() for key, value in state.items()})
    (FOLDER / filename).write_bytes(content)
    manifest = json.loads((FOLDER / "manifest.json").read_text())
    entry = {"models": models, "sha256": hashlib.sha256(content).hexdigest(), **provenance}
    manifest["files"][filename] = entry | {"torch": torch.__version__, "timm": timm.__version__}
    (FOLDER / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
