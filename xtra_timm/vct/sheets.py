"""Sheets that show what VCT's concepts hold, after the paper's Figs. 1 to 3 and C.2."""

import textwrap

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ..parts.colours import PALETTE
from . import scenes
from .model import VctModel

CELL, MAX_CELL, GAP, MARGIN = 64, 512, 2, 84
MEANINGFUL = 0.01  # of the largest. B.1's absolute 0.1 would depend on the tokens' scale, which no loss fixes
Rows = list[tuple[str, Tensor]]


def token_variances(concepts: Tensor) -> Tensor:
    """B.1: the norm `[M]` of each slot's variance over the pictures."""
    return concepts.float().var(dim=0).norm(dim=-1)


def meaningful_tokens(variances: Tensor) -> list[int]:
    return (variances >= MEANINGFUL * variances.max()).nonzero().flatten().tolist()


def _canvas(width: int, labels: list[str], step: int) -> Image.Image:
    canvas = Image.new("RGB", (MARGIN + width, step * len(labels)), "white")
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(13)
    for row, label in enumerate(labels):
        draw.text((6, (row + 0.5) * step - 8), label, "black", font)
    return canvas


def to_picture(pixels: Tensor) -> Image.Image:
    """From `[1 or 3, H, W]`, from -1 to 1."""
    values = ((pixels.float().clamp(-1, 1) + 1) * 127.5).round().byte()
    return Image.fromarray(values.expand(3, -1, -1).permute(1, 2, 0).cpu().numpy())


def sheet_of(rows: Rows) -> Image.Image:
    """Labelled rows of pictures `[B, 1 or 3, H, W]`, from -1 to 1. Small ones are enlarged, and large ones reduced."""
    height, width = rows[0][1].shape[-2:]
    longer = max(height, width)
    scale = min(max(1, CELL // longer), MAX_CELL / longer)
    height, width = (max(1, round(scale * side)) for side in (height, width))
    resampling = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS
    columns = max(len(pixels) for _, pixels in rows)
    canvas = _canvas((width + GAP) * columns, [label for label, _ in rows], height + GAP)
    for row, (_, pictures) in enumerate(rows):
        for column, pixels in enumerate(pictures):
            cell = to_picture(pixels).resize((width, height), resampling)
            canvas.paste(cell, (MARGIN + column * (width + GAP), row * (height + GAP)))
    return canvas


def captioned(pictures: Rows) -> Image.Image:
    """Square pictures `[3, H, W]` side by side, each above its caption."""
    side = max(3 * CELL, pictures[0][1].shape[-1])
    lines = [[part for line in text.split("\n") for part in textwrap.wrap(line, 26)] for text, _ in pictures]
    canvas = Image.new("RGB", (len(pictures) * (side + GAP), side + 12 + 18 * max(map(len, lines))), "white")
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(13)
    for column, (_, pixels) in enumerate(pictures):
        left = column * (side + GAP)
        canvas.paste(to_picture(pixels).resize((side, side), Image.Resampling.NEAREST), (left, 0))
        draw.text((left + 4, side + 6), "\n".join(lines[column]), "black", font)
    return canvas


def variance_chart(variances: Tensor) -> Image.Image:
    """Fig. 2. The meaningful tokens' bars are blue."""
    step, length, meaningful = 22, 320, meaningful_tokens(variances)
    canvas = _canvas(length + MARGIN, [f"token {slot}" for slot in range(len(variances))], step)
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(13)
    for slot, value in enumerate(variances.tolist()):
        end = MARGIN + length * value / max(float(variances.max()), 1e-30)
        draw.rectangle((MARGIN, slot * step + 3, end, slot * step + 19), "#3465a4" if slot in meaningful else "#999")
        draw.text((end + 6, slot * step + 3), f"{value:.3g}", "black", font)
    return canvas


def _interpolations(model: VctModel, source: Tensor, target: Tensor, slots: list[int], count: int) -> Rows:
    def walk(chosen: int | None) -> Tensor:
        return torch.cat([model.interpolate(source, target, w, chosen) for w in torch.linspace(0, 1, count).tolist()])

    return [("all", walk(None))] + [(f"token {slot}", walk(slot)) for slot in slots]


def _masks(model: VctModel, concepts: Tensor) -> Rows:
    pixels, masks = model.decode_layers(concepts)
    colours = torch.as_tensor(PALETTE[1:]).to(pixels) / 127.5 - 1
    segments = colours[masks.argmax(dim=1) % len(colours)].permute(0, 3, 1, 2)
    on_white = torch.lerp(torch.ones_like(pixels), pixels, masks[:, :, None])
    return [("segments", segments)] + [(f"token {slot}", layer) for slot, layer in enumerate(on_white.unbind(1))]


@torch.no_grad()
def draw_sheets(model: VctModel, pixels: Tensor, sample: Tensor, slots: list[int]) -> dict[str, Image.Image]:
    """Sheets by file name. The first half of `pixels` are sources and the rest targets; `sample` is many concepts."""
    sources, targets = pixels.chunk(2)
    source, target = model.encode(pixels).chunk(2)
    head = [("source", sources), ("decoded", model.decode(source))]
    sheets = {
        "swaps.png": [*head, ("target", targets)] + [(f"token {k}", model.swap(source, target, k)) for k in slots],
        "interpolations.png": _interpolations(model, source[:1], target[:1], slots, max(len(source), 3)),
    }
    if model.mask_decoder:
        background = scenes.background_token(model, sample[:64])
        alone = scenes.decompose(model, source, background).unbind(1)
        both = scenes.recombine(model, source, target, background)
        sheets["masks.png"] = head + _masks(model, source)
        sheets["scenes.png"] = head + [(f"only {k}", alone[k]) for k in slots]
        sheets["scenes.png"] += [("target", targets), ("recombined", both)]
    return {name: sheet_of(rows) for name, rows in sheets.items()}
