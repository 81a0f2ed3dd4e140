"""How much of its codebook a quantised tokenizer uses."""

import torch
from torch import Tensor

COLLAPSED = 0.1  # of the codes that a batch could use


class CodeUsage:
    def __init__(self, num_codes: int) -> None:
        self.num_codes = self.possible = num_codes

    def measure(self, codes: Tensor) -> dict[str, Tensor]:
        """Of a batch's codes: how many differ, and how many equally common ones would have the same entropy."""
        self.possible = min(self.num_codes, codes.numel())
        shares = torch.bincount(codes.flatten()) / codes.numel()
        return {"codes_used": shares.count_nonzero(), "code_perplexity": torch.special.entr(shares).sum().exp()}

    def review(self, means: dict[str, float]) -> list[str]:
        """A warning of collapse, given the means of what `measure` gave."""
        used = means.get("codes_used")
        if used is None or used >= max(COLLAPSED * self.possible, min(2, self.possible)):
            return []
        return [
            f"the codebook has collapsed: a batch uses {used:.0f} of its {self.num_codes} codes, so pictures lose "
            "detail. Unless they are very plain, train the tokenizer for longer, or take another."
        ]
