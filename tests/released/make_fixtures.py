"""Write the files that a release stores, and what that release makes of them.

Run it with the release first on the path, never with later code, and never over an existing folder:

    git worktree add ../release 9482157
    PYTHONPATH=$PWD/../release:$PWD/tests/support python tests/released/make_fixtures.py tests/released/9482157
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import probes
import timm
import torch
import yaml
from helpers import MICRO_VCT, PHOTOS, figure, oriented, save, write_pictures
from PIL import Image

from xtra_timm.cli import main
from xtra_timm.export import save_model

NAME = "xtra_vit_small_patch16"  # a name with weights, so that a later default tag has to cope with these files
PRETRAIN = {"model": NAME, "init": "scratch", "model_args": probes.TINY, "teacher": "ema", "size": 32, "lr": 1e-2}
PRETRAIN |= {"epochs": 1, "batch_size": 8, "head_hidden_dim": 16, "head_dim": 8, "maps_teacher": "fitted"}
PRETRAIN |= {"workers": 0, "log_interval": 1, "keep_checkpoints": 1}


def xtra(line):
    assert main(line.split()) == 0


def lively(name, **args):
    """A random model whose maps vary over the picture."""
    torch.manual_seed(0)
    model = timm.create_model(name, **probes.TINY | {"specialists": 2} | args).eval()
    model.mixing.prototypes.data *= 5
    model.mixing.prototypes.data[:, 0, -1] = 2
    return model


def write_photos():
    """A plain one, a turned one in a folder, and two that share a stem."""
    save(Image.open(PHOTOS / "cat.jpg").resize((96, 64)), Path("photos/cat.png"))
    save(figure(1)[0], Path("photos/more/turned.jpg"), exif=oriented(6))
    save(figure(2)[0], Path("photos/twin.jpg"))
    save(figure(3)[0], Path("photos/twin.png"))


def write_models():
    save_model(lively(NAME), "start")
    for i in range(2):
        save(figure(i)[1].point(lambda value: 7 * value), Path(f"masks/{i:02}.png"))
    Path("masks/classes.txt").write_text("0 background\n7 head\n14 body\n")
    xtra("fit pictures -o fitted --size 32 --model start")
    xtra("fit pictures --labels masks -o taught --size 48 --model fitted")
    xtra("name fitted -o merged --factors 16 top=1,2,3,4,5 rest=6,7,8,9,10,11,12")
    models = {name: timm.create_model(f"local-dir:{name}", pretrained=True) for name in ("fitted", "taught", "merged")}
    models |= {"one-way": lively(NAME, num_classes=3, global_pool="parts"), "joint": lively(f"{NAME}_joint")}
    torch.save(models["one-way"].state_dict(), "state_dict.pt")
    torch.save({name: model for name, model in models.items() if name != "fitted"}, "modules.pt")
    save_model(models["one-way"], "classifier")
    return {name: probes.xtra_outputs(model) for name, model in models.items()}


def write_run():
    Path("pretrain.yaml").write_text(yaml.safe_dump(PRETRAIN))
    xtra("pretrain pictures -o pretrain --config pretrain.yaml")
    shutil.copytree("pretrain", "longer")
    xtra("pretrain pictures -o longer --config pretrain.yaml --resume --epochs 3")
    return {"pretrain losses": probes.losses(Path("longer"))}


def write_results():
    xtra("parts photos -o results --model fitted --size 48 --arrays --csv --coco --crops --labelme --yolo")
    xtra("parts photos/cat.png -o results --model fitted --size 48 --scale 10")
    Path("boxes").mkdir()
    Path("boxes/classes.txt").write_text("thing\n")
    Path("boxes/cat.txt").write_text("0 .1 .1 .4 .1 .45 .9 .1 .8\n0 .6 .2 .9 .3 .9 .7 .6 .7\n")
    xtra("parts photos/cat.png -o given --model fitted --size 48 --objects boxes --scale 5")
    xtra("search photos/cat.png --in results")
    xtra("parts photos/cat.png -o named --model taught --size 48 --csv")
    xtra("explain photos/cat.png -o explained --model classifier --size 32")
    torch.manual_seed(0)
    save_model(timm.create_model("vct_tiny", **MICRO_VCT), "concepts")
    xtra("vct show shapes -o sheets --model concepts --count 1")


def tag_outputs():
    x = timm.data.create_transform(112, crop_pct=1.0)(Image.open("photos/cat.png"))[None]
    outputs = {"vct_tiny.shapes_v2": probes.vct_outputs(timm.create_model("vct_tiny.shapes_v2", pretrained=True))}
    for name in timm.list_pretrained("xtra_*.dinov2_v3"):
        outputs[name] = probes.xtra_outputs(timm.create_model(name, pretrained=True), x)
    return outputs


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["XTRA_CACHE"] = os.path.abspath("cache")
        write_pictures(Path("pictures"), 16)
        write_photos()
        outputs = write_models() | write_run() | tag_outputs()
        write_results()
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in outputs.items())
        Path("outputs.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
        spare = shutil.ignore_patterns("cache", "pictures", "masks", "start", "longer", "concepts", "boxes")
        shutil.copytree(scratch, folder, ignore=spare)
