"""A model's card is enough to train it again from scratch."""

import shutil
from pathlib import Path

import pytest
import torch

import cdsr
from cdsr.cli.main import main as run_command
from cdsr.models.header import read_header
from cdsr.models.pretrained import list_pretrained, resolve_weights_path
from scripts.reproduce_weights import list_recipes, main

IMAGES = Path(__file__).parents[1] / "saved/checkpoint-1/photos"


@pytest.mark.skipif(torch.cuda.is_available(), reason="runs repeat bit for bit on the CPU only")
def test_a_model_of_two_runs_is_reproduced_without_the_weights_that_it_continued(tmp_path):
    small = {"val": IMAGES, "steps": 3, "batch": 2, "patch": 6, "scale": 2}
    cdsr.train("wavecd", IMAGES, tmp_path / "a", options={"width": 8, "blocks": 1, "encoder": 2}, **small)
    expected = cdsr.train("wavecd", IMAGES, tmp_path / "b", init=tmp_path / "a", options={"tail": 1}, seed=1, **small)
    shutil.rmtree(tmp_path / "a")
    main([str(tmp_path / "b"), str(tmp_path / "again"), "--data", str(IMAGES), "--val", str(IMAGES)])
    torch.testing.assert_close(cdsr.load(tmp_path / "again/2").state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("key", list_pretrained())
def test_each_pretrained_card_goes_back_to_a_run_from_scratch(key):
    first, *later = list_recipes(read_header(list_pretrained()[key])["card"])
    assert not first.init and all(recipe.init for recipe in later)


@pytest.mark.parametrize("key", list_pretrained())
def test_each_pretrained_recipe_starts_from_weights_that_a_user_has(key):
    init = read_header(list_pretrained()[key])["card"]["recipe"]["init"]
    assert not init or resolve_weights_path(init) in list_pretrained().values()


@pytest.mark.parametrize("name", ["wavecd-x3", "cdformer-tiny-x4", "dwsr-dwa-s1-x4"])
def test_the_command_runs_a_pretrained_recipe(name, tmp_path):
    sizes = ["--steps=1", "--batch=2", "--patch=6"]
    assert run_command(["train", name, f"--data={IMAGES}", f"--val={IMAGES}", f"--out={tmp_path}", *sizes]) == 0
    assert cdsr.load(tmp_path).options.items() >= read_header(resolve_weights_path(name))["options"].items()
