"""Train a pretrained model again from scratch: every run on its card in turn, each starting from the one before."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cdsr
from cdsr.models.header import read_header
from cdsr.models.pretrained import resolve_weights_path
from cdsr.training.recipe import Recipe
from cdsr.training.recipes import get_saved_recipe


def list_recipes(card: dict[str, Any]) -> Iterator[Recipe]:
    """The runs behind `card`, oldest first, for one process. Lengths are in steps, which suit any machine."""
    if "continues" in card:
        yield from list_recipes(card["continues"])
    recipe = get_saved_recipe(card)
    yield recipe.replace(steps=card["steps"], batch=recipe.batch * card.get("processes", 1))


def main(arguments: list[str] | None = None) -> None:
    """Train into `OUT/1`, `OUT/2` and so on. The same command resumes."""
    parser = argparse.ArgumentParser("python -m scripts.reproduce_weights", description=__doc__)
    parser.add_argument("name", help="a pretrained file, such as wavecd-x2, or any weights from cdsr train")
    parser.add_argument("out", type=Path, help="the directory for the runs")
    parser.add_argument("--data", nargs="+", help="directories of training images (default: each recipe's datasets)")
    parser.add_argument("--val", help="images to validate on (default: three of scikit-image's)")
    args = parser.parse_args(arguments)
    init = ""
    for number, recipe in enumerate(list_recipes(read_header(resolve_weights_path(args.name))["card"]), 1):
        out = args.out / str(number)
        cdsr.train(recipe, args.data or recipe.data or "OpenPhotos", out, val=args.val, init=init)
        init = str(out)
    print(f"the weights are in {init}")


if __name__ == "__main__":
    main()
