import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import figure, oriented, save
from PIL import Image, ImageCms, ImageOps

from xtra_timm.errors import UnreadablePicture, XtraError
from xtra_timm.io.discovery import find_pictures
from xtra_timm.io.pictures import load_picture
from xtra_timm.io.preprocess import MAX_TOKENS, Preprocess

CLEAN = figure(0)[0]
GREY = CLEAN.convert("L")


def error(path, expected=CLEAN):
    picture = load_picture(path)
    assert picture.mode == "RGB" and picture.size == expected.size
    return np.abs(np.asarray(picture, float) - np.asarray(expected.convert("RGB"), float)).mean()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("extension", ["png", "tif", "webp"])
def test_orientations(tmp_path, orientation, extension):
    path = save(CLEAN, tmp_path / f"a.{extension}", exif=oriented(orientation), lossless=True)
    with Image.open(save(CLEAN, tmp_path / "b.png", exif=oriented(orientation))) as stored:
        expected = ImageOps.exif_transpose(stored)
        assert error(path, expected) == error(stored, expected) == 0
        assert error(load_picture(path), expected) == 0  # not turned twice


@pytest.mark.parametrize(
    ("name", "mode", "options", "tolerance"),
    [
        ("a.bmp", "RGB", {}, 0),
        ("a.png", "RGBA", {}, 0),
        ("a.tif", "CMYK", {}, 0),
        ("a.png", "P", {}, 20),
        ("a.jpg", "CMYK", {"quality": 98}, 3),
        ("a.jpg", "RGB", {"progressive": True, "quality": 98, "subsampling": 0}, 3),
        ("a.avif", "RGB", {"quality": 100, "subsampling": "4:4:4"}, 3),
        ("a.gif", "RGB", {"save_all": True, "append_images": [ImageOps.invert(CLEAN)]}, 5),
        ("a.png", "RGB", {"icc_profile": b"broken"}, 0),
    ],
)
def test_encodings(tmp_path, name, mode, options, tolerance):
    assert error(save(CLEAN.convert(mode), tmp_path / name, **options)) <= tolerance


def test_heic(tmp_path):
    pillow_heif.from_pillow(CLEAN).save(tmp_path / "a.HEIC", quality=-1, chroma=444)
    assert error(tmp_path / "a.HEIC") < 3


@pytest.mark.parametrize(
    ("name", "scale", "dtype"),
    [
        ("a.png", 257, "<u2"),
        ("a.tif", 257, ">u2"),
        ("a.tif", 4095 / 255, "<u2"),
        ("a.tif", 257, "<i4"),
        ("a.tif", 1 / 255, "<f4"),
        ("a.tif", 1, "<f4"),
    ],
)
def test_deep_grey(tmp_path, name, scale, dtype):
    assert error(save(Image.fromarray((np.asarray(GREY, float) * scale).astype(dtype)), tmp_path / name), GREY) == 0


@pytest.mark.parametrize(("scale", "dtype"), [(257, np.uint16), (1 / 255, np.float32)])
def test_deep_colour(tmp_path, scale, dtype):
    tifffile.imwrite(tmp_path / "a.tif", (np.asarray(CLEAN, float) * scale).astype(dtype), photometric="rgb")
    assert error(tmp_path / "a.tif") == 0


def test_transparency_is_laid_on_white():
    assert load_picture(Image.new("LA", (2, 2), (0, 0))).getpixel((0, 0)) == (255, 255, 255)


def test_colour_profiles_are_applied(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    stored = Image.merge("RGB", CLEAN.split()[::-1])
    assert error(save(stored, tmp_path / "a.png", icc_profile=swapped)) < 1


def test_damage_never_escapes_as_another_error():
    rng = np.random.default_rng(0)
    failures = 0
    for kind in ("PNG", "JPEG", "GIF", "BMP", "WEBP"):
        file = io.BytesIO()
        CLEAN.save(file, kind)
        for cut in rng.integers(0, file.tell(), 20):
            try:
                assert load_picture(io.BytesIO(file.getvalue()[:cut])).size == CLEAN.size
            except UnreadablePicture:
                failures += 1
    assert failures > 90


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    content = bytearray(save(GREY, tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(UnreadablePicture, match="limit of 150 megapixels"):
        load_picture(io.BytesIO(content))


def test_grids_keep_the_aspect_within_the_cap():
    preprocess = Preprocess(448, 16, (0.5,) * 3, (0.5,) * 3)
    assert preprocess.grid(500, 375) == (37, 28) and preprocess.grid(1, 1) == (28, 28)
    for width, height in np.exp(np.random.default_rng(0).uniform(0, 12, (200, 2))).astype(int):
        columns, rows = preprocess.grid(int(width), int(height))
        assert 1 <= columns * rows <= MAX_TOKENS and (columns - rows) * (width - height) >= 0


def test_discovery(tmp_path):
    wanted = ["A.JPG", "no extension", "sub/deep/鳥 #1.png", "wrong.txt"]
    for name in [*wanted, "._A.JPG", ".hidden/a.png", "out/a.labels.png", "out/a.overlay.jpg"]:
        save(CLEAN, tmp_path / name, format="PNG")
    for name in (".DS_Store", "Thumbs.db", "notes.txt"):
        (tmp_path / name).write_text("BMW and other notes")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    (tmp_path / "itself").symlink_to(tmp_path / "itself")
    assert [found.relative.as_posix() for found in find_pictures([tmp_path, tmp_path / "A.JPG"])] == wanted
    with pytest.raises(XtraError, match="no pictures"):
        find_pictures([tmp_path / "out"])


def test_too_little_memory_is_one_line(tmp_path, monkeypatch):
    def exhausted(*args):
        raise MemoryError

    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    monkeypatch.setattr(Image.Image, "convert", exhausted)
    with pytest.raises(XtraError, match="a.png: there is not enough memory"):
        load_picture(tmp_path / "a.png")
