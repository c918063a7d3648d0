"""The default model against bicubic, on degradations that real images have."""

from pathlib import Path

import numpy as np
import pytest

import cdsr
from benchmarks.robustness import Case, generate_cases, measure_gain, measure_gains
from cdsr.files.reading import read_tensor

CASES = Path(__file__).parents[1] / "data/cases"
REGIONS = {"sharp_subject": np.s_[..., 60:140, 90:170], "caption_on_blur": np.s_[..., 130:172, 276:376]}


@pytest.mark.parametrize("name", [*REGIONS, "sharpened", "aliased", "enlarged_before", "one_bit_scan"])
def test_the_default_model_beats_bicubic(name):
    case = Case(read_tensor(CASES / f"lr/{name}.png"), read_tensor(CASES / f"hr/{name}.png"), REGIONS.get(name, ...))
    gain = measure_gain(case, cdsr.upscale((255 * case.lr).round().byte()) / 255)
    print(f"{name}: {gain:+.2f} dB")
    assert gain > 0


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_uniform_blur_keeps_its_gain(shared, scale):
    cases = list(generate_cases(shared / "data/val", "uniform blur", scale))
    assert np.mean(measure_gains(cases, scale)) > np.mean(measure_gains(cases, scale, single_prior=True)) - 0.2


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("case_type", ["sharp subject", "sharpened", "aliased", "upsampled before", "clean"])
def test_the_worst_image_is_within_1_db_of_bicubic(shared, case_type, scale):
    assert min(measure_gains(generate_cases(shared / "data/val", case_type, scale), scale)) > -1


def test_a_sharp_subject_gains_from_the_robust_prior(shared):
    cases = list(generate_cases(shared / "data/val", "sharp subject", 2))
    robust, single = measure_gains(cases, 2), measure_gains(cases, 2, single_prior=True)
    assert np.mean(robust) > np.mean(single) + 0.5 and min(robust) > -1 > min(single)
