"""The test images, the type of a result file's rows, and the thread count of timed work."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cdsr.evaluation.images import ImageSet
from cdsr.evaluation.protocols import Condition

Rows = Iterator[dict[str, Any]]
TEST_SETS = ("Set5", "Set14", "BSD100")


def read_pairs(directory: Path, condition: Condition) -> list[tuple[Tensor, Tensor]]:
    """The LR and HR version of each image, as `cdsr.evaluate` makes them."""
    images = ImageSet(directory)
    return [pair for name in images.paths for pair in images.generate_pairs(name, [condition], seed=0)]


@contextmanager
def use_one_thread() -> Iterator[None]:
    """Limit PyTorch to one thread, so that a time does not depend on the number of cores."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
