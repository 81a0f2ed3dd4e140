"""A frozen image-text model from transformers, such as CLIP or SigLIP."""

import functools
import hashlib
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import XtraError, require
from .sources import check_complete, loading, split_source


class ImageTextModel:
    """Embeds pictures and texts in one space, as unit vectors.

    It is not a module, so that its weights stay out of the checkpoints of a model that uses it.
    """

    def __init__(self, source: str) -> None:
        place, subfolder = split_source(source)
        transformers = require("transformers", "text")
        require("sentencepiece", "text")
        options = {"subfolder": subfolder, "trust_remote_code": False}
        with loading(source, transformers):
            self.model, report = transformers.AutoModel.from_pretrained(
                place, dtype=torch.float32, output_loading_info=True, **options
            )
            if not (hasattr(self.model, "get_image_features") and hasattr(self.model, "get_text_features")):
                raise XtraError(f"{source} is a {type(self.model).__name__}, and does not embed pictures and texts.")
            check_complete(source, report)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(place, **options)
            processor = transformers.AutoImageProcessor.from_pretrained(place, **options)
            vision = self.model.config.vision_config
            self.size, self.patch_size = vision.image_size, vision.patch_size
            self.width = getattr(self.model.config, "projection_dim", vision.hidden_size)
            self.max_tokens = self.model.config.text_config.max_position_embeddings
        self.model.requires_grad_(False).eval()
        self.mean = torch.tensor(processor.image_mean).view(3, 1, 1)
        self.std = torch.tensor(processor.image_std).view(3, 1, 1)
        digest = hashlib.sha256()
        for _, weight in sorted(self.model.named_parameters()):
            digest.update(weight.contiguous().numpy().data)
        self.fingerprint = digest.hexdigest()[:24]

    @torch.no_grad()
    def embed_pictures(self, pixels: Tensor, size: int | None = None) -> Tensor:
        """Pictures `[B, 3, H, W]`, from -1 to 1, to `[B, E]`. They are resized to `size`, by default the model's."""
        size = size or self.size
        resized = F.interpolate(pixels.float(), size, mode="bicubic", antialias=True).clamp(-1, 1)
        normalised = ((resized + 1) / 2 - self.mean.to(resized)) / self.std.to(resized)
        self.model.to(pixels.device)
        features = self.model.get_image_features(pixel_values=normalised, interpolate_pos_encoding=size != self.size)
        return F.normalize(features.pooler_output.float(), dim=-1)

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Texts to `[T, E]`."""
        if (longest := max(map(len, self.tokenizer(list(texts), verbose=False).input_ids))) > self.max_tokens:
            raise XtraError(f"The text has {longest} tokens, over the text model's limit of {self.max_tokens}.")
        # SigLIP reads its last position, so the padding must be as in its training.
        inputs = self.tokenizer(list(texts), padding="max_length", max_length=self.max_tokens, return_tensors="pt")
        features = self.model.get_text_features(**inputs.to(self.model.device))
        return F.normalize(features.pooler_output.float(), dim=-1)


@functools.lru_cache(maxsize=1)
def open_image_text_model(source: str) -> ImageTextModel:
    """One copy serves a model, its averaged copy and its checkpoints."""
    return ImageTextModel(source)
