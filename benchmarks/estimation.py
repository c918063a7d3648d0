"""The error of `cdsr.estimate_degradation` at ×4, on seeded degradations of known settings.

python -m benchmarks.estimation VAL
"""

import argparse
from pathlib import Path

import numpy as np

import cdsr
from cdsr.files.reading import find_images, read_rgb

RANGES = {"width": (0, 4), "noise": (0, 20), "quality": (30, 95)}
DRAWS_PER_IMAGE = 4


def main() -> None:
    """Print the absolute error of each setting, alone and with the other two, as Markdown."""
    parser = argparse.ArgumentParser("python -m benchmarks.estimation", description=__doc__)
    parser.add_argument("directory", type=Path, help="HR images")
    images = [read_rgb(path) for path in find_images(parser.parse_args().directory)] * DRAWS_PER_IMAGE
    print("| Setting | Range | Alone: median, 90th percentile | With the other two |\n|---|---|---|---|")
    for name, (low, high) in RANGES.items():
        cells = []
        for names in [name], list(RANGES):
            rng, errors = np.random.default_rng(0), []
            for image in images:
                settings = {key: round(rng.uniform(*RANGES[key]), 0 if key == "quality" else 2) for key in names}
                estimate = cdsr.estimate_degradation(cdsr.degrade(image, 4, **settings))  # type: ignore[arg-type]
                width = (estimate.width + estimate.width2) / 2
                values = {"width": width, "noise": estimate.noise, "quality": estimate.quality or 100}
                errors.append(abs(values[name] - settings[name]))
            cells.append("{:.2f}, {:.2f}".format(*np.percentile(errors, [50, 90])))
        print(f"| {name} | {low} to {high} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
