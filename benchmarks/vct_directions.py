"""VCT's directions in a generator whose true factors are known, beside random directions and PCA."""

from pathlib import Path

import torch
from common import Results, arguments, xtra
from safetensors.torch import load_file
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from xtra_timm.vct.synthetic import MixedShapes

LATENT, DIRECTIONS, DRAWS, PCA_SAMPLES = 16, 8, 1000, 4000
BATCHED = {0: torch.export.Dim.DYNAMIC}


def alignment(directions: Tensor, axes: Tensor) -> float:
    """The mean absolute cosine between each true axis and a direction of its own, matched at best."""
    cosines = (axes @ nn.functional.normalize(directions, dim=1).T).abs()
    return float(cosines[linear_sum_assignment(cosines, maximize=True)].mean())


def scores(directions: Tensor, axes: Tensor) -> dict[str, float]:
    """Purity is the alignment once the dimensions that change nothing are left out."""
    return {"alignment": alignment(directions, axes), "purity": alignment(directions @ axes.T @ axes, axes)}


def pca_directions(generator: nn.Module) -> Tensor:
    """The pictures' principal components, regressed onto the latents. The latents' own would be random."""
    latents = torch.randn(PCA_SAMPLES, LATENT)
    components = torch.pca_lowrank(generator(latents).flatten(1), 4 * DIRECTIONS, niter=4)[0][:, :DIRECTIONS]
    return torch.linalg.lstsq(components, latents).solution


def mnist_generator(weights: Path) -> nn.Module:
    layers = [nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 784), nn.Tanh()]
    generator = nn.Sequential(*layers, nn.Unflatten(1, (1, 28, 28)))
    generator.load_state_dict(torch.load(weights, map_location="cpu", weights_only=True))
    return generator


def learn(generator: nn.Module, latent_size: int, run: Path, *flags: object) -> Tensor:
    run.parent.mkdir(parents=True, exist_ok=True)
    program = torch.export.export(generator.eval(), (torch.randn(2, latent_size),), dynamic_shapes=[BATCHED])
    torch.export.save(program, run.with_suffix(".pt2"))
    xtra("vct", "directions", run.with_suffix(".pt2"), "-o", run, *flags)
    return load_file(run / "directions.safetensors")["directions"]


if __name__ == "__main__":
    parser = arguments(__doc__, data=False)
    parser.add_argument("--mnist", type=Path, help="G--300.ckpt of csinva/gan-vae-pretrained-pytorch, to draw it too")
    args = parser.parse_args()
    results, again = Results("vct_directions", args.fresh), "--overwrite" if args.fresh else "--resume"
    for seed in range(1, 4):  # the recipe was chosen on seed 0
        if results.lacks(f"seed-{seed}"):
            generator = MixedShapes(LATENT, seed=seed)
            # Another seed than the generator's, or the first directions would be drawn from the numbers of its axes.
            learned = learn(generator, LATENT, args.cache / "vct" / f"directions-{seed}", "--seed", 100 + seed, again)
            torch.manual_seed(200 + seed)
            draws = [torch.linalg.qr(torch.randn(LATENT, DIRECTIONS)).Q.T for _ in range(DRAWS)]
            random = [scores(directions, generator.axes) for directions in draws]
            results[f"seed-{seed}"] = {
                "vct": scores(learned, generator.axes),
                "pca": scores(pca_directions(generator), generator.axes),
                "random": {key: sum(row[key] for row in random) / DRAWS for key in random[0]},
                "best_random": {key: max(row[key] for row in random) for key in random[0]},
            }
    if args.mnist:
        learn(mnist_generator(args.mnist), 64, args.cache / "vct" / "directions-mnist", "--max-shift", 4, again)
