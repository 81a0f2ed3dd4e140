"""What a one-way model makes of each photo, kept on disk for the models that learn from it."""

from pathlib import Path

from PIL import Image
from torch import Tensor

from xtra_timm import XtraVisionTransformer
from xtra_timm.io.preprocess import Preprocess
from xtra_timm.models.features import FeatureCache, cache_folder

SIZE = 224


def lesson_cache(teacher: XtraVisionTransformer, folder: Path | None) -> FeatureCache:
    """Entries hold "cls", "patches" and "stream", and the "hidden" sequence where the factor tokens enter."""
    preprocess = Preprocess.for_model(teacher, SIZE)

    def compute(picture: Image.Image) -> dict[str, Tensor]:
        seen = {}
        with teacher.blocks[teacher.stream_start].register_forward_pre_hook(lambda _, x: seen.update(hidden=x[0])):
            seen["cls"], seen["patches"], seen["stream"] = teacher.forward_backbone(preprocess.whole(picture)[None])
        return {name: value.half() for name, value in seen.items()}

    return FeatureCache(cache_folder(folder), f"lessons-{teacher.pretrained_cfg['tag']}", teacher, preprocess, compute)
