"""`cdsr upscale` and `cdsr degrade`: results, error lines and terminal output."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import cdsr
from cdsr.cli.main import main
from tests.batch.helpers import run_upscale, write_gray_image


def test_a_file_gets_the_default_models_result():
    Image.fromarray(pixels := np.random.default_rng(0).integers(0, 256, (9, 70, 3), np.uint8)).save("a.png")
    assert (
        run_upscale("a.png -o big.png")
        == run_upscale("a.png -o new/big.png -s 3 --ensemble --tile 16 --device cpu")
        == 0
    )
    assert np.array_equal(Image.open("big.png"), cdsr.upscale(pixels))
    assert np.array_equal(Image.open("new/big.png"), cdsr.upscale(pixels, 3, ensemble=True, tile=16, device="cpu"))


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("upscale missing.png -o out/big.png", "cannot read missing.png: No such file"),
        ("upscale junk.png -o out/big.png", "cannot read junk.png: it is not a PNG"),
        ("upscale a.png -o out/big.png --model esrgan", "unknown model 'esrgan'"),
        ("upscale a.png -o out/big.png --scale 17", "scale"),
        ("upscale a.png -o out/big.png --model junk.png", "junk.png is damaged"),
        ("upscale a.png -o out/big.png --model other.pt", "other.pt"),
        ("upscale a.png -o out/big.png --model x2.safetensors", "a.png: the model gave non-finite values"),
        ("upscale a.png -o out/big.png --device abacus", "device abacus"),
        ("upscale a.png -o out/big.png --tile 0", "tile size"),
        ("upscale a.png -o out/big.gif", "must end in .png"),
        ("upscale a.png -o junk.png/big.png", "junk.png is not a writable directory"),
        ("upscale a.png junk.png -o big.png", "need a directory"),
        ("upscale empty -o out", "or GIF images in empty"),
        ("degrade a.png -o out --width -1", "width must be 0 or more"),
        ("degrade a.png -o out --scale 0", "scale must be"),
        ("degrade a.png -o out --scale 9", "too small"),
    ],
)
def test_an_error_is_one_line_with_nothing_written(arguments, cause, capfd):
    write_gray_image("a.png")
    Path("junk.png").write_text("junk")
    Path("empty").mkdir()
    torch.save({"weight": torch.zeros(1)}, "other.pt")
    if "x2" in arguments:
        damaged = cdsr.load("wavecd", 2)
        for parameter in damaged.parameters():
            parameter.data.fill_(torch.nan)
        cdsr.save(damaged, "x2.safetensors")
    before = set(Path().rglob("*"))
    assert main(arguments.split()) == 1 and set(Path().rglob("*")) == before
    [line] = capfd.readouterr().err.splitlines()
    assert line.startswith("cdsr: ") and cause in line


def test_a_terminal_gets_a_progress_bar(monkeypatch, capsys):
    write_gray_image("in/a.png")
    write_gray_image("in/b.png")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert run_upscale("in -o out") == 0 and "/2 images" in capsys.readouterr().err


def test_degrade_writes_lossless_lr_images():
    Path("in").mkdir()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (31, 40, 3), np.uint8)).save("in/a.jpg")
    assert main(["degrade", "in", "-o", "out", "--scale", "3", "--width", "1.5", "--noise", "4", "--seed", "2"]) == 0
    expected = cdsr.degrade(Image.open("in/a.jpg"), 3, width=1.5, noise=4, seed=2)
    assert expected.size == (13, 10) and np.array_equal(Image.open("out/a.png"), expected)


def test_a_closed_pipe_gives_no_traceback(tmp_path):
    command = [sys.executable, "-m", "cdsr", "tutorials", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b"" and process.wait() == 141


def test_commands_print_to_a_terminal_that_holds_only_ascii():
    command = [sys.executable, "-m", "cdsr", "models", "dwsr-dwa-s1"]
    process = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True)
    assert process.stdout.startswith(rb"dwsr-dwa-s1 \xd74")


@pytest.mark.parametrize("arguments", ["--help", "upscale --help"])
def test_help_imports_no_slow_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "cdsr", *arguments.split()]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "upscale" in process.stdout and "argparse" in modules
    assert not modules & {"torch", "numpy", "pyvips", "PIL", "tqdm"}
