"""Instance detection and segmentation with torchvision's Mask R-CNN."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from pycocotools import coco, cocoeval
from pycocotools import mask as codec
from torch import Tensor
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor

from ..annotations.sample import Sample
from ..data.training_sets import SkippingDataset
from ..io.pictures import load_picture
from ..io.preprocess import Preprocess, to_tensor
from ..io.progress import progress
from ..models.xtra_vit import XtraVisionTransformer
from ..training.base import ModuleTask, ViTContainer
from .pyramid import FeaturePyramid


class Detector(ViTContainer):
    """Called as torchvision's Mask R-CNN is. Label i stands for `class_names[i]`, and 0 is the background."""

    def __init__(
        self, vit: XtraVisionTransformer, class_names: list[str], channels: int, size: int, proposals: int
    ) -> None:
        super().__init__()
        self.class_names, preprocess = class_names, Preprocess.for_model(vit, size)
        anchors = tuple((side, round(side * 1.4), side * 2) for side in (24, 56, 128, 256))
        self.rcnn = MaskRCNN(
            FeaturePyramid(vit, channels),
            min_size=size,
            max_size=size,  # so the long side is `size`
            image_mean=preprocess.mean,
            image_std=preprocess.std,
            rpn_anchor_generator=AnchorGenerator(anchors, ((0.5, 1.0, 2.0),) * len(anchors)),
            rpn_post_nms_top_n_train=4 * proposals,
            rpn_post_nms_top_n_test=2 * proposals,
            box_batch_size_per_image=proposals,
            num_classes=len(class_names),
            mask_head=MaskRCNNHeads(channels, (channels,) * 4, 1),
        )
        self.rcnn.roi_heads.mask_predictor = MaskRCNNPredictor(channels, channels, len(class_names))

    def forward(self, images: list[Tensor], targets: list[dict[str, Tensor]] | None = None) -> Any:
        return self.rcnn(images, targets)

    @torch.no_grad()
    def predict(self, picture: Image.Image) -> dict[str, Tensor]:
        """The "boxes", "labels", "scores" and "masks" of an RGB picture."""
        return {key: value.cpu() for key, value in self([to_tensor(picture).to(next(self.parameters()))])[0].items()}


class Instances(SkippingDataset):
    """Randomly mirrored pictures, with targets as torchvision takes them. Crowds are left out."""

    def __init__(self, samples: Sequence[Sample], class_names: Sequence[str]) -> None:
        super().__init__(len(samples))
        self.samples, self.class_names = samples, class_names

    def read(self, index: int) -> tuple[Tensor, dict[str, Tensor]]:
        picture, instances = load_picture(self.samples[index].path), self.samples[index].instances()
        kept = [one for one in instances if not one.crowd and one.box[2] > one.box[0] and one.box[3] > one.box[1]]
        pixels, boxes = to_tensor(picture), torch.tensor([one.box for one in kept]).float().reshape(-1, 4)
        masks = torch.from_numpy(np.array([one.mask for one in kept], np.uint8).reshape(-1, *pixels.shape[1:]))
        if torch.rand(1) < 0.5:
            pixels, masks = pixels.flip(-1), masks.flip(-1)
            boxes[:, [0, 2]] = picture.width - boxes[:, [2, 0]]
        labels = torch.tensor([self.class_names.index(one.name) for one in kept], dtype=torch.long)
        return pixels, {"boxes": boxes, "labels": labels, "masks": masks}


def collate_lists(batch: list[tuple[Any, Any]]) -> tuple[list[Any], list[Any]]:
    return [image for image, _ in batch], [target for _, target in batch]


class DetectionTask(ModuleTask):
    def forward(self, input: list[Tensor], target: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        terms = self.trainable_module(input, target)
        return {"loss": sum(terms.values())} | terms


def score_detector(model: Detector, samples: Sequence[Sample], class_names: Sequence[str]) -> dict[str, float]:
    """COCO's AP x 100 for boxes and masks, with truth and predictions both in the upright pictures."""

    def entry(image: int, label: int, box: Sequence[float], mask: np.ndarray) -> dict[str, Any]:
        return {
            "image_id": image,
            "category_id": label,
            "bbox": [box[0], box[1], box[2] - box[0], box[3] - box[1]],
            "segmentation": codec.encode(np.asfortranarray(mask, np.uint8)),
            "area": float(mask.sum()),
        }

    images, truth, found = [], [], []
    for i, sample in enumerate(progress(samples, "Validation")):
        picture = load_picture(sample.path)
        images.append({"id": i, "width": picture.width, "height": picture.height})
        for one in sample.instances():
            truth.append(entry(i, class_names.index(one.name), one.box, one.mask) | {"iscrowd": int(one.crowd)})
        out = model.predict(picture)
        for box, label, score, mask in zip(*(out[key] for key in ("boxes", "labels", "scores", "masks"))):
            found.append(entry(i, int(label), box.tolist(), (mask[0] > 0.5).numpy()) | {"score": float(score)})

    def index(annotations: list[dict[str, Any]]) -> Any:
        dataset = coco.COCO()
        numbered = [annotation | {"id": i + 1} for i, annotation in enumerate(annotations)]
        dataset.dataset = {
            "images": images,
            "categories": [{"id": label} for label in range(1, len(class_names))],
            "annotations": numbered,
        }
        dataset.createIndex()
        return dataset

    scores: dict[str, float] = {}
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints as it goes
        for name, kind in (("box", "bbox"), ("mask", "segm")):
            evaluation = cocoeval.COCOeval(index(truth), index(found), kind)
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
            scores |= {
                f"{name}_{key}": 100 * max(0.0, float(v)) for key, v in zip(("ap", "ap50", "ap75"), evaluation.stats)
            }
    return scores
