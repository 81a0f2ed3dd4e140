"""Finding a picture's objects, and reading each from nearer if it is small."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage
from torch import Tensor

from ..layers.naming import CELLS, LabelledParts
from ..models.released import has_router
from ..models.xtra_vit import Tree, XtraVisionTransformer
from .colours import resized
from .decode import trees_of
from .encode import Encoder, View
from .grouping import ALIKE, FIELD, TWINS, Groups, find_groups
from .islands import OTHER, box_around, find_islands, resampled
from .names import Namer, Naming
from .regions import TOUCHING, Box, slices
from .silhouettes import Silhouette, silhouettes
from .window import Window, check_count

WORTH_A_LOOK = 2.0  # how many times finer the patches of a closer look must be
FINEST_SCALE = 1.5  # enlarging a picture further shows nothing new
MAX_CUT = 0.5  # of a side of a closer look. If the object lies on more, the look has not found its outline
SMALL = 0.04  # of the frame. A lone object that is larger costs no second pass
WELL_PLACED = 40  # patches. With fewer, an object's box is first found by a rough look
TRAY_SHARE = 0.2  # of the picture. If the finder takes each object to cover more, islands that blur are no tray
SPOT = 1 / 12  # of what the finder takes an object to cover. Smaller such islands are spots on one
FOREIGN = 0.35  # a cosine to the usual island. Among like things, what has less is no specimen
SCRAP = 4  # patches
SURE = 0.9  # a specialist's weight
ROUGH = 0.5  # of a closer look's scale
# An object's likeness to what a model was taught: the cosine to an exemplar that a tenth of its patches reach.
UNLIKE = (0.48, 0.3)  # after very many pictures, and after one, from which even objects of its kind differ much
WELL_KNOWN = 0.93  # it was taught at this very scale, so a closer look would be stranger to it


class Inspection(NamedTuple):
    """A view, with the model's maps and the groups of patches."""

    view: View
    named: Tree
    deciding: Tree  # see `trees_of`
    groups: Groups
    likeness: np.ndarray | None  # [h, w], for a taught model: to its exemplars. NaN where it finds no part

    def box_around(self, group: int, margin: float, size: tuple[int, int]) -> Box:
        """In the pixels of a picture of this size, with a margin in patches."""
        rows, columns = ndimage.find_objects(self.groups.numbers)[group - 1]
        edges = np.array([[columns.start, rows.start], [columns.stop, rows.stop]]) + [[-margin], [margin]]
        corners = np.reshape(self.view.box, (2, 2))
        pixels = corners[0] + edges * (corners[1] - corners[0]) / self.groups.numbers.shape[::-1]
        left, top = np.floor(pixels[0]).clip(0).astype(int).tolist()
        right, bottom = np.minimum(np.ceil(pixels[1]), size).astype(int).tolist()
        return left, top, right, bottom

    def groups_on(self, earlier: "Inspection", group: int) -> list[int]:
        """Its objects that lie mostly where an earlier view had this group; none if they run out of the view."""
        near = ndimage.binary_dilation(earlier.groups.numbers == group, iterations=2)
        place = near & (earlier.groups.territories() == group)
        cells = []
        for axis, count in enumerate(self.groups.numbers.shape[::-1]):
            centres = np.interp(np.arange(count) + 0.5, (0, count), self.view.box[axis::2])
            total = place.shape[1 - axis]
            cells.append(np.interp(centres, earlier.view.box[axis::2], (0, total - 1e-6)).astype(int))
        on_place = place[np.ix_(cells[1], cells[0])]
        members = [own for own in self.groups.kept if on_place[self.groups.numbers == own].mean() > 0.5]
        found = np.isin(self.groups.numbers, members)
        sides = zip((found[:, 0], found[0], found[:, -1], found[-1]), self.view.box, earlier.view.box)
        return [] if any(side.mean() > MAX_CUT and edge != outer for side, edge, outer in sides) else members

    def groups_filling(self, window: Window) -> list[int]:
        """Those whose joint box best matches the one that was given. What else the box holds is left out."""
        numbers = self.groups.numbers
        given = np.array(Image.fromarray(window.inside).resize(numbers.shape[::-1], Image.Resampling.NEAREST))

        def match(members: list[int]) -> float:
            spanned = np.zeros_like(given)
            spanned[ndimage.find_objects(np.isin(numbers, members).view(np.uint8))[0]] = True
            return (spanned & given).sum() / (spanned | given).sum()

        chosen: list[int] = []
        while others := [group for group in self.groups.kept if group not in chosen]:
            best = max(others, key=lambda group: match([*chosen, group]))
            if chosen and match([*chosen, best]) < match(chosen) + 0.15:
                break
            chosen.append(best)
        return chosen

    def look_of(self, mask: np.ndarray) -> Tensor:
        """The mean patch `[D]` under a mask that spans the view, at unit length."""
        weights = F.adaptive_avg_pool2d(torch.from_numpy(mask)[None].float(), self.groups.numbers.shape)[0]
        return F.normalize(weights.flatten() @ self.view.patches[0].flatten(0, 1).float().cpu(), dim=0)

    def likeness_on(self, patches: np.ndarray) -> float:
        values = np.zeros(0) if self.likeness is None else self.likeness[patches & ~np.isnan(self.likeness)]
        return float(np.quantile(values, 0.9)) if len(values) else math.nan


