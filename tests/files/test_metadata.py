"""Colour profiles, resolution and attribution are kept; location and thumbnails are not."""

import struct

import numpy as np
import pytest
import pyvips
from PIL import Image, ImageCms, JpegImagePlugin, PngImagePlugin
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

import cdsr
from cdsr.files.image_data import ImageData, from_pillow
from cdsr.files.reading import read_image
from cdsr.files.writing import write_image
from tests.files.helpers import (
    ORANGE,
    SRGB,
    assert_flat,
    encode_chunk,
    encode_png,
    load_profile,
    make_flat_pixels,
    make_orange_image,
    save_image,
)

ATTRIBUTION = {Tag.DateTime: "2020:01:02 03:04:05", Tag.Artist: "José (写真)", Tag.Copyright: "© 2019 <Example> & Co"}
CAPTURE_DATE = "2019:05:04 10:00:00"


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp"])
def test_the_profile_is_kept_and_not_applied(suffix, tmp_path, upscale_file):
    make_orange_image().save(
        source := tmp_path / f"in{suffix}", icc_profile=load_profile("p3"), lossless=True, quality=100
    )
    result = Image.open(upscale_file(source, f"big{suffix}"))
    assert result.info["icc_profile"] == load_profile("p3")
    assert_flat(result, ORANGE, tolerance=1)


def test_a_profile_that_the_format_cannot_hold_is_applied(tmp_path, upscale_file):
    make_orange_image().save(tmp_path / "p3.png", icc_profile=load_profile("p3"))
    (tmp_path / "p3.icc").write_bytes(load_profile("p3"))
    expected = ImageCms.profileToProfile(make_orange_image(), str(tmp_path / "p3.icc"), ImageCms.createProfile("sRGB"))
    assert expected.getpixel((0, 0))[0] > 210
    assert_flat(Image.open(upscale_file(tmp_path / "p3.png", "big.bmp")), expected.getpixel((0, 0)), tolerance=1)


def test_a_grey_profile_is_kept(tmp_path, upscale_file):
    grey = SRGB[:16] + b"GRAY" + SRGB[20:].replace(b"rTRC", b"kTRC")
    Image.fromarray(make_flat_pixels(90)).save(tmp_path / "grey.jpg", icc_profile=grey)
    result = Image.open(upscale_file(tmp_path / "grey.jpg"))
    assert result.mode == "L" and result.info["icc_profile"] == grey


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_cmyk_becomes_srgb(suffix, tmp_path, upscale_file):
    cyan = Image.new("CMYK", (10, 6), (255, 0, 0, 55))
    cyan.save(tmp_path / f"plain{suffix}", quality=100)
    assert_flat(Image.open(upscale_file(tmp_path / f"plain{suffix}", "plain.png")), [0, 200, 200])
    cyan.save(tmp_path / f"inks{suffix}", quality=100, icc_profile=load_profile("cmyk"))
    (tmp_path / "inks.icc").write_bytes(load_profile("cmyk"))
    expected = ImageCms.profileToProfile(cyan, str(tmp_path / "inks.icc"), ImageCms.createProfile("sRGB"), 0, "RGB")
    result = Image.open(upscale_file(tmp_path / f"inks{suffix}"))
    assert "icc_profile" not in result.info and expected.getpixel((0, 0))[1] < 170
    assert_flat(result, expected.getpixel((0, 0)), tolerance=2)


def test_png_keeps_its_gamma_and_primaries(tmp_path, upscale_file):
    color_chunks = encode_chunk(b"gAMA", struct.pack(">I", 100000)), encode_chunk(b"cICP", bytes([12, 13, 0, 1]))
    (tmp_path / "in.png").write_bytes(encode_png(10, 6, 8, 2, [bytes(ORANGE * 10)] * 6, *color_chunks))
    result = upscale_file(tmp_path / "in.png")
    assert Image.open(result).info["gamma"] == 1 and color_chunks[1] in result.read_bytes()
    assert_flat(Image.open(result), ORANGE)


def test_jpeg_is_written_at_high_quality(tmp_path, upscale_file):
    make_orange_image().save(tmp_path / "in.png")
    make_orange_image().save(tmp_path / "95.jpg", quality=95)
    result = Image.open(upscale_file(tmp_path / "in.png", "big.jpg"))
    assert result.quantization == Image.open(tmp_path / "95.jpg").quantization
    assert JpegImagePlugin.get_sampling(result) == 0  # 4:4:4


@pytest.mark.parametrize("input_suffix", [".png", ".jpg", ".tif", ".bmp"])
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".bmp"])
def test_the_resolution_is_scaled_so_that_the_print_size_stays(input_suffix, suffix, tmp_path, upscale_file):
    source = save_image(make_orange_image(), tmp_path / f"in{input_suffix}", dpi=(300, 150))
    assert [round(value) for value in Image.open(upscale_file(source, f"big{suffix}")).info["dpi"]] == [600, 300]


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp", ".avif", ".bmp"])
@pytest.mark.parametrize("dpi", [None, (18, 18), (72, 72)])
def test_a_resolution_round_trips_and_none_is_invented(suffix, dpi, tmp_path):
    write_image(path := tmp_path / f"a{suffix}", ImageData(make_flat_pixels(*ORANGE), dpi=dpi))
    assert read_image(path).dpi == (dpi and pytest.approx(dpi, abs=0.02))


