"""cdsr against the usual round_trips to do the same work. Each function yields rows of a table."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import ptwt
import pywt
import torch
import torch.nn.functional as F
from PIL import Image
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from spandrel.architectures.Compact import Compact as SRVGGNetCompact
from spandrel.architectures.DAT import DAT
from torch import Tensor, nn

import cdsr
from benchmarks.measure import Job, format_duration, measure_peak_memory, run_in_subprocess, time_alternating
from cdsr.fastpath.precision import has_fast_bfloat16
from cdsr.files.samples import read_sample
from cdsr.maths.degradation_sampling import sample_degradation
from cdsr.maths.degradation_steps import gaussian_kernel
from cdsr.maths.fast_metrics import compute_psnr, compute_ssim
from cdsr.maths.haar import dwt, idwt


def format_row(
    work: str, peer: str, own: float, peer_value: float, *, format_value: Callable[[float], str] = format_duration
) -> str:
    """A line of the table."""
    return f"| {work} | {peer} | {format_value(own)} | {format_value(peer_value)} | {peer_value / own:.2f}× |"


def build_dat(width: int = 180, window: tuple[int, int] = (8, 32)) -> nn.Module:
    """spandrel's DAT with the sizes of CDFormer's SR network."""
    sizes = {"embed_dim": width, "split_size": list(window), "depth": [6] * 6, "num_heads": [6] * 6}
    return DAT(**sizes, expansion_factor=4.0, upscale=4)


def make_image(height: int, width: int) -> np.ndarray:
    """A photo of that size, as an 8-bit array."""
    return np.array(Image.fromarray(read_sample("coffee")).resize((width, height)))


@torch.no_grad()
def run_peer(network: nn.Module, image: np.ndarray, layout: torch.memory_format = torch.channels_last) -> np.ndarray:
    """`network` from 8-bit array to 8-bit array, converting on its device."""
    weight = next(network.parameters())
    lr = torch.from_numpy(image).to(weight.device).permute(2, 0, 1)[None].to(weight.dtype, memory_format=layout) / 255
    return network(lr)[0].clamp_(0, 1).mul_(255).round_().byte().permute(1, 2, 0).contiguous().cpu().numpy()


def _measure_one_pass(is_peer: bool, side: int) -> tuple[float, float]:
    model = build_dat().eval() if is_peer else cdsr.optimize_for_inference(cdsr.build("cdformer"), "auto")
    run = partial(run_peer, model) if is_peer else partial(cdsr.upscale, model=model, tile=side)
    run(make_image(8, 8))
    return measure_peak_memory(partial(run, make_image(side, side)))


def compare_cdformer(sizes: Iterable[tuple[int, int]], device: str) -> Iterator[str]:
    """The full model at ×4 with its prior, by default and in float32, against DAT in float32, which has no prior."""
    own, peer = cdsr.build("cdformer").eval().to(device), build_dat().eval().to(device)
    for height, width in sizes:
        image = make_image(height, width)
        jobs = [partial(cdsr.upscale, image, model=own, precision=precision) for precision in ("auto", "float32")]
        automatic, exact, peer_time = time_alternating(*jobs, partial(run_peer, peer, image))
        yield format_row(f"`cdformer`, {height}×{width}", "DAT, float32", automatic, peer_time)
        yield format_row(f"`cdformer`, {height}×{width}, float32", "DAT, float32", exact, peer_time)


def compare_upscale(scale: int, height: int, width: int, device: str, dtypes: Iterable[torch.dtype]) -> Iterator[str]:
    """The default model against SRVGGNetCompact in each of `dtypes` and the faster of its two memory formats."""
    image, jobs = make_image(height, width), {}
    for precision in "auto", "float32":
        jobs[precision] = [partial(cdsr.upscale, image, scale, device=device, precision=precision)]
    for dtype in dtypes:
        layouts = torch.contiguous_format, torch.channels_last
        networks = [
            SRVGGNetCompact(num_conv=32, upscale=scale).eval().to(device, dtype, memory_format=x) for x in layouts
        ]
        name = f"SRVGGNetCompact, {str(dtype).removeprefix('torch.')}"
        jobs[name] = [partial(run_peer, network, image, x) for network, x in zip(networks, layouts, strict=True)]
    times = iter(time_alternating(*chain(*jobs.values())))
    best = {name: min(next(times) for _ in variants) for name, variants in jobs.items()}
    work, automatic, exact = f"`cdsr.upscale` ×{scale}, {height}×{width}", best.pop("auto"), best.pop("float32")
    for name, peer_time in best.items():
        yield format_row(work, name, automatic, peer_time)
        if name.endswith("float32"):
            yield format_row(f"{work}, float32", name, exact, peer_time)


def benchmark_cdformer() -> Iterator[str]:
    """CDFormer's time and memory on the CPU."""
    yield from compare_cdformer([(61, 87), (127, 131)], "cpu")
    times, peaks = zip(*(run_in_subprocess(_measure_one_pass, is_peer, 192) for is_peer in (False, True)), strict=True)
    yield format_row("`cdformer`, 192×192", "DAT, float32", *times)
    yield format_row(
        "its peak memory above the weights", "DAT, float32", peaks[0], peaks[1], format_value="{:.0f} MB".format
    )


