"""Make a small project of `xtra label` with a release's own code, which must be first on the path.

PYTHONPATH=RELEASE python tests/released/make_project.py tests/released/9482157/project
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "support"))

from helpers import figure, save, tiny  # noqa: E402

from xtra_timm.app.session import open_session  # noqa: E402
from xtra_timm.export import save_model  # noqa: E402

NAMES = ("a.png", "b.png", "c.png", "day 2/a.png")

folder = Path(sys.argv[1])
folder.mkdir(parents=True)
os.chdir(folder)
for seed, name in enumerate(NAMES):
    save(figure(seed, (32, 24))[0], Path("photos", name))

with tempfile.TemporaryDirectory() as scratch:
    os.environ["XTRA_CACHE"] = scratch
    save_model(tiny(img_size=32, embed_dim=16), model := Path(scratch, "tiny"))
    session = open_session(Path("photos"), Path("own"), model=str(model), size=32, device="cpu")
    project = session.project
    for part in ("head", "Flügel", "body"):  # not in the model's order, and one of them is never marked
        project.name_part(part)
    project.add_mark(0, "head", [[0.5, 0.25]])
    project.add_mark(0, "body", [[0.4, 0.7], [0.6, 0.7]])
    project.add_mark(0, "background", [[0.05, 0.9]])
    project.accept(1, [("head", np.array([[0.25, 0.1], [0.75, 0.1], [0.75, 0.5], [0.25, 0.5]]))])
    project.set_empty(2)
    project.add_mark(3, "body", [[0.5, 0.7]])
    session.save()
    assert session.saving["state"] == "saved", session.saving
