"""The frozen model that labels the student's own view, for the map loss."""

import copy
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import XtraError
from ..io.progress import warn
from ..models.checkpoints import FORMAT_VERSION
from ..models.loading import open_model
from ..models.stored import name_in_format
from ..models.xtra_vit import XtraVisionTransformer
from .objective import ObjectiveSettings
from .teacher import Frozen

DEFAULT_LABELLER = "xtra_vit_small_patch16"
DEFAULT_LEVELS = {32, 16, 8}


class Labels(NamedTuple):
    maps: dict[int, Tensor]  # [B, K, h, w] for each level, by its K
    patches: Tensor  # [B, h, w, D]


class Labeller(Frozen):
    """Gives the maps and patches of a model with factor tokens. `is_copy` says that it is the student's own start."""

    def __init__(self, model: XtraVisionTransformer, student: dict | None, size: int | None = None) -> None:
        """`student` is the data config that the pictures follow, or None for a copy of the student."""
        super().__init__(model, student, (size, size) if size else None)
        self.is_copy = student is None

    @torch.no_grad()
    def forward(self, x: Tensor) -> Labels:
        _, patches, stream = self.model.forward_backbone(self.adapt(x))
        return Labels(dict(zip(self.model.level_sizes, self.model.tree_from(patches, stream).maps)), patches)


def choose_labeller(
    vit: XtraVisionTransformer,
    trained: bool,
    pictures: dict,
    settings: ObjectiveSettings,
    first_format: int = FORMAT_VERSION,
) -> Labeller | None:
    """The labeller that the settings ask for. None if they turn it off, or if the default one does not suit.

    Args:
        vit: The student, with the weights that it starts from.
        trained: Whether those weights have maps to keep. A copy of the student then labels by default.
        pictures: The data config that the student's pictures follow.
        settings: The objective.
        first_format: That in which the run began. A resumed run keeps its labeller, though a default tag has changed.
    """
    if not settings.uses_labeller:
        return None
    size = settings.maps_teacher_size
    if settings.maps_teacher is not None:
        model = open_model(name_in_format(settings.maps_teacher, first_format)).as_xtra()
        if not set(model.level_sizes) & set(vit.level_sizes):
            raise XtraError(
                f"The student has levels of {vit.level_sizes} factors, and maps_teacher of {model.level_sizes}. "
                f"They need one in common; `xtra fit --factors {vit.num_factors}` makes such a model."
            )
        return Labeller(model, pictures, size)
    if trained:
        return Labeller(copy.deepcopy(vit), None, size)
    if vit.unmixing:  # it finds parts of its own
        return None
    if not DEFAULT_LEVELS & set(vit.level_sizes) or vit.in_chans not in (1, 3) or vit.part_names:
        warn(
            f"There is no map loss, as no shipped model labels these {vit.num_factors} factors in pictures of "
            f"{vit.in_chans} channels. Name one as maps_teacher; `xtra fit --factors` makes it."
        )
        return None
    try:
        return Labeller(open_model(name_in_format(DEFAULT_LABELLER, first_format)).as_xtra(), pictures, size)
    except XtraError as error:
        raise XtraError(f"{error} The map loss needs that model; maps_weight: 0 turns it off.") from error


def patches_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """One minus the mean cosine between patch grids `[B, h, w, D]`. The teacher's may be of another size."""
    if teacher.shape != student.shape:
        planes = F.interpolate(teacher.permute(0, 3, 1, 2).float(), student.shape[1:3], mode="bilinear", antialias=True)
        teacher = planes.permute(0, 2, 3, 1)
    return 1 - F.cosine_similarity(student.float(), teacher.float(), dim=3).mean()
