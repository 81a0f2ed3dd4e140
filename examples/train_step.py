"""Add the paper's factor and volume losses to a training loop of your own.

python examples/train_step.py
"""

import timm
import torch
import torch.nn.functional as F

from xtra_timm.losses import factor_loss, volume_loss

model = timm.create_model("xtra_vit_tiny_patch16_joint", num_classes=2, depth=3)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
pixels, classes = torch.randn(4, 3, 64, 64), torch.tensor([0, 1, 0, 1])  # in place of your loader

for _ in range(10):
    out = model.forward_factors(pixels)
    loss = F.cross_entropy(model.head(out.cls), classes)
    loss += 0.45 * factor_loss(out.patches, out.factors, out.maps)
    loss += 0.05 * volume_loss(out.factors)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"loss {loss.item():.3f}")
