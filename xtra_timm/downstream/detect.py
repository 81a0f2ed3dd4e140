"""Instance detection and segmentation with torchvision's Mask R-CNN."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import masks_to_boxes

from ..annotations.annotated import align_mask, turn_points
from ..annotations.coco import CocoFile, CocoImage
from ..annotations.coco_shapes import decode_mask
from ..data.training_sets import SkippingDataset
from ..errors import require
from ..io.pictures import load_oriented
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


def _upright_instances(image: CocoImage) -> tuple[Image.Image, list[dict[str, Any]]]:
    """The upright picture, and its annotations with an upright "mask" `[H, W]` and "box" (two corners)."""
    picture, orientation = load_oriented(image.path)
    if image.upright:
        orientation = 1
    instances = []
    for annotation in image.annotations:
        mask = align_mask(decode_mask(annotation, image.record), picture, orientation, image.path)
        if annotation["bbox"]:
            x, y, width, height = annotation["bbox"]
            box = np.sort(turn_points(np.array([[x, y], [x + width, y + height]]), orientation, picture.size), axis=0)
        else:
            box = masks_to_boxes(torch.from_numpy(mask)[None]).numpy() if mask.any() else np.zeros(4)
        instances.append(annotation | {"mask": mask, "box": box.ravel().tolist()})
    return picture, instances


class Instances(SkippingDataset):
    """Randomly mirrored pictures, with targets as torchvision takes them. Crowds are left out."""

    def __init__(self, coco: CocoFile, category_ids: Sequence[int | str]) -> None:
        super().__init__(len(coco.images))
        self.images, self.labels = coco.images, {category: i + 1 for i, category in enumerate(category_ids)}

    def read(self, index: int) -> tuple[Tensor, dict[str, Tensor]]:
        picture, instances = _upright_instances(self.images[index])
        kept = [
            a for a in instances if not a.get("iscrowd") and a["box"][2] > a["box"][0] and a["box"][3] > a["box"][1]
        ]
        pixels, boxes = to_tensor(picture), torch.tensor([a["box"] for a in kept]).float().reshape(-1, 4)
        masks = torch.from_numpy(
            np.array([a["mask"] for a in kept], np.uint8).reshape(-1, picture.height, picture.width)
        )
        if torch.rand(1) < 0.5:
            pixels, masks = pixels.flip(-1), masks.flip(-1)
            boxes[:, [0, 2]] = picture.width - boxes[:, [2, 0]]
        labels = torch.tensor([self.labels[a["category_id"]] for a in kept], dtype=torch.long)
        return pixels, {"boxes": boxes, "labels": labels, "masks": masks}


def collate_lists(batch: list[tuple[Any, Any]]) -> tuple[list[Any], list[Any]]:
    return [image for image, _ in batch], [target for _, target in batch]


class DetectionTask(ModuleTask):
    def forward(self, input: list[Tensor], target: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        terms = self.trainable_module(input, target)
        return {"loss": sum(terms.values())} | terms


def with_ids_of(train: CocoFile, test: CocoFile) -> CocoFile:
    """The test split under the training split's category ids. They are matched by name, as ids may differ."""
    ids: dict[str, int | str] = {name: f"unseen {name}" for name in test.categories.values()}
    ids |= {name: key for key, name in train.categories.items()}
    # Two categories of one name are told apart only by their ids.
    new_ids = {key: key if train.categories.get(key) == name else ids[name] for key, name in test.categories.items()}
    images = [
        image._replace(annotations=[a | {"category_id": new_ids[a["category_id"]]} for a in image.annotations])
        for image in test.images
    ]
    return CocoFile(images, {new_ids[key]: name for key, name in test.categories.items()})


def score_detector(model: Detector, coco: CocoFile, category_ids: Sequence[int | str]) -> dict[str, float]:
    """COCO's AP x 100 for boxes and masks, with truth and predictions both in the upright pictures."""
    codec, api, scoring = (require(f"pycocotools.{name}", "downstream") for name in ("mask", "coco", "cocoeval"))

    # pycocotools sorts the ids, so they cannot be a mixture of numbers and text.
    numbers = {key: number for number, key in enumerate(dict.fromkeys([*category_ids, *coco.categories]))}

    def entry(image: int, category: int | str, box: list[float], mask: np.ndarray) -> dict[str, Any]:
        return {
            "image_id": image,
            "category_id": numbers[category],
            "bbox": [box[0], box[1], box[2] - box[0], box[3] - box[1]],
            "segmentation": codec.encode(np.asfortranarray(mask, np.uint8)),
            "area": float(mask.sum()),
        }

    images, truth, found = [], [], []
    for i, image in enumerate(progress(coco.images, "Validation")):
        picture, instances = _upright_instances(image)
        images.append({"id": i, "width": picture.width, "height": picture.height})
        truth += [entry(i, a["category_id"], a["box"], a["mask"]) | {"iscrowd": a.get("iscrowd", 0)} for a in instances]
        out = model.predict(picture)
        for box, label, score, mask in zip(*(out[key] for key in ("boxes", "labels", "scores", "masks"))):
            found.append(
                entry(i, category_ids[label - 1], box.tolist(), (mask[0] > 0.5).numpy()) | {"score": float(score)}
            )

    def index(annotations: list[dict[str, Any]]) -> Any:
        dataset = api.COCO()
        numbered = [annotation | {"id": i + 1} for i, annotation in enumerate(annotations)]
        dataset.dataset = {
            "images": images,
            "categories": [{"id": numbers[key]} for key in coco.categories],
            "annotations": numbered,
        }
        dataset.createIndex()
        return dataset

    scores: dict[str, float] = {}
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints as it goes
        for name, kind in (("box", "bbox"), ("mask", "segm")):
            evaluation = scoring.COCOeval(index(truth), index(found), kind)
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
            scores |= {
                f"{name}_{key}": 100 * max(0.0, float(v)) for key, v in zip(("ap", "ap50", "ap75"), evaluation.stats)
            }
    return scores
