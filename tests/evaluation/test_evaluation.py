"""`cdsr.evaluate` and `cdsr evaluate`."""

import csv
import io
import json
import math
import re
import shutil
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import stats
from torch import nn

import cdsr
from cdsr.cli.main import main
from cdsr.errors import CdsrError
from cdsr.evaluation.protocols import PROTOCOLS, read_published
from cdsr.evaluation.results import compute_paired_difference
from cdsr.maths.degradation import gaussian_kernel
from cdsr.maths.metrics import psnr
from cdsr.maths.resample import downsample, quantize, resize

nearest = partial(F.interpolate, scale_factor=4)


@pytest.mark.parametrize(
    "name, scale, psnrs",
    [
        ("Set5", 2, [33.68, 32.67, 30.32, 28.26]),
        ("Set5", 3, [30.41, 29.75, 28.10, 26.43]),
        ("Set5", 4, [28.43, 27.69, 25.99, 24.45]),
        ("Set14", 4, [26.09, 25.59, 24.39, 23.25]),
        ("BSD100", 4, [25.96, 25.58, 24.67, 23.80]),
    ],
)
def test_bicubic_has_the_reference_psnr(shared, name, scale, psnrs):
    report = cdsr.evaluate("bicubic", shared / "data" / "test" / name, "cdformer-table2", scale=scale)
    assert [result.psnr for result in report.results] == pytest.approx(psnrs, abs=0.02)
    assert not report.results[0].notes


@pytest.mark.parametrize(
    "name, ssims", [("Set5", (0.9305, 0.8113)), ("Set14", (0.8700, 0.7050)), ("BSD100", (0.8436, 0.6682))]
)
def test_bicubic_has_the_reference_ssim(shared, name, ssims):
    actual = [cdsr.evaluate("bicubic", shared / "data" / "test" / name, scale=s).results[0].ssim for s in (2, 4)]
    assert actual == pytest.approx(ssims, abs=1e-4)


def test_published_rows_are_those_in_the_papers(shared):
    texts = [(shared / "papers" / name).read_text(encoding="utf-8") for name in ("cdformer.txt", "dwa.txt")]
    printed = {" ".join(re.findall(r"\d+\.\d+", line)): line for text in texts for line in text.splitlines()}
    printed = {tuple(map(float, figures.split())): line for figures, line in printed.items()}
    lines = {}
    for row in read_published():
        test = row.degradation
        key = (row.protocol, test.scale, test.noise, row.model if row.ssim is None else row.set)
        lines.setdefault(key, []).append(row)
    assert len(lines) == 16 + 15 + 9
    for (protocol, _, noise, name), rows in lines.items():
        line = printed[tuple(figure for row in rows for figure in (row.psnr, row.ssim) if figure)]
        assert [*dict.fromkeys(row.set for row in rows)] in ([name], [*PROTOCOLS[protocol].sets])
        assert protocol == "dwa-table2" or noise or re.sub(r"\[\d+\]", "", line).startswith(name)


def test_scores_match_a_direct_call_of_the_plain_model(hr_directory):
    model = cdsr.load("wavecd", 2)
    (result,) = cdsr.evaluate("wavecd", hr_directory, scale=2, width=1.2, device="cpu").results
    hr = torch.tensor(np.array(Image.open(hr_directory / "cat.png"))).permute(2, 0, 1)[None, :, :36, :40] / 255
    expected = psnr(model(quantize(cdsr.degrade(hr, 2, 1.2))), hr, 2).item()
    assert {score.name: score.psnr for score in result.images}["cat.png"] == pytest.approx(expected, abs=1e-3)
    assert result.psnr == pytest.approx(np.mean([score.psnr for score in result.images]))


def test_names_files_and_models_agree_and_the_training_mode_is_restored(hr_directory, tmp_path):
    model = cdsr.load("wavecd", 3).train()
    cdsr.save(model, tmp_path / "own.safetensors")
    report = cdsr.evaluate(["wavecd", tmp_path / "own.safetensors", model], hr_directory)
    assert {(result.degradation.scale, result.psnr) for result in report.results} == {(3, report.results[0].psnr)}
    assert len({result.model for result in report.results}) == 3 and model.training


def test_noise_depends_only_on_the_seed_and_the_name(hr_directory):
    def mutate_input(lr):
        return nearest(lr.zero_())

    state = torch.get_rng_state()
    (single,) = cdsr.evaluate("bicubic", hr_directory, noise=10).results
    assert cdsr.evaluate([mutate_input, "bicubic"], hr_directory, noise=[5, 10]).results[-1] == single
    assert cdsr.evaluate("bicubic", hr_directory, noise=10, seed=1).results[0].psnr != single.psnr
    (hr_directory / "camera.png").unlink()
    assert cdsr.evaluate("bicubic", hr_directory, noise=10).results[0].images == single.images[1:]
    assert torch.equal(state, torch.get_rng_state())


