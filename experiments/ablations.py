"""Scores of the trained variants. Each function yields the rows of one result file."""

from pathlib import Path
from typing import Any

import torch

import cdsr
from cdsr.evaluation.protocols import WIDTHS, Condition
from cdsr.maths.fast_metrics import compute_ssim
from cdsr.maths.metrics import psnr
from cdsr.models.base import SRModel

from .data import TEST_SETS, Rows, read_pairs
from .runs import RunStore
from .variants import CDFORMER, DWA


def _describe_run(name: str, seed: int, model: SRModel) -> dict[str, Any]:
    steps, parameters = model.card["steps"], model.count_inference_parameters()
    return {"variant": name, "seed": seed, "steps": steps, "parameters": parameters}


def score_dwa_variants(runs: RunStore, tests: Path, seed: int) -> Rows:
    """BSD100 at ×2, as in the DWA paper's ablations."""
    for name in DWA:
        model = runs.load(name, seed)
        [result] = cdsr.evaluate(model, tests / "BSD100", scale=2).results
        yield _describe_run(name, seed, model) | {"psnr": result.psnr, "ssim": result.ssim}


def score_full_size_runs(directory: Path, tests: Path) -> Rows:
    """Each weights file or run in `directory` on the DWA paper's three test sets, without blur."""
    for path in sorted(directory.glob("[!.]*")):
        model = cdsr.load(path)
        run = _describe_run(model.architecture, model.card["recipe"]["seed"], model)
        for result in cdsr.evaluate(model, [tests / name for name in TEST_SETS]).results:
            yield run | {"set": result.set, "psnr": result.psnr, "ssim": result.ssim}


def score_cdformer_variants(runs: RunStore, tests: Path, seed: int) -> Rows:
    """Set5 and Set14 at Table 2's widths. A model of stage 1 gets its teacher's prior, which sees the ground truth."""
    models = {name: runs.load(name, seed) for name in CDFORMER}
    for set_name, width in ((name, width) for name in ("Set5", "Set14") for width in WIDTHS[4]):
        pairs = read_pairs(tests / set_name, Condition(4, width))
        for name, model in models.items():
            uses_teacher, scores = model.prior_size and CDFORMER[name].recipe.stage1, []
            for lr, hr in pairs:
                sr = model(lr, model.teacher_prior(lr, hr) if uses_teacher else None)
                scores.append((psnr(sr, hr, 4), compute_ssim(sr, hr, 4)))
            means = dict(zip(("psnr", "ssim"), torch.tensor(scores).mean(0).tolist(), strict=True))
            yield _describe_run(name, seed, model) | {"set": set_name, "width": width} | means
