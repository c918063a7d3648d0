"""Time cdsr and its peers in turn. Run it on an idle machine."""

import argparse

import torch

from benchmarks import latency, peers
from cdsr.training.hardware import describe_hardware

TABLES = {
    "| Work | Peer | cdsr | The peer | Ratio |": [
        *(peers.benchmark_upscale, peers.benchmark_cdformer, peers.benchmark_gpu, peers.benchmark_step),
        *(peers.benchmark_degrade, peers.benchmark_haar, peers.benchmark_scores),
    ],
    "| Work | Time |": [latency.benchmark_commands, latency.benchmark_models, latency.benchmark_sliders],
    "| Architecture | Plain | Optimised |": [latency.benchmark_architectures],
    "| Large images | Result |": [latency.benchmark_large],
}


@torch.no_grad()
def main() -> None:
    """Print the tables, as Markdown."""
    names = {part: part.__name__.removeprefix("benchmark_") for parts in TABLES.values() for part in parts}
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names.values(), help="the parts to run (default: all)")
    selected = parser.parse_args().only or names.values()
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    print(*(describe_hardware(torch.device(name)) for name in devices), f"torch {torch.__version__}", sep=", ")
    for header, parts in TABLES.items():
        if selected_parts := [part for part in parts if names[part] in selected]:
            print("", header, "|---" * (header.count("|") - 1) + "|", sep="\n")
        for part in selected_parts:
            for line in part():
                print(line, flush=True)


if __name__ == "__main__":
    main()
