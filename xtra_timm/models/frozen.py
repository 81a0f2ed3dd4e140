"""What a frozen backbone offers the factor tokens. With that on disk, they train without running its blocks."""

import functools
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from ..io.manifest import digest
from ..io.pictures import content_hash, load_picture
from ..io.preprocess import Preprocess
from .features import Entry, Store
from .fingerprint import fingerprint
from .schedule import STREAM_BLOCKS
from .xtra_vit import Tree, XtraVisionTransformer, is_factor_key


def first_block(vit: XtraVisionTransformer) -> int:
    """Of those that are kept: never fewer than usual, so that the models on one backbone share a cache."""
    return max(0, min(vit.stream_start, len(vit.blocks) - STREAM_BLOCKS))


@torch.no_grad()
def offered(vit: XtraVisionTransformer, pixels: Tensor) -> Entry:
    """For one picture `[C, H, W]`, in half precision and without the factor tokens.

    "front" `[lead + N, D]` enters `first_block`, "keys" and "values" `[blocks, heads, lead + N, D / heads]` are those
    of the blocks from there on, and "cls" `[D]` and "patches" `[h, w, D]` leave the last.
    """
    first, grid, found = first_block(vit), vit._patchify(pixels[None].to(vit.factor_token)), []
    x = front = vit._run_blocks(vit._embed(grid, True), False, [], first)[0]
    for block in vit.blocks[first:]:
        with block.attn.qkv.register_forward_hook(lambda _, __, qkv: found.append(qkv)):
            x = block(x)
    x = vit.norm(x)
    _, keys, values = zip(*(block.attn._split_heads(qkv) for block, qkv in zip(vit.blocks[first:], found)))
    entry = {"front": front[0], "keys": torch.cat(keys), "values": torch.cat(values)}
    entry |= {"cls": vit._summary(x)[0], "patches": vit._patch_grid(x, grid)[0]}
    return {name: value.half() for name, value in entry.items()}


def tree_of(vit: XtraVisionTransformer, entry: Entry) -> Tree:
    """The factors' maps, for a batch of the one picture that was `offered`. They are never a user's named parts."""
    batch = {name: value[None].to(vit.factor_token) for name, value in entry.items()}
    if not vit.joint:
        return vit.factor_tree(batch["patches"], vit.read(batch["keys"], batch["values"])[0], False)
    tokens, stream, _, _ = vit._run_blocks(batch["front"], True, [], len(vit.blocks), first_block(vit))
    return vit.factor_tree(vit._patch_grid(vit.norm(tokens), batch["patches"]), stream, False)


class FrozenFeatures:
    """What is `offered` for each whole picture. With `square` it is stretched, so that pictures can share a batch."""

    def __init__(self, store: Store, vit: XtraVisionTransformer, size: int, square: bool = True) -> None:
        self.store, self.vit, self.preprocess, self.square = store, vit, Preprocess.for_model(vit, size), square
        backbone = fingerprint(vit, lambda name: not is_factor_key(name) and not name.startswith(("head.", "joint")))
        self._hash = functools.cache(content_hash)
        self.key = f"offered-{size}{'' if square else '-whole'}-{digest([backbone, self.preprocess, first_block(vit)])}"

    def _compute(self, path: Path) -> Entry:
        picture, preprocess = load_picture(path), self.preprocess
        if not self.square:
            return offered(self.vit, preprocess.whole(picture))
        return offered(self.vit, preprocess.normalize(picture.resize((preprocess.size,) * 2, Image.Resampling.BICUBIC)))

    def __getitem__(self, path: Path) -> Entry:
        return self.store.get(f"{self.key}/{self._hash(path)[:32]}", lambda: self._compute(path))