def test_the_interval_matches_scipy(hr_directory):
    report = cdsr.evaluate([nearest, "bicubic"], hr_directory, width=[0, 2])
    baseline, scores = np.array([[score.psnr for score in result.images] for result in report.results]).reshape(2, 2, 3)
    pairs = [*zip(scores, baseline, strict=True), (scores.mean(0), baseline.mean(0))]
    for comparison, pair in zip(report.comparisons, pairs, strict=True):
        assert (comparison.psnr.low, comparison.psnr.high) == pytest.approx(
            stats.ttest_rel(*pair).confidence_interval()
        )
    assert math.isnan(compute_paired_difference([2], [1]).low)


def test_the_interval_has_95_percent_coverage():
    differences = [
        compute_paired_difference(row, np.zeros(5)) for row in np.random.default_rng(0).normal(0.3, 1, (2000, 5))
    ]
    assert np.mean([item.low < 0.3 < item.high for item in differences]) == pytest.approx(0.95, abs=0.015)


def test_named_protocols_run_their_columns_at_the_scales_that_the_models_have(hr_directory):
    counts = {name: len(cdsr.evaluate("bicubic", hr_directory, name).results) for name in PROTOCOLS}
    assert counts == {"cdformer-table2": 12, "cdformer-table3": 27, "dwa-table2": 3}
    report = cdsr.evaluate(["bicubic", "wavecd-iso"], hr_directory, "dwa-table2")
    assert [result.degradation.scale for result in report.results] == [4, 4]


def test_out_of_distribution_tests_get_a_note(hr_directory):
    model = cdsr.build("dwsr", 4)
    assert "do not say what they were trained on" in cdsr.evaluate(model, hr_directory).table()
    model.card = {"recipe": {"degradation": "isotropic"}}
    inside, outside = cdsr.evaluate(model, hr_directory, width=2, noise=[0, 5]).results
    assert not inside.notes and outside.notes == [
        "dwsr: tested outside its training (isotropic degradations), on noise"
    ]


def test_ready_lr_images_are_paired_by_name(hr_directory):
    (lr_directory := hr_directory / "small").mkdir()
    for path in hr_directory.glob("*.png"):
        cdsr.degrade(Image.open(path), 3, 1.6).save(lr_directory / f"{path.stem}_LRx3.bmp")
    (ready,) = cdsr.evaluate("bicubic", hr_directory, lr=lr_directory).results
    with pytest.raises(CdsrError, match="not 1/2 of .*camera.png"):
        cdsr.evaluate("bicubic", hr_directory, lr=lr_directory, scale=2)
    (lr_directory / "cat_LRx3.bmp").unlink()
    with pytest.raises(CdsrError, match="cat.png needs one image of its name"):
        cdsr.evaluate("bicubic", hr_directory, lr=lr_directory)
    shutil.rmtree(lr_directory)
    assert ready.psnr == pytest.approx(
        cdsr.evaluate("bicubic", hr_directory, scale=3, width=1.6).results[0].psnr, abs=1e-3
    )


def test_text_json_and_csv_agree_and_mark_published_rows(hr_directory, run_command):
    directory = hr_directory.rename(hr_directory.with_name("B100"))
    args = ["bicubic", "wavecd-iso", "--data", directory, "--protocol", "cdformer-table2"]
    out, err = run_command(*args, "--json")
    data = json.loads(out)
    assert "are not the BSD100 that cdsr downloads" in err
    assert [(r["model"], r["set"], r["degradation"]["width"]) for r in data["results"]] == [
        (model, "BSD100", width) for model in args[:2] for width in (0, 1.2, 2.4, 3.6)
    ]
    assert all(r["protocol"]["shave"] == 4 and len(r["images"]) == 3 and not r["published"] for r in data["results"])
    assert [r["psnr"] for r in data["published"] if r["model"] == "DASR"] == [27.51, 27.52, 27.43, 26.83]
    rows = list(csv.DictReader(io.StringIO(run_command(*args, "--csv").out)))
    for row_type, key in {"mean": "results", "published": "published"}.items():
        assert [float(row["psnr"]) for row in rows if row["row"] == row_type] == [r["psnr"] for r in data[key]]
    assert [sum(row["row"] == row_type for row in rows) for row_type in ("image", "difference")] == [24, 5]
    table = " ".join(run_command(*args).out.split())
    assert "DASR (published) 27.51 27.52 27.43 26.83 27.32" in table
    assert "bicubic " + " ".join(f"{r['psnr']:.2f}" for r in data["results"][:4]) in table


