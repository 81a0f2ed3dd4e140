"""Other people's models, through transformers: a detector for the objects, and SAM 2 for the outlines."""

import threading
from typing import Any

import numpy as np
import torch
from PIL import Image
from skimage import measure

from ..errors import XtraError, first_line, require

OUTLINES = ("colour", "sam")
SAM = "facebook/sam2.1-hiera-tiny"
MIN_SCORE = 0.8  # of a detector's box
MAX_PROMPTS = 24  # an object's largest pieces
AGREES = 0.6  # the IoU with ours, above which SAM's mask is of the same thing


class BoxDetector:
    def __init__(self, name: str, device: torch.device) -> None:
        transformers = require("transformers", "objects")
        try:
            self.name, self.pipeline = name, transformers.pipeline("object-detection", model=name, device=device)
        except (OSError, ValueError) as error:
            raise XtraError(f"{name} is no file, and no detector of transformers: {first_line(error)}") from error

    def __call__(self, shrunk: Image.Image, size: tuple[int, int]) -> list[np.ndarray]:
        """Boxes in the pixels of a picture of this size, from a smaller copy of it. The surest come first."""
        found = sorted(self.pipeline(shrunk, threshold=MIN_SCORE), key=lambda each: -each["score"])
        corners = [np.reshape([each["box"][key] for key in ("xmin", "ymin", "xmax", "ymax")], (2, 2)) for each in found]
        boxes = [(each * np.divide(size, shrunk.size)).clip(0, size) for each in corners]
        return [box.ravel() for box in boxes if (box[1] - box[0] >= 2).all()]


class SamOutlines:
    """Asks SAM for each piece of each part by its box, and takes the answer where it is of the same thing."""

    def __init__(self, device: torch.device) -> None:
        transformers = require("transformers", "objects")
        try:
            self.processor = transformers.Sam2Processor.from_pretrained(SAM)
            self.model = transformers.Sam2Model.from_pretrained(SAM).to(device).eval()
        except OSError as error:
            raise XtraError(f"Cannot load {SAM}: {first_line(error)}") from error
        self.lock = threading.Lock()  # one pass takes a gigabyte

    def _answers(self, picture: Image.Image, masks: list[np.ndarray]) -> list[np.ndarray | None]:
        """For each of our masks, the most like it of SAM's three; or None if none agrees."""
        boxes = [list(Image.fromarray(mask).getbbox() or ()) for mask in masks]
        inputs: Any = self.processor(images=picture, input_boxes=[boxes], return_tensors="pt").to(self.model.device)
        with self.lock:
            candidates = self.model(**inputs, multimask_output=True).pred_masks[0].float().cpu().numpy()
        answers: list[np.ndarray | None] = []
        for mask, logits in zip(masks, candidates):
            ours, theirs = np.asarray(Image.fromarray(mask).resize(logits.shape[:0:-1])), logits > 0
            overlaps = (theirs & ours).sum(axis=(1, 2)) / (theirs | ours).sum(axis=(1, 2)).clip(1)
            best = Image.fromarray(logits[overlaps.argmax()]).resize(picture.size, Image.Resampling.BILINEAR)
            answers.append(np.asarray(best) > 0 if overlaps.max() > AGREES else None)
        return answers

    def __call__(self, picture: Image.Image, labels: np.ndarray) -> np.ndarray:
        """One object's labels `[H, W]`, refined."""
        pieces = measure.label(labels, connectivity=2)
        areas = np.bincount(pieces.ravel())[1:]
        largest = np.argsort(-areas, kind="stable")[:MAX_PROMPTS] + 1
        masks = [pieces == piece for piece in largest]
        whole, *answers = self._answers(picture, [labels > 0, *masks])
        refined = labels.copy()
        for mask, answer in zip(masks, answers):
            if answer is not None and whole is not None:  # what SAM takes from a part may still belong to the object
                refined[mask & ~answer & ~whole] = 0
        for mask, answer in zip(masks, answers):  # a smaller piece lies on top
            refined[mask & (refined > 0) if answer is None else answer] = labels[mask][0]
        return refined


def refiner_named(outline: str, device: torch.device) -> SamOutlines | None:
    if outline not in OUTLINES:
        raise XtraError(f"The outline is one of {', '.join(OUTLINES)}; got {outline!r}.")
    return SamOutlines(device) if outline == "sam" else None
