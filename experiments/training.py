"""Two ways to train a study: for equal CPU time, one variant after another, or for equal steps, side by side."""

import gc
import time
from collections.abc import Mapping
from typing import Any

import torch
from tqdm import tqdm

from cdsr.errors import CdsrError
from cdsr.training.dataset import ImageDataset
from cdsr.training.loop import Trainer

from .data import use_one_thread
from .runs import RunStore
from .variants import Variant

GPU_SETTINGS: dict[str, Any] = {
    **{"batch": 16, "patch": 48, "lr": 2e-3, "beta2": 0.99},
    **{"optimizer": "batched-soap", "precondition_frequency": 100},
}


def train_on_cpu(runs: RunStore, variants: Mapping[str, Variant], seed: int, dataset: ImageDataset) -> None:
    """Train each missing run for its recipe's minutes of process time, which other processes do not use up."""
    dataset.get_pool(0, torch.device("cpu"))  # decode the images before the clock starts
    for name in tqdm([name for name in variants if not runs.get_path(name, seed).exists()], unit="run", disable=None):
        model = runs.build_initial_model(name, seed)
        trainer, start = Trainer(model, variants[name].get_recipe(seed), dataset, "cpu"), time.process_time()
        with use_one_thread():
            while trainer.progress < 1:
                trainer.train_step()
                trainer.seconds = time.process_time() - start
        runs.save(name, seed, model, trainer.step)


def run_in_lockstep(trainers: list[Trainer]) -> None:
    """Give all `trainers` the same batches and the same number of steps, until their recipes' minutes have passed.

    The kernels of one small model leave most of a GPU idle. So each trainer replays its CUDA graph on its own stream,
    and the host waits only once per block of batches. The first block, which captures the graphs, is not timed.
    """
    first, start = trainers[0], None
    backend = torch.get_device_module(first.device)
    for trainer in trainers:
        trainer.sampler = first.sampler
    while first.progress < 1:
        for step in first.step, first.step + 1:  # a block is made in two halves
            first.sampler.get_batch(step, first.stage)
        backend.synchronize()
        for _ in range(first.sampler.block_length):
            for trainer in trainers:
                with backend.stream(trainer.update.stream):
                    trainer.queue_step()
        backend.synchronize()
        start = start or time.perf_counter()
        seconds = time.perf_counter() - start
        for trainer in trainers:
            trainer.seconds = seconds


def train_side_by_side(
    runs: RunStore, variants: Mapping[str, Variant], seed: int, dataset: ImageDataset, minutes: float
) -> None:
    """Train the first stages together and then the second stages, sharing `minutes` in proportion to their numbers."""
    execution = "graph" if torch.cuda.is_available() else "eager"
    for is_second_stage in False, True:
        names = [name for name, variant in variants.items() if bool(variant.first_stage) == is_second_stage]
        if all(runs.get_path(name, seed).exists() for name in names):
            continue
        settings = GPU_SETTINGS | {"minutes": minutes * len(names) / len(variants)}
        trainers = {}
        for name in names:
            recipe = variants[name].get_recipe(seed).replace(**settings)
            trainers[name] = Trainer(runs.build_initial_model(name, seed), recipe, dataset, execution=execution)
        gc.collect()  # destroying an earlier graph during a capture would invalidate that capture
        run_in_lockstep(list(trainers.values()))
        for name, trainer in trainers.items():
            *losses, has_diverged = trainer.update.outputs.tolist()
            if has_diverged:
                raise CdsrError(f"{name} with seed {seed} has diverged: its loss is not finite")
            runs.save(name, seed, trainer.model, trainer.step)
            loss = losses[trainer.update.loss_names.index("total")]
            print(f"{name}, seed {seed}: {trainer.step} steps, last loss {loss:.4f}", flush=True)
