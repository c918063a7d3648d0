"""Train the ablations' variants and rewrite the result files of `nbs/experiments`."""

import argparse
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.torch
import torch

from cdsr.files.atomic import atomic_write
from cdsr.training.dataset import ImageDataset
from cdsr.training.sources import find_training_images

from . import ablations, features, priors, tables
from .claims import RESULTS
from .data import Rows
from .runs import RunStore
from .training import GPU_SETTINGS, train_on_cpu, train_side_by_side
from .variants import SEEDS, STUDIES

# Each key is a part of `--only`, and the stem of the file that it writes.
PER_SEED_PARTS = {
    "dwa": ablations.score_dwa_variants,
    "cdformer": ablations.score_cdformer_variants,
    "residuals": features.measure_residuals,
    "fourier": features.measure_spectra,
    "clusters": priors.measure_clustering,
    "noise": priors.measure_noise_sensitivity,
}
FIRST_SEED_PARTS: dict[str, Callable[..., Any]] = {
    "tsne": priors.embed_priors,
    "dwa_maps": features.collect_dwa_maps,
    "cdformer_maps": features.collect_cdformer_maps,
}
PRETRAINED_PARTS = {
    "table1": tables.measure_costs,
    "table2": tables.score_table2,
    "table3": tables.score_table3,
    "windows": tables.score_ssim_windows,
}


def write_result(directory: Path, name: str, result: Rows | dict[str, torch.Tensor]) -> None:
    """Replace a result file once all its content is known: tensors as safetensors, and rows as CSV."""
    path = directory / f"{name}.{'safetensors' if isinstance(result, dict) else 'csv'}"
    if isinstance(result, dict):
        content = safetensors.torch.save(result)
    else:
        content = pd.DataFrame(result).to_csv(index=False, float_format="%.6g", lineterminator="\n").encode()
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content)
    print(f"wrote {path.name}", flush=True)


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    """The command's arguments."""
    parts = ["train", *PER_SEED_PARTS, *FIRST_SEED_PARTS, *PRETRAINED_PARTS, "dwa_full"]
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    add = parser.add_argument
    add("--data", default="OpenPhotos", help="a directory of training images (default: OpenPhotos)")
    add("--tests", type=Path, default="", help="a directory with Set5, Set14 and BSD100 (default: download)")
    add("--only", nargs="+", choices=parts, default=parts, help="the parts to run (default: all)")
    add("--study", nargs="+", choices=STUDIES, default=list(STUDIES), help="the variants to train (default: both)")
    add("--budget", type=float, metavar="MINUTES", help="train each study and seed for this long, on a GPU if any")
    add("--seeds", nargs="+", type=int, default=SEEDS, help="(default: 0 1 2)")
    add("--runs", type=Path, default="runs/experiments", help="weights found here are not retrained")
    add("--dwa-runs", type=Path, metavar="DIR", help="full-size DWSR weights or runs, for the part dwa_full")
    add("--out", type=Path, default=RESULTS, help="the directory of the result files")
    args = parser.parse_args(arguments)
    if args.budget is not None and not 0 < args.budget < float("inf"):
        parser.error(f"--budget must be a number of minutes above 0, not {args.budget}")
    if args.only is not parts and "dwa_full" in args.only and not args.dwa_runs:
        parser.error("the part dwa_full needs --dwa-runs")
    return args


def main(arguments: list[str] | None = None) -> None:
    """Run the selected parts."""
    args = parse_arguments(arguments)
    runs = RunStore(args.runs)
    if "train" in args.only:
        dataset = ImageDataset(find_training_images(args.data), 4 * (GPU_SETTINGS["patch"] if args.budget else 32))
        for seed, variants in ((seed, STUDIES[study]) for seed in args.seeds for study in args.study):
            if args.budget:
                train_side_by_side(runs, variants, seed, dataset, args.budget)
            else:
                train_on_cpu(runs, variants, seed, dataset)
    with torch.no_grad():
        for name in dict.fromkeys(args.only):
            if name in PER_SEED_PARTS:
                per_seed = (PER_SEED_PARTS[name](runs, args.tests, seed) for seed in args.seeds)
                write_result(args.out, name, chain.from_iterable(per_seed))
            elif name in FIRST_SEED_PARTS:
                write_result(args.out, name, FIRST_SEED_PARTS[name](runs, args.tests, args.seeds[0]))
            elif name in PRETRAINED_PARTS:
                write_result(args.out, name, PRETRAINED_PARTS[name](args.tests))
            elif name == "dwa_full" and args.dwa_runs:
                write_result(args.out, name, ablations.score_full_size_runs(args.dwa_runs, args.tests))


if __name__ == "__main__":
    main()
