"""Fitting pictures, position tables and patch kernels to one another."""

import torch
import torch.nn.functional as F
from timm.models import register_notrace_function
from torch import Tensor


@torch.fx.wrap
@register_notrace_function
def fit_to_patches(x: Tensor, in_chans: int, patch_h: int, patch_w: int, stretch: bool) -> Tensor:
    """Check a batch `[B, C, H, W]`, and stretch its sides to whole patches.

    Padding would do as well for features, but the maps would then reach beyond the picture.
    """
    if x.dim() != 4 or x.shape[1] != in_chans:
        raise ValueError(f"Expected pictures of shape [batch, {in_chans}, height, width]; got {list(x.shape)}.")
    height, width = x.shape[2], x.shape[3]
    if height == 0 or width == 0:
        raise ValueError(f"Expected pictures with at least one pixel; got {list(x.shape)}.")
    if stretch and (height % patch_h != 0 or width % patch_w != 0):
        size = [(height + patch_h - 1) // patch_h * patch_h, (width + patch_w - 1) // patch_w * patch_w]
        x = F.interpolate(x, size=size, mode="bicubic")
    return x


@torch.jit.unused
def _is_traced_at_own_size(table: Tensor, rows: int, grid: Tensor) -> bool:
    """The ONNX exporter that traces has no antialiasing. As in timm, its graph then takes that one size."""
    return torch.jit.is_tracing() and grid.shape[1] == rows and grid.shape[2] * rows == table.shape[1]


@torch.fx.wrap
@register_notrace_function
def resample_positions(table: Tensor, rows: int, grid: Tensor, antialias: bool) -> Tensor:
    """Resample a position table `[1, rows * columns, D]` to the shape of `grid` `[B, h, w, D]`."""
    if antialias and not torch.jit.is_scripting() and _is_traced_at_own_size(table, rows, grid):
        return table.unflatten(1, (rows, -1))
    planes = table.unflatten(1, (rows, -1)).permute(0, 3, 1, 2).to(torch.promote_types(table.dtype, torch.float32))
    planes = F.interpolate(planes, size=[grid.shape[1], grid.shape[2]], mode="bicubic", antialias=antialias)
    return planes.permute(0, 2, 3, 1).to(table.dtype)


def fold_resize(kernel: Tensor, patch_size: tuple[int, int]) -> Tensor:
    """The kernel that first resizes a patch of `patch_size` to what `kernel` `[D, C, h, w]` expects.

    This keeps DINOv2's features better than resampling the kernel does.
    """

    def resize(old: int, new: int) -> Tensor:
        pixels = torch.eye(new, device=kernel.device)[None, None]
        return F.interpolate(pixels, size=(old, new), mode="bicubic", antialias=True)[0, 0]

    if kernel.shape[2:] == patch_size:
        return kernel
    rows, columns = resize(kernel.shape[2], patch_size[0]), resize(kernel.shape[3], patch_size[1])
    return (rows.T @ kernel.float() @ columns).to(kernel.dtype)
