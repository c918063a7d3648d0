"""What the layers inside the trained variants compute: DWA's Figs. 3 and 4, and CDFormer's Fig. 8."""

from pathlib import Path

import torch
from torch import Tensor, nn

import cdsr
from cdsr.evaluation.protocols import Condition
from cdsr.files.samples import load_sample
from cdsr.maths.haar import dwt
from cdsr.maths.resample import resize

from .data import Rows, read_pairs
from .runs import RunStore

DWA_VARIANT_BY_LABEL = {"DWSR": "baseline, depth 10", "DWA Direct": "DWA Direct, depth 10"}
RING_COUNT = 8


def capture_output(layer: nn.Module, model: nn.Module, lr: Tensor) -> tuple[Tensor, Tensor]:
    """The output of `layer` as `model` upscales `lr`, and the model's own output."""
    outputs = []
    with layer.register_forward_hook(lambda module, inputs, output: outputs.append(output.clone())):
        sr = model(lr)
    return outputs[0], sr


def select_diverse(maps: Tensor, count: int = 5) -> Tensor:
    """The DWA paper's choice from C×H×W: the maps with the largest sum of distances to all others."""
    return maps[torch.cdist(maps.flatten(1), maps.flatten(1)).sum(1).topk(count).indices]


def compute_similarity(maps: Tensor, targets: Tensor) -> float:
    """The mean, over `maps`, of each one's strongest correlation with any of `targets`. Both are C×H×W."""
    correlations = torch.corrcoef(torch.cat([maps, targets]).flatten(1))[: len(maps), len(maps) :]
    return correlations.abs().amax(1).mean().item()


def measure_residuals(runs: RunStore, tests: Path, seed: int) -> Rows:
    """On Set14 at ×2: the errors in brightness and colour, and what the first layer's maps resemble."""
    pairs = read_pairs(tests / "Set14", Condition(2))
    for label, name in DWA_VARIANT_BY_LABEL.items():
        model, measurements = runs.load(name, seed), []
        for lr, hr in pairs:
            maps, sr = capture_output(model.get_submodule("body.0"), model, lr)
            selected, error = select_diverse(maps[0]), 255 * (sr.clamp(0, 1) - hr)
            grey, target = error.mean(1, keepdim=True), dwt((hr - resize(lr, 2)).mean(1, keepdim=True))
            errors = [part.square().mean().sqrt() for part in (grey, error - grey)]
            measurements.append(
                [*errors, compute_similarity(selected, lr.mean(1)), compute_similarity(selected, target[0])]
            )
        columns = "grey error", "colour error", "like the input", "like the residual"
        yield {"variant": label, "seed": seed} | dict(
            zip(columns, torch.tensor(measurements).mean(0).tolist(), strict=True)
        )


def compute_ring_fractions(maps: Tensor) -> Tensor:
    """The fraction of C×H×W's variance in each of `RING_COUNT` frequency rings. The last includes the corners."""
    height, width = maps.shape[1:]
    taper = torch.outer(torch.hann_window(height), torch.hann_window(width))  # or the edges would count as detail
    power = torch.fft.fft2((maps - maps.mean((1, 2), keepdim=True)) * taper).abs().square().sum(0)
    radius = torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.fftfreq(width))
    ring = (radius * 2 * RING_COUNT).long().clamp(max=RING_COUNT - 1)
    return torch.bincount(ring.flatten(), power.flatten()) / power.sum()


def measure_spectra(runs: RunStore, tests: Path, seed: int) -> Rows:
    """The spectrum of the features that leave the last CDRB, on Set14 at width 1.2."""
    images = [lr for lr, _ in read_pairs(tests / "Set14", Condition(4, 1.2))]
    for name in "no prior", "both":
        model = runs.load(name, seed)
        maps = [capture_output(model.get_submodule("groups.0.blocks.1"), model, lr)[0] for lr in images]
        fractions = torch.stack([compute_ring_fractions(x[0].permute(2, 0, 1)) for x in maps]).mean(0)
        for ring, fraction in enumerate(fractions.tolist()):
            yield {"variant": name, "seed": seed, "frequency": (ring + 0.5) / (2 * RING_COUNT), "fraction": fraction}


def collect_dwa_maps(runs: RunStore, tests: Path, seed: int) -> dict[str, Tensor]:
    """The outputs and first feature maps that the DWA notebook shows, on one of scikit-image's samples."""
    hr = load_sample("astronaut", 96, at=(330, 150))
    lr, tensors = cdsr.degrade(hr, 2), {"hr": hr}
    for label, name in DWA_VARIANT_BY_LABEL.items():
        model = runs.load(name, seed)
        maps, tensors[f"{label} output"] = capture_output(model.get_submodule("body.0"), model, lr)
        tensors[f"{label} maps"] = select_diverse(maps[0])
    return {key: value.half().contiguous() for key, value in tensors.items()}


def collect_cdformer_maps(runs: RunStore, tests: Path, seed: int) -> dict[str, Tensor]:
    """The last CDRB's feature maps that the notebook on the prior shows."""
    lr, tensors = cdsr.degrade(load_sample("astronaut", 256, at=(20, 100)), 4, width=1.2), {}
    for name in "no prior", "both":
        model = runs.load(name, seed)
        maps = capture_output(model.get_submodule("groups.0.blocks.1"), model, lr)[0][0].permute(2, 0, 1)
        tensors[f"{name} maps"] = select_diverse(maps - maps.mean((1, 2), keepdim=True), 3)
    return {key: value.half().contiguous() for key, value in tensors.items()}
