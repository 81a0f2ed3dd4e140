"""The names and the commands that the docs show exist."""

import importlib
import re
import shlex

import pytest
from helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "MODEL_CARD.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)


def shown_names():
    """From the imports in examples, and from the table of the public interface."""
    pairs = re.findall(r"^from (xtra_timm\S*) import (.+)$", TEXT, re.MULTILINE)
    pairs += re.findall(r"^\| `(xtra_timm[\w.]*)` \| (.+) \|$", TEXT, re.MULTILINE)
    return sorted({(module, name) for module, names in pairs for name in re.findall(r"[\w.]+", names)})


def test_the_names_that_the_docs_show():
    assert len(shown_names()) > 30
    for module, name in shown_names():
        found = importlib.import_module(module)
        for step in name.split("."):
            found = getattr(found, step)


@pytest.mark.parametrize("command", sorted(set(re.findall(r"^xtra ((?:vct|finetune) [a-z]+|[a-z]+)", TEXT, re.M))))
def test_the_flags_that_the_docs_show(xtra, command):
    lines = [line for line in re.findall(rf"^xtra {command}\b[^#\n]*", TEXT, re.MULTILINE) if ".py" not in line]
    offered = xtra(*shlex.split(command + " parts" * (command == "eval")), "--help").out
    assert set(re.findall(r"--[a-z-]+", " ".join(lines))) <= set(re.findall(r"--[a-z-]+", offered))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], anchor


def test_the_tutorials_work_as_typed(xtra, tmp_path, monkeypatch):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / "start.md").read_text(encoding="utf-8")
    assert len(programs := re.findall(r"```python\n(.*?)```", text, re.DOTALL)) == 3
    for program in programs:
        exec(program, {})
    xtra(*re.findall(r"^xtra (parts docs.*)", text, re.MULTILINE)[0].split())
    assert {"index.html", "objects.csv", "cat.labels.png"} <= {path.name for path in (tmp_path / "out").iterdir()}
