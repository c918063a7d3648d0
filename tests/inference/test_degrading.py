"""`cdsr.degrade` and `cdsr degrade`: types, bit depths, measured kernels and resuming."""

import inspect
import os
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest
import scipy.io
import tifffile
import torch
from PIL import Image
from scipy import ndimage

import cdsr
from cdsr.cli import degrade as degrade_command
from cdsr.cli.main import main
from cdsr.errors import CdsrError
from cdsr.files.reading import read_image
from cdsr.files.samples import load_sample
from cdsr.inference.degrading import load_kernel
from cdsr.maths.degradation import Degradation
from cdsr.maths.degradation_settings import DegradationSettings
from cdsr.maths.resample import downsample, quantize

PSF = np.array([[0, 0, 0, 0, 9], [0, 20, 255, 80, 0], [0, 0, 40, 0, 0]], np.uint8)
RANDOM = np.random.default_rng(0).random((24, 32, 3))


def test_degrade_is_the_degradation_of_the_lessons():
    hr = load_sample("cat", 48)
    expected = Degradation.of(3, 2, 1, 30, 5, 80)(hr, torch.Generator().manual_seed(7))
    assert torch.equal(cdsr.degrade(hr, 3, width=2, width2=1, angle=30, noise=5, quality=80, seed=7), expected)
    assert not torch.equal(cdsr.degrade(hr, noise=5, seed=1), cdsr.degrade(hr, noise=5, seed=2))


def test_degrade_takes_every_setting_with_its_default():
    parameters = inspect.signature(cdsr.degrade).parameters
    assert all(parameters[setting.name].default == setting.default for setting in fields(DegradationSettings))


def test_the_settings_do_not_import_torch():
    code = "import sys, cdsr.cli.degrade; assert not {'torch', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("settings", [{"width": 1, "quality": 90}, {"kernel": PSF}])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_degrade_keeps_the_mode(mode, settings):
    lr = cdsr.degrade(Image.new(mode, (35, 18), "grey"), 2, **settings)
    assert lr.mode == mode and np.array_equal(lr, Image.new(mode, (17, 9), "grey"))


@pytest.mark.parametrize(
    "dtype, white, tolerance", [("u1", 255, 0.501), ("u2", 65535, 0.51), ("u2", 4095, 0.51), ("f4", 0.01, 1e-8)]
)
def test_degrade_keeps_the_bit_depth(dtype, white, tolerance):
    hr = (RANDOM * white).astype(dtype)
    expected = Degradation.of(2, 1)(torch.from_numpy(hr / 65535).permute(2, 0, 1)[None], round_to_8_bits=False)
    lr = cdsr.degrade(hr, 2, width=1)
    assert lr.dtype == dtype and np.abs(lr - 65535 * expected[0].permute(1, 2, 0).numpy()).max() <= tolerance


def test_an_8_bit_result_is_the_quantized_float_result():
    hr = load_sample("cat", 48)
    lr = cdsr.degrade((255 * hr).round().byte(), 2, width=1, noise=5)
    assert torch.equal(lr / 255, quantize(cdsr.degrade(hr, 2, width=1, noise=5)))


@pytest.mark.parametrize("level, white", [(500, 1023), (2000, 4095), (8000, 16383), (32000, 65535), (50 * 257, 65535)])
def test_noise_and_jpeg_are_relative_to_the_white_of_the_data(level, white):
    hr = np.full((160, 160), level, np.uint16)
    assert cdsr.degrade(hr, 2, noise=10).std() * 255 / white == pytest.approx(10, abs=0.4)
    assert np.abs(cdsr.degrade(hr, 2, quality=95) / white - level / white).max() < 1 / 255


def test_the_command_keeps_16_bits(tmp_path):
    Image.fromarray(hr := (RANDOM[..., 0] * 65535).astype(np.uint16)).save(tmp_path / "hr.png")
    assert main(["degrade", str(tmp_path / "hr.png"), "-o", str(tmp_path / "lr.png"), "-s", "2"]) == 0
    lr = read_image(tmp_path / "lr.png").pixels[..., 0]
    assert np.array_equal(lr, cdsr.degrade(hr, 2)) and (lr % 257).any()


def test_a_kernel_is_convolved_as_scipy_does_and_then_downsampled():
    blurred = ndimage.convolve(RANDOM[..., 0], PSF / PSF.sum(), mode="mirror")
    expected = downsample(torch.from_numpy(blurred)[None, None], 2)[0, 0]
    np.testing.assert_allclose(cdsr.degrade(RANDOM[..., 0], 2, kernel=PSF), expected, atol=1e-5)


