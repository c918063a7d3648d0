"""Damaged files are refused in one line that names them; harmless format violations are not."""

import io

import numpy as np
import pytest
from PIL import Image
from skimage.data import astronaut

import cdsr
from cdsr.files.reading import read_image, read_image_size, read_rgb
from tests.files.helpers import (
    encode_png,
    make_noise,
    save_image,
)

SUFFIXES = [".png", ".jpg", ".tif", ".webp", ".bmp", ".gif", ".avif", ".heic"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_truncated_file_is_refused(suffix, tmp_path, get_error_line):
    source = save_image(Image.fromarray(make_noise(48, 48, 3)), tmp_path / f"truncated{suffix}")
    data = source.read_bytes()
    for length in (0, 5, 14, 40, len(data) // 2, len(data) - 100):
        source.write_bytes(data[:length])
        assert f"cannot read {source}: " in get_error_line(source)


def test_input_past_the_limit_is_refused_from_its_header(tmp_path, get_error_line):
    (tmp_path / "huge.png").write_bytes(encode_png(20000, 12501, 8, 2, []))
    assert "20000×12501 is past the limit of 250 megapixels" in get_error_line(tmp_path / "huge.png")
    (tmp_path / "phone.png").write_bytes(encode_png(16320, 12240, 8, 2, []))
    assert read_image_size(tmp_path / "phone.png") == (12240, 16320)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_damaged_header_gives_an_image_or_an_error_that_names_the_file(suffix, tmp_path, capfd):
    source = save_image(Image.fromarray(make_noise(8, 8, 3) & 128), tmp_path / f"in{suffix}")
    data, original, refused_offsets = source.read_bytes(), read_rgb(source), []
    for offset in range(0, min(len(data), 160), 2):
        source.write_bytes(data[:offset] + bytes([data[offset] ^ 0x55]) + data[offset + 1 :])
        try:
            pixels = read_rgb(source)
        except cdsr.CdsrError as error:
            assert str(error).startswith(f"cannot read {source}"), offset
            refused_offsets.append(offset)
        else:
            assert pixels.shape == (*read_image_size(source), 3), offset
            assert suffix != ".png" or np.array_equal(pixels, original), offset  # PNG has checksums
    assert any(offset >= 12 for offset in refused_offsets)  # past the signature, so the decoder refused it
    assert not capfd.readouterr().err


def encode_jpeg(**options):
    buffer = io.BytesIO()
    Image.fromarray(astronaut()[64:128, :400]).save(buffer, "JPEG", **{"quality": 85} | options)
    return buffer.getvalue()


def clear_scan_parameters(data):
    offset = data.index(b"\xff\xda") + 12
    return data[:offset] + b"\0" + data[offset + 1 :]


HARMLESS_VIOLATIONS = {
    "none": lambda data: data,
    "stray bytes between segments": lambda data: data[:20] + b"\0\1" * 20 + data[20:],
    "unknown JFIF version": lambda data: data[:11] + b"\3" + data[12:],
    "padding before the end marker": lambda data: data[:-2] + b"\0\x12" * 100 + data[-2:],
    "trailer after the end marker": lambda data: data + make_noise(300).tobytes(),
    "zero scan parameters": lambda data: data if b"\xff\xc2" in data else clear_scan_parameters(data),
    "a byte before a restart marker": lambda data: data.replace(b"\xff\xd1", b"\0\xff\xd1"),
}
JPEG_VARIANTS = [{}, {"subsampling": 0}, {"progressive": True}, {"restart_marker_rows": 1}]


@pytest.mark.parametrize("options", JPEG_VARIANTS, ids=str)
@pytest.mark.parametrize("violation", HARMLESS_VIOLATIONS)
def test_a_harmless_jpeg_violation_passes_and_hides_no_corruption(violation, options, tmp_path):
    data, path = encode_jpeg(**options), tmp_path / "photo.jpg"
    path.write_bytes(HARMLESS_VIOLATIONS[violation](data))
    assert np.array_equal(read_rgb(path), Image.open(io.BytesIO(data)))
    if "before" not in violation:  # padding inside a scan can take the place of lost data
        offset = len(data) // 3
        path.write_bytes(HARMLESS_VIOLATIONS[violation](data[:offset] + data[offset + 512 :]))
        with pytest.raises(cdsr.CdsrError, match="damaged"):
            read_image(path)


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"quality": 100, "optimize": True}], ids=str)
def test_a_jpeg_with_a_zeroed_sector_is_refused(options, tmp_path):
    data, path = encode_jpeg(**options), tmp_path / "photo.jpg"
    for offset in range(1024, len(data) - 1024, 512):
        path.write_bytes(data[:offset] + bytes(512) + data[offset + 512 :])
        with pytest.raises(cdsr.CdsrError, match="damaged"):
            read_image(path)


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}], ids=str)
def test_a_flat_area_is_not_taken_for_a_zeroed_sector(options, tmp_path):
    page = Image.new("RGB", (800, 600), "white")
    page.paste(Image.fromarray(astronaut()[:40, :40]), (700, 500))
    page.save(path := tmp_path / "page.jpg", **options)
    assert (bytes(128) in path.read_bytes()) == bool(options) and np.array_equal(read_rgb(path), Image.open(path))


def test_one_files_harmless_warning_does_not_excuse_the_next_file(tmp_path):
    data, path = encode_jpeg(progressive=True), tmp_path / "photo.jpg"
    path.write_bytes(HARMLESS_VIOLATIONS["padding before the end marker"](data))
    read_image(path)
    path.write_bytes(data[:2000] + data[2200:])
    with pytest.raises(cdsr.CdsrError, match="Corrupt JPEG data"):
        read_image(path)
