"""Every threshold by which `PartPredictor` decides, in the order of its steps."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from ..configs.checked import Checked, Count, CountOrZero, NonNegative, Number, Positive, Share

Cosine = Annotated[Number, Field(ge=-1, le=1)]


@dataclass(frozen=True, kw_only=True)
class PartSettings(Checked):
    """Pass one to `PartPredictor`, or give `xtra parts --config` a YAML file of some fields.

    A patch is a square of the network's grid: 16 pixels of the picture as the network reads it.
    A likeness is the cosine between two patches' features, or between two means of them.
    """

    # Finding objects: groups of patches.

    surely_apart: Share = 0.6
    """The chance that two groups are different objects, above which a picture has several."""
    apart: Share = 0.3
    """The chance above which they are then divided. It is lower, as one specimen must stay whole."""
    minor_share: Share = 0.1
    """A group below this share of the largest is clutter, unless it looks like that one."""
    absorbed_share: Share = 0.1
    """A group below this share of one that it touches becomes a part of that."""
    cut_weight: Share = 0.4
    """How much a group's patches count if the frame cuts it."""
    alike: Cosine = 0.5
    """The likeness to the largest group, above which a minor group is an object too."""
    alike_share: Share = 0.03
    """The least share of the largest that it must then have."""
    tiny_patches: CountOrZero = 80
    """Where no group has more, groups are cut at their gaps."""
    flock: Count = 5
    """So many tiny groups all count as objects."""
    unlike_halves: Cosine = 0.33
    """The likeness of a group's halves, below which it is cut if they are of different kinds."""
    half_patches: Count = 10
    """The fewest patches of such a half."""

    # Finding objects: islands, which are things that lie apart on a plain ground.

    ground_share: Share = 0.6
    """The share of the picture that a smooth area must span, with all that it surrounds."""
    uneven_ground: Positive = 20.0
    """The grey levels by which that ground may differ from a smooth gradient of light."""
    many_islands: Count = 5
    """So many islands make a tray, whatever else the picture shows."""
    dust_share: Share = 1e-4
    """Of the picture. A smaller island is dust."""
    lone_dust_share: Share = 1e-3
    """The same, where there are not many islands."""
    minor_island: Share = 0.05
    """Of the usual island. A smaller one is a crumb."""
    rim_fill: Share = 0.03
    """Of its box. An island that fills less is a tray's rim."""
    scenery_share: NonNegative = 0.25
    """Of a few islands' area. If more lies along the frame, they are details of a scene."""
    faint_contrast: Positive = 12.0
    """A distance in RGB, out of 255, that noise and compression stay under."""
    crisp_share: Share = 0.9
    """Of an island's outline must stand out by twice that, or else the network outlines it."""
    shadow_depth: Share = 0.5
    """Of a thing's contrast. What is fainter, and has no sharp edge, is its shadow."""
    hole_share: Share = 0.01
    """Of a thing's area. A smaller spot of the ground's colour is a highlight or a pin."""
    piece_share: Share = 0.2
    """Of the largest piece on an island, from which another is a thing of its own."""
    printed_share: Share = 0.05
    """Of a rectangle. If more has another colour, it is a card, a label or a ruler."""
    convex_share: Share = 0.9
    """Of its convex hull. A thing that fills more is never taken for two that touch."""
    twins: Cosine = 0.75
    """The likeness above which two things are of one sort."""
    foreign: Cosine = 0.35
    """Among things of one sort, an island with less likeness to them is no specimen."""
    specimen_share: Share = 0.2
    """Of the picture. If the finder expects larger objects, blurred islands are no tray."""
    spot_share: Share = 1 / 12
    """Of the size that it expects. Blurred islands that are smaller are spots on an object."""

    # Looking closer.

    look_gain: Positive = 2.0
    """How many times finer its patches must be, for a closer look to be worth another pass."""
    useful_enlargement: Positive = 1.5
    """Enlarging a picture's pixels further counts as no gain."""
    lone_share: Share = 0.04
    """Of the frame. A picture's only object gets no closer look if it is larger."""
    cut_side_share: Share = 0.5
    """Of a side of a closer look. If the object lies on more, the look has missed its outline."""
    known_from_one: Cosine = 0.3
    """The likeness to its labelled patches that a taught model asks of an object, after one picture."""
    known_from_many: Cosine = 0.48
    """The same, after very many pictures."""
    well_known: Cosine = 0.93
    """Above this likeness it was taught at this very scale, and takes no closer look."""

    # Labelling by names.

    kind_votes: Share = 0.5
    """The share of the stored objects' votes that an object's kind needs."""
    kind_likeness: Cosine = 0.35
    """The likeness that it needs to the nearest stored object of that kind."""
    name_score: Number = 0.3
    """The score, near 1 for a sure name, below which a part is unknown."""
    named_share: Share = 0.25
    """Of an object. If less has a name, it only looks like its kind, and is unknown."""

    # Outlining.

    object_bias: Number = 0.5
    """Log-odds added for the object along its rim, as smooth maps lose beaks and feet."""
    taught_bias: Number = -0.2
    """The same for a taught model, whose maps are too wide."""
    taught_lift: Number = 0.6
    """Log-odds by which that model favours thin parts. Where colours are clear they are taken back."""
    speck: NonNegative = 0.25
    """Of a patch. A smaller piece or hole takes the label around it."""

    def changes(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        values = {field: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {field.name: value for field, value in values.items() if value != field.default}
