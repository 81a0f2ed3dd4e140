"""A model folder's README.md."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm
import yaml

from .._version import __version__
from ..models.loading import is_registered
from .families import Profile

ENDING = "The terms of the training pictures, and of any weights that training started from, apply to these weights."
_CARD = """\
---
{metadata}---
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

{ending}
"""


def _base_model(provenance: Mapping[str, Any]) -> str | None:
    """The Hub repository that the weights came from, if they did."""
    origin = next((str(provenance[key]) for key in ("copy_of", "backbone", "started_from") if key in provenance), "")
    if origin and is_registered(origin):
        origin = getattr(timm.get_pretrained_cfg(origin), "hf_hub_id", None) or ""
    repository = origin.removeprefix("hf-hub:").partition("@")[0]
    is_local = ":" in repository or repository.startswith((".", "/")) or Path(repository).exists()
    return repository if repository.count("/") == 1 and not is_local else None


def write_card(path: Path, model: Any, profile: Profile, name: str, source: str, provenance: Mapping[str, Any]) -> None:
    """`name` is the card's title, and `source` what its example gives to `timm.create_model`."""
    metadata = {
        "library_name": "timm",
        "pipeline_tag": "image-classification" if model.num_classes else "image-feature-extraction",
        "license": model.pretrained_cfg.get("license") or "unknown",
        "base_model": _base_model(provenance),
        "tags": ["timm", "xtra-timm", profile.topic],
    }
    facts = {"architecture": model.pretrained_cfg["architecture"], "classes": model.num_classes, **provenance}
    text = _CARD.format(
        metadata=yaml.safe_dump({key: value for key, value in metadata.items() if value}, sort_keys=False),
        name=name,
        summary=profile.summary,
        version=__version__,
        facts="\n".join(f"- **{key.replace('_', ' ').capitalize()}:** {value}" for key, value in facts.items()),
        source=source,
        example=profile.example,
        ending=ENDING,
    )
    path.write_text(text, encoding="utf-8", errors="backslashreplace")
