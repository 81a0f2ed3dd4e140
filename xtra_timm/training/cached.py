"""Training on a CPU: the frozen backbone, which is nearly all of the work, sees each picture once."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset

from ..cache import Store, Tensors, frozen_cache
from ..errors import UnreadablePicture
from ..io.progress import progress, say
from ..losses.maps import on_object
from ..models.frozen import tree_of
from ..models.xtra_vit import XtraVisionTransformer
from .teacher import on_grid

NEAREST = 4  # times the size of a group: the pictures from which it is drawn


class CachedPictures(Dataset):
    """Gives batches of what the backbone `offered`, with the maps of a teacher of parts if there is one.

    A batch is made of groups of like pictures, since the losses compare each with its kin.

    Args:
        paths: Those that cannot be read are left out, with a message.
        vit: The student.
        size: The side of the square that each picture is stretched to.
        store: Keeps the features.
        parts_teacher: The teacher of parts. It is not needed afterwards.
        kin: The number of pictures in a group.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        vit: XtraVisionTransformer,
        size: int,
        store: Store,
        parts_teacher: XtraVisionTransformer | None,
        kin: int,
    ) -> None:
        self.features, self.kin = frozen_cache(store, vit, size), kin
        self.names = ("front", "patches") if vit.joint else ("keys", "values", "cls", "patches")
        self.paths: list[Path] = []
        self.labels: list[list[Tensor]] = []
        theirs, looks = parts_teacher and frozen_cache(store, parts_teacher, size), []
        for path in progress(paths, "Features"):
            try:
                entry = self.features[path]
            except UnreadablePicture as error:
                say(f"Skipped: {error}")
                continue
            patches, maps = entry["patches"].float(), []
            if parts_teacher is not None and theirs is not None:
                seen = entry if theirs.key == self.features.key else theirs[path]
                with torch.no_grad():
                    maps = on_grid(tree_of(parts_teacher, seen).maps, patches.shape[:2])
            weights = on_object(maps[-1])[0].cpu() if maps else None
            looks.append(entry["cls"].float() if weights is None else weights @ F.normalize(patches.flatten(0, 1)))
            self.labels.append([each[0].half().cpu() for each in maps])
            self.paths.append(path)
        self.looks = F.normalize(torch.stack(looks)) if looks else torch.zeros(0)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensors, list[Tensor]]:
        entry = self.features[self.paths[index]]
        return {name: entry[name] for name in self.names}, self.labels[index]

    def __getitems__(self, indices: list[int]) -> list[tuple[Tensors, list[Tensor]]]:
        """As many pictures as were asked for, from round the first few of them."""
        chosen: list[int] = []
        for index in indices[:: self.kin]:
            likeness = (self.looks @ self.looks[index]).nan_to_num()
            likeness[chosen] = -2
            nearest = likeness.topk(min(NEAREST * self.kin, len(self) - len(chosen))).indices
            chosen += nearest[torch.randperm(len(nearest))[: self.kin]].tolist()
        return [self[index] for index in chosen[: len(indices)]]
