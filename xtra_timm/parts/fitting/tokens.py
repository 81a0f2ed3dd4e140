"""Training the factor stream under Eq. 3 and Eq. 4, with the maps held fixed."""

from collections.abc import Sequence
from pathlib import Path

import torch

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
    parameters = [model.factor_token, *model.aggregations.parameters(), *model.readout.parameters()]
    optimizer = torch.optim.Adam([parameter.requires_grad_(True) for parameter in parameters], settings.token_lr)
    model.aggregations.train()
    order: list[int] = []
    for step in progress(range(settings.token_steps), "Factor tokens"):
        if len(order) < settings.token_batch_size:
            order = torch.randperm(len(paths)).tolist()
        out = model.forward_factors(pixels[order[: settings.token_batch_size]].to(model.factor_token))
        del order[: settings.token_batch_size]
        patches, factors, maps = out.patches, out.factors, out.maps.detach()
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
