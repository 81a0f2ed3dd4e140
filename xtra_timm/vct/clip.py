"""C.3: a frozen image-text model as VCT's image tokenizer, so that a text can take a picture's place."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ..configs.checked import Checked, Count, Size, Width
from ..errors import XtraError, nearest
from .image_text import ImageTextModel, open_image_text_model
from .image_tokenizers import ImageTokenizer

MIN_DEVIATION = 0.01  # of the first component's


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClipArgs(Checked):
    size: Size | None = None  # of the pictures that the image-text model sees; by default its own
    components: Width = 512  # principal components of the embeddings that are kept
    grid: Annotated[Count, Field(le=32)] = 6  # there is one MLP, and one image token, for each cell
    decoder: Literal["ae", "patch"] = "ae"  # the image tokenizer whose decoder draws the pixels

    @classmethod
    def from_mapping(cls, args: Mapping[str, Any]) -> "ClipArgs":
        known = [field.name for field in dataclasses.fields(cls)]
        if not isinstance(args, Mapping):
            raise XtraError(f"clip_args must map some of {', '.join(known)} to their values; got {args!r}.")
        for key in args:
            if key not in known:
                raise XtraError(f"Unknown key {key!r} in clip_args.{nearest(str(key), known)}")
        return cls(**args)


class ClipTokenizer(ImageTokenizer):
    """A picture's embedding is whitened, and small MLPs each make one image token of it.

    The image-text model is named and not held. It loads when a picture or a text is first embedded.
    """

    mean: Tensor
    axes: Tensor
    deviations: Tensor

    def __init__(self, source: str, config: dict[str, Any], args: ClipArgs, dim: int, decoder: ImageTokenizer) -> None:
        super().__init__()
        self.source, self.fingerprint, self.args = source, config["fingerprint"], args
        self.size = args.size or config["size"]
        if self.size % config["patch_size"] and args.size:
            raise XtraError(f"The size in clip_args must be a multiple of {source}'s patch, {config['patch_size']}.")
        components, tokens = min(args.components, config["width"]), args.grid**2
        self.register_buffer("mean", torch.zeros(config["width"]))
        self.register_buffer("axes", torch.eye(config["width"], components))
        self.register_buffer("deviations", torch.full((components,), config["width"] ** -0.5))
        self.fc1 = nn.Linear(components, tokens * dim)
        self.fc2 = nn.Conv1d(tokens * dim, tokens * dim, 1, groups=tokens)
        self.decoder, self.predicted_dim = decoder, decoder.predicted_dim

    def encoder(self) -> ImageTextModel:
        encoder = open_image_text_model(self.source)
        if encoder.fingerprint != self.fingerprint:
            raise XtraError(f"The weights of {self.source} are not those that this model was made with.")
        return encoder

    @torch.no_grad()
    def fit(self, embeddings: Tensor) -> None:
        """Take the mean and the principal components of the training pictures' embeddings `[B, E]`."""
        variances, axes = torch.linalg.eigh(embeddings.double().T.cov())
        deviations = variances.flip(0)[: len(self.deviations)].clamp(min=1e-12).sqrt()
        self.mean.copy_(embeddings.mean(dim=0))
        self.axes.copy_(axes.flip(1)[:, : len(self.deviations)])
        self.deviations.copy_(deviations.clamp(min=MIN_DEVIATION * deviations[0]))

    def embed(self, embeddings: Tensor) -> Tensor:
        """Embeddings `[B, E]` to tokens `[B, N, D]`."""
        return self.embed_whitened((embeddings.to(self.mean) - self.mean) @ self.axes / self.deviations)

    def embed_whitened(self, components: Tensor) -> Tensor:
        """Principal components `[B, K]`, in standard deviations, to tokens `[B, N, D]`."""
        return self.fc2(F.gelu(self.fc1(components))[..., None]).view(len(components), self.args.grid**2, -1)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.embed(self.encoder().embed_pictures(pixels, self.size))

    def decode(self, predicted: Tensor) -> Tensor:
        return self.decoder.decode(predicted)
