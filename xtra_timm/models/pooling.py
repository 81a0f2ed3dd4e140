"""Classifying from the factor tokens, and each part's share of the result, for `XtraVisionTransformer`."""

import math

import torch
from timm.models import VisionTransformer
from timm.models.vision_transformer import global_pool_nlc
from torch import Tensor, nn

from ..errors import XtraError
from ..layers.readout import presence

FACTOR_POOLS = ("factor", "parts")


class FactorPooling(VisionTransformer):
    def _set_pool(self, global_pool: str) -> None:
        pools_factors = global_pool in FACTOR_POOLS
        if pools_factors and not isinstance(self.fc_norm, nn.Identity):
            raise XtraError(f"global_pool={global_pool!r} needs fc_norm=False: a later norm would mix the shares.")
        self.global_pool, self.pools_factors = global_pool, pools_factors
        self.num_prefix_tokens = self.num_lead_tokens + (self.num_factors if pools_factors else 0)

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        super().reset_classifier(num_classes, "" if global_pool in FACTOR_POOLS else global_pool)
        if global_pool is not None:
            self._set_pool(global_pool)

    def _features(self, tokens: Tensor, factors: Tensor, maps: Tensor) -> Tensor:
        if not self.pools_factors:
            return tokens
        if self.global_pool == "parts":
            factors = factors * presence(maps)[:, :, None]
        lead = self.num_lead_tokens
        return torch.cat([tokens[:, :lead], factors.to(tokens.dtype), tokens[:, lead:]], dim=1)

    def _factor_terms(self, x: Tensor) -> Tensor:
        # Scaled so that the sum of K orthogonal unit tokens has the size of a normed token.
        return x[:, self.num_lead_tokens : self.num_prefix_tokens] * math.sqrt(self.embed_dim / self.num_factors)

    def pool(self, x: Tensor, pool_type: str | None = None) -> Tensor:
        if self.attn_pool is not None:
            return self.attn_pool(x if self.pool_include_prefix else x[:, self.num_prefix_tokens :])
        pool_type = self.global_pool if pool_type is None else pool_type
        if pool_type == "factor" or pool_type == "parts":
            if self.global_pool != pool_type:
                raise ValueError(f"Only a model made with global_pool='{pool_type}' has those among its features.")
            return self._factor_terms(x).sum(dim=1)
        return global_pool_nlc(x, pool_type, self.num_prefix_tokens, self.pool_include_prefix)

    def forward_shares(self, x: Tensor) -> Tensor:
        """Each part's share `[B, K, classes]` of the logits, under `global_pool="parts"` or `"factor"`.

        In evaluation the shares sum over K to `self(x)`. The head's bias is split equally under "factor". Under "parts"
        it is split among the parts that are present, so that an absent part's share is zero.
        """
        return self.shares_of(self.forward_features(x))

    def shares_of(self, features: Tensor) -> Tensor:
        """As `forward_shares`, from the result of `forward_features`."""
        if not self.pools_factors:
            raise XtraError("Shares need a model with global_pool='parts' or global_pool='factor'.")
        if not isinstance(self.head, nn.Linear):
            raise XtraError("Shares need a linear classifier (num_classes > 0), and global_pool='factor' or 'parts'.")
        terms = self._factor_terms(features)
        shares = terms @ self.head.weight.T
        if self.head.bias is None:
            return shares
        sizes = terms.norm(dim=2, keepdim=True) if self.global_pool == "parts" else torch.ones_like(terms[:, :, :1])
        return shares + self.head.bias * sizes / sizes.sum(dim=1, keepdim=True)
