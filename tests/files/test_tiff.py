"""TIFF layouts, extra bands and premultiplied alpha."""

import numpy as np
import pytest
import tifffile
from skimage.data import astronaut

import cdsr
from cdsr.cli.main import main
from cdsr.files.reading import read_image, read_image_dtype, read_rgb
from tests.files.helpers import ORANGE, assert_flat, make_flat_pixels, make_noise, make_orange_image


@pytest.mark.parametrize(
    "pixels, options, values",
    [
        (make_flat_pixels(200, dtype="u2"), {}, [200]),
        (make_flat_pixels(5, 300, 60001, dtype=">u2"), {"byteorder": ">"}, [5, 300, 60001]),
        (make_flat_pixels(55), {"photometric": "miniswhite"}, [200]),
        (make_flat_pixels(*ORANGE), {"tile": (16, 16), "bigtiff": True}, ORANGE),
        (make_flat_pixels(*ORANGE).transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, ORANGE),
        (make_flat_pixels(40, 20, 10, 51), {"extrasamples": ["assocalpha"]}, [*ORANGE, 51]),
        (make_flat_pixels(*ORANGE, 51), {"extrasamples": ["unassalpha"]}, [*ORANGE, 51]),
        (make_flat_pixels(0.125, 0.5, 0.001, dtype="f4"), {"photometric": "rgb"}, [0.125, 0.5, 0.001]),
    ],
    ids=["dark", "big-endian", "inverted", "tiled", "planar", "premultiplied", "alpha", "float"],
)
def test_tiff_layouts(pixels, options, values, tmp_path, upscale_file):
    tifffile.imwrite(tmp_path / "in.tif", pixels, **options)
    result = tifffile.imread(upscale_file(tmp_path / "in.tif", "big.tif"))
    assert result.dtype.name == pixels.dtype.name
    assert_flat(result, values, tolerance=1e-6)


@pytest.mark.parametrize(
    "pixels, options, cause",
    [
        (make_flat_pixels(200, dtype="f4"), {}, "run from 200 to 200"),
        (make_flat_pixels(np.nan, dtype="f4"), {}, "NaN"),
        (make_flat_pixels(-5, dtype="i2"), {}, "samples are of type short"),
        (make_flat_pixels(*ORANGE), {"photometric": "ycbcr"}, "stored as YCBCR"),
        (make_flat_pixels(*ORANGE), {"photometric": "cielab"}, "stored as CIELAB"),
        (make_flat_pixels(*ORANGE), {"subfiletype": 1}, "camera raw file"),
        (make_noise(5, 6, 10), {"imagej": True, "truncate": True}, "5 pages"),
    ],
)
def test_a_tiff_that_would_be_misread_is_refused(pixels, options, cause, tmp_path, get_error_line):
    tifffile.imwrite(tmp_path / "odd.tif", pixels, **options)
    assert cause in get_error_line(tmp_path / "odd.tif")


@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize(
    "photometric, markings, dtype",
    [
        ("minisblack", [0], "u1"),
        ("minisblack", [0, 0], "u2"),
        ("minisblack", [0, 0, 0], "u1"),
        ("minisblack", [0] * 6, "u2"),
        ("rgb", [0], "u1"),
        ("rgb", [2, 0, 0], "u2"),
    ],
)
def test_bands_that_are_not_alpha_are_upscaled_as_data(photometric, markings, dtype, planes, tmp_path, upscale_file):
    band_count = len(markings) + (3 if photometric == "rgb" else 1)
    values = [*range(200, 200 - 20 * (band_count - 1), -20), 0]  # as alpha, the last band would hide the others
    bands = make_flat_pixels(*values, dtype=dtype)
    stored = bands.transpose(2, 0, 1) if planes == "separate" else bands
    tifffile.imwrite(tmp_path / "in.tif", stored, photometric=photometric, planarconfig=planes, extrasamples=markings)
    with tifffile.TiffFile(upscale_file(tmp_path / "in.tif", "big.tif")) as tiff:
        assert tiff.pages[0].photometric.name.lower() == photometric and list(tiff.pages[0].extrasamples) == markings
        assert_flat(tiff.asarray(), values)


def test_each_band_gets_the_result_of_a_grey_image(tmp_path):
    bands = astronaut()[100:124, 200:232]
    tifffile.imwrite(tmp_path / "in.tif", bands, photometric="minisblack", planarconfig="contig")
    assert main(["upscale", str(tmp_path / "in.tif"), "-o", str(tmp_path / "big.tif"), "--scale", "2"]) == 0
    expected = np.dstack([cdsr.upscale(bands[..., index], 2) for index in range(3)])
    assert np.abs(tifffile.imread(tmp_path / "big.tif") - expected.astype(int)).max() <= 1
    assert np.array_equal(read_rgb(tmp_path / "in.tif"), bands)


def test_bands_are_named_where_they_would_be_lost(tmp_path, get_error_line):
    tifffile.imwrite(path := tmp_path / "in.tif", make_noise(6, 10, 2), planarconfig="contig", extrasamples=[0])
    assert "PNG cannot hold the image's 2 bands (grey and 1 not marked as alpha)" in get_error_line(path)
    with pytest.raises(cdsr.CdsrError, match="as RGB: it has 2 bands"):
        read_rgb(path)


@pytest.mark.parametrize("dtype, white", [("u1", 255), ("u2", 65535), ("f4", 1)])
@pytest.mark.parametrize("color_count", [1, 3])
@pytest.mark.parametrize("markings", [[1], [1, 0], [0, 1]])
def test_premultiplied_alpha_divides_only_the_colour(dtype, white, color_count, markings, tmp_path):
    values = [0.2] * color_count + [0.6 if marking else 0.4 for marking in markings]
    options = {"photometric": "rgb" if color_count == 3 else "minisblack", "planarconfig": "contig"}
    bands = make_flat_pixels(*(value * white for value in values), dtype=dtype)
    tifffile.imwrite(tmp_path / "in.tif", bands, extrasamples=markings, **options)
    image = read_image(tmp_path / "in.tif")
    assert np.allclose(image.pixels / white, [1 / 3] * color_count + [0.6])
    assert image.extra_bands is None if markings == [1] else np.allclose(image.extra_bands / white, 0.4)


@pytest.mark.parametrize("compression", ["tiff_lzw", "packbits", "jpeg"])
@pytest.mark.parametrize("mode", ["RGB", "YCbCr", "P"])
def test_compressed_tiff_is_decoded(mode, compression, tmp_path):
    if (mode, compression == "jpeg") in (("YCbCr", False), ("P", True)):
        mode = "RGBA" if mode == "YCbCr" else "CMYK"  # the other combinations do not exist
    image = make_orange_image()
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / "in.tif", compression=compression)
    assert np.abs(read_rgb(tmp_path / "in.tif", None).astype(int) - ORANGE).max() <= 2
    assert read_image_dtype(tmp_path / "in.tif") == np.uint8
