"""`cdsr.plots` on tensors, arrays and PIL images, and the comparison figure."""

import numpy as np
import pytest
import torch
from PIL import Image

import cdsr
from cdsr.errors import CdsrError
from cdsr.files.samples import get_sample_path
from cdsr.plots import apply_colormap, compare_crops, encode_figure, gallery

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 24, 3), np.uint8)
TENSOR = torch.from_numpy(PIXELS).permute(2, 0, 1)
IMAGES = {
    "PIL": Image.fromarray(PIXELS),
    "array": PIXELS,
    "batch of one array": PIXELS[None] / 255,
    "big-endian 16-bit array": (PIXELS * np.uint16(257)).astype(">u2"),
    "negative strides": PIXELS[::-1].copy()[::-1],
    "channels-first array": TENSOR.numpy(),
    "uint8 tensor": TENSOR,
    "tensor with grad": (TENSOR[None] / 255).requires_grad_(),
}


@pytest.mark.parametrize("image", IMAGES.values(), ids=IMAGES)
def test_every_image_type_is_drawn_alike(image):
    np.testing.assert_allclose(gallery({"": image}).axes[0].images[0].get_array(), PIXELS / 255, atol=1e-6)
    torch.testing.assert_close(apply_colormap(image, 1.001), apply_colormap(PIXELS.mean(2) / 255, 1.001))
    assert compare_crops(PIXELS, {"copy": image}).axes[-1].texts[0].get_text() == "copy\ninf dB"


def test_every_pil_mode_is_drawn():
    modes = ["1", "L", "LA", "P", "RGBA", "CMYK", "I;16"]
    figure = gallery({mode: Image.fromarray(PIXELS[..., 0]).convert(mode) for mode in modes})
    assert [ax.images[0].get_array().shape[:2] for ax in figure.axes] == [(20, 24)] * len(modes)
    assert encode_figure(figure).startswith(b"\x89PNG")


@pytest.mark.parametrize("suffix, signature", [(".pdf", b"%PDF"), (".PNG", b"\x89PNG")])
def test_compare_crops_shows_the_box_and_the_psnr_of_evaluate(tmp_path, suffix, signature):
    (result,) = cdsr.evaluate("bicubic", get_sample_path("cat"), scale=3, save_images=tmp_path).results
    output, path = tmp_path / "bicubic" / "cat.png", tmp_path / f"figure{suffix}"
    figure = compare_crops(get_sample_path("cat"), {r"$\x_$": output}, (10, 20, 50, 40), path, scale=3)
    overview, _, crop = figure.axes
    assert overview.patches[0].get_bbox().bounds == (9.5, 19.5, 40, 20) and path.read_bytes().startswith(signature)
    np.testing.assert_allclose(crop.images[0].get_array(), np.array(Image.open(output))[20:40, 10:50] / 255, atol=1e-6)
    assert crop.texts[0].get_text() == f"$\\x_$\n{result.psnr:.2f} dB"


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"box": (5, 5, 30, 10)}, "inside 24×20"),
        ({"outputs": {"lr": PIXELS[::4, ::4]}}, "lr is 6×5, not 24×20"),
        ({"outputs": {"batch": torch.rand(2, 3, 20, 24)}}, "must be one image"),
        ({"path": "figure.doc"}, "figure suffix"),
    ],
)
def test_bad_input_is_named(options, cause):
    with pytest.raises(CdsrError, match=cause):
        compare_crops(PIXELS, **{"outputs": {}} | options)
