"""What the builders share: their arguments, and writing a weight file with its entry in the manifest."""

import argparse
import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch

from xtra_timm.io.pictures import content_hash

FOLDER = Path(__file__).parent


def arguments(doc: str | None) -> dict[str, Any]:
    """Those of a command that builds one size's file from photos."""
    parser = argparse.ArgumentParser(description=doc)
    parser.add_argument("size", choices=("small", "base"))
    parser.add_argument("photos", type=Path)
    parser.add_argument("--cache", type=Path)
    return vars(parser.parse_args())


def photo_facts(pictures: list[Path]) -> dict[str, Any]:
    return {
        "count": len(pictures),
        "sha256_of_hashes": hashlib.sha256("".join(map(content_hash, pictures)).encode()).hexdigest(),
        "sources": "ImageNet (Deng et al.) and PASCAL VOC (Everingham et al.), without labels",
    }


def store(filename: str, state: dict[str, torch.Tensor], models: list[str], provenance: dict[str, Any]) -> None:
    content = safetensors.torch.save({key: value.half().contiguous() for key, value in state.items()})
    (FOLDER / filename).write_bytes(content)
    manifest = json.loads((FOLDER / "manifest.json").read_text())
    entry = {"models": models, "sha256": hashlib.sha256(content).hexdigest(), **provenance}
    manifest["format"] = 2
    manifest["files"][filename] = entry | {"torch": torch.__version__, "timm": timm.__version__}
    (FOLDER / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
