"""The widgets' callbacks, without a browser."""

import io
import re

import ipywidgets as ui
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import cdsr
from cdsr import widgets
from cdsr.cli.main import main
from cdsr.errors import CdsrError
from cdsr.files.reading import read_image
from cdsr.files.samples import get_sample_path, load_sample, read_sample
from cdsr.maths.metrics import psnr
from cdsr.widgets.frame import Frame, View, slider
from cdsr.widgets.images import crop_to_tensor, read_upload
from cdsr.widgets.transfer import MAX_UPLOAD_BYTES

IMAGE = load_sample("astronaut", 96, at=(70, 180))


def degrade_8_bit(*arguments, **keywords):
    return cdsr.degrade((255 * IMAGE).round().byte(), *arguments, **keywords) / 255


def get_png_files(frame):
    assert not frame.error.value
    return [bytes(image.value) for image in frame.images]


def set_controls(frame, **values):
    for name, value in values.items():
        frame.controls[name].value = value
    assert not frame.error.value
    return list(frame.view.pictures.values())


def upload_file(frame, name, content):
    """Deliver the messages that the browser sends, with the content in two chunks."""
    middle = len(content) // 2
    for offset, chunk in [(0, content[:middle]), (middle, content[middle:])]:
        message = {"id": 1, "name": name, "size": len(content), "offset": offset}
        frame.controls["upload"]._handle_custom_msg(message, [memoryview(chunk)])


@pytest.mark.parametrize("name", widgets.__all__)
def test_every_control_changes_the_images_in_place(name):
    state = torch.get_rng_state()
    frame = getattr(widgets, name)(degrade_8_bit(2, 2, noise=8) if name == "before_after" else IMAGE)
    images = list(frame.images)
    for key, control in list(frame.controls.items())[2:]:
        before = get_png_files(frame)
        if isinstance(control, ui.Checkbox):
            control.value = not control.value
        elif isinstance(control, ui.Dropdown):
            control.index = len(control.options) - 1
        else:
            extreme = control.min if control.value == control.max or key == "divider" else control.max
            control.value = 4 if key == "threshold" else extreme  # a high threshold would leave no band to drop
        assert get_png_files(frame) != before, key
    before = get_png_files(frame)
    set_controls(frame, photo="coffee")
    assert get_png_files(frame) != before and frame.images == images
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", widgets.__all__)
def test_small_flat_gray_image_works(name):
    frame = getattr(widgets, name)(np.zeros((17, 70), np.uint8))
    assert all(image.isfinite().all() for image in frame.view.pictures.values())
    assert "nan" not in frame.view.note


def test_every_image_type_gives_the_same_tensor():
    path = get_sample_path("coffee")
    with Image.open(path) as image:
        array = np.array(image)
        for source in (
            path,
            str(path),
            image,
            array,
            array / 255,
            array.astype(np.uint16) * 257,
            load_sample("coffee")[0],
        ):
            torch.testing.assert_close(crop_to_tensor(source), load_sample("coffee", 240))


@pytest.mark.parametrize(
    "create_widget, cause",
    [
        (lambda: widgets.haar_explorer("missing.png"), "missing.png"),
        (lambda: widgets.haar_explorer(torch.zeros(2, 3, 32, 32)), "batch of 2"),
        (lambda: widgets.haar_explorer(np.zeros((3, 200))), "200×3 pixels is too small"),
        (lambda: widgets.prior_explorer(model="dwsr-dwa-s1"), "no prior"),
        (lambda: widgets.before_after(scale=5), "scale 5"),
    ],
)
def test_unsupported_input_is_rejected_with_its_cause(create_widget, cause):
    with pytest.raises(CdsrError, match=cause):
        create_widget()


def test_uploads_replace_each_other_and_an_invalid_one_keeps_the_view():
    frame = widgets.haar_explorer()
    for name in ("coffee", "brick"):
        upload_file(frame, "a.png", get_sample_path(name).read_bytes())
        assert get_png_files(frame) == get_png_files(widgets.haar_explorer(name))
    before = get_png_files(frame)
    upload_file(frame, "<i>.png", b"not an image")
    assert "&lt;i&gt;.png: it is not a PNG" in frame.error.value
    assert [bytes(image.value) for image in frame.images] == before


