"""Every model that the ablations train, and its CPU time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from cdsr.models.base import SRModel
from cdsr.training.initialization import initialize_model
from cdsr.training.recipe import Recipe
from cdsr.training.recipes import find_recipe

from . import controls

SEEDS = (0, 1, 2)
DEPTHS = (6, 10, 18)
FAMILIES = {"baseline": "dwsr", "Direct": "dwsr-direct", "DWA": "dwsr-dwa", "DWA Direct": "dwsr-dwa-direct"}
PRIORS = {"no prior": (False, False), "degradation": (True, False), "content": (False, True), "both": (True, True)}


@dataclass(frozen=True)
class Variant:
    """A recipe, a modification of the model that it builds, and the variant whose trained weights it starts from."""

    recipe: Recipe
    modify: Callable[[SRModel], None] = lambda model: None
    first_stage: str = ""

    def get_recipe(self, seed: int) -> Recipe:
        """The recipe of one run. A second stage sees other patches than its first."""
        return self.recipe.replace(seed=seed + 100 * bool(self.first_stage))

    def build(self, seed: int) -> SRModel:
        """The untrained model."""
        model = initialize_model(self.recipe.replace(seed=seed))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.modify(model)
        return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _make_wavelet_recipe(architecture: str, **options: Any) -> Recipe:
    return find_recipe(architecture, scale=2, patch=32, loss="l1", lr=2e-3, minutes=70 / 60, options=options)


def _make_dwsr_recipe(architecture: str, depth: int = 10, **options: Any) -> Recipe:
    return _make_wavelet_recipe(architecture, depth=depth, width=32, **options)


def _make_cdformer_recipe(stage: int, prior: str = "both", **options: Any) -> Recipe:
    """One stage, with the paper's losses: nothing but the SR error tells E_GT what to encode."""
    degradation, content = PRIORS[prior]
    options |= {"groups": 1, "width": 32, "degradation": degradation, "content": content}
    paper_losses = {"loss": "l1", "probe_weight": 0, "early_estimator": False}
    return find_recipe("cdformer-tiny", minutes=2, stage1=int(stage == 1), patch=24, options=options, **paper_losses)


DWA = {
    **{f"{label}, depth {d}": Variant(_make_dwsr_recipe(name, d)) for d in DEPTHS for label, name in FAMILIES.items()},
    **{
        f"stride {s}": Variant(_make_dwsr_recipe("dwsr-dwa", stride=s)) for s in (0, 2, 3)
    },  # stride 1 is "DWA, depth 10"
    "free 4×4": Variant(_make_dwsr_recipe("dwsr-dwa"), controls.use_free_kernel),
    "plain 7×7": Variant(_make_dwsr_recipe("dwsr-dwa"), controls.use_wide_kernel),
    "MWCNN": Variant(_make_wavelet_recipe("mwcnn", widths=(16, 32, 32))),
    "MWCNN, DWA Direct": Variant(_make_wavelet_recipe("mwcnn-dwa-direct", widths=(16, 32, 32))),
    "MWCNN, DWA at every level": Variant(_make_wavelet_recipe("mwcnn-dwa-levels", widths=(16, 32, 32))),
}
CDFORMER = {
    **{f"{prior}, stage 1": Variant(_make_cdformer_recipe(1, prior)) for prior in PRIORS},
    **{prior: Variant(_make_cdformer_recipe(2, prior), first_stage=f"{prior}, stage 1") for prior in PRIORS},
    "both, stage 1 twice": Variant(_make_cdformer_recipe(1), first_stage="both, stage 1"),
    **{
        f"T = {t}": Variant(_make_cdformer_recipe(2, steps=t), first_stage="both, stage 1") for t in (1, 2, 8)
    },  # T = 4 is "both"
    "regressor": Variant(_make_cdformer_recipe(2), controls.use_regressor, first_stage="both, stage 1"),
}
STUDIES = {"cdformer": CDFORMER, "dwa": DWA}
VARIANTS = CDFORMER | DWA
