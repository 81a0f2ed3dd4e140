import json
import pickle
import tarfile

import pytest
import torch
from torch.utils.data import DataLoader

from xtra_timm import XtraError
from xtra_timm.data.shards import unstreamable_pictures
from xtra_timm.data.training_sets import identity_of_set, unlabelled_dataset


def pack(path, files):
    with tarfile.open(path, "w") as archive:
        for file in files:
            archive.add(file, file.name)
    return path


def pixels(dataset):
    return torch.stack([dataset[i][0] for i in range(len(dataset))])


def opened(root, name=""):
    return unlabelled_dataset(str(root), name, 4, 0, None)


@pytest.mark.parametrize("nested", [False, True])
def test_workers_read_what_the_parent_does(pictures, tmp_path, nested):
    archive = pack(tmp_path / "inner.tar", sorted(pictures.iterdir()))
    dataset = opened(pack(tmp_path / "outer.tar", [archive]) if nested else archive)
    expected = pixels(opened(pictures))
    assert torch.equal(pixels(dataset), expected)
    assert torch.equal(torch.cat([batch for batch, _ in DataLoader(dataset, 2, num_workers=2)]), expected)
    assert torch.equal(pixels(pickle.loads(pickle.dumps(dataset))), expected)  # as spawn sends it


def test_a_cut_archive_is_refused(pictures, tmp_path):
    archive = pack(tmp_path / "a.tar", pictures.iterdir())
    archive.write_bytes(archive.read_bytes()[:20_000])
    with pytest.raises(XtraError, match="a.tar is damaged"):
        opened(archive)


def test_other_shards_are_other_data(pictures, tmp_path):
    def identity(files):
        pack(tmp_path / "0.tar", files)
        return [identity_of_set(opened(tmp_path, name), str(tmp_path), name) for name in ("", "wds/")]

    files = sorted(pictures.iterdir())
    assert identity(files[:2]) == identity(files[:2]) and not set(identity(files[:2])) & set(identity(files[2:4]))


def test_shards_that_timm_cannot_stream(pictures, tmp_path, capsys):
    files = sorted(pictures.iterdir())
    pack(tmp_path / "train-0.tar", files[:12])
    pack(tmp_path / "val-0.tar", files[12:])
    assert len(opened(tmp_path, "wds/")) == 12 and "no _info.json" in capsys.readouterr().err
    (tmp_path / "_info.json").write_text(json.dumps({"splits": {"train": {"filenames": ["val-0.tar"]}}}))
    assert len(opened(tmp_path, "wds/")) == 4 and "no labels" in capsys.readouterr().err
    (tmp_path / "12.cls").write_text("0")
    pack(tmp_path / "val-0.tar", [files[12], tmp_path / "12.cls"])
    assert unstreamable_pictures(tmp_path, readers=1) is None
    assert len(unstreamable_pictures(tmp_path, readers=2)) == 1 and "fewer shards" in capsys.readouterr().err
