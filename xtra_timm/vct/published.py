"""Shapes3D, MPI3D and Cars3D as they are published. Their files are compressed, so each is unpacked once."""

import hashlib
import math
import shutil
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import loadmat

from ..errors import XtraError, first_line, require
from ..io.files import atomic_file, locked
from ..io.progress import progress, say

SHAPES3D = ("floor_hue", "wall_hue", "object_hue", "size", "shape", "orientation")
MPI3D = ("object_colour", "shape", "size", "camera_height", "background_colour", "horizontal", "vertical")
MPI3D_GRIDS = ((6, 6, 2, 3, 3, 40, 40), (4, 4, 2, 3, 3, 40, 40))  # the second is that of "complex"
CARS3D = ("car", "elevation", "azimuth")
CARS3D_SIDE = 64
PublishedArrays = tuple[np.memmap, np.ndarray, tuple[str, ...]]  # pictures [N, H, W, 3], factors [N, F], their names


def _mapped(file: Path) -> np.memmap | None:
    """None if the file is missing or cut short."""
    try:
        return np.load(file, mmap_mode="r")
    except (FileNotFoundError, ValueError, EOFError):
        return None


def _unpacked(sources: list[Path], cache: Path, fill: Callable[[Path], None]) -> np.memmap:
    """The array that `fill` writes, mapped from the cache, so that ranks and workers share its memory."""
    stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in sources]
    file = cache / "datasets" / f"{hashlib.sha256(repr(stamps).encode()).hexdigest()[:24]}.npy"
    if _mapped(file) is None:
        with locked(file.with_suffix(""), wait=True):  # one rank or run unpacks, and the others wait
            if _mapped(file) is None:
                say(f"Unpacking the data set to {file}")
                with atomic_file(file) as partial:
                    fill(partial)
    pictures = _mapped(file)
    if pictures is None:
        raise XtraError(f"{sources[0]} is damaged: its pictures are not a whole array.")
    if pictures.dtype != np.uint8 or pictures.ndim != 4 or pictures.shape[3] != 3:
        raise XtraError(f"{sources[0]} holds {pictures.dtype} {list(pictures.shape)}; expected uint8 [N, H, W, 3].")
    return pictures


def _write_header(file: Path, shape: tuple[int, ...], dtype: type | np.dtype = np.uint8) -> None:
    # Rows are appended and not written through a map, with which a full disk would kill the process.
    with file.open("wb") as out:
        np.lib.format.write_array_header_1_0(
            out, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        )


def _grid(sizes: tuple[int, ...]) -> np.ndarray:
    return np.indices(sizes, dtype=np.int16).reshape(len(sizes), -1).T


def read_shapes3d(path: Path, cache: Path) -> PublishedArrays:
    """`3dshapes.h5`: `images`, and `labels` with each factor's value."""
    h5py = require("h5py", "eval")
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        raise XtraError(f"{path} is damaged, or is not HDF5: {first_line(error)}") from error
    with file:
        if "images" not in file or "labels" not in file or file["labels"].shape != (len(file["images"]), 6):
            raise XtraError(f"{path} is not Shapes3D: it needs `images`, and `labels` with six values for each.")
        images = file["images"]

        def fill(target: Path) -> None:
            _write_header(target, images.shape, images.dtype)
            step = max(images.chunks[0] if images.chunks else 0, 1000)
            with target.open("ab") as out:
                for start in progress(range(0, len(images), step), "Unpacking"):
                    out.write(images[start : start + step].tobytes())

        factors = [np.unique(values, return_inverse=True)[1] for values in file["labels"][:].T]
        return _unpacked([path], cache, fill), np.stack(factors, axis=1), SHAPES3D


def read_mpi3d(path: Path, cache: Path) -> PublishedArrays:
    """An `.npz` whose `images` run through the factors in order."""

    def fill(target: Path) -> None:
        try:
            with zipfile.ZipFile(path) as archive, archive.open("images.npy") as source, target.open("wb") as out:
                shutil.copyfileobj(source, out)
        except (zipfile.BadZipFile, zlib.error, KeyError) as error:
            raise XtraError(f"{path} is damaged, or is not MPI3D with its `images`: {first_line(error)}") from error

    pictures = _unpacked([path], cache, fill)
    for sizes in MPI3D_GRIDS:
        if math.prod(sizes) == len(pictures):
            return pictures, _grid(sizes), MPI3D
    counts = " or ".join(str(math.prod(sizes)) for sizes in MPI3D_GRIDS)
    raise XtraError(f"{path} has {len(pictures)} pictures, and MPI3D has {counts}; their factors are unknown.")


def read_cars3d(files: list[Path], cache: Path) -> PublishedArrays:
    """One `.mat` for each car, whose `im` is `[H, W, 3, 24 azimuths, 4 elevations]`. As is usual, at 64 pixels."""

    def fill(target: Path) -> None:
        _write_header(target, (len(files) * 4 * 24, CARS3D_SIDE, CARS3D_SIDE, 3))
        with target.open("ab") as out:
            for path in progress(files, "Unpacking"):
                try:
                    views = loadmat(path).get("im", np.empty(0))
                except Exception as error:  # damage surfaces as exceptions of every type
                    raise XtraError(f"{path} is damaged, or is not a MATLAB file: {first_line(error)}") from error
                if views.shape[2:] != (3, 24, 4) or views.dtype != np.uint8:
                    raise XtraError(f"{path} is not a car of Cars3D: it needs `im`, of uint8 [H, W, 3, 24, 4].")
                for view in views.transpose(4, 3, 0, 1, 2).reshape(-1, *views.shape[:3]):
                    out.write(Image.fromarray(view).resize((CARS3D_SIDE,) * 2, Image.Resampling.LANCZOS).tobytes())

    return _unpacked(files, cache, fill), _grid((len(files), 4, 24)), CARS3D
