"""The command behind `nbs/experiments`, its controls and its rule for verdicts."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file
from scipy import stats

import cdsr
from cdsr.files.samples import SAMPLES, get_sample_path
from cdsr.layers.dwa import DWA
from experiments import controls, features, priors, tables, training
from experiments.__main__ import main
from experiments.claims import (
    CONTRADICTED,
    NOT_RESOLVED,
    REPRODUCED,
    RESULTS,
    classify_claim,
    compute_detectable_effect,
    read_results,
)
from experiments.runs import RunStore
from experiments.variants import CDFORMER, SEEDS, STUDIES, VARIANTS


def test_the_command_writes_every_stored_file_and_does_not_train_twice(tmp_path, monkeypatch):
    small = {"batch": 2, "patch": 8, "optimizer": "adam"}
    for name, variant in STUDIES["dwa"].items():
        monkeypatch.setitem(
            STUDIES["dwa"], name, replace(variant, recipe=variant.recipe.replace(minutes=1e-6, **small))
        )
    monkeypatch.setattr(training, "GPU_SETTINGS", small)
    monkeypatch.setattr(tables, "TABLE1_SIDE", 8)
    monkeypatch.setattr(tables, "TABLE1_ARCHITECTURES", [])
    monkeypatch.setattr(tables, "PRETRAINED", ["cdformer-tiny"])
    for directory, count, side in ("train", 1, 192), ("Set5", 1, 32), ("Set14", 1, 32), ("BSD100", 8, 32):
        (tmp_path / directory).mkdir()
        for name in list(SAMPLES)[:count]:
            Image.open(get_sample_path(name)).resize((side, side)).save(tmp_path / directory / f"{name}.png")
    cdsr.save(cdsr.load("dwsr-dwa-s1"), tmp_path / "full" / "run.safetensors")
    directories = {"data": "train", "tests": "", "runs": "runs", "dwa-runs": "full", "out": "out"}
    arguments = [*(f"--{option}={tmp_path / name}" for option, name in directories.items()), "--seeds", "0"]
    main([*arguments, "--only", "train", "--study", "cdformer", "--budget", "1e-9"])
    main(arguments)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == sorted(p.name for p in RESULTS.iterdir())
    for path in (tmp_path / "out").glob("*.csv"):
        rows = pd.read_csv(path)
        assert list(rows) == list(read_results(path.stem)) and rows.notna().all(axis=None), path.name

    runs = RunStore(tmp_path / "runs")
    first, second = (load_file(runs.get_path(name, 0)) for name in ("both, stage 1", "T = 8"))
    assert all(torch.equal(first[key], second[key]) for key in first if key.startswith("teacher."))
    assert len({runs.load(name, 0).card["steps"] for name, variant in CDFORMER.items() if variant.first_stage}) == 1
    written = {path: path.stat().st_mtime_ns for path in runs.directory.iterdir()}
    main([*arguments, "--only", "train", "--budget", "1"])
    assert len(written) == len(VARIANTS) and written == {path: path.stat().st_mtime_ns for path in written}


@pytest.mark.parametrize(("name", "variants"), STUDIES.items())
def test_the_stored_scores_cover_every_variant_and_seed(name, variants):
    rows = read_results(name)
    assert set(zip(rows.variant, rows.seed, strict=True)) == {(v, seed) for v in variants for seed in SEEDS}
    assert len({variant.recipe.minutes for variant in variants.values()}) == 1


@pytest.mark.parametrize(
    ("differences", "verdict"),
    [([1, 1.1, 1.2], REPRODUCED), ([-1, -1.1, -1.2], CONTRADICTED), ([0.1, 1, 2], NOT_RESOLVED)],
)
def test_a_verdict_follows_the_paired_interval(differences, verdict):
    baseline = pd.Series([30.0, 20, 10])
    claim = classify_claim("", baseline + differences, baseline[::-1])
    low, high = stats.ttest_rel(baseline + differences, baseline).confidence_interval()
    assert claim.verdict == verdict and claim.measured.endswith(f"({low:+.3f} to {high:+.3f})")
    assert classify_claim("", baseline + differences, baseline, margin=10).verdict == CONTRADICTED


@pytest.mark.parametrize("seed_count", [2, 3, 10])
def test_the_detectable_effect_is_detected_in_four_of_five_simulated_studies(seed_count):
    differences = pd.Series(np.arange(seed_count) * 0.1)
    studies = np.random.default_rng(0).normal(
        compute_detectable_effect(differences), differences.std(), (seed_count, 20_000)
    )
    assert (stats.ttest_1samp(studies, 0).pvalue < 0.05).mean() == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize("path", sorted(RESULTS.parent.glob("*.ipynb")), ids=lambda path: path.stem)
def test_the_docs_count_each_notebooks_verdicts(path):
    outputs = [output for cell in json.loads(path.read_bytes())["cells"] for output in cell.get("outputs", [])]
    text = "".join(line for output in outputs for line in output.get("data", {}).get("text/markdown", []))
    unresolved_count = max(text.partition("unresolved claim")[2].count("\n") - 1, 0)
    counts = [text.count(f"**{REPRODUCED}**"), text.count(f"**{CONTRADICTED}**"), unresolved_count]
    docs = (RESULTS.parents[2] / "docs" / "experiments.md").read_text("utf-8")
    [documented] = re.findall(rf"{path.name}\) \| (\d+) \| (\d+) \| (\d+) \|", docs)
    assert sum(counts) and list(map(int, documented)) == counts


def test_a_free_kernel_can_be_any_dwa():
    torch.manual_seed(0)
    dwa, x = DWA(3, 8), torch.rand(1, 3, 9, 7)
    free, (right, below) = controls.FreeKernel(dwa), dwa.there.weight.chunk(2)
    offset = torch.cat([F.pad(right, (1, 0, 0, 1)), F.pad(below, (0, 1, 1, 0))])
    free.first.load_state_dict({"weight": F.pad(dwa.here.weight, (0, 1, 0, 1)) - offset, "bias": dwa.here.bias})
    torch.testing.assert_close(free(x), dwa(x))


@pytest.mark.parametrize(
    ("control", "original"), [("free 4×4", "DWA, depth 10"), ("plain 7×7", "DWA, depth 10"), ("regressor", "both")]
)
def test_a_control_is_the_size_of_what_it_replaces(control, original):
    actual, expected = (sum(p.numel() for p in VARIANTS[name].build(0).parameters()) for name in (control, original))
    assert actual == pytest.approx(expected, rel=0.01)


@torch.no_grad()
def test_only_diffusion_depends_on_the_noise():
    lr, model = torch.rand(1, 3, 12, 12), cdsr.load("cdformer-tiny")
    before = model(lr)
    assert not torch.equal(priors.resample_noise(model, lr, 0), priors.resample_noise(model, lr, 1))
    assert torch.equal(model(lr), before)
    regressor = VARIANTS["regressor"].build(0).train()
    assert torch.equal(regressor.estimate_prior(lr), regressor.estimate_prior(lr, torch.rand(1, 32)))


def test_knn_accuracy_measures_the_blur_and_not_the_image():
    rng = np.random.default_rng(0)
    images = rng.normal(size=(1, 40, 3))
    assert priors.compute_knn_accuracy(images + 100 * np.arange(4)[:, None, None]) == 1
    assert priors.compute_knn_accuracy(images.repeat(4, 0)) == pytest.approx(0.25)


def test_a_wave_falls_into_its_own_ring():
    wave = torch.cos(2 * torch.pi * 10 / 64 * torch.arange(64)).expand(1, 64, 64)
    assert features.compute_ring_fractions(wave)[2] > 0.99
