"""The user's own pairs, kernel, loss, degradation, callbacks, model and recipe file."""

import json

import numpy as np
import pytest
import tifffile
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import cdsr
from cdsr.cli.main import main
from cdsr.training.batches import PairBuilder
from cdsr.training.dataset import ImageDataset
from cdsr.training.initialization import initialize_model
from cdsr.training.loop import Trainer
from cdsr.training.monitor import read_log
from cdsr.training.recipe import Recipe
from cdsr.training.recipes import FINE_TUNING_LR, find_recipe
from cdsr.training.sources import find_training_images
from cdsr.training.validation import Validation

SMALL = {"steps": 4, "batch": 2, "patch": 8, "optimizer": "adam", "device": "cpu"}
WAVECD = {"width": 8, "blocks": 1, "encoder": 2}


@pytest.fixture
def train(data, val, tmp_path):
    defaults = SMALL | {"data": data, "out": tmp_path / "run", "val": val, "options": WAVECD}
    return lambda name="wavecd", **changes: cdsr.train(name, **defaults | changes)


@pytest.fixture
def lr_data(data, tmp_path):
    (tmp_path / "lr").mkdir()
    for path in data.iterdir():
        Image.open(path).reduce(2).save(tmp_path / "lr" / f"{path.stem}x2.png")
    return tmp_path / "lr"


def test_pairs_set_the_scale_and_train_wavecd_through_its_estimate(train, lr_data, tmp_path):
    model = train(lr_data=lr_data, val=None)
    initial, log = initialize_model(find_recipe(tmp_path / "run")), read_log(tmp_path / "run")
    assert model.scale == 2 and np.isnan(log["diffusion"]).all() and "ready LR" in model.card["data"]
    assert not torch.equal(next(model.condition.parameters()), next(initial.condition.parameters()))
    with pytest.raises(cdsr.CdsrError, match="different run"):
        train(scale=2)
    with pytest.raises(cdsr.CdsrError, match="scale 2, not 4"):
        train(lr_data=lr_data, scale=4, out=tmp_path / "other")


def test_pairs_train_cdformer_with_its_teacher_and_no_probe(data, lr_data, tmp_path):
    sizes = ["--steps=2", "--stage1=0.5", "--batch=2", "--patch=8", "--option=groups=1", "--optimizer=adam"]
    paths = [f"--data={data}", f"--lr-data={lr_data}", f"--val={data}", f"--val-lr={lr_data}", f"--out={tmp_path}/run"]
    assert main(["train", "cdformer-tiny", *paths, *sizes]) == 0
    log = read_log(tmp_path / "run")
    assert np.isfinite(log["diffusion"]).all() and np.isnan(log["probe"]).all()


def test_a_flipped_pair_is_refused_unless_allowed(train, lr_data):
    Image.open(lr_data / "coffeex2.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(lr_data / "coffeex2.png")
    with pytest.raises(cdsr.CdsrError, match="coffeex2.png does not match.*--allow-mismatch"):
        train(lr_data=lr_data)
    assert train(lr_data=lr_data, allow_mismatch=True).card["steps"] == 4


def test_a_kernel_blurs_the_patches_and_identifies_the_run(train, tmp_path):
    kernel = np.zeros((9, 9), np.float32)
    kernel[4] = 1
    np.save(path := tmp_path / "psf.npy", kernel)
    hr = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    batch = PairBuilder(Recipe("dwsr", degradation="bicubic", kernel=str(path)), torch.device("cpu"))(hr, 0, True)
    torch.testing.assert_close(batch.lr, cdsr.degrade(hr, 4, kernel=kernel), atol=1.01 / 255, rtol=0)
    train(kernel=path)
    assert train(kernel=kernel).card["steps"] == 4
    np.save(path, kernel.T)
    with pytest.raises(cdsr.CdsrError, match="different run, whose kernel"):
        train(kernel=path)


def test_functions_replace_the_loss_and_the_degradation(train, tmp_path):
    losses, rows = [], []

    def charbonnier(sr, hr):
        losses.append(((sr - hr).square() + 1e-6).sqrt().mean())
        return losses[-1]

    def degrade(hr):
        return F.avg_pool2d(hr, 4) + 0.01 * torch.randn(1)

    model = train(loss=charbonnier, degradation=degrade, callbacks=[rows.append], late_loss="l1", stage1=0.5)
    assert [row["reconstruction"] for row in rows] == [loss.item() for loss in losses] and len(rows) == 4
    assert rows[-1]["val_psnr"] == model.card["val_psnr"] and "val_psnr" not in rows[0]
    assert model.card["recipe"]["loss"] == "<function charbonnier>"
    with pytest.raises(cdsr.CdsrError, match="pass degradation= to cdsr.train again"):
        find_recipe(tmp_path / "run")
    again = train(tmp_path / "run", out=tmp_path / "again", loss=charbonnier, degradation=degrade)
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"degradation": lambda hr: hr}, r"must return floats of shape \(1, 3, 12, 12\)"),
        ({"loss": lambda sr, hr: 1.0}, "must return a tensor"),
        ({"execution": "graph"}, "needs a CUDA device"),
    ],
)
def test_an_unusable_function_or_mode_is_named(train, changes, cause):
    with pytest.raises(cdsr.CdsrError, match=cause):
        train(**changes)


