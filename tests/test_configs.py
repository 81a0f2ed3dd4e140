import pytest

from xtra_timm import XtraError
from xtra_timm.configs import FOLDER, load_settings
from xtra_timm.downstream.jobs import FinetuneSettings
from xtra_timm.training.pretrain import PretrainSettings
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
    names = [path.stem for path in FOLDER.glob("*.yaml") if path.stem != "finetune_in1k"]  # that one is train.py's
    kinds = {"pretrain": PretrainSettings, "vct": VctSettings}
    recipes = {name: load_settings(kinds.get(name.split("_")[0], FinetuneSettings), name, {}) for name in names}
    assert recipes["vct_cpu"] == VctSettings() and recipes["vct_paper"].steps == 80_000
    assert (recipes["pretrain_in1k"].batch_size, recipes["pretrain_in1k"].lr) == (2048, 1.5e-3)
    assert (recipes["segment_ade20k"].size, recipes["detect_coco"].size) == (512, 640)
