"""A stopped job resumes, also one that an earlier release started."""

import shutil
from pathlib import Path

import pytest

from cdsr.cli.main import main
from cdsr.files.atomic import TEMPORARY_PREFIX
from cdsr.inference import api
from tests.batch.helpers import make_task, read_files, run_job, run_upscale, write_gray_image

SAVED = Path(__file__).parents[1] / "saved"


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "avif", "bmp"])
def test_a_stopped_job_resumes(suffix, monkeypatch, capsys):
    for name in "abc":
        write_gray_image(f"in/{name}.{suffix}")
    calls, original = [], api.upscale

    def interrupt_second_call(*args, **options):
        calls.append(args)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return original(*args, **options)

    monkeypatch.setattr(api, "upscale", interrupt_second_call)
    assert run_upscale("in -o out") == 130 and set(read_files("out")) == {f"a.{suffix}"}
    Path("out", f"{TEMPORARY_PREFIX}killed.{suffix}").write_text("half")
    assert run_upscale("in -o out") == 0 and len(calls) == 4 and set(read_files("out")) == set(read_files("in"))
    assert "2 written, 1 already done" in capsys.readouterr().out


def test_another_jobs_result_is_not_taken_as_done():
    write_gray_image("a.png")
    assert run_upscale("a.png -o big.png") == 0
    assert run_upscale("a.png -o big.png -s 2") == run_upscale("a.png -o big.png -m wavecd-iso") == 1
    write_gray_image("a.png", 50)
    assert run_upscale("a.png -o big.png") == 1


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "avif"])  # a BMP stores its hash last
def test_a_truncated_result_is_not_taken_as_done(suffix):
    write_gray_image(f"in/a.{suffix}")
    [result] = run_job(make_task())
    result.target.write_bytes(result.target.read_bytes()[:-16])
    assert "not this job's result" in str(run_job(make_task())[0].error)


@pytest.mark.parametrize(
    "directory, arguments",
    [
        ("upscaled", ["upscale", "--model", str(SAVED / "weights-1" / "wavecd.safetensors")]),
        ("degraded", ["degrade", "--scale", "2", "--width", "1.5", "--noise", "4", "--seed", "2"]),
        ("degraded-defaults", ["degrade"]),
    ],
)
def test_a_job_of_an_earlier_release_skips_its_finished_files(directory, arguments, capsys):
    shutil.copytree(SAVED / "batch-1" / directory, "out")
    finished = read_files("out")
    assert main([*arguments, str(SAVED / "batch-1" / "input"), "-o", "out"]) == 0
    assert capsys.readouterr().out == "out: 1 written, 5 already done, 0 failed\n"
    assert finished.items() < read_files("out").items()
