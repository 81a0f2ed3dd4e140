"""Training the factor vectors under Eq. 3 and Eq. 4, with the maps held fixed."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from ..._progress import progress
from ...data.pictures import load_picture
from ...data.preprocess import Preprocess
from ...errors import XtraError
from ...losses import factor_loss, volume_loss
from ...models.xtra_vit import XtraVisionTransformer
from .settings import FitSettings


@torch.enable_grad()
def fit_tokens(model: XtraVisionTransformer, paths: Sequence[Path], size: int, settings: FitSettings) -> None:
    preprocess = Preprocess.for_model(model, size)
    pixels = torch.stack([preprocess.centre(load_picture(path)) for path in paths])
    parameters = list(model.readout.parameters())
    if model.hierarchical:  # the tokens and the stages make the maps, so the blocks need to run only once
        with torch.no_grad():
            grids, streams = map(
                torch.cat, zip(*(model.forward_context(x[None].to(model.factor_token)) for x in pixels))
            )
    else:
        parameters = [model.factor_token, *model.aggregations.parameters(), *parameters]
        model.aggregations.train()

    def outputs(batch: list[int]) -> tuple[Tensor, Tensor, Tensor]:
        if not model.hierarchical:
            out = model.forward_factors(pixels[batch].to(model.factor_token))
            return out.patches, out.factors, out.maps.detach()
        tree, patches = model.tree_from(grids[batch], streams[batch]), grids[batch].flatten(1, 2)
        return patches, model.factors_at(tree, -1, patches), tree.maps[-1]

    optimizer = torch.optim.Adam([parameter.requires_grad_(True) for parameter in parameters], settings.token_lr)
    order: list[int] = []
    for step in progress(range(settings.token_steps), "Factor tokens"):
        if len(order) < settings.token_batch_size:
            order = torch.randperm(len(paths)).tolist()
        patches, factors, maps = outputs(order[: settings.token_batch_size])
        del order[: settings.token_batch_size]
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
