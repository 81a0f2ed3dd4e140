"""timm's transformer block, with factor tokens that travel beside the sequence and not in it.

So a hook on a block, or on its norms, attention or MLP, sees what it would see in timm's ViT.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from timm.layers import Attention
from timm.models._manipulate import checkpoint
from timm.models.vision_transformer import Block
from torch import Tensor, nn


class Beside(NamedTuple):
    """What a block needs to know of the factors."""

    tokens: list[Tensor]  # one `[B, M, D]`, which the callee replaces with its result; none before the tokens enter
    joint: bool  # whether the sequence reads them
    first_blank: int  # where the sequence has blanks: places kept for the factors, which nothing may read
    blanks: int


def without_blanks(x: Tensor, first: int, count: int, dim: int) -> Tensor:
    if count == 0:
        return x
    return torch.cat([x.narrow(dim, 0, first), x.narrow(dim, first + count, x.shape[dim] - first - count)], dim=dim)


def with_blanks(x: Tensor, first: int, count: int) -> Tensor:
    """The sequence `[B, N, D]` with `count` zero tokens put in at `first`."""
    if count == 0:
        return x
    return torch.cat([x[:, :first], torch.zeros_like(x[:, :1]).expand(-1, count, -1), x[:, first:]], dim=1)


class OneWayAttention(Attention):
    """timm's attention and its parameters. Layers are called by `forward` for the factors, to pass their hooks by."""

    def _split_heads(self, qkv: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values `[B, heads, N, head_dim]`, from the projection `[B, N, 3 * D]`."""
        q, k, v = qkv.unflatten(2, (3, self.num_heads, self.head_dim)).permute(2, 0, 3, 1, 4).unbind(0)
        return self.q_norm(q), self.k_norm(k), v

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, hooks: bool) -> Tensor:
        """What each query reads, `[B, Q, D]`."""
        if self.fused_attn:
            read = F.scaled_dot_product_attention(q, k, v, dropout_p=self.attn_drop.p if self.training else 0.0)
        else:
            weights = ((q * self.scale) @ k.transpose(2, 3)).softmax(dim=3)
            read = (self.attn_drop(weights) if hooks else self.attn_drop.forward(weights)) @ v
        return read.transpose(1, 2).flatten(2)

    @torch.jit.unused
    def _masked(self, x: Tensor, attn_mask: Tensor | None, is_causal: bool) -> Tensor:
        return Attention.forward(self, x, attn_mask=attn_mask, is_causal=is_causal)

    def forward(
        self, x: Tensor, attn_mask: Tensor | None = None, is_causal: bool = False, beside: Beside | None = None
    ) -> Tensor:
        if attn_mask is not None or is_causal:
            return self._masked(x, attn_mask, is_causal)
        q, k, v = self._split_heads(self.qkv(x))
        if beside is not None:
            k = without_blanks(k, beside.first_blank, beside.blanks, 2)
            v = without_blanks(v, beside.first_blank, beside.blanks, 2)
            if len(beside.tokens) > 0:
                # Two calls of attention and no mask, so that flash kernels apply.
                factor_q, factor_k, factor_v = self._split_heads(self.qkv.forward(beside.tokens[0]))
                all_k, all_v = torch.cat([k, factor_k], dim=2), torch.cat([v, factor_v], dim=2)
                read = self.norm.forward(self._attend(factor_q, all_k, all_v, False))
                beside.tokens[0] = self.proj_drop.forward(self.proj.forward(read))
                if beside.joint:
                    k, v = all_k, all_v
        return self.proj_drop(self.proj(self.norm(self._attend(q, k, v, True))))


class OneWayBlock(Block):
    """timm's block around `OneWayAttention`. Without `beside` it is an ordinary block."""

    def forward(
        self, x: Tensor, attn_mask: Tensor | None = None, is_causal: bool = False, beside: Beside | None = None
    ) -> Tensor:
        if beside is None:
            x = x + self.drop_path1(self.ls1(self.attn(self.norm1(x), attn_mask=attn_mask, is_causal=is_causal)))
            return x + self.drop_path2(self.ls2(self.mlp(self.norm2(x))))
        normed = [self.norm1.forward(tokens) for tokens in beside.tokens]
        inner = Beside(normed, beside.joint, beside.first_blank, beside.blanks)
        attended = self.ls1(self.attn(self.norm1(x), beside=inner))
        if len(beside.tokens) == 0:
            x = x + self.drop_path1(attended)
            return x + self.drop_path2(self.ls2(self.mlp(self.norm2(x))))
        # Drop path takes a picture's whole branch, with its factors.
        one = torch.ones_like(x[:, :1, :1])
        kept = self.drop_path1(one)
        x = torch.addcmul(x, attended, kept)
        tokens = torch.addcmul(beside.tokens[0], self.ls1.forward(inner.tokens[0]), kept)
        kept = self.drop_path2(one)
        update = self.ls2.forward(self.mlp.forward(self.norm2.forward(tokens)))
        beside.tokens[0] = torch.addcmul(tokens, update, kept)
        return torch.addcmul(x, self.ls2(self.mlp(self.norm2(x))), kept)

    def read(self, tokens: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """The factor tokens' way through the block, given the sequence's keys and values `[B, heads, N, head_dim]`."""
        attn = self.attn
        q, k, v = attn._split_heads(attn.qkv(self.norm1(tokens)))
        read = attn._attend(q, torch.cat([keys, k], dim=2), torch.cat([values, v], dim=2), False)
        tokens = tokens + self.ls1(attn.proj(attn.norm(read)))
        return tokens + self.ls2(self.mlp(self.norm2(tokens)))


def _is_as_built(block: Any) -> bool:
    """Whether a block and its attention are ours, with their own `forward`, and so take `beside`."""
    if type(block).forward is not OneWayBlock.forward or type(block.attn).forward is not OneWayAttention.forward:
        return False
    return "forward" not in block.__dict__ and "forward" not in block.attn.__dict__


def _through_any_block(block: nn.Module, x: Tensor, beside: Beside) -> Tensor:
    """What `block(x, beside=beside)` does, for a replaced or wrapped block, by calls that any timm block takes.

    Within one block the factors read the same inputs, whether or not the sequence reads them. So a one-way model takes
    the factors from a joint call, and the sequence from a second call without them.
    """
    x = without_blanks(x, beside.first_blank, beside.blanks, 1)
    if beside.tokens:
        length = x.shape[1]
        together = block(torch.cat([x, beside.tokens[0]], dim=1))
        beside.tokens[0] = together[:, length:]
    x = together[:, :length] if beside.tokens and beside.joint else block(x)
    return with_blanks(x, beside.first_blank, beside.blanks)


def run_block(block: nn.Module, x: Tensor, beside: Beside, checkpointing: bool) -> tuple[Tensor, list[Tensor]]:
    """The sequence and the factor tokens after one block, whatever a user has done to it."""

    def run(x: Tensor, *tokens: Tensor) -> tuple[Tensor, ...]:
        own = Beside(list(tokens), beside.joint, beside.first_blank, beside.blanks)
        if not tokens and not beside.blanks:
            return (block(x),)
        x = block(x, beside=own) if _is_as_built(block) else _through_any_block(block, x, own)
        if tokens and own.tokens[0] is tokens[0]:
            raise RuntimeError("A hook copied a block's keyword arguments, so the factor tokens did not pass through.")
        return (x, *own.tokens)

    x, *tokens = checkpoint(run, x, *beside.tokens) if checkpointing else run(x, *beside.tokens)
    return x, tokens
