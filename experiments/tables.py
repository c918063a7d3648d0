"""What needs no training: CDFormer's Tables 1 to 3, and SSIM under several windows."""

from functools import partial
from pathlib import Path

import torch

import cdsr
from benchmarks.measure import time_alternating
from cdsr.evaluation.complexity import count_multiply_adds
from cdsr.evaluation.protocols import Condition
from cdsr.inference.loading import prepare_model
from cdsr.inference.tiling import run_tiled
from cdsr.maths.fast_metrics import compute_ssim
from cdsr.maths.metrics import PAPER_WINDOW, SKIMAGE_WINDOW, Window
from cdsr.maths.resample import resize
from cdsr.training.hardware import describe_hardware

from .data import TEST_SETS, Rows, read_pairs, use_one_thread

TABLE1_SIDE = 192
TABLE1_ARCHITECTURES = ("cdformer", "cdformer-s")
PRETRAINED = ("cdformer-tiny", "wavecd", "wavecd-iso", "wavecd-large")
WINDOWS = {
    "11×11 Gaussian": PAPER_WINDOW,
    "7×7 flat": SKIMAGE_WINDOW,
    "8×8 flat": Window(8, float("inf")),
    "11×11 flat": Window(11, float("inf")),
}


def _score_models(names: list[str], directories: list[Path], protocol: str) -> Rows:
    for name in names:
        for result in cdsr.evaluate(name, directories, protocol).results:
            condition = result.degradation
            test = {"set": result.set, "kernel": condition.blur_label, "scale": condition.scale}
            yield {"model": name} | test | {"noise": condition.noise, "psnr": result.psnr, "ssim": result.ssim}


def score_table2(tests: Path) -> Rows:
    """Isotropic blur, at every scale that each pretrained model has. The slow `wavecd-large` skips BSD100."""
    for model in "bicubic", *PRETRAINED:
        set_names = TEST_SETS[:2] if model == "wavecd-large" else TEST_SETS
        yield from _score_models([model], [tests / name for name in set_names], "cdformer-table2")


def score_table3(tests: Path) -> Rows:
    """Anisotropic blur and noise, on which `wavecd` was trained and `cdformer-tiny` was not."""
    return _score_models(["bicubic", "cdformer-tiny", "wavecd"], [tests / "Set14"], "cdformer-table3")


def measure_costs(tests: Path) -> Rows:
    """Table 1: the plain model's parameters and operations, and the optimised model's time on one thread."""
    lr = torch.rand(1, 3, TABLE1_SIDE, TABLE1_SIDE)
    models = {name: cdsr.build(name).eval() for name in TABLE1_ARCHITECTURES}
    for name, model in (models | {name: cdsr.load(name) for name in PRETRAINED}).items():
        counts = dict.fromkeys(("SR network", "teacher", "condition", "diffusion"), 0)
        for key, parameter in model.named_parameters():
            counts[part if (part := key.split(".")[0]) in counts else "SR network"] += parameter.numel()
        forward = partial(cdsr.optimize_for_inference(model), lr)
        with use_one_thread():
            [seconds], hardware = time_alternating(forward, min_duration=0.5), describe_hardware(torch.device("cpu"))
        costs = {"multiply-adds": count_multiply_adds(model, lr), "seconds": seconds, "hardware": hardware}
        yield {"model": name} | counts | costs


def score_ssim_windows(tests: Path) -> Rows:
    """The mean SSIM of the same outputs under each of `WINDOWS`."""
    for set_name, scale in ((name, scale) for name in TEST_SETS for scale in (2, 3, 4)):
        pairs = read_pairs(tests / set_name, Condition(scale))
        model = cdsr.optimize_for_inference(prepare_model("wavecd", scale))
        upscalers = {"bicubic": partial(resize, factor=scale), "wavecd": partial(run_tiled, model, tile=1024)}
        for name, upscale in upscalers.items():
            outputs = [(upscale(lr), hr) for lr, hr in pairs]
            means = {
                label: torch.cat([compute_ssim(sr, hr, scale, window) for sr, hr in outputs]).mean().item()
                for label, window in WINDOWS.items()
            }
            yield {"model": name, "set": set_name, "scale": scale} | means
