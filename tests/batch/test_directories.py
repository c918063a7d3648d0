"""Which files of a directory are processed, and the names of their results."""

import errno
import os
import threading
from pathlib import Path

import pytest
from PIL import Image

import cdsr
from cdsr.cli.main import main
from cdsr.inference import loading
from tests.batch.helpers import read_files, read_gray_levels, run_upscale, write_gray_image


def test_a_directory_keeps_its_layout_and_loads_the_model_once(monkeypatch, capsys):
    for name, level in {"a.png": 50, "a.jpg": 100, "deep/er/a.PNG": 150}.items():
        write_gray_image(f"in/{name}", level)
    write_gray_image("in/download", 200, format="JPEG")
    for name in "notes.txt", "._a.png", ".DS_Store":
        Path("in", name).write_text("BM is not an image")
    cdsr.save(cdsr.load(), "own.safetensors")
    loads = []
    monkeypatch.setattr(loading, "load", lambda *args: loads.append(args) or cdsr.load(*args))
    assert run_upscale("in -o out --model own.safetensors") == 0 and len(loads) == 1
    assert read_gray_levels() == {"a.png": 50, "a.jpg": 100, "deep/er/a.PNG": 150, "download.png": 200}
    output = capsys.readouterr()
    assert output.out == "skipped 1 file: 1 .txt\nout: 4 written, 0 already done, 0 failed\n"
    assert not output.err


def test_names_do_not_collide():
    for name, level in {"x/a.png": 50, "x/a.jpg": 100, "x/b.jpg": 150, "y/b.jpg": 200}.items():
        write_gray_image(name, level)
    assert run_upscale("x y -o out --format png") == 0
    assert read_gray_levels() == {"a.png": 50, "a.jpg.png": 100, "x/b.jpg.png": 150, "y/b.jpg.png": 200}


def test_a_result_that_its_sources_format_cannot_hold_gets_another():
    Path("in").mkdir()
    Image.new("LA", (4, 4), (9, 77)).save("in/glass.jpg", "PNG")
    assert run_upscale("in -o out") == 0 and Image.open("out/glass.jpg.png").getpixel((5, 5))[1] == 77


def test_bad_files_are_named_and_the_rest_finish(capsys):
    for name in "a.png", "z.png":
        write_gray_image(f"in/{name}")
    Path("in/b.jpg").write_text("<html>")
    Path("in/d.png").symlink_to("nowhere")
    assert run_upscale("in missing.png -o out") == 1 and read_gray_levels() == {"a.png": 100, "z.png": 100}
    causes = [line.split(":")[1] for line in capsys.readouterr().err.splitlines()]
    assert causes == [f" cannot read {name}" for name in ("in/b.jpg", "in/d.png", "missing.png")]


def test_links_are_followed_without_cycles():
    write_gray_image("elsewhere/a.png", 50)
    write_gray_image("in/b.png")
    Path("in/linked").symlink_to("../elsewhere")
    Path("in/loop").symlink_to(".")
    assert run_upscale("in -o out") == 0 and read_gray_levels() == {"linked/a.png": 50, "b.png": 100}


def test_skipped_files_are_counted_by_type_and_read_only_formats_become_png(capsys):
    write_gray_image("in/a.gif", 50)
    write_gray_image("in/b.avif", 150)
    for name in "a.txt", "b.TXT", "c.jxl", "README":
        Path("in", name).write_text("text")
    assert run_upscale("in -o out") == 0 and read_gray_levels() == {"a.png": 50, "b.avif": 150}
    assert capsys.readouterr().out.startswith("skipped 4 files: 2 .txt, 1 without extension, 1 .jxl\n")


def test_results_inside_the_input_directory_are_never_upscaled_again(capsys):
    write_gray_image("in/a.png")
    write_gray_image("in/sub/b.bmp")
    assert run_upscale("in -o in/x4") == run_upscale("in -o in/x4") == run_upscale("in -o in/x2 -s 2") == 0
    assert set(read_files("in")) == {
        f"{parent}{name}" for parent in ("", "x2/", "x4/") for name in ("a.png", "sub/b.bmp")
    }
    assert "skipped 2 files: 2 written by an earlier job" in capsys.readouterr().out
    assert run_upscale("in/x2 -o out -s 2") == 0 and set(read_files("out")) == {"a.png", "sub/b.bmp"}


def test_results_of_a_job_on_another_directory_are_inputs():
    write_gray_image("hr/a.png")
    write_gray_image("hr/sub/a.png")
    assert main(["degrade", "hr", "-o", "data/lr"]) == run_upscale("data -o out") == 0
    assert set(read_files("out")) == {"lr/a.png", "lr/sub/a.png"}


def test_an_unreadable_subdirectory_is_named_and_the_rest_finish(monkeypatch, capsys):
    for name in "a.png", "locked/b.png", "z/c.png":
        write_gray_image(f"in/{name}")

    def scandir(path, original=os.scandir):  # permissions do not apply to root
        if str(path).endswith("locked"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return original(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert run_upscale("in -o out") == 1 and set(read_files("out")) == {"a.png", "z/c.png"}
    assert capsys.readouterr().err == "cdsr: cannot read the directory in/locked: Permission denied\n"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs FIFOs")
def test_a_fifo_is_never_opened(capsys):
    write_gray_image("in/a.png")
    Path("blocked").mkdir()
    for name in "in/pipe.png", "in/pipe", "blocked/a.png":
        os.mkfifo(name)
    statuses = []
    commands = "in -o out", "in/pipe.png -o big.png", "in -o blocked"
    thread = threading.Thread(target=lambda: statuses.extend(map(run_upscale, commands)), daemon=True)
    thread.start()
    thread.join(timeout=120)
    output = capsys.readouterr()
    assert statuses == [0, 1, 1] and "2 special" in output.out and "pipe.png: it is not a regular file" in output.err
