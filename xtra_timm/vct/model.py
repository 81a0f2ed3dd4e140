"""Visual Concepts Tokenization: a picture as a set of tokens that each hold one thing that varies."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from timm.layers import to_2tuple
from torch import Tensor, nn

from ..errors import XtraError
from .attention import AttentionLayer
from .clip import ClipArgs, ClipTokenizer
from .concepts import CnnDetokenizer, ConceptDetokenizer, ConceptTokenizer, TransformerDetokenizer
from .image_tokenizers import Autoencoder, CnnTokenizer, ImageTokenizer, PatchTokenizer, Quantised, VqVae
from .vqmodel import VqModelTokenizer

Slots = int | Sequence[int]

MAX_GRID = 128
TOKENIZERS = ("vqvae", "ae", "patch", "cnn", "clip", "vqmodel")


class ConceptLayers(NamedTuple):
    pixels: Tensor  # [B, M, C, H, W], what each concept draws
    masks: Tensor  # [B, M, H, W], summing to 1 over M


def _check_tokenizer(kind: str, masks: bool, source: str | None, config: object, clip_args: object) -> None:
    if kind not in TOKENIZERS:
        raise XtraError(f"image_tokenizer is one of {', '.join(TOKENIZERS)}; got {kind!r}.")
    if masks and kind in ("vqvae", "vqmodel"):
        raise XtraError("A VQ-VAE cannot draw masks. Use image_tokenizer 'ae' or 'patch'.")
    if kind not in ("clip", "vqmodel") and (source or config is not None):
        raise XtraError(f"tokenizer_source is for image_tokenizer 'clip' or 'vqmodel', and this one is {kind!r}.")
    if kind in ("clip", "vqmodel") and config is None:
        raise XtraError(f"Make a model with the {kind} tokenizer by timm.create_model, which reads its source.")
    if kind != "clip" and clip_args:
        raise XtraError(f"clip_args is for image_tokenizer 'clip', and this one is {kind!r}.")


def _image_tokenizer(kind: str, in_chans: int, dim: int, patch: int, num_codes: int, masks: bool) -> ImageTokenizer:
    if kind == "patch":
        return PatchTokenizer(in_chans, in_chans + masks, dim, patch)
    if patch < 2 or patch & (patch - 1):
        raise XtraError(f"With the {kind} tokenizer, patch_size must be a power of two from 2 up; got {patch}.")
    if kind != "vqvae":
        return (Autoencoder if kind == "ae" else CnnTokenizer)(in_chans, in_chans + masks, dim, patch)
    return VqVae(in_chans, dim, patch, num_codes).requires_grad_(False).eval()


class VctModel(nn.Module):
    """Pixels `[B, C, H, W]`, from -1 to 1, to concepts `[B, M, D]` and back. The defaults are the paper's (A.1).

    As a timm model, its features are the concepts.

    Args:
        img_size: The side of the square pictures, which is fixed.
        patch_size: Pixels along the side of one image token.
        num_concepts: M.
        embed_dim: D.
        depth: Layers of the concept tokenizer.
        decoder_depth: Layers of the concept detokenizer.
        num_heads: Heads of self-attention.
        cross_heads: Heads of cross-attention.
        head_dim: Width of each head.
        mlp_ratio: Width of the feed-forward layers, over their input's.
        image_tokenizer: "vqvae", which has its own training stage and is frozen here; "ae", "patch" or "cnn"; or a
            frozen, pretrained one: "clip" (C.3) or "vqmodel" (B.5).
        num_codes: Size of the VQ-VAE's codebook.
        detokenizer: "concept"; or A.3's "cnn" or "transformer", to which the concepts' order matters.
        mask_decoder: Decode each concept alone, to pixels and a mask (C.1).
        tokenizer_source: The folder or Hub name of a pretrained tokenizer.
        tokenizer_config: What `timm.create_model` read from that source, so that the model can be built without it.
        clip_args: For the "clip" tokenizer; see `ClipArgs`.
        global_pool: "avg" over the concepts, or "".
    """

    def __init__(
        self,
        *,
        img_size: int | tuple[int, int] = 64,
        patch_size: int = 4,
        in_chans: int = 3,
        num_concepts: int = 20,
        embed_dim: int = 256,
        depth: int = 6,
        decoder_depth: int = 4,
        num_heads: int = 6,
        cross_heads: int = 1,
        head_dim: int = 128,
        mlp_ratio: float = 4.0,
        image_tokenizer: str = "vqvae",
        num_codes: int = 128,
        detokenizer: str = "concept",
        mask_decoder: bool = False,
        tokenizer_source: str | None = None,
        tokenizer_config: dict[str, Any] | None = None,
        clip_args: dict[str, Any] | None = None,
        num_classes: int = 0,
        global_pool: str = "avg",
    ) -> None:
        super().__init__()
        size, width = self.img_size = to_2tuple(img_size)
        if min(size, patch_size, embed_dim, depth, decoder_depth) < 1 or num_concepts < 2:
            raise XtraError("VCT needs positive sizes and depths, and at least 2 concepts.")
        if size != width or size % patch_size:
            raise XtraError(f"img_size must be square and a multiple of patch_size, {patch_size}; got {img_size}.")
        if size > MAX_GRID * patch_size:
            raise XtraError(f"img_size is over the limit of {MAX_GRID} patches, {MAX_GRID * patch_size} pixels.")
        self.in_chans, self.num_concepts, self.mask_decoder = in_chans, num_concepts, mask_decoder
        self.num_features = self.head_hidden_size = self.embed_dim = embed_dim
        _check_tokenizer(image_tokenizer, mask_decoder, tokenizer_source, tokenizer_config, clip_args)
        drawing = (in_chans, embed_dim, patch_size, num_codes, mask_decoder)
        self.image_tokenizer: ImageTokenizer
        if tokenizer_config is None:
            self.image_tokenizer = _image_tokenizer(image_tokenizer, *drawing)
        elif image_tokenizer == "vqmodel":
            self.image_tokenizer = VqModelTokenizer(tokenizer_config, in_chans, embed_dim, patch_size)
        else:
            if in_chans != 3:
                raise XtraError("The clip tokenizer takes pictures of 3 channels.")
            clip = ClipArgs.from_mapping(clip_args or {})
            decoder = _image_tokenizer(clip.decoder, *drawing).without_encoder()
            self.image_tokenizer = ClipTokenizer(str(tokenizer_source), tokenizer_config, clip, embed_dim, decoder)
        cross = partial(AttentionLayer, num_heads=cross_heads, head_dim=head_dim, mlp_ratio=mlp_ratio)
        attend = partial(cross, num_heads=num_heads)
        grid, out_dim = size // patch_size, self.image_tokenizer.predicted_dim
        read_grid = self.image_tokenizer.args.grid if isinstance(self.image_tokenizer, ClipTokenizer) else grid
        self.tokenizer = ConceptTokenizer(read_grid, embed_dim, num_concepts, depth, cross, attend)
        self.detokenizer: nn.Module
        if detokenizer == "concept":
            self.detokenizer = ConceptDetokenizer(grid, embed_dim, out_dim, decoder_depth, cross, attend)
        elif detokenizer not in ("cnn", "transformer"):
            raise XtraError(f"detokenizer is concept, cnn or transformer; got {detokenizer!r}.")
        elif mask_decoder:
            raise XtraError(f"The mask decoder decodes one concept at a time, which the {detokenizer} cannot.")
        elif detokenizer == "cnn":
            self.detokenizer = CnnDetokenizer(grid, out_dim, num_concepts)
        elif num_concepts > grid**2:
            raise XtraError(f"The transformer detokenizer takes at most {grid**2} concepts, one for each image token.")
        else:
            self.detokenizer = TransformerDetokenizer(grid, embed_dim, out_dim, num_concepts, decoder_depth, attend)
        self.reset_classifier(num_classes, global_pool)

    def train(self, mode: bool = True) -> "VctModel":
        super().train(mode)
        if isinstance(self.image_tokenizer, Quantised):
            self.image_tokenizer.eval()  # frozen, with its batch statistics
        return self

    def no_weight_decay(self) -> set[str]:
        return {"tokenizer.prototypes", "detokenizer.queries", "detokenizer.padding"}

    def get_classifier(self) -> nn.Module:
        return self.head

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        if global_pool not in (None, "", "avg"):
            raise XtraError(f"global_pool is 'avg' or ''; got {global_pool!r}.")
        if global_pool is not None:
            self.global_pool = global_pool
        self.num_classes = num_classes
        head = nn.Linear(self.embed_dim, num_classes) if num_classes else nn.Identity()
        self.head = head.to(self.tokenizer.prototypes)

    def forward_features(self, x: Tensor) -> Tensor:
        return self.encode(x)

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        x = x.mean(dim=1) if self.global_pool else x
        return x if pre_logits else self.head(x)

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))

    def _predict(self, concepts: Tensor) -> Tensor:
        if concepts.ndim != 3 or concepts.shape[2] != self.embed_dim:
            raise XtraError(f"Expected concepts [B, M, {self.embed_dim}]; got {list(concepts.shape)}.")
        return self.detokenizer(concepts)

    def encode(self, pixels: Tensor) -> Tensor:
        """Pictures to concepts."""
        if pixels.shape[1:] != (shape := (self.in_chans, *self.img_size)):
            raise XtraError(f"Expected pictures [B, {', '.join(map(str, shape))}]; got {list(pixels.shape)}.")
        return self.tokenizer(self.image_tokenizer(pixels))

    def decode(self, concepts: Tensor) -> Tensor:
        """Concepts to pictures. With the patch tokenizer, pixels may pass -1 and 1 a little."""
        if not self.mask_decoder:
            return self.image_tokenizer.decode(self._predict(concepts))
        pixels, masks = self.decode_layers(concepts)
        return (pixels * masks[:, :, None]).sum(dim=1)

    def decode_layers(self, concepts: Tensor) -> ConceptLayers:
        """What each concept draws, and where (C.1)."""
        if not self.mask_decoder:
            raise XtraError("Only a model made with mask_decoder=True has masks.")
        drawn = self.image_tokenizer.decode(self._predict(concepts.flatten(0, 1)[:, None]))
        drawn = drawn.unflatten(0, concepts.shape[:2])
        return ConceptLayers(drawn[:, :, :-1], drawn[:, :, -1].softmax(dim=1))

    def _pair(self, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        source, target = (self.encode(x) if x.ndim == 4 else x for x in (source, target))
        for x in (source, target):
            if x.shape[1:] != (self.num_concepts, self.embed_dim):
                raise XtraError(f"Expected a batch of pictures or of concepts; got {list(x.shape)}.")
        if len(source) != len(target) and 1 not in (len(source), len(target)):
            raise XtraError(f"There are {len(source)} sources and {len(target)} targets; expected as many, or one.")
        return torch.broadcast_tensors(source, target)

    def interpolate(self, source: Tensor, target: Tensor, weight: float, slots: Slots | None = None) -> Tensor:
        """The source with some concepts, by default all, moved `weight` of the way to the target's; as pictures.

        PictureSource and target are each pictures or concepts. Either may be a batch of one.
        """
        source, target = self._pair(source, target)
        chosen = torch.as_tensor(range(self.num_concepts) if slots is None else slots).long()
        if ((chosen < 0) | (chosen >= self.num_concepts)).any():
            raise XtraError(f"Slots run from 0 to {self.num_concepts - 1}; got {slots}.")
        weights = source.new_zeros(self.num_concepts, 1)
        weights[chosen] = weight
        return self.decode(torch.lerp(source, target, weights))

    def swap(self, source: Tensor, target: Tensor, slots: Slots) -> Tensor:
        """The source with the concepts in `slots` taken from the target; see `interpolate`."""
        return self.interpolate(source, target, 1.0, slots)
