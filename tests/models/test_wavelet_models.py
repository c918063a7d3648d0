"""DWSR and MWCNN: sizes, parameter counts, receptive fields, precision and export."""

import json

import pytest
import torch

from cdsr.errors import CdsrError
from cdsr.layers.dwa import DWA
from cdsr.maths.resample import resize
from cdsr.models import dwsr, mwcnn
from cdsr.models.registry import build

NAMES = [*dwsr.PRESETS, *mwcnn.PRESETS]


def build_small_model(name, scale, **options):
    torch.manual_seed(0)
    size = {"depth": 4, "width": 6} if name in dwsr.PRESETS else {"widths": [4, 4, 4]}
    return build(name, scale, **(size | {"features": 2} | options)).eval()


def randomize_zero_weights(model):
    """The model with a last layer that is no longer zero."""
    for parameter in model.parameters():
        if parameter.ndim == 4 and not parameter.any():
            torch.nn.init.normal_(parameter, std=0.05)
    return model.requires_grad_(False)


@pytest.mark.parametrize(
    "name, options, one_channel, first_taps, width",
    [("dwsr", {"depth": 12}, 378_052, 25, 64), ("mwcnn", {}, 16_158_308, 9, 160)],
)
def test_parameters_are_the_released_networks_plus_eight_more_bands(name, options, one_channel, first_taps, width):
    per_band = first_taps * width + 9 * width + 1
    assert sum(p.numel() for p in build(name, **options).parameters()) == one_channel + 8 * per_band


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("name", NAMES)
def test_untrained_model_is_bicubic_at_any_size(name, scale):
    model = build_small_model(name, scale)
    for height, width in [(1, 1), (3, 21), (16, 8)]:
        lr = torch.rand(2, 3, height, width)
        sr = model(lr)
        assert sr.shape == (2, 3, height * scale, width * scale)
        # Padding to the size multiple changes what bicubic reads at the bottom and right edges.
        inside = (..., slice(0, max(height - 2, 1) * scale), slice(0, (width - 2) * scale))
        torch.testing.assert_close(sr[inside], resize(lr, scale)[inside])


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize(
    "name, options",
    [(name, {}) for name in NAMES]
    + [("dwsr-dwa-direct", {"stride": 3}), ("mwcnn-dwa-levels", {"stride": 3}), ("mwcnn", {"widths": [2] * 4})],
)
def test_halo_is_the_receptive_field(name, options, scale):
    model = build_small_model(name, scale, **options).double().requires_grad_(False)
    for module in model.modules():  # every ReLU on, so that each path carries a gradient
        if isinstance(module, torch.nn.Conv2d):
            module.weight.uniform_(0.5, 1).div_(module.weight[0].numel())
        if isinstance(module, torch.nn.Conv2d | torch.nn.BatchNorm2d) and module.bias is not None:
            module.bias.fill_(10)
    step, start = model.multiple, model.halo + 2 * model.multiple
    lr = torch.rand(1, 3, step, 2 * start + step, dtype=torch.float64, requires_grad=True)
    core = model(lr)[..., start * scale : (start + step) * scale]
    (core * torch.rand_like(core)).sum().backward()
    read = lr.grad.abs().sum((0, 1, 2)).nonzero()
    needed = max(start - read.min(), read.max() + 1 - start - step)
    assert needed <= model.halo <= needed + 1 + step
    assert model.halo % step == model.tile % step == 0 and model.tile >= 4 * model.halo


@pytest.mark.parametrize("name", NAMES)
def test_autocast_keeps_the_bicubic_skip_exact(name):
    model, lr = build_small_model(name, 3), torch.rand(1, 3, 8, 8)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(model(lr), resize(lr, 3))
    expected = randomize_zero_weights(model)(lr)
    with torch.autocast("cpu", torch.bfloat16):
        actual = model(lr)
    assert actual.dtype == torch.float32
    assert (actual - expected).norm() < 0.05 * (expected - resize(lr, 3)).norm()


@pytest.mark.parametrize("name", NAMES)
def test_every_parameter_gets_a_gradient(name):
    model = randomize_zero_weights(build_small_model(name, 4)).requires_grad_()
    model(torch.rand(2, 3, 8, 8)).square().mean().backward()
    assert [key for key, p in model.named_parameters() if p.grad is None or not p.grad.any()] == []


@pytest.mark.parametrize("name, count", list(zip(NAMES, [0, 0, 1, 1, 0, 1, 3], strict=True)))
def test_variants_have_the_expected_dwa_count_and_rebuild_from_json(name, count):
    model = build_small_model(name, 2, stride=2)
    assert [m.stride for m in model.modules() if isinstance(m, DWA)] == [2] * count
    build(name, 2, **json.loads(json.dumps(model.options))).load_state_dict(model.state_dict())


@pytest.mark.parametrize(
    "name, options, cause",
    [
        ("dwsr", {"depth": 1}, "depth"),
        ("dwsr", {"width": 0}, "width"),
        ("dwsr", {"scale": 5}, "scale"),
        ("dwsr-dwa", {"stride": -1}, "stride"),
        ("dwsr-dwa", {"stride": 1.5}, "stride"),
        ("dwsr-dwa", {"features": 0}, "features"),
        ("dwsr", {"direct": "no"}, "direct"),
        ("dwsr", {"dwa": "first"}, "dwa"),
        ("mwcnn", {"widths": []}, "widths"),
        ("mwcnn", {"widths": 32}, "widths"),
        ("mwcnn", {"widths": [8, 0]}, "widths"),
        ("mwcnn", {"dwa": "last"}, "dwa"),
    ],
)
def test_invalid_options_raise_an_error_with_their_name(name, options, cause):
    with pytest.raises(CdsrError, match=cause):
        build(name, **options)


def test_mwcnn_traces_to_onnx_with_free_sizes():
    pytest.importorskip("onnxscript")
    runtime = pytest.importorskip("onnxruntime")
    model, free = (
        randomize_zero_weights(build_small_model("mwcnn-dwa-levels", 3, widths=[2, 2])),
        torch.export.Dim.DYNAMIC,
    )
    program = torch.onnx.export(
        model, (torch.rand(1, 3, 21, 27),), dynamic_shapes=({2: free, 3: free},), dynamo=True, verbose=False
    )
    session = runtime.InferenceSession(program.model_proto.SerializeToString())
    for size in [(1, 1), (8, 12), (13, 38)]:
        lr = torch.rand(1, 3, *size)
        (sr,) = session.run(None, {session.get_inputs()[0].name: lr.numpy()})
        torch.testing.assert_close(torch.from_numpy(sr), model(lr), atol=1e-5, rtol=1e-5)
