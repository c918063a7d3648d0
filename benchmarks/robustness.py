"""The default model's PSNR gain over bicubic on seeded degradations that real images have, per image.

python -m benchmarks.robustness VAL
"""

import argparse
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from torch import Tensor

import cdsr
from cdsr.files.reading import find_images, read_tensor
from cdsr.inference.tiling import run_tiled
from cdsr.maths.metrics import psnr
from cdsr.maths.resample import crop_to_multiple, downsample, quantize, resize

Random = np.random.Generator


class Case(NamedTuple):
    """An LR image, its ground truth, and the index of the HR region that is scored."""

    lr: Tensor
    hr: Tensor
    region: Any = ...


def to_pillow(image: Tensor) -> Image.Image:
    return Image.fromarray((255 * image[0]).round().byte().permute(1, 2, 0).numpy())


def to_tensor(image: Image.Image) -> Tensor:
    return torch.tensor(np.atleast_3d(image)).permute(2, 0, 1)[None] / 255


def _blur(hr: Tensor, scale: int, rng: Random) -> Tensor:
    return to_tensor(to_pillow(hr).filter(ImageFilter.GaussianBlur(scale * rng.uniform(0.4, 0.9))))


def _degrade(hr: Tensor, scale: int, **settings: Any) -> Tensor:
    return quantize(cdsr.degrade(hr, scale, **settings))


def _sample_region(hr: Tensor, height: int, width: int, rng: Random) -> tuple[Any, slice, slice]:
    top, left = rng.integers(8, hr.shape[2] - height - 8), rng.integers(8, hr.shape[3] - width - 8)
    return ..., slice(top, top + height), slice(left, left + width)


def make_sharp_subject(hr: Tensor, scale: int, rng: Random) -> Case:
    """A rectangle in focus before a blurred background. Only the rectangle is scored."""
    region = _sample_region(hr, int(rng.integers(56, 128)), int(rng.integers(56, 128)), rng)
    blurred = _blur(hr, scale, rng)
    blurred[region] = hr[region]
    return Case(quantize(downsample(blurred, scale)), hr, region)


def make_caption(hr: Tensor, scale: int, rng: Random) -> Case:
    """A sharp time stamp on a blurred photo. Only the time stamp is scored."""
    size, mask = int(rng.integers(20, 34)), Image.new("L", (hr.shape[3], hr.shape[2]))
    region = _sample_region(hr, size + 12, 3 * size + 12, rng)
    origin, text = (region[2].start + 6, region[1].start + 2), f"{rng.integers(24):02}:{rng.integers(60):02}"
    ImageDraw.Draw(mask).text(origin, text, 255, ImageFont.load_default(size))
    color = torch.tensor([[1, 1, 1], [1, 0.7, 0.1], [0, 0, 0]])[rng.integers(3)].view(3, 1, 1)
    hr, blurred = (quantize(x.lerp(color, to_tensor(mask))) for x in (hr, _blur(hr, scale, rng)))
    return Case(quantize(downsample(blurred, scale)), hr, region)


