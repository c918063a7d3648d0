"""Small test images, and assertions on them."""

import struct
import zlib

import numpy as np
import pillow_heif
import pyvips
from PIL import Image, ImageCms

ORANGE = [200, 100, 50]
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def make_flat_pixels(*values, dtype=np.uint8):
    return np.full((6, 10, len(values)), values, dtype).squeeze()


def make_orange_image():
    return Image.fromarray(make_flat_pixels(*ORANGE))


def make_noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def encode_chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def encode_png(width, height, depth, color_type, rows, *chunks):
    """A PNG made with no image library."""
    header = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, 0))
    pixels = encode_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + b"".join(chunks) + pixels + encode_chunk(b"IEND", b"")


def load_profile(name):
    """One of the profiles that libvips has built in."""
    return bytes(pyvips.Image.profile_load(name))


def assert_flat(pixels, values, tolerance=0):
    pixels = np.atleast_3d(pixels)
    assert pixels.shape == (12, 20, len(values))
    assert np.abs(pixels.astype(float) - values).max() <= tolerance


def save_image(image, path, **options):
    """Save a PIL image in any format, without registering the HEIF plugin."""
    if path.suffix == ".heic":
        pillow_heif.from_pillow(image).save(path, **{"quality": -1, "chroma": 444} | options)
    else:
        image.save(path, **options)
    return path