def test_an_exception_in_a_callback_is_shown_and_raised():
    frame = Frame(lambda image, n: View({"image": image * (1 / n)}), {"n": slider("n", 1, 0, 1)}, IMAGE)
    with pytest.raises(ZeroDivisionError):
        frame.controls["n"].value = 0
    assert frame.error.value.startswith("ZeroDivisionError")


@pytest.mark.parametrize("scale", [3, 4])
def test_kernel_explorer_shows_what_degrade_and_upscale_give(scale):
    frame = widgets.kernel_explorer(IMAGE, cdsr.load(scale=scale))
    *_, lr, _, _, sr = set_controls(frame, width=3, roundness=0.5, angle=45, noise=5)
    torch.testing.assert_close(lr, degrade_8_bit(scale, 3, 1.5, 45, 5))
    expected = cdsr.upscale(lr, scale, device="cpu")
    torch.testing.assert_close(sr.clamp(0, 1), expected, atol=1e-4, rtol=0)
    assert float(frame.captions[5].value.split()[1]) == pytest.approx(psnr(expected, IMAGE, scale).item(), abs=0.01)


def test_stride_explorer_scores_the_pretrained_models_and_the_leak_grows_with_the_noise():
    frame, lr = widgets.stride_explorer(IMAGE), degrade_8_bit()
    scores = [psnr(cdsr.upscale(lr, model=f"dwsr-dwa-s{s}"), IMAGE, 4).item() for s in range(4)]
    assert [float(x) for x in re.findall(r"s = \d, ([\d.]+) dB", frame.view.note)] == pytest.approx(scores, abs=0.01)
    leaks = []
    for noise in (30, 60):
        set_controls(frame, noise=noise)
        leaks.append(np.array(re.findall(r"(\d+)%", frame.view.note), int))
    assert leaks[1].min() > 0 and abs(leaks[1] - 2 * leaks[0]).max() <= 1


def test_haar_explorer_without_details_gives_block_means():
    frame = widgets.haar_explorer(IMAGE)
    _, reconstructed, _ = set_controls(frame, levels=3, H=False, V=False, D=False)
    means = torch.nn.functional.avg_pool2d(IMAGE, 8).repeat_interleave(8, 2).repeat_interleave(8, 3)
    torch.testing.assert_close(reconstructed, means)
    assert frame.view.note.startswith("1.6%")


def test_the_chain_ends_in_the_models_own_result():
    _, sr, _ = set_controls(widgets.diffusion_explorer(IMAGE), step=4, width=2)
    torch.testing.assert_close(sr, cdsr.load("cdformer-tiny")(degrade_8_bit(width=2)))


def test_a_blurrier_donor_sharpens_more_and_a_sharper_one_less():
    frame = widgets.prior_explorer()
    for donor_width, sign in [(4, 1), (0, -1)]:
        set_controls(frame, width=2.4, donor_width=donor_width)
        own, blended = map(int, re.findall(r"(\d+)% with", frame.view.note))
        assert sign * (blended - own) > 0


def test_before_after_shows_the_output_of_upscale():
    small = IMAGE[..., :30, :41]
    (after,) = set_controls(widgets.before_after(small, scale=2), divider=0)
    assert torch.equal(after, cdsr.upscale(small, 2)[0])


@pytest.mark.parametrize("x, y", [(0, 0), (47, 61), (100, 100)])
def test_a_region_of_before_after_is_that_region_of_the_whole_result(x, y):
    image = cdsr.degrade(load_sample("coffee"), 3, 1.5, noise=6)
    frame = widgets.before_after(image)
    frame.set_values(divider=0, zoom=6, x=x, y=y, deblur=0.5, denoise=0.3)
    (actual,) = frame.view.pictures.values()
    width, height, left, top = (4 * int(number) for number in re.findall(r"\d+", frame.view.note)[:4])
    expected = cdsr.upscale(image, deblur=0.5, denoise=0.3)[..., top : top + height, left : left + width]
    assert (actual - expected).square().mean() < 1e-5  # 50 dB, as for tiles
    assert frame.overview.region[0] == pytest.approx(left / 4 / image.shape[3])


