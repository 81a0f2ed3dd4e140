"""Semantic segmentation with UPerNet."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms import ColorJitter

from ..annotations.sample import AnnotatedSet
from ..annotations.shapes import IGNORE
from ..data.training_sets import SkippingDataset
from ..errors import require
from ..io.pictures import load_picture
from ..io.preprocess import Preprocess
from ..io.progress import progress
from ..metrics.clustering import class_ious, contingency
from ..models.xtra_vit import XtraVisionTransformer
from ..parts.grids import enlarged_argmax
from ..training.base import ModuleTask, ViTContainer
from .pooling import PortablePool
from .pyramid import FeaturePyramid


class Segmenter(ViTContainer):
    """Normalised pictures `[B, 3, H, W]` to logits `[B, classes, H / 4, W / 4]`."""

    def __init__(self, vit: XtraVisionTransformer, class_names: list[str], channels: int, size: int) -> None:
        super().__init__()
        upernet = require("segmentation_models_pytorch.decoders.upernet.decoder", "downstream")
        self.class_names, self.preprocess = class_names, Preprocess.for_model(vit, size)
        self.pyramid = FeaturePyramid(vit, channels)
        self.decoder = upernet.UPerNetDecoder([0, 0, *[channels] * 4], decoder_channels=channels)
        for name, module in list(self.decoder.named_modules()):
            if isinstance(module, nn.AdaptiveAvgPool2d) and isinstance(module.output_size, int):
                self.decoder.set_submodule(name, PortablePool(module.output_size))
        self.head = nn.Conv2d(channels, len(class_names), 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.decoder([None, None, *self.pyramid(x).values()]))  # it skips strides 1 and 2

    @torch.no_grad()
    def predict(self, picture: Image.Image) -> np.ndarray:
        """Each pixel's class `[H, W]`, for an RGB picture."""
        logits = self(self.preprocess.whole(picture)[None].to(self.head.weight))
        return enlarged_argmax(logits[0].float(), picture.height, picture.width).numpy()


class SegmentationCrops(SkippingDataset):
    """Randomly scaled, cropped, mirrored and recoloured squares, with their masks."""

    def __init__(self, data: AnnotatedSet, preprocess: Preprocess) -> None:
        super().__init__(len(data.train))
        self.data, self.preprocess, self.jitter = data, preprocess, ColorJitter(0.25, 0.25, 0.25, 0.03)

    def read(self, index: int) -> tuple[Tensor, Tensor]:
        sample, size = self.data.train[index], self.preprocess.size
        loaded = sample.load()
        assert loaded.mask is not None
        zoom, x, y, mirror = torch.rand(4).tolist()
        side = min(loaded.picture.size) / (0.75 + 0.75 * zoom)  # of the square, in the picture's pixels
        width, height = (min(side, length) for length in loaded.picture.size)
        left, top = x * (loaded.picture.width - width), y * (loaded.picture.height - height)
        box, shape = (
            (left, top, left + width, top + height),
            tuple(max(1, round(v * size / side)) for v in (width, height)),
        )
        picture = loaded.picture.resize((shape[0], shape[1]), Image.Resampling.BICUBIC, box=box)
        mask = Image.fromarray(loaded.mask).resize(picture.size, Image.Resampling.NEAREST, box)
        padding = (0, size - picture.width, 0, size - picture.height)
        pixels = F.pad(self.preprocess.normalize(self.jitter(picture)), padding)
        labels = F.pad(torch.from_numpy(np.array(mask)).long(), padding, value=IGNORE)
        return (pixels.flip(-1), labels.flip(-1)) if mirror < 0.5 else (pixels, labels)


class SegmentationTask(ModuleTask):
    def forward(self, input: Tensor, target: Tensor) -> dict[str, Tensor]:
        logits = F.interpolate(self.trainable_module(input).float(), target.shape[1:], mode="bilinear")
        total = F.cross_entropy(logits, target, ignore_index=IGNORE, reduction="sum")
        return {"loss": total / (target != IGNORE).sum().clamp(min=1)}  # a batch may have no labelled pixel


def score_segmenter(model: Segmenter, data: AnnotatedSet) -> dict[str, Any]:
    """IoU x 100 on whole validation pictures, in their own pixels, from one confusion matrix."""
    confusion = np.zeros((len(model.class_names),) * 2)
    for sample in progress(data.test, "Validation"):
        confusion += contingency(sample.load_mask(), model.predict(load_picture(sample.path)), *confusion.shape)
    ious = class_ious(confusion, model.class_names, data.ignore_label)
    return {"miou": float(np.mean(list(ious.values()))), "iou": ious}
