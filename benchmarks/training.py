"""The trainer: the time of a step, the data's share of it, its memory, and the tuned recipe against the paper's.

python -m benchmarks.training step [NAME...]
python -m benchmarks.training cpu TRAIN VAL
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from benchmarks.measure import get_rss, run_in_subprocess
from cdsr.files.samples import read_sample
from cdsr.maths.degradation_settings import DEGRADATION_TYPES
from cdsr.training.dataset import ImageDataset
from cdsr.training.hardware import describe_hardware
from cdsr.training.initialization import initialize_model
from cdsr.training.loop import Trainer
from cdsr.training.recipe import EXECUTION_MODES
from cdsr.training.recipes import find_recipe
from cdsr.training.sources import find_training_images
from scripts.hyperparameter_trials import measure_psnr


def make_trainer(
    name: str, dataset: ImageDataset, device: str = "cpu", execution: str = "auto", **changes: Any
) -> Trainer:
    """A trainer for the named recipe."""
    recipe = find_recipe(name, device, **changes)
    return Trainer(initialize_model(recipe), recipe, dataset, device, execution)


def time_steps(trainer: Trainer, step_count: int) -> float:
    """The mean wall-clock seconds of at least `step_count` steps, with cropping, degrading and SOAP's refreshes."""
    first_step, start = trainer.step, time.perf_counter()
    while trainer.step < first_step + step_count:
        trainer.train_steps()
    return (time.perf_counter() - start) / (trainer.step - first_step)


def print_step_times(names: list[str], data: str | None, execution: str, step_count: int) -> None:
    """Time both stages of each recipe on the default device, each after a warm-up of as many steps."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(describe_hardware(torch.device(device)), f"torch {torch.__version__}", sep=", ")
    print("| Recipe | Batch | Execution | Stage 1 | Stage 2 | Setup |", "|---" * 6 + "|", sep="\n")
    for name in names:
        recipe = find_recipe(name, device)
        dataset = ImageDataset(find_training_images(data), recipe.scale * recipe.patch, report=lambda message: None)
        trainer = make_trainer(name, dataset, device, execution, steps=10**6, stage1=0.5, warmup=1e-4)
        cells = [name, f"{recipe.batch} of {recipe.patch}×{recipe.patch}", trainer.update.execution]
        for first_step in (0, 10**6 // 2):
            trainer.step = first_step
            time_steps(trainer, step_count)
            cells.append(f"{1000 * time_steps(trainer, step_count):.1f} ms")
        print("|", " | ".join(cells), f"| {trainer.update.setup_seconds:.0f} s |", flush=True)


def measure_data_share(dataset: ImageDataset, degradation: str, step_count: int = 32) -> float:
    """The time to crop and degrade a batch of `cdformer-tiny`, over the time of its whole step."""
    trainer = make_trainer("cdformer-tiny", dataset, degradation=degradation)
    trainer.train_step()
    data_seconds, start = 0.0, time.perf_counter()
    for _ in range(step_count):
        data_seconds -= time.perf_counter()
        trainer.sampler.get_batch(trainer.step, trainer.stage)  # the step then finds it in the cache
        data_seconds += time.perf_counter()
        trainer.train_step()
    return data_seconds / (time.perf_counter() - start)


def measure_large_dataset(count: int = 3450) -> str:
    """Train on as many 2K files as DIV2K and Flickr2K hold, then slide the window by twice its length."""
    with tempfile.TemporaryDirectory() as directory:
        Image.fromarray(read_sample("coffee")).resize((2040, 1356)).save(Path(directory, "0.png"), compress_level=1)
        for index in range(1, count):
            os.link(Path(directory, "0.png"), Path(directory, f"{index}.png"))
        dataset = ImageDataset(find_training_images(directory), 128)
        share = measure_data_share(dataset, "isotropic")
        for index in range(2 * dataset.window_size):
            dataset.get_pool(index * dataset.STEPS_PER_IMAGE, torch.device("cpu"))
    return f"{count} images of 2040×1356: peak memory {get_rss():.0f} MB, data {share:.1%} of a step"


def print_cpu_results(train_directory: str, val_directory: str, minutes: float) -> None:
    """Memory, the data's share, and how soon the tuned recipe reaches the paper recipe's PSNR after `minutes`."""
    print(run_in_subprocess(measure_large_dataset), flush=True)
    dataset = ImageDataset(find_training_images(train_directory), 256)
    shares = (f"{name} {measure_data_share(dataset, name):.1%}" for name in DEGRADATION_TYPES)
    print("data's share of a step:", ", ".join(shares), flush=True)

    def train_and_score(name: str, minutes: float) -> float:
        trainer = make_trainer(name, dataset, minutes=minutes)
        step_count, psnr = len(list(trainer)), measure_psnr(trainer.model.eval(), val_directory)
        print(f"{name}, {60 * minutes:.0f} s, {step_count} steps: {psnr:.2f} dB", flush=True)
        return psnr

    target_psnr = train_and_score("cdformer-tiny-paper", minutes)
    for share in (0.025, 0.05, 0.1, 0.15, 0.2, 0.4):
        if train_and_score("cdformer-tiny", share * minutes) >= target_psnr:
            print(f"the tuned recipe reaches that PSNR in {share:.1%} of the time")
            break


def main() -> None:
    """Run one of the two benchmarks."""
    parser = argparse.ArgumentParser("python -m benchmarks.training", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    step = commands.add_parser("step", help="the time of a step, on CUDA if it is available")
    step.add_argument("names", nargs="*", default=["wavecd"], metavar="NAME", help="recipes (default: wavecd)")
    step.add_argument("--data", help="a directory of images (default: scikit-image's samples)")
    step.add_argument("--execution", choices=EXECUTION_MODES, default="auto")
    step.add_argument("--steps", type=int, default=640, help="steps to time in each stage")
    cpu = commands.add_parser("cpu", help="memory, the data's share, and the tuned recipe against the paper's")
    cpu.add_argument("train")
    cpu.add_argument("val")
    cpu.add_argument("--minutes", type=float, default=10, help="length of the paper's recipe")
    args = parser.parse_args()
    if args.command == "step":
        print_step_times(args.names, args.data, args.execution, args.steps)
    else:
        print_cpu_results(args.train, args.val, args.minutes)


if __name__ == "__main__":
    main()
