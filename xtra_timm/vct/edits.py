"""`xtra vct edit`: a picture with the concepts that some texts describe, and the files that show it."""

import glob
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image, PngImagePlugin

from ..errors import XtraError
from ..io.files import atomic_file
from ..models.stored import stamped_files
from .data import square_pixels
from .model import VctModel
from .sheet_files import SheetFolder
from .sheets import captioned, to_picture
from .text import described_tokens, encode_text

PICTURE, SHEET = "edited.png", "sheet.png"


class Edit(NamedTuple):
    picture: Image.Image
    sheet: Image.Image
    tokens: list[int | None]  # which one each text replaced; None for a text that was drawn alone


@torch.no_grad()
def edit_picture(model: VctModel, picture: Image.Image | None, texts: list[str], slots: list[int] | None) -> Edit:
    """Each text in turn replaces one concept, that of `slots` if given. Without a picture, the first text is drawn."""
    alone = picture is None
    if slots is not None and len(slots) != len(texts) - alone:
        hint = " Without a picture, the first text is drawn whole." if alone else ""
        raise XtraError(f"Give one --token for each of the {len(texts) - alone} text(s) that edit, or none.{hint}")
    if slots and max(slots) >= model.num_concepts:
        raise XtraError(f"This model's tokens run from 0 to {model.num_concepts - 1}; got {max(slots)}.")
    described = [encode_text(model, text) for text in texts]
    if picture is None:
        concepts = described[0]
        steps = [(f"{texts[0]}\n(alone)", model.decode(concepts))]
    else:
        pixels = square_pixels(picture, model.img_size[0])[None].to(described[0])
        concepts = model.encode(pixels)
        steps = [("source", pixels), ("decoded", model.decode(concepts))]
    slots = slots or described_tokens(model, texts[alone:])
    for text, donor, slot in zip(texts[alone:], described[alone:], slots):
        concepts[:, slot] = donor[:, slot]
        steps.append((f"{text}\n(token {slot})", model.decode(concepts)))
    sheet = captioned([(caption, pixels[0]) for caption, pixels in steps])
    return Edit(to_picture(steps[-1][1][0]), sheet, [*[None] * alone, *slots])


class EditOutput:
    """A folder for the picture and its sheet, or a .png file for the picture alone."""

    def __init__(self, path: Path) -> None:
        is_picture = path.suffix.lower() in Image.registered_extensions() and not path.is_dir()
        if is_picture and path.suffix.lower() != ".png":
            raise XtraError(f"Edits are written as PNG. Name a .png file or a folder, and not {path}.")
        self.path = path
        self.folder = path.parent if is_picture else path
        self.sheets = None if is_picture else SheetFolder(path, "edit", (SHEET, PICTURE))

    def check(self, overwrite: bool) -> None:
        if self.sheets is not None:
            self.sheets.check(overwrite)
        elif self.path.exists() and not stamped_files(self.folder, glob.escape(self.path.name)):
            raise XtraError(f"{self.path} would be replaced, but xtra did not write it. Choose another name.")
        elif self.path.exists() and not overwrite:
            raise XtraError(f"{self.path} already exists. Choose another name, or pass --overwrite.")

    def save(self, edit: Edit) -> None:
        if self.sheets is not None:
            self.sheets.save({SHEET: edit.sheet, PICTURE: edit.picture})
            return
        stamp = PngImagePlugin.PngInfo()  # the folder is the user's, and gets no manifest
        stamp.add_text("Software", "xtra vct edit")
        with atomic_file(self.path) as partial:
            edit.picture.save(partial, "PNG", pnginfo=stamp)
