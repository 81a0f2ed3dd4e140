"""Write the files that a release stores, and what that release makes of them.

Run it with the release first on the path, never with later code:

    git worktree add ../release 20682cf
    PYTHONPATH=$PWD/../release:$PWD/tests/support \\
        python tests/released/make_fixtures.py tests/released/20682cf TIMM_REPO
"""

import contextlib
import io
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import probes
import surface
import timm
import torch
import yaml
from helpers import MICRO_VCT, PHOTOS, python, write_ade20k, write_image_folder, write_pictures
from PIL import Image

from xtra_timm.cli import main
from xtra_timm.downstream import load_run
from xtra_timm.export import save_model

NAME = "xtra_vit_small_patch16"  # a name with weights, so that a later default tag has to cope with these files
LOOP = {"workers": 0, "log_interval": 1, "keep_checkpoints": 1}
PRETRAIN = {"model": NAME, "init": "scratch", "model_args": probes.TINY, "teacher": "ema", "size": 32}
PRETRAIN |= {"epochs": 1, "batch_size": 8, "head_hidden_dim": 16, "head_dim": 8, "lr": 1e-2, **LOOP}
VCT = {"model_args": MICRO_VCT | {"depth": 1, "decoder_depth": 1}, "optimizer": "muon", "steps": 3, "epoch_steps": 3}
VCT |= {"batch_size": 4, "warmup_steps": 0, "lr": 0.02, **LOOP}
SEGMENT = {"model": "local-dir:fitted", "size": 32, "channels": 4, "epochs": 1, "batch_size": 2, **LOOP}


def xtra(*args):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(list(map(str, args))) == 0
    return printed.getvalue()


def lively(name, **args):
    """A random model whose maps vary over the picture."""
    torch.manual_seed(0)
    model = timm.create_model(name, **probes.TINY | args).eval()
    model.mixing.proj.weight.data.normal_()
    return model


def train(name, command, settings):
    Path(f"{name}.yaml").write_text(yaml.safe_dump(settings))
    xtra(*command, "-o", name, "--config", f"{name}.yaml")
    for spare in Path(name).glob("checkpoint-*"):
        spare.unlink()


def resumed_losses(name, command, scratch, *longer):
    run = shutil.copytree(name, scratch / name)
    xtra(*command, "-o", run, "--config", f"{name}.yaml", "--resume", *longer)
    return probes.losses(run)


def write_models(scratch):
    model, joint = lively(NAME, num_classes=3, global_pool="factor"), lively(f"{NAME}_joint")
    torch.save(model.state_dict(), "state_dict.pt")
    vct = timm.create_model("vct_tiny", **VCT["model_args"])
    torch.save({"one-way": model, "joint": joint, "vct": vct}, "modules.pt")
    save_model(lively(NAME), scratch / "start")

    with contextlib.chdir(scratch):
        xtra("fit", "pictures", "-o", "fitted", "--size", 32, "--factors", 5, "--model", "local-dir:start")
    shutil.copytree(scratch / "fitted", "fitted")
    fitted = timm.create_model("local-dir:fitted", pretrained=True)
    outputs = {"one-way": model, "joint": joint, "fitted": fitted}
    return {key: probes.xtra_outputs(value) for key, value in outputs.items()} | {"vct": probes.vct_outputs(vct)}


def write_runs(scratch):
    pretrain, vct = ["pretrain", scratch / "pictures"], ["vct", "train", "shapes"]
    train("pretrain", pretrain, PRETRAIN)
    train("vct", vct, VCT)
    train("segment", ["finetune", "segment", write_ade20k(scratch / "masks", 4)], SEGMENT)
    xtra("export", "pretrain", "-o", "exported")
    with torch.no_grad():
        logits = load_run("segment")(probes.pixels(32, 32))
    return {
        "exported": probes.xtra_outputs(timm.create_model("local-dir:exported", pretrained=True)),
        "pretrain losses": resumed_losses("pretrain", pretrain, scratch, "--epochs", 3),
        "vct losses": resumed_losses("vct", vct, scratch, "--steps", 9),
        "segment logits": logits.mean(dim=(0, 2, 3)).tolist(),
    }


def write_timm_checkpoint(scratch, clone):
    write_image_folder(scratch / "classes", 4)
    flags = f"--model {NAME} --num-classes 2 --img-size 32 -b 4 -j 1 --epochs 1 --opt adamw --layer-decay 0.7"
    flags += " --device cpu --data-dir classes --output . --experiment timm --model-kwargs"
    pairs = [f"{key}={value}" for key, value in probes.TINY.items()]
    python("-m", "xtra_timm", "timm", clone / "train.py", *flags.split(), *pairs, cwd=scratch, env=dict(os.environ))
    shutil.copy(scratch / "timm" / "last.pth.tar", "train_py.pth.tar")
    model = timm.create_model(NAME, num_classes=2, checkpoint_path="train_py.pth.tar", **probes.TINY)
    return {"train.py": probes.xtra_outputs(model)}


def tag_outputs():
    x = timm.data.create_transform(112, crop_pct=1.0)(Image.open("cat.png"))[None]
    outputs = {"vct_tiny.shapes_v1": probes.vct_outputs(timm.create_model("vct_tiny.shapes_v1", pretrained=True))}
    for name in timm.list_pretrained("xtra_*"):
        outputs[name] = probes.xtra_outputs(timm.create_model(name, pretrained=True), x)
    return outputs


def write_json(path, entries):
    """One entry a line."""
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    Path(path).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    folder, clone = (Path(word).resolve() for word in sys.argv[1:])
    folder.mkdir()
    with tempfile.TemporaryDirectory() as temporary, contextlib.chdir(folder):
        scratch = Path(temporary)
        os.environ["XTRA_CACHE"] = str(scratch / "cache")
        write_pictures(scratch / "pictures", 16)
        Image.open(PHOTOS / "cat.jpg").resize((96, 64)).save("cat.png")
        outputs = write_models(scratch) | write_runs(scratch) | write_timm_checkpoint(scratch, clone) | tag_outputs()
        xtra("parts", "cat.png", "-o", "parts", "--model", "local-dir:fitted", "--size", 32, "--arrays")
        commands = probes.evaluations(scratch)
        outputs["json"] = {key: probes.shape_of(json.loads(xtra(*words, "--json"))) for key, words in commands.items()}
        write_json("outputs.json", outputs | {"models": surface.model_names()})
        write_json("signatures.json", surface.signatures())
        write_json("flags.json", surface.flags())
