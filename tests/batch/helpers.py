"""Small jobs, and the contents of their directories."""

from pathlib import Path

import numpy as np
from PIL import Image

from cdsr.cli.main import main
from cdsr.inference.batch import BatchTask, run_batch
from cdsr.inference.batch_plan import plan_batch


def write_gray_image(name, level=100, size=(8, 8), **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", size, level).save(name, **options)


def read_files(directory="."):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in Path(directory).rglob("*")
        if path.is_file()
    }


def read_gray_levels(directory="out"):
    """Each file's grey level, to the nearest 50."""
    return {name: round(np.mean(Image.open(Path(directory, name))) / 50) * 50 for name in read_files(directory)}


def run_upscale(arguments):
    return main(["upscale", *arguments.split()])


def make_task(apply=np.copy, settings="copy"):
    return BatchTask(apply, lambda height, width: (height, width), settings)


def run_job(task, overwrite=False):
    """The results of `task` on the directory `in`, written to `out`."""
    return list(run_batch(plan_batch([Path("in")], Path("out")), task, overwrite))
