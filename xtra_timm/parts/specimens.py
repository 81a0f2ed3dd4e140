"""A step for a model with landmarks: its objects are the specimens that it can place them on."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import KDTree

from ..landmarks.placer import Placer, Pose
from ..landmarks.views import as_pairs
from .grids import resized, shrunk_size
from .grouping import Instance
from .regions import Box, each_value, in_rows, slices
from .window import Window, check_count

MARGIN = 0.25  # of the landmarks' longer extent: how far beyond them the specimen may reach
SIDE = 128  # cells, on which two neighbours are divided


def box_of_object(found: Window | Instance, size: tuple[int, int]) -> Box:
    if isinstance(found, Instance):
        return found.box(0, size)
    return next(each_value(found.inside.view(np.uint8), found.box[:2]), (0, found.box))[1]


def box_of(points: np.ndarray, margin: float, size: tuple[int, int]) -> Box:
    """Round some complex points, within a frame of this size."""
    pairs = as_pairs(points)
    low = np.floor(pairs.min(axis=0) - margin).clip(0, np.subtract(size, 1))
    left, top, right, bottom = np.array([*low, *np.ceil(pairs.max(axis=0) + margin).clip(low + 1, size)], int).tolist()
    return left, top, right, bottom


def box_round(pose: Pose, size: tuple[int, int], margin: float = MARGIN) -> Box:
    points = pose.sure_points
    return box_of(points, margin * np.ptp(as_pairs(points), axis=0).max() + 4, size)


def nearer_to(pose: Pose, others: Sequence[Pose], box: Box) -> np.ndarray:
    """Over a box: the pixels that are nearer to a specimen's landmarks than to the others'."""
    size = box[2] - box[0], box[3] - box[1]
    if not others:
        return np.ones(size[::-1], bool)
    # Points on the way to each one's middle stand for its body.
    bodies = [np.linspace(each.sure_points, each.sure_points.mean(), 4).ravel() for each in (pose, *others)]
    columns, rows = shrunk_size(size, SIDE)
    x, y = (np.linspace(box[axis], box[axis + 2], 2 * count + 1)[1::2] for axis, count in enumerate((columns, rows)))
    nearest = KDTree(as_pairs(np.concatenate(bodies))).query(as_pairs(x + 1j * y[:, None]))[1]
    return resized(nearest < len(bodies[0]), size)


def span_of(pose: Pose, box: Box) -> np.ndarray:
    """Over a box: the pixels between a specimen's landmarks."""
    offsets = pose.sure_points - pose.sure_points.mean()
    ring = as_pairs(pose.sure_points[np.argsort(np.angle(offsets))]) - box[:2]
    canvas, path = Image.new("1", (box[2] - box[0], box[3] - box[1])), [*ring.ravel(), *ring[0]]
    ImageDraw.Draw(canvas).polygon(path, fill=1)
    ImageDraw.Draw(canvas).line(path, fill=1, width=max(3, max(canvas.size) // 16))
    return np.array(canvas)


def _holds(window: Window, pose: Pose) -> bool:
    left, top, right, bottom = window.box
    x, y = as_pairs(pose.sure_points).T
    return bool(((left <= x) & (x <= right) & (top <= y) & (y <= bottom)).mean() > 0.8)


def _window_of(pose: Pose, others: Sequence[Pose], outlined: Sequence[Window], size: tuple[int, int]) -> Window:
    """A silhouette that is this specimen's alone; or else its surroundings, where the network must outline it."""
    for window in outlined:
        if _holds(window, pose) and not any(_holds(window, other) for other in others):
            span = span_of(pose, window.box)
            if window.inside[span].mean() > 0.5:
                return window
    box, inner = box_round(pose, size, MARGIN + 0.1), box_round(pose, size)
    inside = np.zeros((box[3] - box[1], box[2] - box[0]), bool)
    inside[slices(inner, box)] = nearer_to(pose, others, inner)
    return Window(box, inside, certain=False, fallback=span_of(pose, box))


def find_specimens(
    picture: Image.Image, found: Sequence[Window | Instance], are_given: bool, placer: Placer
) -> tuple[list[Window], dict[int, Pose]]:
    """The objects as numbered windows, and the landmarks of each number.

    Args:
        picture: Upright and RGB.
        found: From `find_objects`.
        are_given: Each of those is known to be one specimen. Otherwise they are only places to search.
        placer: Has the model's landmarks.
    """
    size = picture.size
    if are_given:
        given = [each for each in found if isinstance(each, Window)]
        poses = {each.number: placer.in_box(picture, box_of_object(each, size)) for each in given}
        return [each._replace(fallback=span_of(poses[each.number], each.box)) for each in given], poses
    views = [placer.whole_view(size), *(placer.view_round(box_of_object(each, size)) for each in found)]
    placed = placer.search(picture, views)
    check_count(len(placed))
    ordered = [placed[i] for i in in_rows([box_round(pose, size, 0) for pose in placed])]
    outlined = [each for each in found if isinstance(each, Window) and each.certain]
    windows = [_window_of(pose, [each for each in ordered if each is not pose], outlined, size) for pose in ordered]
    return [each._replace(number=n) for n, each in enumerate(windows, start=1)], dict(enumerate(ordered, start=1))
