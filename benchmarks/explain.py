"""Pooling by parts, with the frozen small model on dogs: top-1, and whether hiding a part does what its share says."""

import numpy as np
import timm
import torch
from common import SMALL, Results, arguments
from PIL import Image
from sklearn.linear_model import LogisticRegression

from xtra_timm.evaluation import read_dataset


def area_like(hidden: torch.Tensor, allowed: torch.Tensor) -> torch.Tensor:
    """As many patches as `hidden` has: those of `allowed` that are nearest to a random one of them."""
    places = allowed.nonzero().float()
    nearest = (places - places[torch.randint(len(places), ())]).norm(dim=1).argsort()[: int(hidden.sum())]
    return torch.zeros_like(hidden).index_put_(tuple(places[nearest].long().T), torch.tensor(True))


def hiding(model, pictures: list[torch.Tensor]) -> dict[str, dict[str, float]]:
    """The fall in the predicted logit when patches turn grey."""
    falls: dict[str, list[tuple[float, float]]] = {"elsewhere": [], "elsewhere on the object": []}
    for x in pictures:
        features, out, _ = model.forward_all(x[None])
        shares, labels = model.shares_of(features)[0], out.maps[0].argmax(dim=0)
        logit, best = shares.sum(dim=0).max(dim=0)
        top = labels == shares[:, best].argmax()

        def fall(hidden: torch.Tensor, x=x, logit=logit, best=best) -> float:
            return float(logit - model(x[None] * ~hidden.repeat_interleave(16, 0).repeat_interleave(16, 1))[0, best])

        own = fall(top)
        for name, allowed in zip(falls, (~top, ~top & (labels > 0))):
            if allowed.sum() >= top.sum():
                falls[name].append((own, fall(area_like(top, allowed))))
    return {
        name: {
            "pictures": len(pairs),
            "top part": own.mean(),
            "other area": other.mean(),
            "more often": 100 * (own > other).mean(),
        }
        for name, pairs in falls.items()
        for own, other in [np.array(pairs).T]
    }


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    results, dogs = Results("explain", args.fresh), read_dataset(args.data / "imagewoof")
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    model = timm.create_model(SMALL, pretrained=True, num_classes=10, global_pool="parts").eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    pixels = [transform(Image.open(sample.path).convert("RGB")) for sample in dogs.train + dogs.test]
    classes, split = np.array([sample.label for sample in dogs.train + dogs.test]), len(dogs.train)
    pooled: dict[str, list[torch.Tensor]] = {"token": [], "factor": [], "parts": []}
    for batch in torch.stack(pixels).split(10):
        features, out, _ = model.forward_all(batch)
        for kind, value in zip(pooled, (out.cls, out.factors.sum(dim=1), model.pool(features))):
            pooled[kind].append(value)
    for kind, values in pooled.items():
        scale = torch.cat(values).norm(dim=1).mean()
        inputs = (torch.cat(values) / scale).numpy()
        probe = LogisticRegression(C=30, max_iter=1000).fit(inputs[:split], classes[:split])
        results[f"top-1, {kind}"] = 100 * probe.score(inputs[split:], classes[split:])
    model.head.weight.copy_(torch.from_numpy(probe.coef_) / scale)
    model.head.bias.copy_(torch.from_numpy(probe.intercept_))
    results["hiding"] = hiding(model, pixels[split::3])
