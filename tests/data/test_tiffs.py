"""However a TIFF stores its samples, it gives the same picture. A raw file gives none."""

import io

import numpy as np
import pytest
import tifffile
from helpers import figure, oriented, save
from PIL import Image, ImageCms

from xtra_timm.errors import UnreadablePicture
from xtra_timm.io.discovery import find_pictures
from xtra_timm.io.masks import read_mask
from xtra_timm.io.pictures import load_picture, read_header

RGB = np.asarray(figure(0)[0])
GREY = np.repeat(RGB[..., 2:], 3, axis=2)
WHITES = {"u1": 255, "u2": 65535, "u4": 2**32 - 1, "i2": 32767, "i4": 65535, "f2": 1, "f4": 1, "f8": 1}


def deep(values, dtype="u2"):
    scaled = values / 255 * WHITES[dtype]
    return (scaled if dtype[0] == "f" else scaled.round()).astype(dtype)


def planes(values):
    return np.moveaxis(values, 2, 0)


@pytest.fixture
def tiff(tmp_path):
    def write(values, **options):
        tifffile.imwrite(tmp_path / "a.tif", values, **options)
        return tmp_path / "a.tif"

    return write


def error(path, expected):
    picture = load_picture(path)
    assert read_header(path).size == picture.size == expected.shape[1::-1]
    return np.abs(np.asarray(picture, int) - expected).max()


@pytest.mark.parametrize("dtype", WHITES)
@pytest.mark.parametrize("photometric", ["rgb", "minisblack", "miniswhite", "separated"])
def test_every_way_to_store_samples(tiff, photometric, dtype):
    stored, expected = {
        "rgb": (RGB, RGB),
        "minisblack": (GREY[..., 0], GREY),
        "miniswhite": (255 - GREY[..., 0], GREY),
        "separated": (np.dstack([255 - RGB, 0 * RGB[..., 0]]), RGB),
    }[photometric]
    rng = np.random.default_rng(list((photometric + dtype).encode()))
    for _ in range(12):
        values, compression = deep(stored, dtype), [None, "zlib", "lzw", "packbits"][rng.integers(4)]
        options = {"byteorder": "<>"[rng.integers(2)], "bigtiff": rng.random() < 0.3, "compression": compression}
        options |= {"predictor": compression in ("zlib", "lzw") and rng.random() < 0.5}
        options |= {"tile": (16, 32)} if rng.random() < 0.3 else {"rowsperstrip": 7}
        if values.ndim == 3 and rng.random() < 0.5:
            values, options["planarconfig"] = planes(values), "separate"
        assert error(tiff(values, photometric=photometric, **options), expected) == 0, options


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_microscopes_channels(tiff, capsys, kind, dtype):
    channels = planes(deep(RGB, dtype))
    options = {kind: True, "photometric": "minisblack"}
    assert error(tiff(channels, metadata={"axes": "CYX"}, **options), RGB) == 0
    assert not capsys.readouterr().err
    stack, axes = np.stack([channels, 0 * channels]), "ZCYX"
    if kind == "ome":
        stack, axes = stack.swapaxes(0, 1), "CZYX"
    assert error(tiff(stack, metadata={"axes": axes}, **options), RGB) == 0
    assert "a stack of 2 pictures" in capsys.readouterr().err


def test_channels_have_the_colours_that_imagej_noted(tiff):
    tables = [np.outer(colour, np.arange(256)).astype(np.uint8) for colour in np.eye(3)[::-1]]
    metadata = {"axes": "CYX", "mode": "composite", "LUTs": tables}
    assert error(tiff(planes(deep(RGB))[::-1], imagej=True, metadata=metadata), RGB) == 0


@pytest.mark.parametrize("dtype", ["u2", "f4"])
@pytest.mark.parametrize("colours", [RGB, GREY[..., :1]], ids=["rgb", "grey"])
def test_only_alpha_is_transparency(tiff, colours, dtype):
    alpha = np.broadcast_to(np.linspace(0, 255, 64).round()[:, None], (48, 64, 1))
    on_white = np.broadcast_to(colours * alpha / 255 + 255 - alpha, RGB.shape)
    photometric = "rgb" if colours is RGB else "minisblack"
    for extra, stored, expected in (
        ("unassalpha", colours, on_white),
        ("assocalpha", colours * alpha / 255, on_white),
        ("unspecified", colours, np.broadcast_to(colours, RGB.shape)),
    ):
        path = tiff(deep(np.dstack([stored, alpha]), dtype), photometric=photometric, extrasamples=[extra])
        assert error(path, expected) < 1.5


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_pictures_and_masks_are_turned(tiff, tmp_path, orientation):
    expected = np.asarray(load_picture(save(Image.fromarray(RGB), tmp_path / "a.png", exif=oriented(orientation))))
    tags = [(274, "H", 1, orientation)]
    assert error(tiff(deep(RGB), extratags=tags), expected) == 0
    assert np.array_equal(read_mask(tiff(RGB[..., 0].astype("u2"), extratags=tags)).values, expected[..., 0])


