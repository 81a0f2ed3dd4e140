"""Completing a VCT model's arguments from the source of its pretrained image tokenizer."""

import json
import os
from typing import Any

from torch import Tensor

from ..errors import XtraError
from .image_text import open_image_text_model
from .sources import lasting_source
from .vqmodel import load_vqmodel, stride_of

DEFAULT_IMAGE_TEXT_MODEL = "google/siglip-base-patch16-224"
FROM_SOURCE = ("tokenizer_source", "tokenizer_config", "patch_size")


def read_tokenizer_source(args: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The arguments with their `tokenizer_config`, and the weights of a `VQModel`.

    A stored model has that config among its arguments, and so is rebuilt without its source.
    """
    kind, source = args.get("image_tokenizer"), args.get("tokenizer_source")
    if kind not in ("clip", "vqmodel") or args.get("tokenizer_config") is not None:
        return args, {}
    if kind == "clip" and source is None:
        source = DEFAULT_IMAGE_TEXT_MODEL
    if not source or not isinstance(source, str | os.PathLike):
        raise XtraError(f"The {kind} tokenizer needs a folder or a Hub name: tokenizer_source, or --tokenizer-source.")
    source = lasting_source(source)
    args = args | {"tokenizer_source": source}
    if kind == "clip":
        encoder = open_image_text_model(source)
        config = {key: getattr(encoder, key) for key in ("width", "size", "patch_size", "fingerprint")}
        return args | {"tokenizer_config": config}, {}
    vqmodel = load_vqmodel(source)
    config = {key: value for key, value in json.loads(vqmodel.to_json_string()).items() if not key.startswith("_")}
    return {"patch_size": stride_of(config)} | args | {"tokenizer_config": config}, vqmodel.state_dict()
