"""Matching LR and HR files by name, and checking them by content."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from cdsr.errors import CdsrError
from cdsr.evaluation.alignment import describe_mismatch, find_mismatches
from cdsr.evaluation.pairs import find_pairs, match_names
from cdsr.files.samples import load_sample
from cdsr.maths.degradation import Degradation

STEMS = ["0801", "0802", "img1", "img10", "img_1", "img_1_2", "a", "a_b", "cat", "caterpillar", "Canon_001", "set/box"]
LR_ENDINGS = ["", "x4", "x4m", "x4w1", "_bicLRx4", "_LR4", "_LRBI_x4", "-small", "LR", " (lr)", "@0.25x", "_x2_LR"]


@settings(derandomize=True, deadline=None)
@given(
    st.sets(st.sampled_from(STEMS), min_size=1),
    st.sampled_from(["", "_HR", "_GT", "_hr_x4"]),
    st.sampled_from(LR_ENDINGS),
)
def test_any_endings_are_matched(stems, hr_ending, lr_ending):
    expected = {f"{stem}{hr_ending}.png": f"{stem}{lr_ending}.bmp" for stem in sorted(stems)}
    assert match_names(expected, sorted(expected.values(), reverse=True)) == expected


@pytest.mark.parametrize("missing", STEMS)
@pytest.mark.parametrize("hr_ending", ["", "_HR"])
def test_a_missing_file_is_never_replaced_by_a_similar_name(missing, hr_ending):
    with pytest.raises(CdsrError, match=f"{missing}{hr_ending}.png needs one image of its name, and has none"):
        match_names(
            [f"{stem}{hr_ending}.png" for stem in STEMS], [f"{stem}x4.png" for stem in STEMS if stem != missing]
        )


def test_extra_files_and_common_prefixes_are_ignored():
    assert match_names(["cat.png"], [f"{stem}_LR.png" for stem in STEMS]) == {"cat.png": "cat_LR.png"}
    expected = {"hr_001.png": "X4/lr_001.png", "hr_002.png": "X4/lr_002.png"}
    assert match_names(expected, expected.values()) == expected


DEGRADATIONS = {
    "bicubic": lambda hr, scale: Degradation.of(scale)(hr),
    "anisotropic": lambda hr, scale: Degradation.of(scale, 4, 0.2, 40)(hr),
    "blur, noise and JPEG": lambda hr, scale: Degradation.of(scale, scale, noise=25, quality=30)(hr),
    "nearest": lambda hr, scale: hr[..., ::scale, ::scale],
    "aliased": lambda hr, scale: F.interpolate(hr, scale_factor=1 / scale, mode="bilinear"),
    "darker": lambda hr, scale: 0.3 * Degradation.of(scale)(hr) ** 1.5,
}


@pytest.mark.parametrize("degrade", DEGRADATIONS.values(), ids=DEGRADATIONS)
def test_true_pairs_pass(degrade):
    stripes = (torch.arange(144) / 4).sin().expand(1, 3, 144, 144) / 3 + 0.5
    images = [
        *(load_sample(name, 144) for name in ("cat", "coins", "text")),
        stripes,
        stripes * stripes.mT,
        0 * stripes,
    ]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        assert not any(describe_mismatch(degrade(hr, scale), hr) for hr in images for scale in (2, 3, 4))


@pytest.mark.parametrize("name", ["cat", "coins", "text"])
@pytest.mark.parametrize("scale", [2, 4])
def test_each_fault_is_described(name, scale):
    image, degradation = load_sample(name, 168), Degradation.of(scale, 1, noise=5, quality=70)
    hr = image[..., :144, :144]
    faults = {
        "flipped left to right": hr.flip(3),
        "flipped upside down": hr.flip(2),
        "transposed": hr.mT,
        "LR pixels left": image[..., :144, scale : 144 + scale],
        "LR pixels up": image[..., 24:, :144],
        "a different image": load_sample("coffee", 144),
    }
    for expected, source in faults.items():
        assert expected in describe_mismatch(degradation(source.contiguous(), torch.Generator().manual_seed(0)), hr)


def test_only_the_faulty_pairs_are_named(shared):
    flipped, shifted = find_mismatches(find_pairs(shared / "cases/pairs/LR", shared / "cases/pairs/HR"))
    assert "flipped.png: it is flipped" in flipped and "shifted.png: it is shifted by 1.5 LR pixels left" in shifted