def test_an_exact_copy_and_special_characters_give_valid_files(hr_directory):
    Image.new("RGB", (32, 32), "teal").save(hr_directory / '=1+1,"x".png')
    report = cdsr.evaluate({"@a": "bicubic", "b": nearest}, hr_directory)
    data = json.loads(report.json(), parse_constant=pytest.fail)
    assert data["results"][0]["psnr"] is None and "infinite" in report.table()
    row = next(row for row in csv.DictReader(io.StringIO(report.csv())) if row["image"])
    assert (row["model"], row["image"]) == ("'@a", '\'=1+1,"x".png')


def test_options_are_used_and_stated(hr_directory):
    def shift_output(lr):
        return nearest(lr).roll(1, 3)

    (plain,) = cdsr.evaluate(shift_output, hr_directory).results
    (other,) = cdsr.evaluate(shift_output, hr_directory, window="skimage").results
    (ensemble,) = cdsr.evaluate(shift_output, hr_directory, ensemble=True).results
    assert other.psnr == plain.psnr and other.ssim != plain.ssim and "7×7 flat" in other.protocol["ssim"]
    assert ensemble.psnr > plain.psnr and ensemble.protocol["ensemble"]


@pytest.mark.parametrize(
    "models, options, cause",
    [
        ("nothing", {}, "unknown model"),
        ([], {}, "no model"),
        (3, {}, "a model must be"),
        ("bicubic", {"data": None}, "no images to score on"),
        ("bicubic", {"data": "nowhere"}, "nor one of"),
        ("wavecd", {"scale": 5}, "not by the scale 5"),
        ("bicubic", {"width": -1}, "width must be 0 or more"),
        ("bicubic", {"width": "wide"}, "width must be one number or several"),
        ("bicubic", {"angle": 30}, "needs width2"),
        ("bicubic", {"metrics": ["psnr", "niqe"]}, "unsupported metric 'niqe'"),
        ("bicubic", {"metrics": []}, "metrics is empty"),
        ("bicubic", {"metrics": {"model": "psnr"}}, "repeated or reserved"),
        ("bicubic", {"metrics": torch.sub}, "must return one number"),
        ("bicubic", {"kernel": "psf.npy", "width": 1}, "either kernel, or width"),
        ("bicubic", {"complexity": 0}, "side for complexity"),
        ("bicubic", {"tile": 0}, "tile size"),
        ("bicubic", {"window": "box"}, "unsupported SSIM window"),
        ("bicubic", {"protocol": "table9"}, "unsupported protocol"),
        ("bicubic", {"protocol": "dwa-table2", "width": 1}, "protocol and width both"),
        ("bicubic", {"protocol": "cdformer-table3", "scale": 2}, "no test at the scale 2"),
        (["wavecd-x2", "wavecd-x3"], {}, "share no scale"),
        (nearest, {"scale": 2}, "partial on camera.png: with scale=2 .* must return"),
        (lambda lr: nearest(lr) * 255, {}, "values from 0 to 1"),
        (lambda lr: nearest(lr) * math.nan, {}, "non-finite"),
    ],
)
def test_bad_input_is_named(hr_directory, models, options, cause):
    with pytest.raises(CdsrError, match=cause):
        cdsr.evaluate(models, **{"data": hr_directory} | options)


def test_no_image_is_skipped(hr_directory, capsys):
    Image.new("RGB", (19, 40)).save(hr_directory / "odd.png")
    assert main(["evaluate", "bicubic", "--data", str(hr_directory)]) == 1
    (hr_directory / "odd.png").write_bytes(b"not an image")
    assert main(["evaluate", "bicubic", "--data", str(hr_directory)]) == 1
    out, err = capsys.readouterr()
    assert not out and re.fullmatch(r"cdsr: .*odd.png is 19×40, too small.*\ncdsr: cannot read .*odd.png.*\n", err)


def test_a_single_image_is_a_data_set(hr_directory):
    (result,) = cdsr.evaluate("bicubic", hr_directory / "cat.png", noise=5).results
    assert result.images == cdsr.evaluate("bicubic", hr_directory, noise=5).results[0].images[1:2]
    cdsr.degrade(Image.open(hr_directory / "cat.png"), 2).save(lr_path := hr_directory.parent / "any.png")
    assert cdsr.evaluate("bicubic", hr_directory / "cat.png", lr=lr_path).results[0].degradation.scale == 2


