"""Tiny random stand-ins for VCT's pretrained tokenizers, in their libraries' own folders."""

import torch

WORDS = ["[PAD]", "[UNK]", "a", "red", "green", "blue", "floor", "wall"]


def write_image_text_model(folder, family="Siglip", seed=0):
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    torch.manual_seed(seed)
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": len(WORDS), "max_position_embeddings": 8, "pad_token_id": 0, "bos_token_id": 0}
    config = getattr(transformers, f"{family}Config")(
        text_config=tower | text | {"eos_token_id": 0},
        vision_config=tower | {"image_size": 16, "patch_size": 4},
        **({"projection_dim": 12} if family == "CLIP" else {}),
    )
    getattr(transformers, f"{family}Model")(config).save_pretrained(folder)
    getattr(transformers, f"{family}ImageProcessor")().save_pretrained(folder)
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]").save_pretrained(folder)
    return folder


def write_vqmodel(folder, **config):
    import diffusers

    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    groups = 32 if config.get("norm_type") == "spatial" else 2  # a spatial norm always has 32
    widths = {"block_out_channels": [max(groups, 4)] * 3, "norm_num_groups": groups, "num_vq_embeddings": 32}
    vqmodel = diffusers.VQModel(**blocks | widths | config).eval()
    latents = vqmodel.encode(2 * torch.rand(2, 3, 16, 16) - 1).latents
    vqmodel.quantize.embedding.weight.data = latents.detach().movedim(1, -1).flatten(0, 2).contiguous()
    vqmodel.save_pretrained(folder)
    return vqmodel