def make_sharpened(hr: Tensor, scale: int, rng: Random) -> Case:
    """Lanczos downsampling, then an unsharp mask."""
    small = to_pillow(hr).resize((hr.shape[3] // scale, hr.shape[2] // scale), Image.Resampling.LANCZOS)
    mask = ImageFilter.UnsharpMask(rng.uniform(0.5, 1.5), int(rng.integers(30, 121)), int(rng.integers(3)))
    return Case(to_tensor(small.filter(mask)), hr)


def make_aliased(hr: Tensor, scale: int, rng: Random) -> Case:
    """Bilinear downsampling without antialiasing."""
    return Case(quantize(F.interpolate(hr, scale_factor=1 / scale, mode="bilinear")), hr)


def make_upsampled(hr: Tensor, scale: int, rng: Random) -> Case:
    """An image that was upsampled by 1.5 to 2.5 before."""
    size, factor = np.array([hr.shape[3], hr.shape[2]]) // scale, rng.uniform(1.5, 2.5)
    return Case(to_tensor(to_pillow(hr).resize((size / factor).astype(int).tolist()).resize(size.tolist())), hr)


def make_one_bit(hr: Tensor, scale: int, rng: Random) -> Case:
    """A two-tone image, thresholded again after downsampling."""
    grey = hr.mean(1, keepdim=True)
    hr = (grey > grey.median()).float().expand_as(hr)
    return Case((downsample(hr, scale) > 0.5).float(), hr)


def make_clean(hr: Tensor, scale: int, rng: Random) -> Case:
    """Bicubic downsampling."""
    return Case(_degrade(hr, scale), hr)


def make_blurred(hr: Tensor, scale: int, rng: Random) -> Case:
    """One Gaussian blur over the whole image."""
    return Case(_degrade(hr, scale, width=scale * rng.uniform(0.3, 0.9)), hr)


def make_anisotropic(hr: Tensor, scale: int, rng: Random) -> Case:
    """One elongated Gaussian blur over the whole image."""
    width, width2 = scale * rng.uniform(0.1, 0.9, 2)
    return Case(_degrade(hr, scale, width=width, width2=width2, angle=rng.uniform(0, 180)), hr)


def make_compressed(hr: Tensor, scale: int, rng: Random) -> Case:
    """Blur, noise and JPEG."""
    width, noise, quality = scale * rng.uniform(0, 0.6), rng.uniform(0, 8), int(rng.integers(50, 95))
    return Case(_degrade(hr, scale, width=width, noise=noise, quality=quality), hr)


CASE_TYPES: dict[str, Callable[[Tensor, int, Random], Case]] = {
    "sharp subject": make_sharp_subject,
    "caption on blur": make_caption,
    "sharpened": make_sharpened,
    "aliased": make_aliased,
    "upsampled before": make_upsampled,
    "one-bit scan": make_one_bit,
    "clean": make_clean,
    "uniform blur": make_blurred,
    "uniform anisotropic blur": make_anisotropic,
    "noise and JPEG": make_compressed,
}


def generate_cases(directory: Path, case_type: str, scale: int, seed: int = 0) -> Iterator[Case]:
    """One case for each image in `directory`."""
    for index, path in enumerate(find_images(directory)):
        rng = np.random.default_rng([seed, scale, index])
        yield CASE_TYPES[case_type](crop_to_multiple(read_tensor(path), scale), scale, rng)


def measure_gain(case: Case, sr: Tensor) -> float:
    """The PSNR of `sr` minus that of bicubic, in dB."""
    scale = case.hr.shape[2] // case.lr.shape[2]
    own, bicubic = (psnr(x[case.region], case.hr[case.region], scale) for x in (sr, resize(case.lr, scale)))
    return float(own - bicubic)


def measure_gains(cases: Iterable[Case], scale: int, model: str = "wavecd", single_prior: bool = False) -> list[float]:
    """The gain of `cdsr.upscale` on each 8-bit case, or with `single_prior` that of the papers' protocol."""
    network, gains = cdsr.optimize_for_inference(cdsr.load(model, scale), "auto"), []
    for case in cases:
        pixels = (255 * case.lr).round().byte()
        sr = run_tiled(network, case.lr) if single_prior else cdsr.upscale(pixels, scale, model) / 255
        gains.append(measure_gain(case, sr))
    return gains


def main() -> None:
    """Print the mean and the worst gain of each type at each scale, as Markdown."""
    parser = argparse.ArgumentParser("python -m benchmarks.robustness", description=__doc__)
    parser.add_argument("directory", type=Path, help="HR images of at least 256×256")
    parser.add_argument("--model", default="wavecd")
    parser.add_argument("--scales", nargs="+", type=int, default=[2, 3, 4])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--single-prior", action="store_true", help="use the model's own estimate, as evaluate does")
    args = parser.parse_args()
    print("| Input |", " | ".join(f"×{scale}" for scale in args.scales), "|\n|---" + "|---" * len(args.scales) + "|")
    for case_type in CASE_TYPES:
        cells = []
        for scale in args.scales:
            cases = generate_cases(args.directory, case_type, scale, args.seed)
            gains = measure_gains(cases, scale, args.model, args.single_prior)
            cells.append(f"{np.mean(gains):+.2f}, {min(gains):+.2f}")
        print(f"| {case_type} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