def test_before_after_runs_the_model_only_on_the_viewed_region():
    class Recorder(torch.nn.Module):
        def forward(self, lr):
            pixel_counts.append(lr[0, 0].numel())
            return torch.nn.functional.interpolate(lr, scale_factor=4)

    pixel_counts = []
    frame = widgets.before_after(np.zeros((3000, 4000, 3), np.uint8), Recorder(), scale=4)
    assert "4000×3000" in frame.view.note and 186 * 96 <= sum(pixel_counts) < 200_000
    pixel_counts.clear()
    set_controls(frame, divider=10)
    assert not pixel_counts


@pytest.mark.parametrize(
    "pixels, suffix",
    [
        (read_sample("coffee")[:40, :50], ".png"),
        (np.dstack([read_sample("coffee")[:40, :50], read_sample("coins")[:40, :50]]), ".png"),
        (read_sample("coins")[:40, :50].astype(np.uint16) * 16, ".png"),
        (read_sample("coins")[:40, :50].astype(np.float32) / 255, ".tif"),
    ],
    ids=["RGB", "RGBA", "12-bit gray", "float"],
)
def test_the_downloaded_image_is_what_the_command_writes(tmp_path, pixels, suffix):
    source, expected_path = tmp_path / "scan.tif", tmp_path / f"expected{suffix}"
    tifffile.imwrite(source, pixels, resolution=(300, 300))
    frame = widgets.before_after(IMAGE, scale=2)
    upload_file(frame, source.name, source.read_bytes())
    set_controls(frame, deblur=0.5)
    assert main(["upscale", str(source), "-o", str(expected_path), "--scale", "2", "--deblur", "0.5"]) == 0
    file = frame.export_image()
    actual, expected = read_upload(*file), read_image(expected_path)
    assert file.name == f"scan-x2{suffix}" and actual.dpi == expected.dpi
    np.testing.assert_array_equal(actual.pixels, expected.pixels, strict=True)


@pytest.mark.parametrize("scale", [1, 3, 8])
def test_widgets_take_a_wrapped_model(scale):
    model = cdsr.wrap_model(torch.nn.Upsample(scale_factor=scale), scale)
    *_, lr, _, _, sr = set_controls(widgets.kernel_explorer(IMAGE, model), width=1)
    assert torch.equal(sr[..., ::scale, ::scale], lr)
    frame = widgets.before_after(IMAGE[..., :20, :20], model)
    (after,) = set_controls(frame, divider=0)
    assert torch.equal(after[:, ::scale, ::scale], IMAGE[0, :, :20, :20]) and "deblur" not in frame.controls


def test_the_static_image_of_a_six_panel_widget_is_small():
    assert len(widgets.stride_explorer().render_static()) < 100_000


def test_the_same_file_can_be_uploaded_again_after_a_sample():
    frame, content = widgets.haar_explorer(), get_sample_path("coins").read_bytes()
    upload_file(frame, "a.png", content)
    expected = get_png_files(frame)
    set_controls(frame, photo="cat")
    upload_file(frame, "a.png", content)
    assert get_png_files(frame) == expected and frame.controls["photo"].value == "your upload"


def test_an_upload_over_the_limit_is_rejected_at_its_first_chunk():
    frame = widgets.haar_explorer()
    message = {"id": 1, "name": "a.tif", "size": MAX_UPLOAD_BYTES + 1, "offset": 0}
    frame.controls["upload"]._handle_custom_msg(message, [b"II"])
    assert "a.tif exceeds the upload limit" in frame.error.value


def test_the_figure_is_a_png_file_and_captions_are_not_parsed_as_math():
    name, content = Frame(lambda image: View({r"$\unknown$": image}), {}, "cat", columns=1).export_figure()
    assert name == "cat-figure.png" and Image.open(io.BytesIO(content)).format == "PNG"
