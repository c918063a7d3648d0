"""Images of any size: seams, memory, work and faults."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import cdsr
from cdsr.files.samples import load_sample
from cdsr.inference.tiling import compute_tile_ranges
from cdsr.models.base import SRModel


class Nearest(SRModel):
    """Records what it is given, and runs out of memory on more than `max_pixels` pixels."""

    prior_size = 1

    def __init__(self, max_pixels=10**9, error=torch.OutOfMemoryError):
        super().__init__(2)
        self.max_pixels, self.error, self.calls, self.priors = max_pixels, error, [], []
        self.eval()

    def estimate_prior(self, lr, teacher_prior=None):
        self.priors.append(lr.mean())
        return self.priors[-1]

    def restore(self, lr, prior):
        if lr[0, 0].numel() > self.max_pixels:
            raise self.error
        self.calls.append((lr.shape[2:], prior))
        return F.interpolate(lr, scale_factor=2)


def make_noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(1, 500), st.integers(1, 200), st.integers(0, 40), st.sampled_from([1, 2, 3, 8]))
def test_tiles_cover_each_pixel_once_and_have_their_context(length, tile, halo, multiple):
    tiles = compute_tile_ranges(length, tile, halo, multiple)
    assert [i for _, kept in tiles for i in range(length)[kept]] == list(range(length))
    for whole, kept in tiles:
        assert whole.start % multiple == 0 and whole.stop - whole.start < tile + 2 * halo + 3 * multiple
        assert whole.start <= max(kept.start - halo, 0) and whole.stop >= min(kept.stop + halo, length)


def test_tiling_is_automatic_with_one_prior_for_the_whole_image():
    model, image, fractions = Nearest(), make_noise(300, 700, 3), []
    assert np.array_equal(cdsr.upscale(image, model=model, progress=fractions.append), image.repeat(2, 0).repeat(2, 1))
    [prior] = model.priors
    assert float(prior) == pytest.approx(image.mean() / 255)
    assert len(model.calls) == 6 and all(max(size) <= model.tile and z is prior for size, z in model.calls)
    assert fractions == [n / 6 for n in range(1, 7)]


@pytest.mark.parametrize(
    "name, scale",
    [("wavecd", 2), ("wavecd", 3), ("wavecd", 4), ("wavecd-iso", 4), ("wavecd-large", 4), ("wavecd", 2.7)],
)
def test_tiled_and_whole_agree_to_50_db(name, scale):
    lr = cdsr.degrade(load_sample("astronaut")[..., 40:242, 120:382], 2, width=1.2)
    tiled, whole = (cdsr.upscale(lr, scale, name, tile=tile) for tile in (40, 1000))
    assert (tiled - whole).square().mean() < 1e-5


def test_tiles_start_where_attention_windows_do():
    model, ramp, starts = cdsr.build("cdformer-tiny", groups=1).eval(), torch.arange(90).expand(1, 3, 4, 90) / 90, []
    model.register_forward_pre_hook(lambda _, inputs: starts.append(round(90 * inputs[0][0, 0, 0, 0].item())))
    cdsr.upscale(ramp, model=model, tile=21)
    assert starts == [0, 24, 48]


def test_alpha_has_no_seams():
    image = make_noise(8, 1100, 2)
    alpha = cdsr.upscale(image, model=Nearest())[..., 1]
    whole = Image.fromarray(np.float32(image[..., 1])).resize((2200, 16), Image.Resampling.BICUBIC)
    assert np.abs(alpha - np.clip(whole, 0, 255))[4:-4, 4:-4].max() < 0.51


def test_ten_times_the_pixels_are_at_most_eleven_times_the_work():
    def count_processed_pixels(height, width):
        model, default = Nearest(), cdsr.load("wavecd", 2)
        model.tile, model.halo = default.tile, default.halo
        cdsr.upscale(np.zeros((height, width), np.uint8), model=model)
        return sum(size.numel() for size, _ in model.calls)

    small, large = count_processed_pixels(866, 1155), count_processed_pixels(2739, 3652)
    assert small >= 866 * 1155 and large <= 11 * small and large <= 1.25 * 2739 * 3652


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_ten_megapixels_peak_under_2_gb(tmp_path):
    """With a stand-in for the network, which sees only tiles. `python -m benchmarks` runs the real one."""
    Image.new("RGB", (3652, 2739), "teal").save(tmp_path / "photo.jpg")
    script = """
import sys, cdsr.inference.loading, cdsr.cli.main, test_tiling
cdsr.inference.loading.load = lambda name, scale: test_tiling.Nearest()
assert cdsr.cli.main.main(["upscale", sys.argv[1], "-o", sys.argv[2], "--scale", "2"]) == 0
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    command = [sys.executable, "-c", script, tmp_path / "photo.jpg", tmp_path / "big.jpg"]
    peak = int(subprocess.check_output(command, cwd=Path(__file__).parent).split()[-1]) * 1024
    assert peak < 1.5e9  # the rest is left for a real network
    assert Image.open(tmp_path / "big.jpg").size == (7304, 5478)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_out_of_memory_retries_with_smaller_tiles(error):
    image = make_noise(150, 200)
    assert np.array_equal(cdsr.upscale(image, model=Nearest(5000, error)), image.repeat(2, 0).repeat(2, 1))
    with pytest.raises(cdsr.CdsrError, match="out of memory on cpu, even with the smallest tiles"):
        cdsr.upscale(image, model=Nearest(10, error))


def test_another_error_is_not_treated_as_out_of_memory():
    with pytest.raises(RuntimeError, match="illegal memory access"):
        cdsr.upscale(make_noise(9, 9), model=Nearest(10, RuntimeError("an illegal memory access")))


def test_only_tiles_and_crops_go_to_the_device():
    model, sizes = cdsr.load("wavecd", 2), []
    for part in model, model.condition:
        part.register_forward_pre_hook(lambda module, inputs: sizes.append(inputs[0].shape[-1]))
    cdsr.upscale(make_noise(4, 3000, 3), model=model)
    assert len(sizes) > 2 and max(sizes) <= max(model.tile, model.prior_crops[0])
