"""C.3: the concepts of a text, and which one of them it describes."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import XtraError
from .clip import ClipTokenizer
from .model import VctModel

REACH = 5.0  # standard deviations of the pictures' likeness to the text
DONORS = 32
NEUTRAL = "a picture"
TINTS = ((1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1))
BRIGHTNESS = 0.8
MIN_AREA = 0.1  # of the largest region. Smaller ones are mere outlines, which resemble any text by chance


def _clip_tokenizer(model: VctModel) -> ClipTokenizer:
    if not isinstance(model.image_tokenizer, ClipTokenizer):
        raise XtraError("This model cannot read text. Train one with `xtra vct train DATA --config vct_text_cpu`.")
    return model.image_tokenizer


def _embed(model: VctModel, text: str) -> Tensor:
    tokenizer = _clip_tokenizer(model)
    if not text.strip():
        raise XtraError('The text is empty. Describe one thing, such as "a red floor".')
    if text.encode(errors="replace").decode() != text:
        raise XtraError(f"The text {text!a} holds bytes that are not UTF-8.")
    return tokenizer.encoder().embed_texts([text]).to(tokenizer.mean)


@torch.no_grad()
def encode_text(model: VctModel, text: str) -> Tensor:
    """The concepts `[1, M, D]` of a picture that suits a text, for `model.decode` or `model.swap`.

    Texts' embeddings lie far from those of pictures, where the tokenizer has learned nothing. So it gets the embedding
    that is expected of a training picture which is very like the text, taking those embeddings as Gaussian.

    Args:
        model: One with the "clip" image tokenizer.
        text: Such as "a red floor".
    """
    tokenizer = _clip_tokenizer(model)
    towards = F.normalize(_embed(model, text) @ tokenizer.axes * tokenizer.deviations, dim=-1)
    return model.tokenizer(tokenizer.embed_whitened(REACH * towards))


def _regions(model: VctModel) -> dict[int, Tensor]:
    """For each token that rules a region of the mean picture, its share `[H, W]` of each pixel's variation."""
    tokenizer = _clip_tokenizer(model)
    typical = torch.randn(DONORS, len(tokenizer.deviations), generator=torch.Generator().manual_seed(0))
    donors = model.tokenizer(tokenizer.embed_whitened(typical.to(tokenizer.mean)))
    mean = model.tokenizer(tokenizer.embed(tokenizer.mean[None]))
    swaps = (model.swap(mean, donors, slot) for slot in range(model.num_concepts))
    variation = torch.stack([pictures.var(dim=0).mean(dim=0) for pictures in swaps])  # [M, H, W]
    shares = variation / variation.sum(dim=0).clamp(min=1e-12)
    areas = shares.argmax(dim=0).flatten().bincount(minlength=model.num_concepts)
    return {slot: shares[slot] for slot, area in enumerate(areas) if area >= MIN_AREA * areas.max()}


@torch.no_grad()
def described_tokens(model: VctModel, texts: Sequence[str]) -> list[int]:
    """The slot of the concept that each text is about.

    A text's concepts cannot tell: to an image-text model "a red floor" is little more than "red", so all of them are
    red. Instead it is shown each token's region alone on black, in six colours so that the colour does not count. The
    region wins that is most like the text, beyond its likeness to "a picture".

    Args:
        model: One with the "clip" image tokenizer.
        texts: Each about one thing, such as "a red floor".
    """
    if isinstance(texts, str):
        raise XtraError(f"Expected a list of texts, such as [{texts!r}].")
    if not texts:
        return []
    meanings = torch.cat([_embed(model, text) for text in texts]) - _embed(model, NEUTRAL)
    encoder, regions = _clip_tokenizer(model).encoder(), _regions(model)
    tints = BRIGHTNESS * meanings.new_tensor(TINTS)[..., None, None]
    looks = torch.stack([encoder.embed_pictures(2 * tints * region - 1).mean(dim=0) for region in regions.values()])
    return [list(regions)[index] for index in (meanings @ looks.to(meanings).T).argmax(dim=1)]
