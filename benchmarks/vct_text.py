"""Editing `shapes` by text: how often the named hue becomes the colour, and how often the other factors stay."""

import itertools

import torch
from common import Results, arguments, xtra
from read_shapes import read_shapes
from torch import Tensor

from xtra_timm.models.loading import open_model
from xtra_timm.vct import described_tokens, encode_text
from xtra_timm.vct.data import Shapes

COLOURS = ("red", "yellow", "green", "cyan", "blue", "magenta")  # 60 degrees apart, so chance is 1 in 6
THINGS = ("floor", "wall", "object")
# The method was chosen on the first wording. The last is after the paper's.
WORDINGS = {"plain": "a {colour} {thing}", "make": "make the {thing} {colour}", "is": "The {thing} color is {colour}"}
PICTURES = 64


def factors_of(pixels: Tensor) -> Tensor:
    hues, layouts = read_shapes(pixels)
    return torch.cat([(10 * hues).round().long() % 10, layouts], dim=1)


def score_edits(edited: Tensor, true: Tensor, decoded: Tensor, thing: int, colour: int) -> dict[str, Tensor]:
    """`true` are the sources' factors, and `decoded` those of their pictures when decoded with no edit."""
    others = [index for index in range(6) if index != thing]
    becomes = (6 * read_shapes(edited)[0][:, thing]).round() % 6 == colour
    factors = factors_of(edited)
    stays = (factors == true)[:, others]
    return {
        "becomes": becomes,
        "hues_stay": stays[:, :2],
        "becomes_and_hues_stay": becomes & stays[:, :2].all(dim=1),
        "layout_stays": stays[:, 2:],
        "layout_stays_as_decoded": (factors == decoded)[:, 3:],
    }


@torch.no_grad()
def measure(run: object, results: Results) -> None:
    model, held_out = open_model(run).as_vct(), Shapes(32, held_out=True)
    batch = held_out.read(held_out.choose(PICTURES, seed=1))
    true, sources = torch.from_numpy(batch.factors), model.encode(batch.pixels)
    decoded = factors_of(model.decode(sources))
    unedited = {"source": factors_of(batch.pixels), "decoded": decoded}
    results["unedited"] = {name: (read == true).float().mean(dim=0).tolist() for name, read in unedited.items()}
    cases = list(itertools.product(WORDINGS, THINGS, COLOURS))
    texts = {(name, thing, colour): WORDINGS[name].format(colour=colour, thing=thing) for name, thing, colour in cases}
    slots = dict(zip(cases, described_tokens(model, list(texts.values()))))
    for name, thing in itertools.product(WORDINGS, THINGS):
        chosen = [(name, thing, colour) for colour in COLOURS]
        edits = [model.swap(sources, encode_text(model, texts[case]), slots[case]) for case in chosen]
        rows = [score_edits(edited, true, decoded, THINGS.index(thing), colour) for colour, edited in enumerate(edits)]
        means = {key: float(torch.stack([row[key] for row in rows]).float().mean()) for key in rows[0]}
        results[f"{name}-{thing}"] = means | {"tokens": [slots[case] for case in chosen]}


if __name__ == "__main__":
    args = arguments(__doc__, data=False).parse_args()
    run = args.cache / "vct" / "text"
    results = Results("vct_text", args.fresh)
    xtra("vct", "train", "shapes", "-o", run, "--config", "vct_text_cpu", "--overwrite" if args.fresh else "--resume")
    if results.lacks(f"{list(WORDINGS)[-1]}-{THINGS[-1]}"):
        measure(run, results)
