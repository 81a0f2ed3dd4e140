"""A frozen generator of pictures, given as a module or as a file of `torch.export`."""

import copy
import hashlib
import logging
import math
import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export.passes import move_to_device_pass

from ..errors import XtraError, first_line
from ..io.progress import warn

Network = nn.Module | str | os.PathLike[str]
PROBES = 8
EXPORT_ADVICE = "Save the module with torch.export.save(torch.export.export(module.eval(), (latents,)), FILE)."
SAFE_LOADING = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"
PICKLED = ("custom_obj_", "opaque_obj_")


@contextmanager
def _safe_and_quiet() -> Iterator[None]:
    """torch.export.load has no argument for either: it logs a traceback before it raises."""
    logger = logging.getLogger("torch.export")
    before = os.environ.get(SAFE_LOADING, "0"), logger.disabled
    os.environ[SAFE_LOADING], logger.disabled = "1", True
    try:
        yield
    finally:
        os.environ[SAFE_LOADING], logger.disabled = before


def _load_program(path: Path) -> Any:
    """torch.export.load would unpickle any object, so it gets only archives of tensors, and only the safe loader."""
    if not path.is_file():
        raise XtraError(f"No such file: {path}. {EXPORT_ADVICE}")
    try:
        with zipfile.ZipFile(path) as archive:
            names = [Path(name.lower()) for name in archive.namelist()]
    except zipfile.BadZipFile:
        names = []
    if not any(name.name == "archive_format" for name in names):
        raise XtraError(f"{path} is damaged, or is not a file of torch.export. {EXPORT_ADVICE}")
    if any(name.name.startswith(PICKLED) or "aotinductor" in name.parts for name in names):
        raise XtraError(f"{path} holds pickled objects or compiled code. It was not loaded; pass the module in Python.")
    with _safe_and_quiet(), path.open("rb") as file:  # by its path, a name without .pt2 would draw a warning
        try:
            return torch.export.load(file)
        except Exception as error:  # damage surfaces as exceptions of every type
            cause = "it is damaged, from another version of torch, or holds objects that could run code"
            raise XtraError(f"Cannot load {path}: {cause} ({first_line(error)})") from error


class _Frozen:
    """A copy of a network that takes one tensor, for any size of batch. Gradients pass through it."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self.batch: int | None = None  # the one size that it takes, if it was exported so
        self.shape: tuple[int, ...] | None = None
        if isinstance(network, nn.Module):
            self.name, self.module = type(network).__name__, copy.deepcopy(network).to(device)
            self.dtype = next((p.dtype for p in self.module.parameters() if p.is_floating_point()), torch.float32)
        else:
            self.name = os.fspath(network)
            self._open(move_to_device_pass(_load_program(Path(network)), device))
        for layer in self.module.requires_grad_(False).modules():
            layer.training = False  # an exported module refuses eval()

    def _open(self, program: Any) -> None:
        inputs = [node.meta["val"] for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
        if len(program.graph_signature.user_inputs) != 1 or not isinstance(inputs[0], Tensor) or inputs[0].ndim < 2:
            raise XtraError(f"{self.name} must take one batch of latents. Wrap it in a module that fixes the rest.")
        batch, *shape = inputs[0].shape
        self.module, self.dtype = program.module(check_guards=False), inputs[0].dtype
        self.batch, self.shape = batch if isinstance(batch, int) else None, tuple(map(int, shape))

    def __call__(self, x: Tensor) -> Tensor:
        step = self.batch or len(x)
        padded = x.to(self.dtype)[torch.arange(math.ceil(len(x) / step) * step) % len(x)]
        try:
            results = [self.module(chunk) for chunk in padded.split(step)]
        except (RuntimeError, TypeError, AssertionError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            raise XtraError(f"{self.name} fails on an input of {list(x.shape)}: {first_line(error)}") from error
        if not isinstance(results[0], Tensor) or results[0].shape[:1] != (step,):
            raise XtraError(f"{self.name} must return one tensor, with a row for each latent.")
        return torch.cat(results)[: len(x)].float()


class Generator:
    """Draws flat latents `[B, L]`, and turns them into pictures `[B, C, H, W]` from -1 to 1.

    It is not a module, so that its weights stay out of checkpoints and optimisers.
    """

    def __init__(
        self,
        network: Network,
        mapping: Network | None,
        noise_shape: Sequence[int] | None,
        pixel_range: tuple[float, float],
        device: torch.device,
    ) -> None:
        self.network, self.device, self.pixel_range = _Frozen(network, device), device, pixel_range
        self.mapping = None if mapping is None else _Frozen(mapping, device)
        first = self.mapping or self.network
        self.noise_shape = tuple(noise_shape or first.shape or ())
        if not self.noise_shape:
            raise XtraError(f"Give latent_shape, the shape of one input of {first.name}, such as 512 or (100, 1, 1).")
        noise = torch.zeros(2, *self.noise_shape, device=device)
        self.latent_shape = self.mapping(noise).shape[1:] if self.mapping else noise.shape[1:]
        self.latent_size = self.latent_shape.numel()
        self.channels = self._check()

    @torch.no_grad()
    def sample(self, count: int, seed: int | None = None) -> Tensor:
        """Standard normal noise, through the mapping if there is one. Without a seed, from torch's own stream."""
        stream = None if seed is None else torch.Generator().manual_seed(seed)
        noise = torch.randn(count, *self.noise_shape, generator=stream).to(self.device)
        return (self.mapping(noise) if self.mapping else noise).flatten(1)

    def __call__(self, latents: Tensor) -> Tensor:
        low, high = self.pixel_range
        return 2 * (self.network(latents.unflatten(1, self.latent_shape)) - low) / (high - low) - 1

    def identity(self) -> str:
        """The same for the same weights, whether they came as a module or as a file."""
        digest = hashlib.sha256(repr(self.noise_shape).encode())
        for frozen in filter(None, (self.mapping, self.network)):
            for _, weight in sorted(frozen.module.named_parameters()):
                digest.update(weight.float().cpu().contiguous().numpy().data)
        return digest.hexdigest()[:16]

    @torch.enable_grad()
    def _check(self) -> int:
        """Refuse a generator in which no direction could be found. Returns its number of channels."""
        name, latents = self.network.name, self.sample(PROBES, 0).requires_grad_()
        pictures = self(latents)
        if pictures.ndim != 4 or pictures.shape[1] not in (1, 3):
            raise XtraError(f"{name} must give pictures [B, 1 or 3, H, W]; it gives {list(pictures.shape)}.")
        if not pictures.isfinite().all():
            raise XtraError(f"{name} gives pixels that are not finite.")
        if not pictures.requires_grad or not torch.autograd.grad(pictures.square().sum(), latents)[0].any():
            raise XtraError(f"No gradient passes through {name}. Does it detach, round, or run under no_grad?")
        with torch.no_grad():
            again = self(latents[:1].expand_as(latents))[0]
        if (again - pictures[0]).std() > 0.1 * (pictures - pictures.mean(dim=0)).std():
            warn(f"{name} draws one latent in different ways. Fix its noise, and export it in evaluation mode.")
        low, high = self.pixel_range
        if pictures.abs().max() > 3 or pictures.min() >= 0:
            least, most = (float(low + (high - low) * (value + 1) / 2) for value in pictures.detach().aminmax())
            warn(f"{name} gives pixels from {least:.3g} to {most:.3g}, but pixel_range is [{low:g}, {high:g}].")
        return pictures.shape[1]
