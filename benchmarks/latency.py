"""The latency of each interface, where there is no peer. Each function yields rows of a table."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from PIL import Image

import cdsr
from benchmarks.measure import format_duration, time_alternating
from benchmarks.peers import make_image
from cdsr import widgets
from cdsr.files.samples import load_sample, read_sample
from cdsr.inference.exporting import export_onnx
from cdsr.models.registry import ARCHITECTURES


def benchmark_commands() -> Iterator[str]:
    """From the shell, each in a new process."""
    with tempfile.TemporaryDirectory() as directory:
        photo = Image.fromarray(read_sample("astronaut"))
        photo.resize((200, 150)).save(Path(directory, "small.jpg"))
        photo.resize((4000, 3000)).save(Path(directory, "large.jpg"))
        for name, count, size in ("many", 1000, (32, 32)), ("test", 100, (481, 321)):
            Path(directory, name).mkdir()
            for i in range(count):
                photo.rotate(i).crop((16, 96, 16 + size[0], 96 + size[1])).save(Path(directory, name, f"{i}.png"))
        upscale = ["-m", "cdsr", "upscale", "--overwrite"]
        for label, arguments in {
            "`import cdsr`": ["-c", "import cdsr"],
            "`cdsr --help`": ["-m", "cdsr", "--help"],
            "`import torch`, for comparison": ["-c", "import torch"],
            "`cdsr upscale`, one 150×200 JPEG": [*upscale, "small.jpg", "-o", "big.png"],
            "`cdsr upscale`, 1,000 PNGs of 32×32": [*upscale, "many", "-o", "big"],
            "`cdsr inspect`, one 150×200 JPEG": ["-m", "cdsr", "inspect", "small.jpg"],
            "`cdsr inspect`, a JPEG of 12 megapixels": ["-m", "cdsr", "inspect", "large.jpg"],
            "`cdsr evaluate wavecd`, 100 PNGs of 481×321": [
                "-m",
                "cdsr",
                "evaluate",
                "wavecd",
                "--data",
                "test",
            ],
        }.items():
            job = partial(subprocess.run, [sys.executable, *arguments], cwd=directory, check=True, capture_output=True)
            yield f"| {label} | {format_duration(*time_alternating(job, min_duration=1))} |"


def benchmark_models() -> Iterator[str]:
    """`wavecd-large`, and the default model's exported graph."""
    with tempfile.TemporaryDirectory() as directory:
        export_onnx("wavecd", path := Path(directory, "wavecd.onnx"))
        session = onnxruntime.InferenceSession(path)
    for height, width in (150, 200), (531, 677):
        image = make_image(height, width)
        inputs = {"lr": image.transpose(2, 0, 1)[None].astype("float32") / 255}
        for label, job in {
            "`cdsr.upscale` with `wavecd-large`": partial(cdsr.upscale, image, model="wavecd-large"),
            "`wavecd` in ONNX Runtime": partial(session.run, None, inputs),
        }.items():
            yield f"| {label}, {height}×{width} | {format_duration(*time_alternating(job, min_duration=1))} |"


def benchmark_sliders() -> Iterator[str]:
    """From a slider's new value to the encoded images, without the browser."""

    def move_slider(slider: Any, values: Iterator[float]) -> None:
        slider.value = next(values)

    for name in widgets.__all__:
        slider = next(c for c in getattr(widgets, name)().controls.values() if hasattr(c, "step"))
        times = time_alternating(partial(move_slider, slider, cycle([slider.min, slider.max])), min_duration=1)
        yield f"| a move of `{name}`'s first slider | {format_duration(*times)} |"


def benchmark_architectures() -> Iterator[str]:
    """A float32 forward pass over a 64×64 image, before and after `optimize_for_inference`."""
    lr = torch.rand(1, 3, 64, 64)
    for name in ARCHITECTURES:
        model = cdsr.build(name).eval()
        times = time_alternating(partial(model, lr), partial(cdsr.optimize_for_inference(model), lr), min_duration=1)
        yield f"| `{name}` | {' | '.join(map(format_duration, times))} |"


def measure_file(size: tuple[int, int]) -> tuple[float, float]:
    """The time of the command that upscales a JPEG by 2, and its peak memory in MB."""
    script = "import sys, cdsr.cli.main, benchmarks.measure as m; cdsr.cli.main.main(sys.argv[1:]); print(m.get_rss())"
    with tempfile.TemporaryDirectory() as directory:
        Image.fromarray(read_sample("coffee")).resize(size).save(source := f"{directory}/photo.jpg")
        command = [sys.executable, "-c", script, "upscale", source, "-o", f"{directory}/big.jpg", "-s", "2"]
        start = time.perf_counter()
        output = subprocess.check_output(command)
        return time.perf_counter() - start, float(output.split()[-1])


def benchmark_large() -> Iterator[str]:
    """One and ten megapixels, and how close tiles come to the whole."""
    for size in (1155, 866), (3652, 2739):
        duration, peak = measure_file(size)
        result = f"{format_duration(duration)}, peak {peak:.0f} MB"
        yield f"| `cdsr upscale -s 2`, a JPEG of {size[0]}×{size[1]} | {result} |"
    lr = cdsr.degrade(load_sample("motorcycle"), 2, width=1.2)
    for name in "wavecd", "wavecd-large", "cdformer-tiny":
        tiled, whole = (cdsr.upscale(lr, model=name, tile=tile) for tile in (128, 1000))
        score = -10 * (tiled - whole).square().mean().log10()
        yield f"| `{name}`, tiles of 128 against the whole {lr.shape[2]}×{lr.shape[3]} | {score:.0f} dB |"