def test_tensorboard_gets_the_logged_values(train, tmp_path):
    accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    train(tensorboard=True)
    events, log = accumulator.EventAccumulator(str(tmp_path / "run/tensorboard")).Reload(), read_log(tmp_path / "run")
    assert [event.value for event in events.Scalars("total")] == pytest.approx(log["total"].tolist())
    assert [event.step for event in events.Scalars("val_psnr")] == [4]


def test_a_module_instance_is_trained_in_place_and_keeps_its_frozen_parameters(train):
    network = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 12, 1), nn.PixelShuffle(2))
    before = [layer.weight.clone() for layer in network[:2]]
    network[0].requires_grad_(False)
    model = train(network, scale=2, options={})
    assert model.network is network and torch.equal(network[0].weight, before[0])
    assert not torch.equal(network[1].weight, before[1])


def test_deep_images_train_in_float32(train, tmp_path):
    (tmp_path / "deep").mkdir()
    tifffile.imwrite(tmp_path / "deep/a.tif", np.random.default_rng(0).integers(0, 4096, (64, 64), np.uint16))
    assert train(data=tmp_path / "deep", val=tmp_path / "deep").card["recipe"]["precision"] == "float32"


def test_a_toml_file_holds_a_recipe(data, val, tmp_path):
    path = tmp_path / "recipe.toml"
    text = f'architecture = "dwsr"\nsteps = 9\npatch = 8\ndata = {json.dumps(str(data))}\n[options]\ndepth = 3\n'
    path.write_text(text, encoding="utf-8-sig")
    assert main(["train", str(path), f"--val={val}", f"--out={tmp_path}/run", "--steps=2", "--option=width=4"]) == 0
    card = cdsr.load(tmp_path / "run").card
    assert card["recipe"]["options"] == {"depth": 3, "width": 4} and card["recipe"]["degradation"] == "bicubic"
    assert card["steps"] == 2 and card["data"].startswith(data.name) and str(data) not in json.dumps(card)
    invalid = {"steps = 1": "must name an architecture", "base = 'dwsr'\nrate = 1": "'rate'", "=": "cannot read"}
    for text, cause in invalid.items():
        path.write_text(text)
        with pytest.raises(cdsr.CdsrError, match=cause):
            find_recipe(path)


def test_only_fully_trained_weights_get_the_fine_tuning_rate():
    assert find_recipe("wavecd", init="wavecd").lr == find_recipe(cdsr.load("wavecd")).lr == FINE_TUNING_LR
    assert find_recipe("wavecd", init="wavecd", lr=1e-3).lr == 1e-3
    for changes in ({"init": "wavecd-x4", "scale": 2}, {"init": "wavecd", "options": {"blocks": 7}}):
        assert find_recipe("wavecd", **changes).lr == find_recipe("wavecd").lr


def test_a_short_fine_tuning_run_on_the_training_data_loses_under_005_db(shared):
    recipe = find_recipe("wavecd", init="wavecd", steps=200)
    model, validation = initialize_model(recipe), Validation(find_training_images(shared / "data/val"), recipe)
    before = validation.score(model)
    list(Trainer(model, recipe, ImageDataset(find_training_images(shared / "data/train"), 128)))
    assert validation.score(model) > before - 0.05
