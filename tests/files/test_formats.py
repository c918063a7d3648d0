"""Formats, bit depths, channels and orientation, through `cdsr upscale` and the reader."""

import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

from cdsr.cli.main import main
from cdsr.files import deflate
from cdsr.files.image_data import ImageData
from cdsr.files.reading import find_images, read_image, read_image_dtype, read_image_size, read_rgb, read_tensor
from cdsr.files.writing import write_image
from tests.files.helpers import (
    ORANGE,
    assert_flat,
    encode_png,
    make_flat_pixels,
    make_noise,
    make_orange_image,
    save_image,
)


@pytest.mark.parametrize("suffix", [".png", ".JPG", ".Jpeg", ".TIFF", ".tif", ".WebP", ".BMP"])
def test_each_format_in_any_letter_case(suffix, tmp_path, upscale_file):
    make_orange_image().save(source := tmp_path / f"in{suffix}", lossless=True, quality=100)
    with Image.open(upscale_file(source, f"out{suffix}")) as result, Image.open(source) as original:
        assert result.format == original.format
        assert_flat(result, ORANGE, tolerance=result.format == "JPEG")


@pytest.mark.parametrize("name", ["a b.c.png", "写真 é.png", "photo[1]", "x.png[page=2]", "100%s*.png", "is-png.jpg"])
def test_any_name(name, tmp_path, upscale_file):
    make_orange_image().save(tmp_path / name, "PNG")
    assert_flat(Image.open(upscale_file(tmp_path / name, f"big {name}.png")), ORANGE)


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8(tmp_path, upscale_file, get_error_line):
    make_orange_image().save(source := tmp_path / os.fsdecode(b"caf\xe9.png"))
    assert_flat(Image.open(upscale_file(source, os.fsdecode(b"gro\xdf.png"))), ORANGE)
    source.write_bytes(source.read_bytes()[:50])
    assert "caf\\udce9.png: it is damaged" in get_error_line(source)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".bmp", ".webp"])
def test_grey_stays_grey(suffix, tmp_path, upscale_file):
    Image.fromarray(make_flat_pixels(90)).save(source := tmp_path / f"grey{suffix}", lossless=True)
    result = Image.open(upscale_file(source, "big.png" if suffix == ".webp" else f"big{suffix}"))
    assert result.mode == "L"
    assert_flat(result, [90])


@pytest.mark.parametrize("name, options", [("a.png", {}), ("a.bmp", {}), ("a.tif", {"compression": "group4"})])
def test_one_bit_becomes_grey(name, options, tmp_path, upscale_file):
    Image.new("1", (10, 6), 1).save(tmp_path / name, **options)
    assert_flat(Image.open(upscale_file(tmp_path / name)), [255])


@pytest.mark.parametrize(
    "color_type, values", [(0, [200]), (0, [40001]), (2, [3, 130, 255]), (4, [777, 30001]), (6, [1, 300, 65534, 999])]
)
def test_16_bits_stay_16_bits_even_when_dark(color_type, values, tmp_path, upscale_file):
    (source := tmp_path / "deep.png").write_bytes(
        encode_png(10, 6, 16, color_type, [np.array(values * 10, ">u2").data] * 6)
    )
    result = upscale_file(source)
    assert tuple(result.read_bytes()[24:26]) == (16, color_type)
    assert_flat(read_image(result).pixels, values)
    assert_flat(tifffile.imread(upscale_file(source, "big.tif")), values)


def test_a_format_with_fewer_bits_rounds(tmp_path, upscale_file):
    tifffile.imwrite(tmp_path / "deep.tif", make_flat_pixels(100 * 257 + 129, dtype="u2"))
    assert_flat(Image.open(upscale_file(tmp_path / "deep.tif", "big.bmp")), [101])
    assert read_rgb(tmp_path / "deep.tif")[0, 0].tolist() == [101] * 3


@pytest.mark.parametrize("variant", ["RGBA", "LA", "palette", "key"])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
def test_transparency_becomes_alpha_and_hidden_colour_stays_hidden(variant, suffix, tmp_path, upscale_file):
    is_opaque = np.tile(np.arange(10) < 5, (6, 1))
    image = Image.fromarray(np.where(is_opaque[..., None], [*ORANGE, 255], [0, 255, 0, 0]).astype(np.uint8))
    options = {}
    if variant == "palette":
        image, options = Image.fromarray(is_opaque.astype(np.uint8)), {"transparency": 0}
        image.putpalette([0, 255, 0, *ORANGE])
    elif variant == "key":
        image, options = image.convert("RGB"), {"transparency": (0, 255, 0)}
    elif variant == "LA":
        image = image.convert("LA")
    image.save(tmp_path / "logo.png", **options)
    result = np.array(Image.open(upscale_file(tmp_path / "logo.png", f"big{suffix}")).convert("RGBA"))
    assert result[0, :, 3].tolist() == [255] * 9 + [203, 52] + [0] * 9
    assert (result[result[..., 3] > 0, :3] == ([124] * 3 if variant == "LA" else ORANGE)).all()


