"""Equal-time trials of each part of WaveCD and of its recipe."""

import argparse
import time
from statistics import fmean
from typing import Any

import torch

import cdsr
from cdsr.models.base import SRModel
from cdsr.training.dataset import ImageDataset
from cdsr.training.initialization import initialize_model
from cdsr.training.loop import Trainer
from cdsr.training.recipe import Recipe
from cdsr.training.recipes import find_recipe
from cdsr.training.sources import find_training_images

TRIALS: dict[str, dict[str, Any]] = {
    "×3, pairs": {"scale": 3, "options": {"thirds": "pairs"}},
    "×3, shrink": {"scale": 3, "options": {"thirds": "shrink"}},
    "WaveCD": {},
    "no prior": {"options": {"prior": "none"}},
    "prior from E_GT": {"options": {"prior": "images"}},
    "one diffusion step": {"options": {"steps": 1}},
    "no equaliser": {"options": {"equalisers": 0}},
    "no DWA": {"options": {"dwa": False}},
    "no Haar head": {"options": {"haar": False}},
    "9 blocks of 48": {"options": {"blocks": 9, "width": 48}},
    "4 blocks, 1 CDRB": {"options": {"blocks": 4, "cdrbs": 1}},
    "3 CDRBs": {"options": {"blocks": 0, "cdrbs": 3}},
    "L1 loss": {"loss": "l1"},
    "Adam": {"optimizer": "adam", "lr": 1.5e-3},
    "seed 1": {"seed": 1},
    "seed 2": {"seed": 2},
}


def measure_psnr(model: SRModel, directory: str) -> float:
    """Mean PSNR from LR alone, over blur widths of 0, 0.3, 0.6 and 0.9 times the scale."""
    widths = [0.3 * i * model.scale for i in range(4)]
    return fmean(result.psnr for result in cdsr.evaluate(model, directory, width=widths).results)


def train_for_cpu_time(model: SRModel, recipe: Recipe, dataset: ImageDataset) -> int:
    """Train in place for `recipe.minutes` of CPU time, which other processes do not affect. Returns the step count."""
    dataset.get_pool(0, torch.device("cpu"))
    trainer, start = Trainer(model, recipe, dataset, "cpu"), time.process_time()
    while trainer.progress < 1:
        trainer.train_step()
        trainer.seconds = time.process_time() - start
    model.eval()
    return trainer.step


def main() -> None:
    """Train each variant for the same processor time on one thread, and print a table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("val")
    parser.add_argument("--minutes", type=float, default=1)
    args = parser.parse_args()
    torch.set_num_threads(1)
    dataset = ImageDataset(find_training_images(args.train), 128)
    print("| Variant | Steps | PSNR |\n|---|---|---|")
    for name, changes in TRIALS.items():
        recipe = find_recipe("wavecd", degradation="isotropic", margin=0, minutes=args.minutes, **changes)
        model = initialize_model(recipe)
        steps = train_for_cpu_time(model, recipe, dataset)
        print(f"| {name} | {steps} | {measure_psnr(model, args.val):.2f} |", flush=True)


if __name__ == "__main__":
    main()
