"""What becomes of a release's run of `xtra pretrain`, in the folder pretrain/."""

from pathlib import Path

import torch
import yaml

from xtra_timm.models.fingerprint import backbone_state
from xtra_timm.models.loading import open_model


def goes_on_in_a_new_run(xtra, refused, pictures):
    """By following the refusal's own advice. With a rate of nearly 0, the new run must have the stored backbone."""
    before = {path: path.read_bytes() for path in Path("pretrain").rglob("*") if path.is_file()}
    message = refused("pretrain", pictures, "-o", "pretrain", "--config", "pretrain.yaml", "--resume", "--epochs", 3)
    assert "start a new run with --init pretrained --model pretrain" in message
    recipe = yaml.safe_load(Path("pretrain.yaml").read_text()) | {"lr": 1e-12, "min_lr": 0, "epochs": 1}
    Path("further.yaml").write_text(yaml.safe_dump(recipe))
    xtra(
        "pretrain", pictures, "-o", "further", "--config", "further.yaml", "--init", "pretrained", "--model", "pretrain"
    )
    torch.testing.assert_close(*(backbone_state(open_model(run).model) for run in ("further", "pretrain")))
    assert all(path.read_bytes() == content for path, content in before.items())
