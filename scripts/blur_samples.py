"""Training samples for `BlurSelector`: a degraded crop, and the default model's gain over bicubic at each caution."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ImageFilter
from torch import Tensor

import cdsr
from benchmarks.robustness import CASE_TYPES, Case, Random, to_pillow, to_tensor
from cdsr.inference.robust_prior import CAUTION_LEVELS, RobustEstimator, apply_caution, select_detailed_crops
from cdsr.inference.tiling import apply_dihedral
from cdsr.maths.degradation_sampling import degrade_batch
from cdsr.maths.resample import downsample, quantize, resize
from cdsr.models.base import SCALES, SRModel

LR_SIDE_WEIGHTS = {24: 1, 40: 2, 64: 8, 84: 8, 128: 8, 170: 2, 252: 1, 384: 1}
MIN_SUBJECT_SIDE = 160  # HR pixels that the benchmark's sharp regions need
FOCUS_WEIGHTS = {"sharp": 16, "shallow": 4, "soft": 5}
FOCUS_BLUR_RANGES = {"shallow": ((0, 0.9), (1, 5)), "soft": ((0.3, 1.2), (0.7, 1.8))}  # inside and outside an ellipse
WINDOW, HALO = 32, 4  # LR pixels


class Sample(NamedTuple):
    """The selector's inputs, and the gain in dB at each of `CAUTION_LEVELS`."""

    cells: Tensor
    prior: Tensor
    gains: Tensor
    scale: int
    case_type: str


def _blur(image: Tensor, width: float) -> Tensor:
    return to_tensor(to_pillow(image).filter(ImageFilter.GaussianBlur(width)))


def _sample_ellipse(side: int, rng: Random) -> Tensor:
    """A mask from 0 to 1, with an edge of random softness."""
    positions = torch.linspace(0, 1, side)
    y, x = ((positions - rng.uniform(0.1, 0.9)) / rng.uniform(0.12, 0.5) for _ in range(2))
    return ((1 - torch.hypot(y[:, None], x)) * 2 * 20 ** rng.uniform()).clamp(0, 1)


def _make_portrait(hr: Tensor, scale: int, rng: Random) -> Case:
    mask = _sample_ellipse(hr.shape[2], rng)
    image = quantize(_blur(hr, scale * rng.uniform(0.3, 1.5)).lerp(hr, mask))
    return Case(quantize(downsample(image, scale)), image, (..., mask > 0.8) if rng.random() < 0.6 else ...)


def _make_real(hr: Tensor, scale: int, rng: Random) -> Case:
    batch = degrade_batch(hr, "real", scale, torch.Generator().manual_seed(int(rng.integers(2**62))))
    return Case(batch.lr, batch.hr)


MAKERS: dict[str, Callable[[Tensor, int, Random], Case]] = CASE_TYPES | {"portrait": _make_portrait, "real": _make_real}
CASE_WEIGHTS = dict(zip(MAKERS, (17, 4, 11, 6, 7, 2, 11, 15, 9, 5, 5, 8), strict=True))


def _choose[Key](weights: dict[Key, int], rng: Random) -> Key:
    return list(weights)[rng.choice(len(weights), p=np.array(list(weights.values())) / sum(weights.values()))]


def sample_ground_truth(image: Tensor, side: int, rng: Random) -> Tensor:
    """A square crop of the 8-bit `image`. Some get what a camera's full resolution has: softness, defocus and grain."""
    zoom = rng.uniform(1, 1.6) if rng.random() < 0.2 else 1
    length = round(side / zoom)
    top, left = (rng.integers(size - length + 1) for size in image.shape[2:])
    hr = apply_dihedral(image[..., top : top + length, left : left + length] / 255, int(rng.integers(8)))
    hr = F.interpolate(hr, (side, side), mode="bicubic").clamp(0, 1)
    focus = _choose(FOCUS_WEIGHTS, rng)
    if focus != "sharp":
        near, far = FOCUS_BLUR_RANGES[focus]
        hr = _blur(hr, rng.uniform(*far)).lerp(_blur(hr, rng.uniform(*near)), _sample_ellipse(side, rng))
    if rng.random() < (0.15 if focus == "sharp" else 0.7):
        grain = torch.from_numpy(rng.standard_normal((1, rng.choice([1, 3]), side, side), np.float32))
        grain = grain.lerp(F.avg_pool2d(grain, 3, 1, 1) * 3, rng.uniform())
        hr = hr + grain * rng.uniform(0.3, 3.5) / 255
    return quantize(hr)


@cache
def _load_model(scale: int) -> SRModel:
    return cdsr.optimize_for_inference(cdsr.load("wavecd", scale), "auto")


def _compute_luma_error(sr: Tensor, hr: Tensor) -> Tensor:
    return torch.einsum("bchw,c->bhw", sr.clamp(0, 1) - hr, torch.tensor([0.257, 0.504, 0.098])).square()


def estimate_gains(case: Case, scale: int, priors: Tensor, rng: Random) -> Tensor:
    """The gain in dB with each of `priors`, from one window that is drawn in proportion to bicubic's error."""
    mask = torch.zeros(case.hr.shape[2:])
    mask[case.region] = 1
    mask = F.pad(mask[scale:-scale, scale:-scale], [scale] * 4)
    rounding_error = 1e-6
    baseline = (_compute_luma_error(resize(case.lr, scale), case.hr) + rounding_error) * mask
    side, energy = case.lr.shape[2], F.avg_pool2d(baseline, scale).flatten().double().numpy()
    window, centre = min(WINDOW, side), int(rng.choice(len(energy), p=energy / energy.sum()))
    starts = [min(max(position - window // 2, 0), side - window) for position in divmod(centre, side)]
    rows, columns = (slice(max(start - HALO, 0), start + window + HALO) for start in starts)
    sr = _load_model(scale)(case.lr[..., rows, columns].expand(len(priors), -1, -1, -1), priors)
    rows, columns = (slice(scale * min(start, HALO), scale * (min(start, HALO) + window)) for start in starts)
    sr = sr[..., rows, columns]
    rows, columns = (slice(scale * start, scale * (start + window)) for start in starts)
    error = (_compute_luma_error(sr, case.hr[..., rows, columns]) + rounding_error) * mask[rows, columns]
    return 10 * (baseline[0, rows, columns].sum() / error.sum((1, 2))).log10()


@torch.no_grad()
def make_sample(estimator: RobustEstimator, images: Sequence[Tensor], seed: int) -> Sample:
    """One seeded sample from the 1×3×H×W 8-bit `images`."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    scale, case_type, image = (
        int(rng.choice(SCALES)),
        _choose(CASE_WEIGHTS, rng),
        images[int(rng.integers(len(images)))],
    )
    min_side = MIN_SUBJECT_SIDE if case_type in ("sharp subject", "caption on blur") else 0
    sides = {side: w for side, w in LR_SIDE_WEIGHTS.items() if min_side <= side * scale <= min(image.shape[2:])}
    case = MAKERS[case_type](sample_ground_truth(image, scale * _choose(sides, rng), rng), scale, rng)
    cells, prior = estimator.extract_features(select_detailed_crops(case.lr))
    priors = apply_caution(prior.expand(len(CAUTION_LEVELS), -1), torch.tensor(CAUTION_LEVELS)[:, None])
    return Sample(cells.half(), prior, estimate_gains(case, scale, priors, rng)[None], scale, case_type)
