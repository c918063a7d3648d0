"""Results do not depend on the device, and a GPU's graphs and tiles leave no trace."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch._subclasses import FakeTensorMode

import cdsr
from cdsr.files.samples import load_sample
from cdsr.inference.robust_prior import RobustEstimator, estimate_robust_prior
from cdsr.models.base import SRModel

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
PIXELS = (255 * cdsr.degrade(load_sample("coffee"), 4, width=1.5)[0]).round().byte().permute(1, 2, 0).numpy()


@pytest.fixture
def tf32_allowed():
    previous = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    yield
    assert torch.backends.cudnn.allow_tf32 and torch.get_float32_matmul_precision() == "high"
    torch.set_float32_matmul_precision(previous)


def test_deep_images_and_scores_run_without_tf32(tf32_allowed, tmp_path):
    settings = []

    class Recorder(SRModel):
        def restore(self, lr, prior):
            settings.append({torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision})
            return torch.nn.functional.interpolate(lr, scale_factor=2)

    Image.fromarray(PIXELS).save(tmp_path / "image.png")
    cdsr.evaluate(Recorder(2), tmp_path)
    for image in PIXELS.astype(np.uint16), PIXELS / 255, PIXELS:
        cdsr.upscale(image, model=Recorder(2))
    assert settings == [{"ieee"}, {"ieee"}, {"ieee"}, {"tf32"}]


@torch.no_grad()
@pytest.mark.parametrize("name", ["wavecd", "wavecd-x3", "wavecd-large", "dwsr-dwa-s1"])
def test_what_a_graph_records_reads_no_value_on_the_host(name, monkeypatch):
    """A fake CUDA tensor has no values, so a synchronisation raises, as does mixing it with a CPU tensor."""
    model, estimator = cdsr.optimize_for_inference(cdsr.load(name)), RobustEstimator().eval()
    monkeypatch.setattr("cdsr.inference.robust_prior._load_estimator", lambda device: estimator)
    layers = [*model.modules(), *estimator.modules()]
    with FakeTensorMode():
        for tensors in (state for layer in layers for state in (layer._parameters, layer._buffers)):
            for key, x in tensors.items():
                tensors[key] = (
                    x if x is None else torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cuda")
                )
        lr = torch.empty(1, 3, 40, 350, device="cuda")
        sr = model(lr, estimate_robust_prior(model, lr) if model.prior_size else None)
    assert sr.is_cuda and sr.shape == (1, 3, 40 * model.scale, 350 * model.scale)


@pytest.mark.parametrize("name", ["wavecd", "wavecd-large", "cdformer-tiny"])
def test_float16_which_a_gpu_uses_is_within_one_level(name):
    half, exact = (cdsr.upscale(PIXELS[:30, :32], model=name, precision=p) for p in ("float16", "float32"))
    assert np.abs(half.astype(int) - exact).max() <= 1


@needs_cuda
@pytest.mark.parametrize("model", ["wavecd", "wavecd-large", "cdformer-tiny", "dwsr-dwa-s1"])
def test_a_gpu_agrees_with_the_cpu_in_every_call(model, tf32_allowed):
    for pixels in PIXELS, PIXELS[::-1], 255 - PIXELS:  # eager, recorded, replayed
        for image in pixels[:50, :70], pixels[:50, :70] * np.uint16(257):
            expected = cdsr.upscale(image, model=model, device="cpu", precision="float32")
            assert np.abs(cdsr.upscale(image, model=model, device="cuda").astype(int) - expected).max() <= 1


@needs_cuda
def test_a_gpu_serves_every_option():
    rgba = np.dstack([PIXELS, PIXELS[..., 0]])
    for options in {"scale": 2.5, "tile": 40}, {"scale": 6, "deblur": 0.5}, {"scale": 3, "ensemble": True}:
        on_gpu, on_cpu = (cdsr.upscale(rgba, device=d, precision="float32", **options) for d in ("cuda", "cpu"))
        assert np.abs(on_gpu.astype(int) - on_cpu).mean() < 0.01
    assert cdsr.upscale(torch.rand(3, 9, 9, device="cuda")).is_cuda


@needs_cuda
def test_a_gpu_holds_only_tiles():
    peaks = []
    for side in 4000, 8000:
        torch.cuda.reset_peak_memory_stats()
        cdsr.upscale(np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8), 2, device="cuda")
        peaks.append(torch.cuda.max_memory_allocated())
    assert peaks[1] < 1.6 * peaks[0]