@pytest.mark.parametrize("suffix", [".jpg", ".bmp"])
def test_alpha_is_refused_where_it_would_be_lost(suffix, tmp_path, upscale_file, get_error_line):
    Image.fromarray(make_flat_pixels(*ORANGE, 254)).save(tmp_path / "translucent.png")
    assert "cannot hold the image's transparency (alpha)" in get_error_line(
        tmp_path / "translucent.png", f"big{suffix}"
    )
    Image.fromarray(make_flat_pixels(*ORANGE, 255)).save(tmp_path / "opaque.png")
    assert_flat(Image.open(upscale_file(tmp_path / "opaque.png", f"big{suffix}")), ORANGE, tolerance=1)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_orientation_is_applied_exactly_once(orientation, suffix, tmp_path, upscale_file):
    exif = Image.Exif()
    exif[0x0112] = orientation
    quadrants = np.kron(np.uint8([[20, 90], [160, 230]]), np.ones((8, 16), np.uint8))
    Image.fromarray(quadrants).save(source := tmp_path / f"in{suffix}", exif=exif, lossless=True, quality=100)
    stored = Image.fromarray(quadrants)
    stored.info["exif"] = exif.tobytes()
    oriented = np.array(ImageOps.exif_transpose(stored))
    assert read_image_size(source) == oriented.shape and np.array_equal(read_rgb(source)[..., 0], oriented)
    result = Image.open(upscale_file(source, f"big{suffix}"))
    assert result.getexif().get(0x0112, 1) == 1
    assert np.abs(np.array(result.convert("L"))[8::16, 8::16] - oriented[4::8, 4::8].astype(int)).max() <= 1


def test_auxiliary_images_and_metadata_are_ignored(tmp_path):
    make_orange_image().save(tmp_path / "gain map.jpg", "MPO", save_all=True, append_images=[Image.new("L", (5, 3))])
    make_orange_image().save(tmp_path / "motion.jpg")
    with (tmp_path / "motion.jpg").open("ab") as file:
        file.write(b"\0\0\0\x18ftypmp42" + make_noise(999).tobytes())
    with tifffile.TiffWriter(tmp_path / "thumbnail.tif") as tiff:
        tiff.write(make_noise(3, 5, 3), subfiletype=1, photometric="rgb")
        tiff.write(make_flat_pixels(*ORANGE))
    history = PngImagePlugin.PngInfo()
    history.add_itxt("XML:com.adobe.xmp", "edit " * 500_000, zip=True)
    make_orange_image().save(tmp_path / "history.png", pnginfo=history)
    assert len(paths := find_images(tmp_path)) == 4
    for path in paths:
        assert np.array_equal(read_rgb(path), make_flat_pixels(*ORANGE)), path


@pytest.mark.parametrize("suffix, cause", [(".png", "animated"), (".webp", "animated"), (".tif", "multi-page")])
def test_several_frames_are_refused_by_name(suffix, cause, tmp_path, get_error_line):
    make_orange_image().save(
        source := tmp_path / f"two{suffix}", save_all=True, append_images=[Image.new("RGB", (10, 6))]
    )
    line = get_error_line(source)
    assert str(source) in line and cause in line and "(2 " in line


def test_a_result_too_wide_for_its_format_is_refused(tmp_path, get_error_line):
    Image.new("L", (8192, 1)).save(tmp_path / "strip.png")
    assert "WebP cannot hold more than 16383 pixels a side" in get_error_line(tmp_path / "strip.png", "big.webp")