KERNEL_WRITERS = {
    "plain.npy": lambda path: np.save(path, PSF),
    "big-endian.npy": lambda path: np.save(path, np.asfortranarray(PSF).astype(">f8")),
    "batched.npy": lambda path: np.save(path, PSF[None, None] / 1e9),
    "only.mat": lambda path: scipy.io.savemat(path, {"h": PSF / 7, "scale": 4, "note": "text"}),
    "named.MAT": lambda path: scipy.io.savemat(path, {"Kernel": PSF, "image": RANDOM}, False, do_compression=True),
    "grey.png": lambda path: Image.fromarray(PSF).save(path),
    "16-bit.png": lambda path: Image.fromarray(PSF.astype(np.uint16) * 3).save(path),
    "rgba.png": lambda path: Image.fromarray(PSF).convert("RGBA").save(path),
    "grey.bmp": lambda path: Image.fromarray(PSF).save(path),
    "lzw.tif": lambda path: Image.fromarray(PSF).save(path, compression="tiff_lzw"),
    "rgb.tif": lambda path: tifffile.imwrite(path, np.dstack([PSF] * 3).astype("f4"), photometric="rgb"),
    "counts.tif": lambda path: tifffile.imwrite(path, PSF * 1e4),
}


@pytest.mark.parametrize("name", KERNEL_WRITERS)
def test_every_kernel_format_gives_the_same_kernel(name, tmp_path):
    KERNEL_WRITERS[name](tmp_path / name)
    torch.testing.assert_close(load_kernel(tmp_path / name), load_kernel(PSF))


class CreatesDirectory:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    "name, write, cause",
    [
        ("missing.npy", lambda path: None, "No such file"),
        ("empty.npy", lambda path: path.touch(), "not a .npy file, a .mat file or an image"),
        ("pickled.npy", lambda path: np.save(path, np.array([CreatesDirectory()])), "Python objects"),
        ("zero.npy", lambda path: np.save(path, 0 * PSF), "positive sum"),
        ("nan.npy", lambda path: np.save(path, np.nan * PSF), "finite"),
        ("complex.npy", lambda path: np.save(path, 1j * PSF), "real numbers"),
        ("volume.npy", lambda path: np.save(path, np.ones((4, 5, 5))), "not of shape (4, 5, 5)"),
        ("long.npy", lambda path: np.save(path, np.ones((1, 2000))), "from 1 to 1025"),
        ("two.mat", lambda path: scipy.io.savemat(path, {"a": PSF, "b": PSF}), "found: a, b"),
        ("hdf5.mat", lambda path: path.write_bytes(b"MATLAB 7.3".ljust(124) + b"\0\2IM"), "-v7"),
        ("damaged.mat", lambda path: path.write_bytes(b"MATLAB 5"), "cannot read the kernel"),
        ("stack.tif", lambda path: tifffile.imwrite(path, np.ones((6, 5, 5))), "(6, 5, 5)"),
    ],
)
def test_a_bad_kernel_is_one_line_that_names_the_file(name, write, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / name)
    Image.new("L", (8, 8)).save("hr.png")
    assert main(["degrade", "hr.png", "-o", "lr.png", "--kernel", name]) == 1
    error = capsys.readouterr().err
    assert error.count("\n") == 1 and name in error and cause in error
    assert not os.path.exists("unpickled") and not os.path.exists("lr.png")


def test_a_job_resumes_by_the_content_of_its_kernel(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(hr := (255 * RANDOM).astype(np.uint8)).save("hr.png")
    command = ["degrade", "hr.png", "-o", "lr/", "-s", "2", "--kernel"]
    np.save("first.npy", PSF)
    np.save("copy.npy", PSF)
    assert main([*command, "first.npy"]) == main([*command, "copy.npy"]) == 0
    assert "already done" in capsys.readouterr().out
    assert np.array_equal(Image.open("lr/hr.png"), cdsr.degrade(hr, 2, kernel="first.npy"))
    np.save("first.npy", PSF.T)
    assert main([*command, "first.npy"]) == 1  # another kernel's output is not replaced without --overwrite


@pytest.mark.parametrize(
    "options, expected",
    [
        ("", "{'scale': 4, 'width': 0.0, 'width2': None, 'angle': 0.0, 'noise': 0.0, 'quality': 0}, 0"),
        (
            "-s 2 --width 2 --width2 1 --angle 30 --noise 5 --quality 80 --seed 1",
            "{'scale': 2, 'width': 2.0, 'width2': 1.0, 'angle': 30.0, 'noise': 5.0, 'quality': 80}, 1",
        ),
    ],
)
def test_the_hashed_settings_are_those_that_earlier_outputs_hold(options, expected, monkeypatch):
    monkeypatch.setattr(degrade_command, "run_on_files", lambda args, make_task: make_task(None).settings)
    assert main(["degrade", "hr.png", "-o", "lr.png", *options.split()]) == f"('degrade', {expected})"


def test_out_of_memory_is_one_line(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Degradation, "__call__", lambda *args, **kwargs: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(CdsrError, match="out of memory"):
        cdsr.degrade(RANDOM)
    Image.new("L", (8, 8)).save(tmp_path / "hr.png")
    assert main(["degrade", str(tmp_path / "hr.png"), "-o", str(tmp_path / "lr.png")]) == 1
    assert capsys.readouterr().err == f"cdsr: {tmp_path / 'hr.png'}: out of memory\n"
