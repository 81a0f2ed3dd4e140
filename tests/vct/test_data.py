import math
import pickle

import h5py
import numpy as np
import pytest
import scipy.io
import torch

from xtra_timm import XtraError
from xtra_timm.vct.data import open_concept_set
from xtra_timm.vct.published import MPI3D_GRIDS
from xtra_timm.vct.synthetic import SHAPES_FACTORS, draw_shapes


@pytest.fixture
def opened(tmp_path):
    return lambda data, size=8, held_out=False: open_concept_set(str(data), size, tmp_path / "cache", held_out)


def as_bytes(batch):
    return ((batch.pixels + 1) * 127.5).round().permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize("name", ["shapes", "scenes"])
def test_built_in_sets_are_seeded_and_keep_their_splits_apart(name, opened):
    train, test = opened(name, 32), opened(name, 32, held_out=True)
    first, again, other = (train.read(train.choose(16, seed)).pixels for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert first.shape == (16, 3, 32, 32) and first.abs().max() <= 1
    numbers = np.concatenate([split.numbers(np.arange(split.length)) for split in (train, test)])
    assert np.bincount(numbers).max() == 1 and numbers.max() < train.total


def test_every_step_of_every_factor_shows(opened):
    for index, count in enumerate(SHAPES_FACTORS.values()):
        factors = torch.tensor([0, 3, 6, 4, 0, 7]).repeat(count, 1)
        factors[:, index] = torch.arange(count)
        assert torch.pdist(draw_shapes(factors, 32).flatten(1)).min() > 0.5
    held_out = opened("shapes", held_out=True)
    factors = held_out.read(held_out.choose(8000, 0)).factors
    assert abs(np.corrcoef(factors.T) - np.eye(6)).max() < 0.05


def test_masks_lie_on_the_objects(opened):
    batch = opened("scenes", 64).read(np.arange(50))
    colourful = (batch.pixels.amax(dim=1) - batch.pixels.amin(dim=1) > 1).numpy()
    assert (colourful == (batch.masks > 0)).mean() > 0.995 and set(batch.masks.max(axis=(1, 2))) == {2, 3, 4}


def test_shapes3d(opened, tmp_path):
    rng = np.random.default_rng(0)
    images, factors = rng.integers(256, size=(1100, 8, 8, 3), dtype=np.uint8), rng.integers(4, size=(1100, 6))
    with h5py.File(tmp_path / "3dshapes.h5", "w") as file:
        file.create_dataset("images", data=images, compression="gzip")
        file["labels"] = 0.1 * factors - 30
    for data in (opened(tmp_path / "3dshapes.h5"), pickle.loads(pickle.dumps(opened(tmp_path)))):
        batch = data.read(np.array([1099, 3, 3]))
        assert (as_bytes(batch) == images[[1099, 3, 3]]).all() and (batch.factors == factors[[1099, 3, 3]]).all()


@pytest.mark.parametrize("sizes", MPI3D_GRIDS)
def test_mpi3d(sizes, opened, tmp_path):
    images = np.zeros((*sizes, 1, 1, 3), dtype=np.uint8)
    images[3, 1, 0, 2, 1, 30, 7] = 255
    np.savez_compressed(tmp_path / "mpi3d_toy.npz", images=images.reshape(math.prod(sizes), 1, 1, 3))
    batch = opened(tmp_path / "mpi3d_toy.npz").read(np.flatnonzero(images[..., 0]))
    assert batch.factors.tolist() == [[3, 1, 0, 2, 1, 30, 7]] and (as_bytes(batch) == 255).all()


def test_cars3d(opened, tmp_path):
    for car in range(2):
        views = np.zeros((16, 16, 3, 24, 4), dtype=np.uint8)
        views[:, :, 0], views[:, :, 1], views[:, :, 2] = car, np.arange(4), np.arange(24)[:, None]
        scipy.io.savemat(tmp_path / f"car_00{car}_mesh.mat", {"im": views})
    batch = opened(tmp_path).read(np.arange(192))
    assert (as_bytes(batch)[:, 4, 4] == batch.factors).all() and batch.factors.max(axis=0).tolist() == [1, 3, 23]


@pytest.mark.parametrize("name", ["3dshapes.h5", "mpi3d_real.npz", "car_001_mesh.mat"])
def test_a_damaged_file_is_named_and_leaves_no_cache(name, opened, tmp_path):
    (tmp_path / name).write_bytes(b"half a download")
    with pytest.raises(XtraError, match=f"{name} is damaged"):
        opened(tmp_path / name)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_an_archive_of_unknown_factors_is_refused(opened, tmp_path):
    np.savez(tmp_path / "a.npz", images=np.zeros((5, 4, 4, 3), dtype=np.uint8))
    with pytest.raises(XtraError, match="has 5 pictures, and MPI3D has 1036800 or 460800"):
        opened(tmp_path / "a.npz")


def test_a_damaged_cache_is_unpacked_again(opened, tmp_path):
    views = np.random.default_rng(0).integers(256, size=(8, 8, 3, 24, 4), dtype=np.uint8)
    scipy.io.savemat(tmp_path / "car_1.mat", {"im": views})
    before = opened(tmp_path / "car_1.mat").identity()
    (cached,) = (tmp_path / "cache").rglob("*.npy")
    cached.write_bytes(cached.read_bytes()[:5000])
    assert opened(tmp_path / "car_1.mat").identity() == before
