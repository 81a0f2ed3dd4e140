"""Rebuild a shipped factor file and its entry in the manifest.

python weights/build.py {small,base} PHOTOS [--cache DIR]
"""

import argparse
import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

import safetensors.torch
import timm
from manifest import store

from xtra_timm.data.discovery import pictures_in
from xtra_timm.data.pictures import content_hash
from xtra_timm.export import save_model
from xtra_timm.models import dinov2
from xtra_timm.models.loading import open_model
from xtra_timm.models.pretrained import adapt_patch_size
from xtra_timm.models.xtra_vit import is_factor_key

TAG = "dinov2_v1"
FIT_FLAGS = ["--size", "224", "--max-pictures", "1200", "--seed", "0", "--device", "cpu"]


def build(size: str, photos: Path, cache: Path | None) -> None:
    backbone = f"facebook/dinov2-{size}"
    with tempfile.TemporaryDirectory() as scratch:
        # `xtra fit` replaces every factor weight, so the start needs none.
        start = timm.create_model(f"xtra_vit_{size}_patch16")
        state = adapt_patch_size(open_model(backbone).model.state_dict(), start)
        start.load_state_dict({key: value for key, value in state.items() if not is_factor_key(key)}, strict=False)
        save_model(start, Path(scratch, "start"))
        command = [sys.executable, "-m", "xtra_timm", "fit", str(photos), "-o", f"{scratch}/fitted", *FIT_FLAGS]
        command += ["--model", f"local-dir:{scratch}/start", *(["--cache", str(cache)] if cache else [])]
        subprocess.run(command, check=True)
        fitted = safetensors.torch.load_file(Path(scratch, "fitted", "model.safetensors"))
    pictures = pictures_in(photos)
    provenance = {
        "backbone": dinov2.pin(backbone),
        "command": f"python weights/build.py {size} PHOTOS",
        "fit_flags": " ".join(FIT_FLAGS),
        "photos": {
            "count": len(pictures),
            "sha256_of_hashes": hashlib.sha256("".join(map(content_hash, pictures)).encode()).hexdigest(),
            "sources": "ImageNet (Deng et al.) and PASCAL VOC (Everingham et al.), without labels",
        },
    }
    factors = {key: value for key, value in fitted.items() if is_factor_key(key)}
    models = [f"xtra_vit_{size}_patch{patch}.{TAG}" for patch in (16, 14)]
    store(f"xtra_vit_{size}.{TAG}.safetensors", factors, models, provenance)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=("small", "base"))
    parser.add_argument("photos", type=Path)
    parser.add_argument("--cache", type=Path)
    build(**vars(parser.parse_args()))
