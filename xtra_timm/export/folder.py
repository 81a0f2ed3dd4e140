"""A standard timm folder: config.json, model.safetensors and a model card."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm.models
from safetensors import SafetensorError

from .._files import atomic_folder, check_destination
from .._version import __version__
from ..errors import XtraError, first_line
from ..models.loading import FOLDER_FORMAT
from .families import Profile, profile_of
from .onnx import write_onnx

MARKER = "model.safetensors"
FILES = (MARKER, "README.md", "model.onnx", "model.onnx.data", "config.json")

_CARD = """\
---
library_name: timm
pipeline_tag: {task}
tags:
- timm
- xtra-timm
- {topic}
---
# {name}

{summary}, made with xtra-timm {version}.

{facts}

## Use

```python
import timm
import xtra_timm  # registers the architecture

model = timm.create_model("{source}", pretrained=True).eval()
{example}
```

The terms of the training pictures, and of any weights that training started from, apply to these weights.
"""


def _card(model: Any, profile: Profile, name: str, source: str, provenance: Mapping[str, Any]) -> str:
    facts = {"architecture": model.pretrained_cfg["architecture"], "classes": model.num_classes, **provenance}
    return _CARD.format(
        task="image-classification" if model.num_classes else "image-feature-extraction",
        name=name,
        topic=profile.topic,
        summary=profile.summary,
        example=profile.example,
        version=__version__,
        facts="\n".join(f"- **{key.replace('_', ' ').capitalize()}:** {value}" for key, value in facts.items()),
        source=source,
    )


def save_model(
    model: Any,
    folder: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    provenance: Mapping[str, Any] | None = None,
    repo_id: str | None = None,
    onnx: bool = False,
) -> None:
    """Write a folder that `timm.create_model("local-dir:FOLDER", pretrained=True)` loads.

    Args:
        model: An XTRA or VCT model from `timm.create_model`, `fit` or `add_factor_tokens`.
        folder: It appears whole or not at all.
        overwrite: Replace a model that is already there.
        provenance: Facts for the model card and config.json.
        repo_id: The Hub name that the card's example should use.
        onnx: Also write model.onnx.
    """
    folder, provenance = Path(folder), dict(provenance or {})
    check_destination(folder, overwrite, MARKER)
    profile = profile_of(model)
    model = copy.copy(model)
    # The tag named the weights that this model started from.
    model.pretrained_cfg = {key: value for key, value in model.pretrained_cfg.items() if key != "tag"}
    stamp = {"xtra_timm": {"format": FOLDER_FORMAT, "version": __version__, "provenance": provenance}}
    name = folder.resolve().name
    with atomic_folder(folder, FILES) as partial:
        try:
            timm.models.save_for_hf(model, partial, model_config=stamp, safe_serialization=True)
        except SafetensorError as error:  # its word for a full disk
            raise XtraError(f"Cannot write {folder}: {first_line(error)}") from error
        if onnx:
            write_onnx(model, profile, partial / "model.onnx")
        card = _card(
            model, profile, repo_id or name, f"hf-hub:{repo_id}" if repo_id else f"local-dir:{name}", provenance
        )
        (partial / "README.md").write_text(card, encoding="utf-8", errors="backslashreplace")
        (partial / MARKER).chmod((partial / "README.md").stat().st_mode)  # safetensors makes its file private