def test_a_measured_kernel_scores_as_the_gaussian_that_it_holds(hr_directory, tmp_path, run_command):
    np.save(path := tmp_path / "psf.npy", gaussian_kernel(*torch.tensor([[3.0], [1.0], [30.0]]))[0].numpy())
    (actual,) = json.loads(run_command("wavecd-iso", "--data", hr_directory, "--kernel", path, "--json").out)["results"]
    (expected,) = cdsr.evaluate("wavecd-iso", hr_directory, width=3, width2=1, angle=30).results
    assert actual["psnr"] == pytest.approx(expected.psnr, abs=0.02) and actual["degradation"]["kernel"] == str(path)
    assert actual["notes"] == expected.notes and "anisotropic" in expected.notes[0]


def test_the_callers_module_runs_itself_and_is_restored(hr_directory):
    network = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout().eval(), nn.Upsample(scale_factor=8))
    network.scale, calls = 8, []
    network.register_forward_hook(lambda module, *_: calls.append(module is network and not module.training))
    report = cdsr.evaluate(["bicubic", nn.DataParallel(network)], hr_directory)
    assert [(result.model, result.degradation.scale) for result in report.results] == [
        ("bicubic", 8),
        ("Sequential", 8),
    ]
    assert calls == [True] * 3 and [module.training for module in network.modules()] == [True, True, False, True]
    assert network[0].num_batches_tracked == 0 and network[0].weight.requires_grad


def test_hooks_on_a_builtin_model_fire(hr_directory):
    model, calls = cdsr.load("wavecd"), []
    layer = [module for module in model.modules() if isinstance(module, nn.Conv2d)][-1]
    layer.register_forward_hook(lambda module, *_: calls.append(module))
    cdsr.evaluate(model, hr_directory)
    assert calls == [layer] * 3


def test_mismatched_pairs_are_refused_unless_allowed(shared, capsys):
    arguments = [
        "evaluate",
        "bicubic",
        "--data",
        str(shared / "cases/pairs/HR"),
        "--lr",
        str(shared / "cases/pairs/LR"),
    ]
    for extra, status in ([], 1), (["--allow-mismatch"], 0):
        assert main(arguments + extra) == status
        text = "".join(capsys.readouterr())
        assert "flipped.png" in text and "shifted.png" in text and "aligned.png" not in text


@pytest.mark.parametrize("bit_depth", [10, 12, 16])
def test_16_bit_files_are_scored_at_their_own_precision(tmp_path, bit_depth):
    peak = 2**bit_depth - 1
    levels = ((torch.arange(48.0) / 9).sin().expand(48, 48) * 0.3 + 0.6).mul(peak).round()
    Image.fromarray(levels.numpy().astype(np.uint16)).save(path := tmp_path / "wave.png")
    hr = (levels / peak).expand(1, 3, -1, -1)
    sr = (resize((downsample(hr, 4) * peak).round() / peak, 4) * peak).round() / peak
    expected = -10 * math.log10(((sr - hr) * 219 / 255)[..., 4:-4, 4:-4].square().mean())
    (result,) = cdsr.evaluate("bicubic", path, save_images=tmp_path / "out").results
    assert result.psnr == pytest.approx(expected, abs=0.1) and result.protocol["scores"].startswith(f"{bit_depth}-bit")
    assert len(result.notes) == (bit_depth < 16)
    assert cdsr.evaluate(tmp_path / "out" / "bicubic", path).results[0].psnr == pytest.approx(result.psnr, abs=1e-3)
    assert cdsr.evaluate("bicubic", path, bit_depth=16).results[0].protocol["scores"].startswith("16-bit")


def test_running_out_of_memory_is_one_line(hr_directory, monkeypatch, capsys):
    monkeypatch.setattr("cdsr.evaluation.images.crop_to_multiple", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert main(["evaluate", "bicubic", "--data", str(hr_directory)]) == 1
    assert re.fullmatch(r"cdsr: out of memory on .*camera.png.*\n", capsys.readouterr().err)


def test_complexity_counts_parameters_and_multiply_adds(hr_directory):
    class Attention(nn.Module):
        def forward(self, lr):
            tokens = lr.flatten(2).mT[:, None].contiguous()
            return nearest(F.scaled_dot_product_attention(tokens, tokens, tokens).mT.reshape(lr.shape))

    models = [nn.Sequential(nn.Conv2d(3, 48, 1), nn.PixelShuffle(4)), Attention(), nearest, "cdformer-tiny"]
    report = cdsr.evaluate(models, hr_directory / "cat.png", complexity=8)
    *costs, cdformer = [result.complexity for result in report.results]
    expected = [(4 * 48, 64 * 3 * 48), (0, 2 * 64 * 64 * 3), (None, None)]
    assert [(cost.parameters, cost.multiply_adds) for cost in costs] == expected
    assert cdformer.parameters == cdsr.load("cdformer-tiny").count_inference_parameters() and cdformer.multiply_adds
    for text in (report.table(), report.to_latex(), report.csv(), report.json()):
        assert "latency" in text.lower()
