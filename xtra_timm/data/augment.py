"""DINO's augmentations for its two global views."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from PIL import Image, ImageFilter
from torch import Tensor
from torchvision import transforms as T


def _blur(picture: Image.Image) -> Image.Image:
    return picture.filter(ImageFilter.GaussianBlur(float(torch.empty(1).uniform_(0.1, 2.0))))


def dino_view(size: int, blur: float, solarize: float, jitter: float = 0.4) -> Callable[[Image.Image], Image.Image]:
    """`blur` and `solarize` are probabilities. All randomness is torch's, so that one seed fixes it."""
    return T.Compose(
        [
            T.RandomResizedCrop(size, scale=(0.4, 1.0), interpolation=T.InterpolationMode.BICUBIC),
            T.RandomHorizontalFlip(),
            T.RandomApply([T.ColorJitter(jitter, jitter, jitter / 2, jitter / 4)], p=0.8),
            T.RandomGrayscale(p=0.2),
            T.RandomApply([_blur], p=blur),
            T.RandomSolarize(128, p=solarize),
        ]
    )


class TwoViews:
    """Gives a pair of differently augmented copies of a picture."""

    def __init__(self, first: Callable[[Any], Any], second: Callable[[Any], Any]) -> None:
        self.first, self.second = first, second

    @classmethod
    def dino(cls, size: int, finish: Callable[[Image.Image], Tensor], jitter: float = 0.4) -> "TwoViews":
        views = (dino_view(size, 1.0, 0.0, jitter), dino_view(size, 0.1, 0.2, jitter))
        return cls(*(T.Compose([view, finish]) for view in views))

    def __call__(self, picture: Image.Image) -> tuple[Any, Any]:
        return self.first(picture), self.second(picture)


def collate_views(batch: Sequence[tuple[tuple[Tensor, Tensor], Any]]) -> tuple[Tensor, Tensor]:
    """All first views, then all second views, as timm's prefetching loader arranges them."""
    views = torch.stack([pair[i] for i in (0, 1) for pair, _ in batch])
    return views, torch.utils.data.default_collate([target for _, target in batch] * 2)
