"""HEIC and AVIF: bit depth, orientation, alpha and colour spaces."""

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps
from PIL.ExifTags import Base as Tag
from skimage.data import astronaut

from cdsr.files.image_data import ImageData
from cdsr.files.reading import find_images, read_image, read_image_dtype, read_image_size, read_rgb
from cdsr.files.writing import write_image
from tests.files.helpers import (
    ORANGE,
    assert_flat,
    encode_chunk,
    load_profile,
    make_flat_pixels,
    make_orange_image,
    save_image,
)


@pytest.mark.parametrize("suffix", [".heic", ".avif"])
@pytest.mark.parametrize("mode, values", [("RGB", ORANGE), ("RGBA", [*ORANGE, 128]), ("L", [90])])
def test_heif_keeps_its_channels(suffix, mode, values, tmp_path, upscale_file):
    source = save_image(Image.fromarray(make_flat_pixels(*values)), tmp_path / f"in{suffix}", quality=100)
    assert Image.open(result := upscale_file(source)).mode == mode
    assert_flat(Image.open(result), values, tolerance=2)
    assert_flat(
        Image.open(upscale_file(result.rename(tmp_path / "x2.png"), "big.avif")).convert(mode).resize((20, 12)),
        values,
        3,
    )


@pytest.mark.parametrize("suffix", [".heic", ".avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_heif_orientation_is_applied_exactly_once(suffix, orientation, tmp_path):
    image = Image.fromarray(np.kron(np.uint8([[20, 90], [160, 230]]), np.ones((32, 48), np.uint8))).convert("RGB")
    exif = Image.Exif()
    exif[Tag.Orientation] = orientation
    path = save_image(image, tmp_path / f"in{suffix}", exif=exif.tobytes(), quality=100)
    expected = np.array(ImageOps.exif_transpose(Image.open(save_image(image, tmp_path / "in.png", exif=exif))), int)
    assert read_image_size(path) == expected.shape[:2] and np.abs(read_rgb(path) - expected).max() <= 2


@pytest.mark.parametrize("mode, values", [("RGBA;16", [65535, 65535, 65535, 65535]), ("I;16", [513 * 64])])
def test_10_bit_heic_becomes_16_bit(mode, values, tmp_path, upscale_file):
    pixels = make_flat_pixels(*values, dtype="u2")
    pillow_heif.from_bytes(mode, (10, 6), pixels.tobytes()).save(path := tmp_path / "in.heic", quality=-1, chroma=444)
    result = read_image(upscale_file(path))
    assert read_image_dtype(path) == result.pixels.dtype == np.uint16 and not result.has_transparency
    assert_flat(result.pixels, [value | value >> 10 for value in values])


def test_16_bits_are_written_as_10_bit_avif(tmp_path):
    write_image(path := tmp_path / "a.avif", ImageData(make_flat_pixels(51400, 25700, 12850, dtype="u2")))
    assert pillow_heif.open_heif(path).info["bit_depth"] == 10 and read_image_dtype(path) == np.uint16
    assert np.abs(read_image(path).pixels / 257 - ORANGE).max() < 1


def test_premultiplied_heif_alpha_becomes_straight(tmp_path):
    pixels = make_flat_pixels(100, 50, 25, 128)
    pillow_heif.from_bytes("RGBa", (10, 6), pixels.tobytes()).save(tmp_path / "a.heic", quality=-1, chroma=444)
    Image.fromarray(make_flat_pixels(*ORANGE, 128)).save(tmp_path / "a.avif", quality=100, alpha_premultiplied=True)
    for path in find_images(tmp_path):
        assert np.abs(read_image(path).pixels.astype(int) - [*ORANGE, 128]).max() <= 3, path


@pytest.mark.parametrize("suffix", [".heic", ".avif"])
def test_a_heif_profile_is_kept(suffix, tmp_path, upscale_file):
    source = save_image(make_orange_image(), tmp_path / f"in{suffix}", icc_profile=load_profile("p3"), quality=100)
    for name in "big.jpg", "big.avif":
        assert (result := Image.open(upscale_file(source, name))).info["icc_profile"] == load_profile("p3")
        assert_flat(result, ORANGE, tolerance=3)


def test_code_points_become_a_profile_or_stay_code_points(tmp_path, upscale_file, get_error_line):
    p3 = save_image(make_orange_image(), tmp_path / "p3.heic", color_primaries=12, transfer_characteristics=13)
    assert Image.open(upscale_file(p3, "p3.jpg")).info["icc_profile"] == load_profile("p3")
    hdr = save_image(make_orange_image(), tmp_path / "hdr.heic", color_primaries=9, transfer_characteristics=16)
    assert encode_chunk(b"cICP", bytes([9, 16, 0, 1])) in upscale_file(hdr).read_bytes()
    assert "HDR or wide-gamut" in get_error_line(hdr, "big.jpg")


def test_the_primary_image_of_a_tiled_heic_is_read(tmp_path):
    container = pillow_heif.from_pillow(Image.new("RGB", (64, 64)))
    container.add_from_pillow(Image.fromarray(photo := astronaut()[:130, :151]))
    container.save(tmp_path / "a.heic", primary_index=1, tile_size=64, quality=-1, chroma=444, thumbnails=[32])
    assert np.abs(read_rgb(tmp_path / "a.heic") - photo.astype(int)).max() <= 2


def test_an_animated_avif_is_refused(tmp_path, get_error_line):
    make_orange_image().save(tmp_path / "two.avif", save_all=True, append_images=[Image.new("RGB", (10, 6))])
    assert "animated" in get_error_line(tmp_path / "two.avif")
