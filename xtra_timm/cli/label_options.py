"""The flags that settle how label files are read, for every command that reads them."""

import argparse
import dataclasses
from typing import Any


def add_to(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where the labels can be read in two ways")
    text = "a mask value, COCO category id or YOLO class to leave out; ADE20K's is 0"
    group.add_argument("--ignore-label", type=int, metavar="N", help=text)
    text = "read only coco, labelme, yolo or masks, or only the label files that match a pattern"
    group.add_argument("--only", action="append", metavar="FORMAT|PATTERN", help=text)
    group.add_argument("--classes", metavar="FILE", help="the class list, if it does not lie with the labels")
    text = "the mask value of the first name in a class list without numbers"
    group.add_argument("--first-value", type=int, choices=(0, 1), help=text)
    text = "whether photos with an EXIF orientation were labelled after that turn or before it"
    group.add_argument("--drawn-on", choices=("upright", "stored"), help=text)
    text = "a label belongs to the picture of its name, whatever that shows; or to the one in LabelMe's imagePath"
    group.add_argument("--pair-by", choices=("name", "content"), help=text)
    text = "the labels were drawn on resized copies of the whole pictures"
    group.add_argument("--stretched", action="store_true", default=None, help=text)
    text = "a picture with an empty label shows only background (default: it is not labelled yet)"
    group.add_argument("--keep-blank", action="store_true", default=None, help=text)
    text = "also read the files of xtra parts that you have not changed"
    group.add_argument("--keep-drafts", action="store_true", default=None, help=text)


def given(args: argparse.Namespace) -> dict[str, Any]:
    from ..annotations.records import LabelOptions

    flags = {field.name: getattr(args, field.name, None) for field in dataclasses.fields(LabelOptions)}
    return {name: value for name, value in flags.items() if value is not None}