def test_a_deep_pictures_profile_is_applied(tiff):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    assert error(tiff(deep(RGB[..., ::-1]), iccprofile=swapped), RGB) <= 1


@pytest.mark.parametrize("dtype", ["u2", "i2", "i4", "i8", "f4", "f8"])
def test_a_deep_mask_keeps_its_values(tiff, dtype):
    values = 300 * np.asarray(figure(0)[1], int)
    assert np.array_equal(read_mask(tiff(values.astype(dtype), byteorder=">", compression="zlib")).values, values)


def test_what_is_no_picture_is_named(tiff):
    for values, options, words in (
        (deep(RGB), {"photometric": "cielab"}, "CIELAB"),
        (np.dstack([deep(RGB)] * 2), {"photometric": "minisblack", "planarconfig": "contig"}, "6 channels"),
    ):
        with pytest.raises(UnreadablePicture, match=words):
            load_picture(tiff(values, **options))
    for compression in (None, "lzw"):
        content = tiff(deep(RGB), compression=compression, rowsperstrip=8).read_bytes()
        for length in (6, 100, len(content) // 2, len(content) - 50):
            with pytest.raises(UnreadablePicture):
                load_picture(io.BytesIO(content[:length]))


def test_a_stack_is_noted_once_and_a_thumbnail_is_passed_over(tmp_path, capsys):
    for name, pages in {"pyramid": [(RGB, 0), (RGB[::4, ::4], 1)], "late": [(RGB[::4, ::4], 1), (RGB, 0)]}.items():
        with tifffile.TiffWriter(tmp_path / f"{name}.tif") as file:
            for values, is_thumbnail in pages:
                file.write(values, subfiletype=is_thumbnail)
        assert error(tmp_path / f"{name}.tif", RGB) == 0
    assert not capsys.readouterr().err
    stack = save(Image.fromarray(RGB), tmp_path / "stack.tif", save_all=True, append_images=[Image.fromarray(GREY)] * 2)
    assert error(stack, RGB) == 0 and capsys.readouterr().err.count("stack.tif is a stack of 3 pictures") == 1


def write_raw(path, maker):
    """The layouts of raw files that begin as a TIFF does."""
    sensor = deep(RGB[..., 0])
    with tifffile.TiffWriter(path) as file:
        if maker in ("nikon", "unmarked"):
            file.write(RGB[::4, ::4], subfiletype=int(maker == "nikon"), subifds=1)
            file.write(deep(RGB))
        elif maker == "pentax":
            file.write(sensor, photometric="cfa")
        else:
            file.write(RGB, extratags=[(50706, "B", 4, (1, 4, 0, 0))] * (maker == "adobe"))
    if maker == "canon":  # its mark stands between the header and the first page
        content = path.read_bytes()
        page = content[8 : 8 + 2 + 12 * content[8] + 4]
        path.write_bytes(content[:4] + len(content).to_bytes(4, "little") + b"CR\2\0" + content[12:] + page)
    return path


@pytest.mark.parametrize("maker", ["nikon", "unmarked", "pentax", "adobe", "canon"])
def test_a_raw_file_is_known_by_its_content(tmp_path, maker):
    for read in (load_picture, read_header):
        with pytest.raises(UnreadablePicture, match="camera's raw file"):
            read(write_raw(tmp_path / "a.tif", maker))


def test_raw_files_beside_their_jpegs_are_passed_over(tmp_path, capsys):
    photo = save(Image.fromarray(RGB), tmp_path / "a.JPG")
    save(Image.fromarray(RGB[::4, ::4]), tmp_path / "a.THM", format="JPEG")
    write_raw(tmp_path / "a.NEF", "nikon")
    (tmp_path / "b.RAF").write_bytes(b"FUJIFILMCCD-RAW ")
    assert [found.path for found in find_pictures([tmp_path])] == [photo]
    assert "2 raw file(s)" in capsys.readouterr().err
    with pytest.raises(UnreadablePicture, match="b.RAF: it is a camera's raw file"):
        load_picture(tmp_path / "b.RAF")
