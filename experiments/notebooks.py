"""What the notebooks of `nbs/experiments` share: a plot of the seeds, and a short live run."""

from typing import Any

import pandas as pd
import torch

from cdsr.models.base import SRModel
from cdsr.training.dataset import ImageDataset
from cdsr.training.loop import Trainer
from cdsr.training.sources import find_training_images
from cdsr.training.validation import Validation

from .variants import VARIANTS


def plot_seeds(ax: Any, scores: pd.DataFrame, label: str = "PSNR (dB)") -> None:
    """A line for each column of `pivot_by_seed`, with a dot for each seed and a bar at their mean."""
    for seed, row in scores.iterrows():
        ax.plot(row, scores.columns, "o", markersize=4, label=f"seed {seed}")
    ax.plot(scores.mean(), scores.columns, "|", color="black", markersize=14, label="mean")
    ax.set(xlabel=label, ylim=(len(scores.columns) - 0.5, -0.5))
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def run_small_study(name: str, seed: int, steps: int, init: SRModel | None = None) -> tuple[SRModel, float]:
    """A variant trained for a few `steps` on scikit-image's samples, and its PSNR on the held-out ones."""
    model, recipe = VARIANTS[name].build(seed), VARIANTS[name].recipe.replace(seed=seed, steps=steps, batch=4, patch=16)
    if init is not None:
        model.load_state_dict(init.state_dict())
    with torch.enable_grad():
        for _ in Trainer(model, recipe, ImageDataset(find_training_images(None)[:4], recipe.scale * recipe.patch)):
            pass
    return model, Validation(None, recipe).score(model)
