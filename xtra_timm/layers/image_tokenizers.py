"""Between pixels, from -1 to 1, and the image tokens that VCT works on."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

COMMITMENT = 0.25


class ImageTokenizer(nn.Module):
    """The interface. `forward` takes pixels `[B, C, H, W]` to tokens `[B, N, D]`, in rows of a square grid.

    The concept detokenizer predicts `predicted_dim` values for each token, and `decode` draws them.
    """

    predicted_dim: int

    def decode(self, predicted: Tensor) -> Tensor:
        """`[B, N, predicted_dim]` to `[B, out_chans, H, W]`."""
        raise NotImplementedError


def _to_tokens(maps: Tensor) -> Tensor:
    return maps.flatten(2).transpose(1, 2)


def _to_maps(tokens: Tensor) -> Tensor:
    grid = round(tokens.shape[1] ** 0.5)
    return tokens.transpose(1, 2).unflatten(2, (grid, grid))


class PatchTokenizer(ImageTokenizer):
    """A.3: a linear map of each patch. The concept detokenizer predicts the patch's pixels."""

    def __init__(self, in_chans: int, out_chans: int, dim: int, patch_size: int) -> None:
        super().__init__()
        self.patch_size, self.predicted_dim = patch_size, out_chans * patch_size**2
        self.proj = nn.Conv2d(in_chans, dim, patch_size, patch_size)

    def forward(self, pixels: Tensor) -> Tensor:
        return _to_tokens(self.proj(pixels))

    def decode(self, predicted: Tensor) -> Tensor:
        return F.pixel_shuffle(_to_maps(predicted), self.patch_size)


class _Residual(nn.Sequential):
    def __init__(self, dim: int) -> None:
        super().__init__(nn.ReLU(), nn.Conv2d(dim, dim, 3, padding=1), nn.ReLU(), nn.Conv2d(dim, dim, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Autoencoder(ImageTokenizer):
    """Tables 1 and 2, with one strided convolution for each halving of `patch_size`."""

    def __init__(self, in_chans: int, out_chans: int, dim: int, patch_size: int) -> None:
        super().__init__()
        self.in_chans, self.predicted_dim = in_chans, dim
        halvings = patch_size.bit_length() - 1

        def residuals() -> list[nn.Module]:
            return [_Residual(dim), nn.BatchNorm2d(dim), _Residual(dim), nn.BatchNorm2d(dim)]

        def strided(kind: type[nn.Module], width: int) -> list[nn.Module]:
            return [kind(width, dim, 4, 2, 1, bias=False), nn.BatchNorm2d(dim), nn.ReLU()]

        down = [layer for i in range(halvings) for layer in strided(nn.Conv2d, dim if i else in_chans)]
        up = [layer for _ in range(halvings - 1) for layer in strided(nn.ConvTranspose2d, dim)]
        self.encoder = nn.Sequential(*down, *residuals())
        self.decoder = nn.Sequential(*residuals(), *up, nn.ConvTranspose2d(dim, out_chans, 4, 2, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return _to_tokens(self.encoder(pixels))

    def decode(self, predicted: Tensor) -> Tensor:
        out = self.decoder(_to_maps(predicted))
        return torch.cat([out[:, : self.in_chans].tanh(), out[:, self.in_chans :]], dim=1)  # a mask's logit is free


class VqVae(ImageTokenizer):
    """An autoencoder whose tokens are entries of a codebook. The concept detokenizer predicts logits over them."""

    def __init__(self, in_chans: int, dim: int, patch_size: int, num_codes: int) -> None:
        super().__init__()
        self.predicted_dim = num_codes
        self.autoencoder = Autoencoder(in_chans, in_chans, dim, patch_size)
        self.codebook = nn.Parameter(torch.randn(num_codes, dim) / dim**0.5)

    def nearest(self, tokens: Tensor) -> Tensor:
        """The index `[B, N]` of each token's nearest code."""
        with torch.no_grad(), torch.autocast(tokens.device.type, enabled=False):
            codebook = self.codebook.float()
            return (codebook.square().sum(dim=1) - 2 * tokens.float() @ codebook.T).argmin(dim=-1)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.codebook[self.nearest(self.autoencoder(pixels))]

    def decode(self, predicted: Tensor) -> Tensor:
        return self.autoencoder.decode(self.codebook[predicted.argmax(dim=-1)])

    def losses(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Of its own training stage: the reconstruction loss, and the codebook and commitment losses' sum."""
        tokens = self.autoencoder(pixels)
        codes = F.embedding(self.nearest(tokens), self.codebook)
        drawn = self.autoencoder.decode(tokens + (codes - tokens).detach())
        quantising = F.mse_loss(codes, tokens.detach()) + COMMITMENT * F.mse_loss(tokens, codes.detach())
        return F.mse_loss(drawn, pixels), quantising
