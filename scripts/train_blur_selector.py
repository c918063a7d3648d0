"""Train the `BlurSelector` of the pretrained WaveCD models, and write the robust estimator's weights.

python -m scripts.train_blur_selector [--data DIR]
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import batched
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from scipy.interpolate import PchipInterpolator
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR
from tqdm import tqdm

import cdsr
from cdsr.files.bit_depth import to_float
from cdsr.inference.robust_prior import CAUTION_LEVELS, ESTIMATOR_PATH, BlurSelector, RobustEstimator, apply_caution
from cdsr.training.sources import find_training_images
from scripts.blur_samples import Sample, make_sample

BATCH_SIZE, CURVE_LENGTH = 48, 41
RISK_WEIGHT = 5.0  # of a dB below bicubic, relative to a dB of gain
UNIFORM_BLUR_WEIGHT = 2.0  # of a dB that a uniformly blurred image loses against the unchanged estimate


def make_estimator() -> RobustEstimator:
    """The estimator of `wavecd` at ×4, with an untrained selector."""
    estimator = RobustEstimator()
    estimator.load_state_dict(cdsr.load("wavecd", 4).state_dict(), strict=False)
    return estimator.eval().to(memory_format=torch.channels_last)


def compute_regret(gains: Tensor, prior: Tensor, is_uniform: Tensor) -> Tensor:
    """B×`CURVE_LENGTH`: for cautions from 0 to 1, the utility that is lost against the best one."""
    cautions = torch.linspace(0, 1, CURVE_LENGTH)
    curve = torch.tensor(PchipInterpolator(CAUTION_LEVELS, gains, axis=1)(cautions)).float()
    variances = apply_caution(prior.repeat_interleave(CURVE_LENGTH, 0), cautions.repeat(len(prior))[:, None])[:, 0]
    unchanged_index = (variances.view_as(curve) - prior[:, :1]).abs().argmin(1, keepdim=True)
    lost_gain = (curve.gather(1, unchanged_index) - curve).clamp_min(0) * is_uniform[:, None]
    shortfall = F.softplus(curve.amax(1, keepdim=True).clamp_max(0) - curve, beta=3)
    utility = curve - RISK_WEIGHT * shortfall - UNIFORM_BLUR_WEIGHT * lost_gain
    return utility.amax(1, keepdim=True) - utility


def compute_loss(selector: BlurSelector, batch: Sequence[Sample]) -> Tensor:
    """The mean regret at the predicted caution, plus the error of the predicted gains."""
    cells, prior, gains = (torch.cat(column) for column in list(zip(*batch, strict=True))[:3])
    caution, predicted_gains = selector(cells.float(), prior, batch[0].scale)
    distance = (caution * (CURVE_LENGTH - 1) - torch.arange(CURVE_LENGTH)).abs()
    is_uniform = torch.tensor([sample.case_type.startswith("uniform") for sample in batch])
    regret = (compute_regret(gains, prior, is_uniform) * (1 - distance).clamp_min(0)).sum(1)
    return regret.mean() + 0.3 * F.smooth_l1_loss(predicted_gains, gains.asinh())


def make_batches(samples: Iterable[Sample]) -> list[tuple[Sample, ...]]:
    """Shuffled batches, each of one shape and scale."""
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.cells.shape, sample.scale].append(sample)
    shuffled = (random.sample(group, len(group)) for group in groups.values())
    batches = [batch for group in shuffled for batch in batched(group, BATCH_SIZE)]
    return random.sample(batches, len(batches))


def train_selector(selector: BlurSelector, samples: Sequence[Sample], epoch_count: int) -> None:
    """Train `selector` in place."""
    random.seed(0)
    selector.eval()  # the normalisation keeps the statistics that are set here
    cells = torch.cat([sample.cells.movedim(2, 4).flatten(0, 3).float() for sample in samples[:2000]])
    selector.norm.running_var, selector.norm.running_mean = torch.var_mean(cells, 0)
    batches = [batch for _ in range(epoch_count) for batch in make_batches(samples)]
    optimizer = torch.optim.AdamW(selector.parameters(), 3e-3, weight_decay=0.1, fused=True)
    schedule = LambdaLR(optimizer, lambda step: min(10 * step / len(batches), 1 - step / len(batches)))
    for batch in tqdm(batches, "training", disable=None):
        optimizer.zero_grad()
        compute_loss(selector, batch).backward()
        torch.nn.utils.clip_grad_norm_(selector.parameters(), 1)
        optimizer.step()
        schedule.step()


def main(arguments: list[str] | None = None) -> None:
    """Make the samples, train, and write the weights."""
    parser = argparse.ArgumentParser("python -m scripts.train_blur_selector", description=__doc__)
    parser.add_argument("--data", default="OpenPhotos", help="a data set or a directory of images of at least 256×256")
    parser.add_argument("--samples", type=int, default=58_000, help="they take 70 kB of memory each")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--out", type=Path, default=ESTIMATOR_PATH)
    args = parser.parse_args(arguments)
    torch.manual_seed(0)
    estimator = make_estimator()
    images = [to_float(source.read()).mul(255).round().byte() for source in find_training_images(args.data)]
    images = [image.permute(2, 0, 1)[None] for image in images]
    samples = [make_sample(estimator, images, seed) for seed in tqdm(range(args.samples), "sampling", disable=None)]
    train_selector(estimator.selector, samples, args.epochs)
    save_file({key: x.contiguous() for key, x in estimator.state_dict().items()}, args.out)


if __name__ == "__main__":
    main()
