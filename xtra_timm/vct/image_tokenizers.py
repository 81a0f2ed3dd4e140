"""Between pixels, from -1 to 1, and the image tokens that VCT works on."""

from itertools import pairwise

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

    def without_encoder(self) -> "ImageTokenizer":
        """Drop the weights that `decode` does not use."""
        raise NotImplementedError


def to_tokens(maps: Tensor) -> Tensor:
    return maps.flatten(2).transpose(1, 2)


def to_maps(tokens: Tensor) -> Tensor:
    grid = round(tokens.shape[1] ** 0.5)
    return tokens.transpose(1, 2).unflatten(2, (grid, grid))


class PatchTokenizer(ImageTokenizer):
    """A.3: a linear map of each patch. The concept detokenizer predicts the patch's pixels."""

    def __init__(self, in_chans: int, out_chans: int, dim: int, patch_size: int) -> None:
        super().__init__()
        self.patch_size, self.predicted_dim = patch_size, out_chans * patch_size**2
        self.proj = nn.Conv2d(in_chans, dim, patch_size, patch_size)

    def forward(self, pixels: Tensor) -> Tensor:
        return to_tokens(self.proj(pixels))

    def decode(self, predicted: Tensor) -> Tensor:
        return F.pixel_shuffle(to_maps(predicted), self.patch_size)

    def without_encoder(self) -> ImageTokenizer:
        del self.proj
        return self


class CnnTokenizer(PatchTokenizer):
    """B.5: a small CNN in place of the linear map, with one strided convolution for each halving of `patch_size`."""

    def __init__(self, in_chans: int, out_chans: int, dim: int, patch_size: int) -> None:
        widths = [in_chans, *(max(dim >> i, 8) for i in reversed(range(patch_size.bit_length() - 1)))]
        super().__init__(widths[-1], out_chans, dim, patch_size)
        self.convs = nn.Sequential(*(nn.Sequential(nn.Conv2d(*w, 4, 2, 1), nn.GELU()) for w in pairwise(widths)))
        self.proj = nn.Conv2d(widths[-1], dim, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        return super().forward(self.convs(pixels))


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
        return to_tokens(self.encoder(pixels))

    def decode(self, predicted: Tensor) -> Tensor:
        out = self.decoder(to_maps(predicted))
        return torch.cat([out[:, : self.in_chans].tanh(), out[:, self.in_chans :]], dim=1)  # a mask's logit is free

    def without_encoder(self) -> ImageTokenizer:
        del self.encoder
        return self


class Quantised(ImageTokenizer):
    """Its tokens stand for the entries of a codebook, and the concept detokenizer predicts logits over them.

    It is frozen while the concepts train.
    """

    def codes(self, pixels: Tensor) -> Tensor:
        """The index `[B, N]` of each token's code."""
        raise NotImplementedError

    def embed(self, codes: Tensor) -> Tensor:
        """Indices `[B, N]` to tokens `[B, N, D]`."""
        raise NotImplementedError

    def forward(self, pixels: Tensor) -> Tensor:
        return self.embed(self.codes(pixels))


def nearest_codes(vectors: Tensor, codebook: Tensor) -> Tensor:
    """For vectors `[B, N, D]`, the indices `[B, N]` of the nearest rows of `[K, D]`."""
    with torch.no_grad(), torch.autocast(vectors.device.type, enabled=False):
        codebook = codebook.float()
        return (codebook.square().sum(dim=1) - 2 * vectors.float() @ codebook.T).argmin(dim=-1)


class VqVae(Quantised):
    """The autoencoder of Tables 1 and 2, with a codebook."""

    def __init__(self, in_chans: int, dim: int, patch_size: int, num_codes: int) -> None:
        super().__init__()
        self.predicted_dim = num_codes
        self.autoencoder = Autoencoder(in_chans, in_chans, dim, patch_size)
        self.codebook = nn.Parameter(torch.randn(num_codes, dim) / dim**0.5)

    def codes(self, pixels: Tensor) -> Tensor:
        return nearest_codes(self.autoencoder(pixels), self.codebook)

    def embed(self, codes: Tensor) -> Tensor:
        return self.codebook[codes]

    def decode(self, predicted: Tensor) -> Tensor:
        return self.autoencoder.decode(self.codebook[predicted.argmax(dim=-1)])

    def losses(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Of its own training stage: the reconstruction loss, the codebook and commitment losses' sum, the codes."""
        tokens = self.autoencoder(pixels)
        indices = nearest_codes(tokens, self.codebook)
        codes = F.embedding(indices, self.codebook)
        drawn = self.autoencoder.decode(tokens + (codes - tokens).detach())
        quantising = F.mse_loss(codes, tokens.detach()) + COMMITMENT * F.mse_loss(tokens, codes.detach())
        return F.mse_loss(drawn, pixels), quantising, indices
