"""timm's transformer block, with factor tokens that read the other tokens without being read."""

import torch
import torch.nn.functional as F
from timm.layers import Attention
from timm.models.vision_transformer import Block
from torch import Tensor


class OneWayAttention(Attention):
    """timm's attention and its parameters. The last `num_readers` tokens are hidden from the others."""

    def split_heads(self, qkv: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values `[B, heads, N, head_dim]`, from the projection `[B, N, 3 * D]`."""
        q, k, v = qkv.unflatten(2, (3, self.num_heads, self.head_dim)).permute(2, 0, 3, 1, 4).unbind(0)
        return self.q_norm(q), self.k_norm(k), v

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """What each query reads, `[B, Q, heads, head_dim]`."""
        if self.fused_attn:
            read = F.scaled_dot_product_attention(q, k, v, dropout_p=self.attn_drop.p if self.training else 0.0)
        else:
            read = self.attn_drop(((q * self.scale) @ k.transpose(2, 3)).softmax(dim=3)) @ v
        return read.transpose(1, 2)

    def output(self, read: Tensor) -> Tensor:
        return self.proj_drop(self.proj(self.norm(read.flatten(2))))

    def forward(self, x: Tensor, num_readers: int = 0) -> Tensor:
        q, k, v = self.split_heads(self.qkv(x))
        if num_readers == 0:
            return self.output(self.attend(q, k, v))
        # Two calls and no mask, so that flash kernels apply.
        others = self.attend(q[:, :, :-num_readers], k[:, :, :-num_readers], v[:, :, :-num_readers])
        readers = self.attend(q[:, :, -num_readers:], k, v)
        return self.output(torch.cat([others, readers], dim=1))


class OneWayBlock(Block):
    """timm's block around `OneWayAttention`. With no readers it is an ordinary block."""

    def _update(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.drop_path1(self.ls1(attended))
        return x + self.drop_path2(self.ls2(self.mlp(self.norm2(x))))

    def forward(self, x: Tensor, num_readers: int = 0) -> Tensor:
        return self._update(x, self.attn(self.norm1(x), num_readers))