class Sighting(NamedTuple):
    """One object's maps, on the CPU."""

    box: Box  # that they span
    maps: list[Tensor]  # [1, K, h, w] for each level of the named tree, and then for the vocabulary if there is one
    tree: Tree  # that decides the labels, without its tokens
    territory: np.ndarray  # [h, w]: where what is no background is this object
    window: Window | None  # if it was given, or is a silhouette
    number: int  # its place among those given, from 1; otherwise 0
    naming: Naming | None


def _likeness(layer: LabelledParts, patches: Tensor, on_parts: Tensor) -> np.ndarray:
    """`[h, w]`: the cosine of each patch on a part to the nearest exemplar of any part."""
    cosines = F.normalize(patches[on_parts], dim=1) @ layer.exemplars[layer.votes[:, 1:].any(dim=1)].T
    likeness = np.full(on_parts.shape, math.nan)
    if cosines.numel():
        likeness[on_parts.cpu().numpy()] = cosines.float().amax(dim=1).cpu().numpy()
    return likeness


class ObjectSearch:
    def __init__(self, model: XtraVisionTransformer, encoder: Encoder, namer: Namer | None) -> None:
        self.model, self.encoder, self.namer = model, encoder, namer
        self.routes = has_router(model) and not model.labelled
        # The votes' weight is one over the root of the number of pictures.
        self.least_likeness = np.interp(float(model.naming.vote_weight) if model.labelled else 0, (0, 1), UNLIKE)

    def _kind_of(self, view: View, patches: np.ndarray) -> int | str | None:
        if self.namer is not None and not self.routes:
            return self.namer.vocabulary.kind_of(view.patches[0][torch.from_numpy(patches)])
        weights = self.model.mixing.route(self.model.norm(self.encoder.stream_of(view, torch.from_numpy(patches))))[0]
        return int(weights.argmax()) if weights.max() > SURE else None

    def inspect(self, view: View) -> Inspection:
        named, deciding = trees_of(self.model, view.patches, view.stream, self.encoder.fast, True)
        finest = deciding.maps[-1] if deciding.detail is None else deciding.detail
        foreground = (finest[:, 1:].amax(dim=1) > finest[:, 0]).float()
        likeness = None
        if self.model.labelled:
            foreground = F.max_pool2d(foreground, CELLS)
            likeness = _likeness(self.model.naming, view.patches[0], foreground[0].bool())
        on_parts, finder = foreground[0].bool().cpu().numpy(), self.encoder.finder
        kind_of = partial(self._kind_of, view) if self.routes or self.namer else None
        groups = find_groups(on_parts, view.patches[0], view.hidden_grid, finder, kind_of, self.model.labelled)
        return Inspection(view, named, deciding, groups, likeness)

    def _sightings(
        self, seen: Inspection, territory: np.ndarray, window: Window | None = None, number: int = 0
    ) -> Iterator[Sighting]:
        """One, or none if a taught model was shown nothing like it and no mask was given."""
        is_vouched_for = window is not None and window.certain
        if not is_vouched_for and seen.likeness_on(territory) < self.least_likeness:
            return
        named, deciding, view = seen.named, seen.deciding, seen.view
        others = np.isin(seen.groups.numbers, seen.groups.kept) & ~territory
        if self.routes and others.any():
            stream = self.encoder.stream_of(view, torch.from_numpy(territory & (seen.groups.numbers > 0)))
            named, deciding = trees_of(self.model, view.patches, stream, self.encoder.fast, True)
        detail = None if deciding.detail is None else deciding.detail.cpu()
        tree = Tree([each.cpu() for each in deciding.maps], [], [each.cpu() for each in deciding.assignments], detail)
        maps, naming = [each.float().cpu() for each in named.maps], None
        if self.namer is not None:
            on_parts = territory & (maps[-1][0].argmax(dim=0) > 0).numpy()
            naming = self.namer(view.patches[0], on_parts if on_parts.any() else territory)
            maps.append(naming.maps(maps[self.model.level_sizes.index(self.namer.count)], len(self.namer.legend.names)))
        yield Sighting(view.box, maps, tree, territory, window, number, naming)

    def _of_groups(self, seen: Inspection, members: Sequence[int]) -> Iterator[Sighting]:
        if members:
            yield from self._sightings(seen, np.isin(seen.groups.territories(), members))

    def _look(self, picture: Image.Image, box: Box, closeness: float = 1.0) -> Inspection:
        return self.inspect(self.encoder.look(picture, box, closeness))

    def _deserves_look(self, picture: Image.Image, whole: Inspection, group: int) -> bool:
        own = whole.groups.numbers == group
        if (len(whole.groups.kept) == 1 and own.mean() > SMALL) or whole.likeness_on(own) > WELL_KNOWN:
            return False
        return self._is_finer(picture, whole, whole.box_around(group, 0.5, picture.size), FINEST_SCALE)

    def _is_finer(self, picture: Image.Image, whole: Inspection, box: Box, most: float = math.inf) -> bool:
        """Whether a look at this box, enlarged by at most so much, would be worth its cost."""
        scale = whole.groups.numbers.shape[1] * self.encoder.preprocess.patch / picture.width
        return min(self.encoder.closest_scale(box), most) >= WORTH_A_LOOK * scale

    def _from_nearer(self, picture: Image.Image, whole: Inspection, group: int) -> Iterator[Sighting]:
        placed, members = whole, [group]
        if (whole.groups.numbers == group).sum() < WELL_PLACED:  # and it may turn out to be several
            placed = self._look(picture, whole.box_around(group, 1.5, picture.size), ROUGH)
            members = placed.groups_on(whole, group)
        for member in members:
            close = self._look(picture, placed.box_around(member, 0.5, picture.size))
            yield from self._of_groups(close, close.groups_on(placed, member))

    def _on_island(self, picture: Image.Image, islands: np.ndarray, island: int) -> Iterator[Sighting]:
        """One object, or several like ones that touch."""
        close = self._look(picture, box_around(islands == island, picture.size))
        numbers = close.groups.numbers
        under = resampled(islands, close.view.box, picture.size, numbers.shape)
        on_it = np.bincount(numbers[under == island], minlength=numbers.max() + 1)
        on_any = np.bincount(numbers[under > 0], minlength=numbers.max() + 1)
        members = [group for group in close.groups.kept if 2 * on_it[group] > on_any[group]]
        twins = [[group] for group in members if group in close.groups.twins]
        land, territories = ndimage.binary_dilation(under == island, TOUCHING), close.groups.territories()
        for groups in twins if len(twins) > 1 else [members] * bool(members):
            yield from self._sightings(close, land & np.isin(territories, groups))

    def _in_silhouette(self, picture: Image.Image, whole: Inspection, silhouette: Silhouette) -> Iterator[Sighting]:
        """One object, or several like ones that touch. A taught model may leave some of it out, or all."""
        window, seen = silhouette.window._replace(certain=not self.model.labelled), whole
        if self._is_finer(picture, whole, window.box) and not whole.likeness_on(whole.groups.numbers > 0) > WELL_KNOWN:
            seen = self._look(picture, window.box)
        else:
            inside = np.zeros(picture.size[::-1], bool)
            inside[slices(window.box)] = window.inside
            window = window._replace(box=whole.view.box, inside=inside)
        numbers = seen.groups.numbers
        land = window.on_grid(numbers.shape)
        members = [group for group in seen.groups.kept if land[numbers == group].mean() > 0.5]
        if silhouette.is_convex or len(members) < 2:
            yield from self._sightings(seen, land, window)
            return
        territories = seen.groups._replace(numbers=numbers * np.isin(numbers, members)).territories()
        shares = resized(territories.astype(np.int32), window.inside.shape[::-1])
        for group in members:
            own = window._replace(inside=window.inside & (shares == group))
            yield from self._sightings(seen, land & (territories == group), own)

    def _on_tray(self, picture: Image.Image, whole: Inspection) -> tuple[list[Sighting], list[int]]:
        """What lies on the islands of a plain ground, and the scan's groups that lie on something else."""
        numbers, kept, _, usual_share = whole.groups
        if (islands := find_islands(picture)) is None:
            return [], kept
        check_count(int(islands.max()) // 2)  # at once; not all need be objects
        outlined = {island: silhouettes(picture, islands, island) for island in range(1, islands.max() + 1)}
        check_count(sum(map(len, outlined.values())))
        doubtful = [island for island in outlined if not outlined[island]]
        is_field = len(outlined) >= FIELD and (islands > 0).mean() / len(outlined) > SPOT * usual_share
        if len(doubtful) <= (len(outlined) + 1) // 3:  # labels and rulers are islands too
            looks = torch.stack([whole.look_of(islands == island) for island in outlined])
            cosines = dict(zip(outlined, (looks @ F.normalize(looks.median(dim=0).values, dim=0)).tolist()))
            chosen = [island for island in doubtful if cosines[island] > TWINS]
            if sum(cosine > TWINS for cosine in cosines.values()) > max(2, 2 / 3 * len(cosines)):
                outlined = {island: own for island, own in outlined.items() if cosines[island] > FOREIGN}
        elif is_field and usual_share < TRAY_SHARE:
            patches, on_objects = F.normalize(whole.view.patches[0].float().cpu(), dim=2), np.isin(numbers, kept)
            promising = on_objects | (patches @ whole.look_of(on_objects) > ALIKE).numpy()
            chosen = np.intersect1d(islands[resized(promising, islands.shape[::-1])], doubtful).tolist()
        else:
            return [], kept
        sightings = [each for island in chosen for each in self._on_island(picture, islands, island)]
        for silhouette in itertools.chain(*outlined.values()):
            sightings += self._in_silhouette(picture, whole, silhouette)
        on_other = resized(islands == OTHER, numbers.shape[::-1])
        return sightings, [group for group in kept if on_other[numbers == group].mean() > 0.5]

    def _given(self, picture: Image.Image, whole: Inspection, window: Window, number: int) -> Iterator[Sighting]:
        seen = whole if window.box == whole.view.box else self._look(picture, window.box)
        shape = seen.groups.numbers.shape
        if window.certain:
            territory = window.on_grid(shape)
        elif self.encoder.finder is None or not seen.groups.kept:
            territory = np.ones(shape, bool)
        else:
            territory = np.isin(seen.groups.territories(), seen.groups_filling(window))
        return self._sightings(seen, territory, window, number)

    def __call__(self, picture: Image.Image, whole: Inspection, windows: Sequence[Window] | None) -> list[Sighting]:
        """Where two objects claim a pixel, the earlier one in the list has it."""
        if windows is not None:
            numbered = [(window.number or place, window) for place, window in enumerate(windows, start=1)]
            smallest_first = sorted(numbered, key=lambda given: given[1].inside.sum())
            return [each for number, window in smallest_first for each in self._given(picture, whole, window, number)]
        check_count(len(whole.groups.kept))
        near, groups = self._on_tray(picture, whole)
        looks = {
            group: list(self._from_nearer(picture, whole, group))
            for group in groups
            if self._deserves_look(picture, whole, group)
        }
        near, far = near + [sighting for sightings in looks.values() for sighting in sightings], list[Sighting]()
        for group in groups:
            # What a closer look could not confirm stays as the scan saw it, unless it is a scrap of what one did find.
            corners = np.reshape(whole.box_around(group, 0, picture.size), (2, 2))
            x, y = corners.mean(axis=0)
            is_scrap = any(each.box[0] < x < each.box[2] and each.box[1] < y < each.box[3] for each in near)
            if group not in looks or not (looks[group] or is_scrap or (whole.groups.numbers == group).sum() <= SCRAP):
                far += self._of_groups(whole, [group])
        check_count(len(near + far))
        return near + far


def joined_maps(whole: Inspection, sightings: Sequence[Sighting], counts: Sequence[int]) -> list[Tensor]:
    """Maps `[1, K, h, w]` over the whole view, for each K: each object's own on its territory, and else background."""
    joined = [torch.zeros(1, count, *whole.groups.numbers.shape) for count in counts]
    corners, grid = np.reshape(whole.view.box, (2, 2)), joined[0].shape[:1:-1]
    for sighting in reversed(sightings):
        edges = (np.reshape(sighting.box, (2, 2)) - corners[0]) * grid / (corners[1] - corners[0])
        start = np.minimum(edges[0].round(), np.subtract(grid, 1)).astype(int)
        (left, top), (right, bottom) = start, np.maximum(edges[1].round().astype(int), start + 1)
        shape = bottom - top, right - left
        own = F.adaptive_avg_pool2d(torch.from_numpy(sighting.territory)[None].float(), shape) > 0
        for maps, level in zip(joined, sighting.maps):
            level = F.adaptive_avg_pool2d(level if sighting.window is None else sighting.window.restrict(level), shape)
            place = maps[:, :, top:bottom, left:right]
            is_clearer = level[:, 1:].sum(dim=1) >= place[:, 1:].sum(dim=1)
            place.copy_(torch.where(own & is_clearer, level, place))
    for maps, scanned in zip(joined, whole.named.maps):
        scanned = scanned.float().cpu()
        maps += scanned * (maps.sum(dim=1) == 0) * (scanned.argmax(dim=1) == 0)
    for maps in joined:
        maps[:, 0] += maps.sum(dim=1) == 0  # what was left out as clutter
    return [maps.to(whole.named.maps[0]) for maps in joined]