def test_the_resolution_is_transposed_with_the_image(tmp_path):
    exif = Image.Exif()
    exif[Tag.Orientation] = 6
    path = save_image(make_orange_image(), tmp_path / "in.png", dpi=(300, 150), exif=exif)
    assert read_image(path).dpi == from_pillow(Image.open(path)).dpi == pytest.approx((150, 300), abs=0.02)


def make_camera_exif():
    exif = Image.Exif()
    exif.update({tag: value.encode() for tag, value in ATTRIBUTION.items()})
    exif[IFD.Exif] = {Tag.DateTimeOriginal: CAPTURE_DATE, Tag.BodySerialNumber: "PRIVATE"}
    exif[IFD.GPSInfo] = {1: "N", 2: (51.0, 30.0, 0.0), 18: "PRIVATE"}
    return exif


@pytest.mark.parametrize(
    "input_suffix, suffix",
    [(".jpg", suffix) for suffix in (".jpg", ".png", ".tif", ".webp", ".avif")]
    + [(suffix, ".jpg") for suffix in (".png", ".tif", ".webp", ".avif", ".heic")],
)
def test_attribution_is_kept_and_location_is_not(input_suffix, suffix, tmp_path, upscale_file):
    options = {"tiffinfo": dict(make_camera_exif())} if input_suffix == ".tif" else {"exif": make_camera_exif()}
    source = save_image(make_orange_image(), tmp_path / f"in{input_suffix}", **options)
    assert b"PRIVATE" in source.read_bytes()
    result = upscale_file(source, f"big{suffix}")
    with Image.open(result) as image:
        exif = image.getexif()
        assert {tag: exif[tag].encode("latin-1").decode().strip() for tag in ATTRIBUTION} == ATTRIBUTION
        assert (exif if suffix == ".tif" else exif.get_ifd(IFD.Exif))[Tag.DateTimeOriginal] == CAPTURE_DATE
        assert IFD.GPSInfo not in exif and b"PRIVATE" not in result.read_bytes()


def test_a_thumbnail_is_not_copied(tmp_path, upscale_file):
    image = pyvips.Image.new_from_array(make_flat_pixels(*ORANGE), interpretation="srgb").copy()
    image.set_type(pyvips.GValue.blob_type, "jpeg-thumbnail-data", image.jpegsave_buffer(keep=0))
    image.jpegsave(tmp_path / "in.jpg")
    start_of_image = b"\xff\xd8\xff"
    assert (tmp_path / "in.jpg").read_bytes().count(start_of_image) == 2
    assert upscale_file(tmp_path / "in.jpg", "big.jpg").read_bytes().count(start_of_image) == 1


def test_attribution_is_also_read_from_xmp_iptc_and_png_text(tmp_path):
    expected = {Tag.Artist: "José", Tag.Copyright: "© 2019", Tag.DateTimeOriginal: CAPTURE_DATE}
    xmp = """<?xpacket begin=""?><x:xmpmeta xmlns:x="adobe:ns:meta/">
        <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
        <rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:exif="http://ns.adobe.com/exif/1.0/"
            exif:DateTimeOriginal="2019-05-04T10:00:00+02:00" exif:GPSLatitude="51,30N">
        <dc:creator><rdf:Seq><rdf:li>José</rdf:li></rdf:Seq></dc:creator>
        <dc:rights><rdf:Alt><rdf:li xml:lang="x-default">© 2019</rdf:li></rdf:Alt></dc:rights>
        </rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""
    assert read_image(save_image(make_orange_image(), tmp_path / "xmp.jpg", xmp=xmp.encode())).tags == expected
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", "José", zip=True)
    text.add_itxt("Copyright", "© 2019", zip=True)
    text.add_text("Creation Time", "Sat, 04 May 2019 10:00:00 GMT")
    assert read_image(save_image(make_orange_image(), tmp_path / "text.png", pnginfo=text)).tags == expected
    iptc = b"Photoshop 3.0\08BIM\4\4\0\0\0\0\0\x0a\x1c\x02\x50\0\5" + "José".encode()
    segment = b"\xff\xed" + struct.pack(">H", len(iptc) + 2) + iptc
    assert read_image(save_image(make_orange_image(), tmp_path / "iptc.jpg", extra=segment)).tags == {
        Tag.Artist: "José"
    }


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_malformed_exif_never_stops_an_image(tmp_path):
    exif, random = make_camera_exif().tobytes(), np.random.default_rng(0)
    for offset in range(6, len(exif), 2):
        damaged = exif[:offset] + random.bytes(2) + exif[offset + 2 :]
        image = read_image(save_image(make_orange_image(), tmp_path / "in.jpg", exif=damaged))
        write_image(tmp_path / "out.png", image)
        assert image.pixels.size == 180


def test_a_pil_result_gets_the_scaled_resolution_and_the_attribution(tmp_path):
    path = save_image(make_orange_image(), tmp_path / "in.jpg", dpi=(300, 300), exif=make_camera_exif())
    result = cdsr.upscale(Image.open(path), 2)
    assert result.info["dpi"] == (600, 600) and from_pillow(result).tags == read_image(path).tags
    assert IFD.GPSInfo not in result.getexif()
