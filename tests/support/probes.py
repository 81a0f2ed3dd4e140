"""Fixed inputs, and short summaries of what a model makes of them."""

import json

import torch

TINY = {"embed_dim": 16, "depth": 3, "num_heads": 2, "pos_embed_grid": 4, "patch_size": 8, "init_values": 1.0}


def pixels(height, width):
    y, x = torch.meshgrid(torch.linspace(0, 1, height), torch.linspace(0, 1, width), indexing="ij")
    return torch.stack([torch.sin(9 * x * y), torch.cos(7 * x + 3 * y), (x > y) * 1.0 - 0.5])[None]


def _sample(tensor, count=48):
    values = tensor.flatten().float()
    return [round(value, 5) for value in values[torch.linspace(0, len(values) - 1, count).long()].tolist()]


@torch.no_grad()
def xtra_outputs(model, x=None):
    x = pixels(32, 48) if x is None else x
    out = model.eval().forward_factors(x)
    summary = {name: _sample(getattr(out, name)) for name in ("cls", "patches", "factors", "maps")}
    groups = out.assignments[-1].argmax(dim=1)[0].tolist() if out.assignments else []
    return summary | {"logits": _sample(model(x), 8), "groups": groups}


@torch.no_grad()
def vct_outputs(model):
    concepts = model.eval().encode(pixels(*model.img_size))
    return {"concepts": _sample(concepts), "pixels": _sample(model.decode(concepts))}


def losses(run):
    return [json.loads(line)["loss"] for line in (run / "log.jsonl").read_text().splitlines()]


def shape_of(scores):
    """The keys of a JSON result, with those of the objects inside it."""
    keys = []
    for key, value in scores.items():
        inner = shape_of(value) if isinstance(value, dict) else []
        keys += [key, *(f"{key}.{name}" for name in inner)]
    return sorted(keys)


def evaluations(root):
    """`xtra` commands that print JSON, on small data sets that this writes."""
    from helpers import write_ade20k, write_cub, write_image_folder

    masks, keypoints, classes = write_ade20k(root / "a", 4), write_cub(root / "b"), write_image_folder(root / "c", 2)
    data = {"knn": classes, "linear": classes, "sepin": classes, "parts": masks, "part-seg": masks}
    tasks = {task: ["eval", task, folder] for task, folder in data.items()}
    tasks["parts, keypoints"] = ["eval", "parts", keypoints]
    commands = {name: [*words, "--model", "local-dir:fitted", "--size", 32] for name, words in tasks.items()}
    return commands | {"vct": ["vct", "eval", "shapes", "--samples", 100, "--metrics", "mig"]}
