"""What a job never replaces, also beside a concurrent job."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cdsr
from cdsr.files.atomic import atomic_write
from tests.batch.helpers import make_task, read_files, read_gray_levels, run_job, run_upscale, write_gray_image


def test_an_existing_file_is_replaced_only_when_asked(capsys):
    write_gray_image("a.png", 50)
    write_gray_image("out/a.png", 200)
    assert run_upscale("a.png -o out") == 1 and read_gray_levels() == {"a.png": 200}
    assert "--overwrite" in capsys.readouterr().err
    assert run_upscale("a.png -o out --overwrite") == 0 and read_gray_levels() == {"a.png": 50}


@pytest.mark.parametrize(
    "arguments", ["in/a.png -o in/a.png", "in/a.png -o in", "in -o in", "in -o link", "in -o hard"]
)
def test_an_input_is_never_replaced(arguments, capsys):
    write_gray_image("in/a.png")
    Path("link").symlink_to("in")
    Path("hard").mkdir()
    os.link("in/a.png", "hard/a.png")
    before = read_files()
    assert run_upscale(f"{arguments} --overwrite") == 1 and read_files() == before
    assert "never replaced" in capsys.readouterr().err


def test_a_full_disk_leaves_the_old_file(monkeypatch, capsys):
    write_gray_image("a.png")
    write_gray_image("big.png", 200)
    before = read_files()

    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert run_upscale("a.png -o big.png --overwrite") == 1 and read_files() == before
    assert capsys.readouterr().err == "cdsr: cannot write big.png: No space left on device\n"


@pytest.mark.parametrize("has_hard_links", [True, False])
@pytest.mark.parametrize("is_same_job", [True, False])
def test_a_concurrent_jobs_result_is_not_replaced(has_hard_links, is_same_job, monkeypatch):
    write_gray_image("in/a.png", 50)
    original_fsync = os.fsync

    def run_other_job(descriptor):  # after this job's last check, just before its rename
        monkeypatch.setattr(os, "fsync", original_fsync)
        assert run_job(make_task() if is_same_job else make_task(np.invert, "invert"))[0].written

    def refuse_link(*paths):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "fsync", run_other_job)
    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse_link)
    [result] = run_job(make_task())
    assert not result.written and read_gray_levels() == {"a.png": 50 if is_same_job else 200}
    assert result.error is None if is_same_job else "--overwrite replaces it" in str(result.error)


def test_two_sources_never_share_a_target_even_with_overwrite():
    Path("in").mkdir()
    Image.new("LA", (4, 4), (50, 77)).save("in/a.jpg", "PNG")  # its alpha makes the result a.jpg.png
    write_gray_image("in/a.jpg.png")
    [error] = [result.error for result in run_job(make_task(), overwrite=True) if not result.written]
    assert "already the result for" in str(error)


@pytest.mark.skipif(os.name == "nt", reason="Windows protects an open file itself")
def test_only_abandoned_temporary_files_are_deleted():
    write_gray_image("in/a.png")
    script = "import os, cdsr.files.atomic as a\nwith a.atomic_write('out/b') as path: path.touch(); os._exit(0)"
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": str(Path(cdsr.__file__).parents[1])}
    )
    assert len(read_files("out")) == 1
    with atomic_write("out/in-progress") as temporary_path:
        temporary_path.touch()
        run_job(make_task())
    assert set(read_files("out")) == {"a.png", "in-progress"}
