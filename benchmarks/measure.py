"""Timing and memory measurement."""

import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

Job = Callable[[], object]


def time_call(job: Job) -> float:
    """The time of one call."""
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def time_alternating(*jobs: Job, min_duration: float = 3) -> list[float]:
    """Each job's median time. They alternate, so that a change in the machine's speed affects them all.

    The first round is a warm-up, unless it takes over four times `min_duration` seconds and is then the only one.
    """
    first = [time_call(job) for job in jobs]
    if sum(first) > 4 * min_duration:
        return first
    rounds: list[list[float]] = []
    while len(rounds) < 3 or sum(map(sum, rounds)) < min_duration:
        rounds.append([time_call(job) for job in jobs])
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def get_rss(field: str = "VmHWM") -> float:
    """This process's peak memory in MB, or with "VmRSS" its present one. Linux only."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def measure_peak_memory(job: Job) -> tuple[float, float]:
    """The time of one call, and how many MB above its start the process peaks in it."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = get_rss("VmRSS")
    return time_call(job), get_rss() - before


def run_in_subprocess(function: Callable[..., Any], *arguments: object) -> Any:
    """Call `function` in a new process, whose memory holds nothing yet."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def format_duration(duration: float) -> str:
    """Seconds, to three figures."""
    return f"{duration:.3g} s" if duration >= 0.9995 else f"{1000 * duration:.3g} ms"
