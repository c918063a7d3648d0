"""Saving a model's outputs, and scoring a directory of outputs as a model."""

import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import cdsr
from cdsr.errors import CdsrError
from cdsr.files.samples import get_sample_path


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def test_saved_outputs_score_the_same(hr_directory, tmp_path):
    tifffile.imwrite(hr_directory / "float.tif", np.random.default_rng(0).random((32, 32), np.float32))
    for _ in range(2):  # its own files are replaced
        report = cdsr.evaluate({"../a/b": "wavecd"}, hr_directory, save_images=tmp_path / "out")
    assert list_files(tmp_path / "out") == ["a_b/camera.png", "a_b/cat.png", "a_b/coffee.png", "a_b/float.tif"]
    (result,) = cdsr.evaluate(tmp_path / "out" / "a_b", hr_directory).results
    assert result.metrics == pytest.approx(report.results[0].metrics, abs=1e-5)


def test_each_set_and_condition_has_a_subdirectory(hr_directory, tmp_path):
    options = {"data": [hr_directory / "cat.png", hr_directory / "coffee.png"], "width": [0, 1.2], "scale": 2}
    expected = cdsr.evaluate("bicubic", **options, save_images=tmp_path / "out").results
    assert list_files(tmp_path / "out")[:2] == [f"bicubic/cat.png/x2_blur_{width}/cat.png" for width in (0, 1.2)]
    actual = cdsr.evaluate(tmp_path / "out" / "bicubic", **options).results
    assert [result.psnr for result in actual] == pytest.approx([result.psnr for result in expected])
    with pytest.raises(CdsrError, match="needs its ready outputs in .*x2_blur_2"):
        cdsr.evaluate(tmp_path / "out" / "bicubic", **options | {"width": [0, 2]})


def test_no_other_file_is_replaced(hr_directory, tmp_path):
    shutil.copytree(hr_directory, tmp_path / "out" / "bicubic")
    with pytest.raises(CdsrError, match="camera.png exists and was not written by cdsr evaluate"):
        cdsr.evaluate("bicubic", hr_directory, save_images=tmp_path / "out")
    with pytest.raises(CdsrError, match="inside the input"):
        cdsr.evaluate({"images": "bicubic"}, hr_directory, save_images=tmp_path)


def test_another_programs_outputs_are_matched_and_checked(tmp_path):
    (hr_directory := tmp_path / "HR").mkdir()
    (directory := tmp_path / "theirs").mkdir()
    image = Image.open(get_sample_path("cat")).crop((100, 50, 230, 179))
    image.save(hr_directory / "cat.png")
    image.reduce(2).resize(image.size).save(path := directory / "catx4_SwinIR.png")
    assert 25 < cdsr.evaluate(directory, hr_directory).results[0].psnr < 50
    Image.fromarray(np.array(image)[::-1]).save(path)
    with pytest.raises(CdsrError, match="catx4_SwinIR.png does not match .* flipped upside down"):
        cdsr.evaluate(directory, hr_directory)
    image.reduce(2).save(path)
    with pytest.raises(CdsrError, match="is 65×65, not the 128×128 of cat.png"):
        cdsr.evaluate(directory, hr_directory)