def benchmark_upscale() -> Iterator[str]:
    """The default model on the CPU."""
    dtypes = [torch.float32, torch.bfloat16] if has_fast_bfloat16(torch.device("cpu")) else [torch.float32]
    for scale, height, width in (4, 150, 200), (4, 263, 311), (4, 531, 677), (2, 263, 311):
        yield from compare_upscale(scale, height, width, "cpu", dtypes)


def benchmark_gpu() -> Iterator[str]:
    """The default model and CDFormer on CUDA, if there is any."""
    if torch.cuda.is_available():
        for height, width in (256, 256), (487, 601), (1080, 1920):
            yield from compare_upscale(4, height, width, "cuda", [torch.float16])
        yield from compare_cdformer([(64, 64), (203, 251)], "cuda")


def benchmark_step() -> Iterator[str]:
    """Forward, backward and Adam in float32, for `cdformer-s`'s SR network."""
    lr, hr, prior = torch.rand(2, 3, 32, 32), torch.rand(2, 3, 128, 128), torch.randn(2, 256)

    def make_step(model: nn.Module, *inputs: Tensor) -> Job:
        optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

        @torch.enable_grad()
        def run_step() -> None:
            optimizer.zero_grad()
            F.l1_loss(model(*inputs), hr).backward()
            optimizer.step()

        return run_step

    times = time_alternating(make_step(cdsr.build("cdformer-s"), lr, prior), make_step(build_dat(96, (4, 16)), lr))
    yield format_row("a training step of `cdformer-s`, 2×32×32", "DAT", *times)


def benchmark_degrade() -> Iterator[str]:
    """Sixteen patches, each with its own kernel, and no noise."""
    hr = torch.rand(16, 3, 256, 256)

    def run_baseline(kernels: Tensor) -> Tensor:
        planes = F.pad(hr, (10, 10, 10, 10), mode="reflect").flatten(0, 1)
        blurred = F.conv2d(planes, kernels.repeat_interleave(3, 0)[:, None], groups=48).view_as(hr)
        return F.interpolate(blurred, scale_factor=0.25, mode="bicubic", antialias=True)

    for kind in "isotropic", "anisotropic":
        own = replace(sample_degradation(kind, 16, 4, torch.Generator().manual_seed(0)), noise=torch.zeros(16))
        kernels = gaussian_kernel(own.width, own.width2, own.angle)
        times = time_alternating(partial(own, hr), partial(run_baseline, kernels), min_duration=2)
        yield format_row(f"degrading 16×256×256, {kind}", "21×21 blur, then bicubic", *times)


def benchmark_haar() -> Iterator[str]:
    """The transform and its inverse, against the faster of two libraries."""
    round_trips: list[Callable[[Tensor], object]] = [
        lambda x: idwt(dwt(x)),
        lambda x: ptwt.waverec2(ptwt.wavedec2(x, "haar", level=1), "haar"),
        lambda x: pywt.idwt2(pywt.dwt2(x.numpy(), "haar"), "haar"),
    ]
    for shape in (8, 3, 64, 64), (16, 3, 256, 256), (4, 3, 501, 333):
        x = torch.rand(shape)
        own, *peer_times = time_alternating(*(partial(function, x) for function in round_trips), min_duration=1)
        best, peer = min(zip(peer_times, ["ptwt", "PyWavelets"], strict=True))
        yield format_row(f"Haar and its inverse, {'×'.join(map(str, shape))}", peer, own, best)


def benchmark_scores() -> Iterator[str]:
    """PSNR and SSIM of the luma, from RGB."""

    def run_own(pair: Tensor) -> object:
        return compute_psnr(pair[:1], pair[1:], 4), compute_ssim(pair[:1], pair[1:], 4)

    def run_baseline(pair: Tensor) -> object:
        x, y = (rgb2ycbcr(image.numpy(), channel_axis=0)[0, 4:-4, 4:-4] for image in pair)
        window = {"gaussian_weights": True, "use_sample_covariance": False}
        return peak_signal_noise_ratio(x, y, data_range=255), structural_similarity(x, y, data_range=255, **window)

    for height, width in (128, 128), (321, 481), (1356, 2040):
        pair = torch.rand(2, 3, height, width)
        times = time_alternating(partial(run_own, pair), partial(run_baseline, pair), min_duration=1)
        yield format_row(f"PSNR and SSIM, {height}×{width}", "scikit-image", *times)
