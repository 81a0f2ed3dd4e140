"""What a frozen backbone offers the factor tokens. With that on disk, they train without running its blocks."""

import torch
from torch import Tensor

from .schedule import STREAM_BLOCKS
from .xtra_vit import Tree, XtraVisionTransformer


def first_block(vit: XtraVisionTransformer) -> int:
    """Of those that are kept: never fewer than usual, so that the models on one backbone share a cache."""
    return max(0, min(vit.stream_start, len(vit.blocks) - STREAM_BLOCKS))


@torch.no_grad()
def offered(vit: XtraVisionTransformer, pixels: Tensor) -> dict[str, Tensor]:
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


def resume(vit: XtraVisionTransformer, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
    """CLS, the patch grid, the stream and the stages' assignments, from a batch of what was `offered`."""
    batch = {name: value.to(vit.factor_token) for name, value in batch.items()}
    if not vit.joint:
        return batch["cls"], batch["patches"], *vit.read(batch["keys"], batch["values"])
    tokens, stream, made, _ = vit._run_blocks(batch["front"], True, [], len(vit.blocks), first_block(vit))
    tokens = vit.norm(tokens)
    return vit._summary(tokens), vit._patch_grid(tokens, batch["patches"]), stream, made


def tree_of(vit: XtraVisionTransformer, entry: dict[str, Tensor]) -> Tree:
    """The factors' maps, for a batch of the one picture that was `offered`. They are never named parts."""
    _, patches, stream, _ = resume(vit, {name: value[None] for name, value in entry.items()})
    return vit.factor_tree(patches, stream, False)
