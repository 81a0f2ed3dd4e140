import random

import pytest

from xtra_timm import XtraError
from xtra_timm.configs import FOLDER, load_settings
from xtra_timm.downstream.jobs import FinetuneSettings
from xtra_timm.training.pretrain import PretrainSettings
from xtra_timm.vct.directions import DirectionSettings
from xtra_timm.vct.train import VctSettings


def load(tmp_path, content, **flags):
    (tmp_path / "a.yaml").write_bytes(content)
    return load_settings(PretrainSettings, tmp_path / "a.yaml", flags)


def test_files_as_people_write_them(tmp_path):
    content = b"\xef\xbb\xbflr: 1e-3\r\n\r\nbatch-size: 4\r\nepochs: 3\r\nclip_grad: null\r\n"
    settings = load(tmp_path, content, epochs=5, size=None)
    assert (settings.lr, settings.batch_size, settings.epochs, settings.size) == (0.001, 4, 5, 224)
    assert settings.clip_grad is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"warmup_epoch: 3", "Did you mean 'warmup_epochs'"),
        (b"epochs: 2.5", "'epochs' is 2.5, but it should be a valid integer"),
        (b"lr: fast", "valid number"),
        (b"lr: -1", "greater than 0"),
        (b"lr: .nan", "finite"),
        (b"workers: no", "should be a number"),
        (b"optimizer: sgd", "'adamw' or 'muon'"),
        (b"- a", "key: value"),
        (b"a: [", "not valid YAML"),
        (b"lr: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_mistakes(tmp_path, content, message):
    with pytest.raises(XtraError, match=message):
        load(tmp_path, content)


def test_shipped_recipes_load():
    names = [path.stem for path in FOLDER.glob("*.yaml") if not path.stem.startswith("finetune_")]  # train.py's
    kinds = {"pretrain": PretrainSettings, "unmix": PretrainSettings, "dinov2": PretrainSettings}
    kinds |= {"vct_directions": DirectionSettings, "vct": VctSettings}
    kind_of = {name: next((kinds[key] for key in kinds if name.startswith(key)), FinetuneSettings) for name in names}
    recipes = {name: load_settings(kind, name, {}) for name, kind in kind_of.items()}
    assert recipes["vct_cpu"] == VctSettings() and recipes["vct_paper"].steps == 80_000
    assert (recipes["pretrain_in1k"].batch_size, recipes["pretrain_in1k"].lr) == (2048, 1.5e-3)
    assert all(getattr(recipes[name], "maps_teacher", None) is None for name in names if not name.startswith("dinov2"))
    assert (recipes["segment_ade20k"].size, recipes["detect_coco"].size) == (512, 640)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("lr: 1\nlr: 2", "'lr' twice, on lines 1 and 2"),
        ("batch-size: 4\nbatch_size: 8", "'batch_size' twice"),
        ("model_args: {depth: 2, depth: 3}", "'depth' twice"),
        ("size: 32\nmodel_args: {img_size: 64}", "size is 32, but model_args has img_size"),
        ("clip_grad: 0", "greater than 0"),
        ("epochs: 0", "greater than or equal to 1"),
        ("size: 22400", "less than or equal to 4096"),
        ("workers: 100000", "less than or equal to 256"),
        (f"seed: {10**30}", "less than or equal to 4294967295"),
        ("layer_decay: 7", "less than or equal to 1"),
        ("model_args: {depth: 1e9}", "'model_args.depth' is"),
        ("model_args: {img_size: [32, 0]}", "'model_args.img_size' is"),
        ("model_args: &loop [*loop]", "aliases"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)), "aliases"),
        ("lr: " + "[" * 1000, "not valid YAML"),
        ("#" * 70_000, "64 KiB"),
    ],
    ids=lambda value: value[:24],
)
def test_contradictions_and_limits(tmp_path, content, message):
    with pytest.raises(XtraError, match=message):
        load(tmp_path, content.encode())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"lr: 1e-4\nmin_lr: 1e-3", "min_lr is above lr"),
        (b"teacher: ema\nteacher_size: 64", "teacher_size has no effect"),
        (b"steps: 5\nwarmup_steps: 50", "warm-up is cut to 2"),
        (b"maps_weight: 0\nnumbering_weight: 5", "numbering_weight has no effect"),
        (b"num_samples: 5", "without dataset"),
    ],
)
def test_an_overruled_setting_is_named(tmp_path, capsys, content, message):
    load(tmp_path, content)
    assert message in capsys.readouterr().err


def test_a_flag_wins_over_other_keys_too(tmp_path):
    content = b"steps: 5\nepochs: 2\nsize: 32\nmodel_args: {img_size: 32}"
    settings = load(tmp_path, content, epochs=9, size=64)
    assert (settings.epochs, settings.steps, settings.model_args) == (9, None, {"img_size": 64})
    assert load_settings(VctSettings, tmp_path / "a.yaml", {"steps": 9000}).epochs == VctSettings.epochs


@pytest.mark.parametrize("seed", range(30))
def test_settings_saved_in_any_way(tmp_path, capsys, seed):
    rng = random.Random(seed)
    rate = rng.choice(["0.1", "1e-1", "1.0E-1", ".1", "'0.1'"])
    values = {
        "lr": rng.choice(["0.001", "1e-3", "+1E-03", '"1e-3"']),
        rng.choice(["batch_size", "batch-size"]): rng.choice(["1000", "1_000", "1e3", "1000.0"]),
        "dataset": rng.choice(["2024-13-45", "'2024-13-45'"]),
        "clip_grad": rng.choice(["null", "~"]),
        "grad_checkpointing": rng.choice(["true", "yes", "On"]),
        "model_args": rng.choice(["{drop_rate: %s}", "{<<: {drop_rate: %s}}"]) % rate,
    }
    lines = [f"{key}: {value}" for key, value in rng.sample(list(values.items()), len(values))]
    text = rng.choice(["\n".join(lines), "---\n" + " # why\r\n\r\n".join(lines), "{" + ", ".join(lines) + "}"])
    expected = {"lr": 0.001, "batch_size": 1000, "dataset": "2024-13-45", "clip_grad": None}
    expected |= {"grad_checkpointing": True, "model_args": {"drop_rate": 0.1}}
    assert load(tmp_path, text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))) == PretrainSettings(**expected)
    assert not capsys.readouterr().err
