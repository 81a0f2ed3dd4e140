"""A model folder's README.md."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm
import yaml

from .._version import __version__
from ..models.loading import is_registered
from .families import Profile

# Those of timm's licences that the Hub knows. It refuses a card with any other, unless that goes by `license_name`.
HUB_LICENCES = frozenset(
    ("apache-2.0", "mit", "bsd-2-clause", "bsd-3-clause", "gpl-3.0", "agpl-3.0", "unknown", "other")
    + ("cc0-1.0", "cc-by-4.0", "cc-by-sa-4.0", "cc-by-nc-4.0", "cc-by-nc-sa-4.0", "cc-by-nc-nd-4.0")
)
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

The terms of the training pictures, and of any weights that training started from, apply to these weights.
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
    licence = model.pretrained_cfg.get("license") or "unknown"
    metadata = {
        "library_name": "timm",
        "pipeline_tag": "image-classification" if model.num_classes else "image-feature-extraction",
        "license": licence if licence in HUB_LICENCES else "other",
        "license_name": None if licence in HUB_LICENCES else re.sub(r"[^a-z0-9.]+", "-", licence.lower()),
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
    )
    path.write_text(text, encoding="utf-8", errors="backslashreplace")