def test_the_sample_files(shared, bicubic_weights, tmp_path):
    directory = shared / "data" / "files"
    assert main(["upscale", str(directory), "-o", str(tmp_path), "--model", bicubic_weights]) == 0
    assert len(paths := find_images(directory)) >= 40
    for path in paths:
        original, result = read_image(path), read_image(tmp_path / path.relative_to(directory))
        height, width, channels = original.pixels.shape
        assert result.pixels.shape == (2 * height, 2 * width, channels) and result.pixels.dtype == original.pixels.dtype
        assert result.profile == original.profile, path
        reference = ImageOps.exif_transpose(Image.open(path))  # by another decoder
        if reference.mode == "CMYK":
            assert channels == 3
            continue
        assert (
            original.profile == reference.info.get("icc_profile")
            and original.has_alpha == reference.has_transparency_data
        ), path
        expected = (
            np.array(reference)[..., None] >> 8 if reference.mode == "I;16" else np.array(reference.convert("RGB"))
        )
        assert np.abs(read_rgb(path) - expected.astype(np.int16)).mean() < 1, path
    assert read_image(tmp_path / "pngsuite" / "basn6a16.png").pixels.dtype == np.uint16
    oriented = [read_rgb(tmp_path / f"Landscape_{n}.jpg")[::8, ::8].astype(int) for n in (1, 5, 6)]
    assert all(np.abs(other - oriented[0]).mean() < 5 for other in oriented[1:])


def test_a_still_gif_keeps_its_colours_and_transparency(tmp_path, upscale_file, get_error_line):
    image = Image.new("P", (10, 6), 1)
    image.putpalette([0, 0, 0, *ORANGE])
    assert_flat(Image.open(upscale_file(save_image(image, tmp_path / "still.gif"))), ORANGE)
    image.putpixel((0, 0), 0)
    pixels = read_image(save_image(image, tmp_path / "logo.gif", transparency=0)).pixels
    assert pixels[0, 0, 3] == 0 and pixels[0, 1].tolist() == [*ORANGE, 255]
    image.save(tmp_path / "two.gif", save_all=True, append_images=[Image.new("L", (10, 6), 9)])
    assert "animated (2 frames)" in get_error_line(tmp_path / "two.gif", "two.png")


@pytest.mark.parametrize("dtype, step", [(np.uint8, 1), (np.uint16, 1), (np.float32, 1e-5)])
def test_the_readers_keep_the_precision_of_the_file(dtype, step, tmp_path):
    pixels = (np.arange(60).reshape(6, 10) * step).astype(dtype)
    tifffile.imwrite(path := tmp_path / "ramp.tif", pixels)
    assert read_image_dtype(path) == dtype and np.array_equal(read_rgb(path, None), np.dstack([pixels] * 3))
    white = 1 if dtype == np.float32 else np.iinfo(dtype).max
    assert np.allclose(read_tensor(path)[0].numpy() * white, pixels, rtol=1e-6, atol=0)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from([(".png", "u1"), (".png", "u2"), (".tif", "u1"), (".tif", "u2"), (".tif", "f4")]),
    st.tuples(st.integers(1, 40), st.integers(1, 40), st.integers(1, 4)),
    st.sampled_from([1, 500, 2**20]),
)
def test_lossless_encoders_round_trip_at_any_strip_size(tmp_path_factory, variant, shape, strip_byte_count):
    suffix, dtype = variant
    values = np.random.default_rng(0).random(shape)[:, ::-1]
    pixels = (values if dtype == "f4" else values * np.iinfo(dtype).max).astype(dtype)[::-1]  # not contiguous
    path = tmp_path_factory.getbasetemp() / f"round-trip{suffix}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(deflate, "_STRIP_BYTE_COUNT", strip_byte_count)
        write_image(path, ImageData(pixels))
    assert np.array_equal(read_image(path).pixels, pixels)
    if suffix == ".png":  # zlib verifies the checksum of the concatenated strips
        data, offset, stream = path.read_bytes(), 8, b""
        while offset < len(data):
            length, chunk_type = struct.unpack_from(">I4s", data, offset)
            stream += data[offset + 8 : offset + 8 + length] if chunk_type == b"IDAT" else b""
            offset += length + 12
        assert len(zlib.decompress(stream)) == pixels.nbytes + len(pixels)


def test_the_library_changes_no_process_wide_setting(tmp_path):
    make_orange_image().save(tmp_path / "a.tif")
    save_image(make_orange_image(), tmp_path / "b.heic")
    script = """if True:
        import logging, sys, pyvips, PIL.Image
        cache_size = pyvips.cache_get_max()
        from cdsr.files import reading, writing
        for path in reading.find_images(sys.argv[1]):
            writing.write_image(f"{path}.png", reading.read_image(path))
        assert pyvips.cache_get_max() == cache_size > 0
        assert logging.getLogger("tifffile").level == logging.NOTSET and "HEIF" not in PIL.Image.OPEN
    """
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert len(find_images(tmp_path)) == 4


def test_a_replaced_file_is_read_again(tmp_path):
    for level in (10, 20):
        Image.new("L", (4, 4), level).save(tmp_path / "a.png")
        assert read_rgb(tmp_path / "a.png").max() == level
