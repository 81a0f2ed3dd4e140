"""VCT on faces, through a small diffusers VQModel that is first trained on other photos and then frozen."""

import json
from pathlib import Path

import torch
import torch.nn.functional as F
from common import Results, arguments, xtra
from diffusers import VQModel
from sklearn.cluster import KMeans
from torch import Tensor

from xtra_timm.models.loading import open_model
from xtra_timm.vct.data import Folder

SIZE, CODES, PHOTOS, STEPS, BATCH = 32, 128, 1000, 900, 16


def pixels_of(folder: Path) -> Tensor:
    pictures = Folder(folder, SIZE)
    return pictures.read(pictures.choose(PHOTOS, seed=0)).pixels


def train_vqmodel(photos: Tensor) -> VQModel:
    """A plain autoencoder for half of the steps; k-means then starts the codebook, so that all of it is used."""
    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    widths = {"block_out_channels": [8, 16, 32], "norm_num_groups": 1, "latent_channels": 4}
    vqmodel = VQModel(**blocks, **widths, num_vq_embeddings=CODES, mid_block_add_attention=False)
    optimizer = torch.optim.Adam(vqmodel.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=STEPS, pct_start=0.1)
    for step in range(STEPS):
        if step == STEPS // 2:
            with torch.no_grad():
                latents = vqmodel.encode(photos[:256]).latents.movedim(1, -1).flatten(0, 2)
                centres = KMeans(CODES, random_state=0).fit(latents).cluster_centers_
                vqmodel.quantize.embedding.weight.copy_(torch.from_numpy(centres))
        batch = photos[torch.randint(len(photos), (BATCH,))]
        drawn = vqmodel.decode(vqmodel.encode(batch).latents, force_not_quantize=step < STEPS // 2)
        optimizer.zero_grad()
        (F.mse_loss(drawn.sample, batch) + 0.1 * drawn.commit_loss.mean()).backward()
        optimizer.step()
        schedule.step()
    return vqmodel.eval()


def psnr(drawn: Tensor, pixels: Tensor) -> float:
    return float(-10 * (F.mse_loss(drawn.clamp(-1, 1), pixels) / 4).log10())


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--vqmodel", help="a pretrained one's folder or Hub name, in place of training one")
    args = parser.parse_args()
    results, folder = Results("vct_photos", args.fresh), args.cache / "vct"
    source, run, faces = args.vqmodel or folder / "vqmodel", folder / "faces", args.data / "faces" / "images"
    if not args.vqmodel and (args.fresh or not source.exists()):
        train_vqmodel(pixels_of(args.data / "photos")).save_pretrained(source)
    flags = ["--config", "vct_photos_cpu", "--tokenizer-source", source, "--overwrite" if args.fresh else "--resume"]
    xtra("vct", "train", faces / "training", "-o", run, *flags)
    model = open_model(run).as_vct().requires_grad_(False)
    for split in ("training", "validation"):
        sheets = ["-o", folder / f"faces-{split}", "--overwrite", "--json"]
        meaningful = json.loads(xtra("vct", "show", faces / split, "--model", run, *sheets))["meaningful"]
        pixels = pixels_of(faces / split)
        results[split] = {
            "codes_used": len(model.image_tokenizer.codes(pixels).unique()),
            "meaningful_tokens": len(meaningful),
            "psnr_vqmodel": psnr(model.image_tokenizer.vqmodel(pixels).sample, pixels),
            "psnr_concepts": psnr(model.decode(model.encode(pixels)), pixels),
            "psnr_mean_face": psnr(pixels_of(faces / "training").mean(dim=0).expand_as(pixels), pixels),
        }
