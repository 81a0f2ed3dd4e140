"""Training the factor vectors under Eq. 3 and Eq. 4, with the maps held fixed."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from ...errors import XtraError
from ...io.preprocess import Preprocess
from ...io.progress import progress
from ...losses import factor_loss, volume_loss
from ...models.features import Entry, FeatureCache, Store
from ...models.xtra_vit import XtraVisionTransformer
from .settings import FitSettings

Outputs = Callable[[list[int]], tuple[Tensor, Tensor, Tensor]]  # some pictures' patches, factors and maps


def _through_readout(
    model: XtraVisionTransformer, paths: Sequence[Path], preprocess: Preprocess, cache: Store
) -> Outputs:
    """The tokens and the stages make the maps, so only the read-out trains and the rest runs once."""

    def compute(picture: Image.Image) -> Entry:
        _, patches, stream = model.forward_backbone(preprocess.centre(picture)[None].to(model.factor_token))
        return {"patches": patches.half(), "stream": stream.half()}

    centres = FeatureCache(cache, "centres", model, preprocess, compute, also="factor_token")
    entries = [centres[path] for path in paths]
    grids, streams = (
        torch.cat([entry[key] for entry in entries]).to(model.factor_token) for key in ("patches", "stream")
    )
    with torch.no_grad():
        tree = model.tree_from(grids, streams)

    def outputs(batch: list[int]) -> tuple[Tensor, Tensor, Tensor]:
        patches, maps = grids[batch].flatten(1, 2), tree.maps[-1][batch]
        return patches, model.readout(tree.tokens[-1][batch], patches, maps), maps

    return outputs


@torch.enable_grad()
def fit_tokens(
    model: XtraVisionTransformer, paths: Sequence[Path], size: int, settings: FitSettings, cache: Store
) -> None:
    preprocess, parameters = Preprocess.for_model(model, size), list(model.readout.parameters())
    outputs = _through_readout(model, paths, preprocess, cache)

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
