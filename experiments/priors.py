"""What the estimated prior knows of the blur (CDFormer's Fig. 7), and how much its diffusion noise matters."""

from pathlib import Path

import numpy as np
import torch
from sklearn.manifold import TSNE
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from torch import Tensor

import cdsr
from cdsr.evaluation.protocols import WIDTHS, Condition
from cdsr.maths.metrics import psnr
from cdsr.models.base import SRModel

from .data import Rows, read_pairs
from .runs import RunStore
from .variants import VARIANTS

NOISE_SAMPLE_COUNT = 8


def compute_knn_accuracy(priors: np.ndarray) -> float:
    """How often a prior's five nearest neighbours, of other images, vote for its own blur. For blurs×images×C."""
    blur, image = np.indices(priors.shape[:2]).reshape(2, -1)
    flat = priors.reshape(len(blur), -1)
    return cross_val_score(KNeighborsClassifier(5), flat, blur, groups=image, cv=GroupKFold(5)).mean()


def _read_blurred_images(tests: Path) -> list[list[Tensor]]:
    return [[lr for lr, _ in read_pairs(tests / "BSD100", Condition(4, width))] for width in WIDTHS[4]]


def _estimate_priors(model: SRModel, images: list[list[Tensor]]) -> np.ndarray:
    return np.array([[model.estimate_prior(lr)[0].numpy() for lr in row] for row in images])


def measure_clustering(runs: RunStore, tests: Path, seed: int) -> Rows:
    """The `compute_knn_accuracy` of four blurs on BSD100, before and after training."""
    images = _read_blurred_images(tests)
    for name, model in {"untrained": VARIANTS["both"].build(seed).eval(), "both": runs.load("both", seed)}.items():
        yield {"variant": name, "seed": seed, "accuracy": compute_knn_accuracy(_estimate_priors(model, images))}


def embed_priors(runs: RunStore, tests: Path, seed: int) -> Rows:
    """A t-SNE point for each image of BSD100 and each blur, for one trained variant and for `cdformer-tiny`."""
    images = _read_blurred_images(tests)
    for name, model in {"both": runs.load("both", seed), "cdformer-tiny": cdsr.load("cdformer-tiny")}.items():
        priors = _estimate_priors(model, images)
        points = (
            TSNE(perplexity=30, random_state=0)
            .fit_transform(priors.reshape(-1, priors.shape[2]))
            .reshape(len(priors), -1, 2)
        )
        for width, row in zip(WIDTHS[4], points, strict=True):
            yield from ({"model": name, "width": width, "x": round(x, 2), "y": round(y, 2)} for x, y in row.tolist())


def resample_noise(model: SRModel, lr: Tensor, seed: int) -> Tensor:
    """The output with the diffusion chain's fixed noise replaced by a sample from `seed`."""
    noise = torch.randn(model.diffusion.fixed_noise.shape, generator=torch.Generator().manual_seed(seed))
    return torch.func.functional_call(model, {"diffusion.fixed_noise": noise}, lr)


def measure_output_variation(model: SRModel, images: list[tuple[Tensor, Tensor]]) -> dict[str, float]:
    """Over samples of the noise: the standard deviations of pixels and PSNR, and the gain of the mean output."""
    measurements = []
    for lr, hr in images:
        outputs = torch.cat([resample_noise(model, lr, seed) for seed in range(NOISE_SAMPLE_COUNT)])
        scores, averaged = psnr(outputs, hr.expand_as(outputs), 4), psnr(outputs.mean(0, keepdim=True), hr, 4)
        measurements.append([255 * outputs.var(0).mean().sqrt(), scores.std(), averaged - scores.mean()])
    columns = "pixel std (levels)", "PSNR std (dB)", "gain of the mean output (dB)"
    return dict(zip(columns, torch.tensor(measurements).mean(0).tolist(), strict=True))


def measure_noise_sensitivity(runs: RunStore, tests: Path, seed: int) -> Rows:
    """The output's variation on Set5 at width 2.4, for each T and, with seed 0, for three pretrained models."""
    models = {name: runs.load(name, seed) for name in ("T = 1", "T = 2", "both", "T = 8")}
    models |= {name: cdsr.load(name) for name in ("cdformer-tiny", "wavecd", "wavecd-iso") if seed == 0}
    images = read_pairs(tests / "Set5", Condition(4, 2.4))
    for name, model in models.items():
        yield {"variant": name, "seed": seed} | measure_output_variation(model, images)
