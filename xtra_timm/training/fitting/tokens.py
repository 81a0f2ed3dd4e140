"""Training the factor stream under Eq. 3 and Eq. 4, with the maps held fixed.

In a one-way model the backbone's keys and values do not depend on the factors. They are computed once, and a step then
runs only the few factor tokens through the blocks.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from ..._progress import progress
from ...data.preprocess import Preprocess
from ...errors import XtraError
from ...evaluation.cache import Entry, FeatureCache
from ...losses import factor_loss, volume_loss
from ...models.xtra_vit import XtraVisionTransformer
from .settings import FitSettings


def record_context(model: XtraVisionTransformer, x: Tensor) -> tuple[Tensor, Tensor]:
    """Every block's keys and values `[B, depth, 2, heads, N, head_dim]`, and the final patches `[B, h, w, D]`."""
    projections: list[Tensor] = []
    hooks = [block.attn.qkv.register_forward_hook(lambda _, __, y: projections.append(y)) for block in model.blocks]
    try:
        patches = model.forward_patches(x)[1]
    finally:
        for hook in hooks:
            hook.remove()
    context = []
    for block, projection in zip(model.blocks, projections):
        _, keys, values = block.attn.split_heads(projection)
        context.append(torch.stack([keys, values], dim=1))
    return torch.stack(context, dim=1), patches


def run_stream(model: XtraVisionTransformer, context: Tensor) -> Tensor:
    """The end of the factor stream `[B, K, D]`, as `forward_factors` computes it."""
    stream = model.factor_token.expand(len(context), -1, -1)
    stages = dict(zip(model.stage_blocks, model.aggregations))
    for i, block in enumerate(model.blocks):
        stream = block.read(stream, *context[:, i].to(stream).unbind(dim=1))
        if i + 1 in stages:
            stream = stages[i + 1](stream).tokens
    return stream


@torch.enable_grad()
def fit_tokens(
    model: XtraVisionTransformer, folder: Path, paths: Sequence[Path], size: int, settings: FitSettings
) -> None:
    preprocess = Preprocess.for_model(model, size)

    def compute(picture: Image.Image) -> Entry:
        context, patches = record_context(model, preprocess.centre(picture)[None].to(model.factor_token))
        return {"context": context[0].half(), "patches": patches[0].half()}

    cache = FeatureCache(folder, "context", model, preprocess, compute)
    parameters = [model.factor_token, *model.aggregations.parameters(), *model.readout.parameters()]
    optimizer = torch.optim.Adam([parameter.requires_grad_(True) for parameter in parameters], settings.token_lr)
    model.aggregations.train()
    order: list[int] = []
    for step in progress(range(settings.token_steps), "Factor tokens"):
        if len(order) < settings.token_batch_size:
            order = torch.randperm(len(paths)).tolist()
        entries = [cache[paths[i]] for i in order[: settings.token_batch_size]]
        del order[: settings.token_batch_size]
        grid = torch.stack([entry["patches"] for entry in entries]).to(model.factor_token)
        patches, maps = grid.flatten(1, 2), model.mixing(grid)
        stream = run_stream(model, torch.stack([entry["context"] for entry in entries]))
        factors = model.readout(stream, patches, maps)
        loss = settings.factor_weight * factor_loss(patches, factors, maps)
        loss = loss + settings.volume_weight * volume_loss(factors, settings.volume_form)
        if not loss.isfinite():
            raise XtraError(f"The loss became {float(loss)} at step {step} of the factor tokens. Lower token_lr.")
        optimizer.param_groups[0]["lr"] = settings.token_lr * min((step + 1) / 5, 1 - step / settings.token_steps)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
    model.eval()
