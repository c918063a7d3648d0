"""Installed from a wheel, away from the checkout and without nbdev, the package is complete."""

import os
import subprocess
import sys
from pathlib import Path

from PIL import Image

from cdsr.cli.tutorials import list_course_notebooks
from cdsr.models.pretrained import list_pretrained

ROOT = Path(__file__).resolve().parents[2]
IMPORT_ALL = """
import importlib, pkgutil, cdsr
for module in pkgutil.walk_packages(cdsr.__path__, "cdsr."):
    if module.name != "cdsr.__main__":
        importlib.import_module(module.name)
print(cdsr.__file__)
"""


def test_the_wheel_imports_upscales_and_writes_the_course(tmp_path):
    site, stubs = tmp_path / "site", tmp_path / "stubs"
    stubs.mkdir()
    for name in ("nbdev", "fastcore", "execnb"):
        (stubs / f"{name}.py").write_text(f"raise ModuleNotFoundError('No module named {name}')")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(stubs), str(site)])}

    def run_python(*arguments, cwd=tmp_path):
        process = subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout

    run_python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("cdsr-*.whl")
    run_python("-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", site, wheel)

    package = site / "cdsr"
    assert Path(run_python("-c", IMPORT_ALL).strip()) == package / "__init__.py"
    assert (package / "py.typed").is_file() and (package / "files" / "downloads.tsv").is_file()
    assert list_pretrained() and all((package / "weights" / path.name).is_file() for path in list_pretrained().values())

    Image.new("RGB", (9, 7), "teal").save(tmp_path / "small.png")
    run_python(site / "bin" / "cdsr", "upscale", "small.png", "-o", "large.png")
    with Image.open(tmp_path / "large.png") as large:
        assert large.size == (36, 28)

    run_python(site / "bin" / "cdsr", "tutorials", "course")
    assert any(name.parent.name == "guides" for name in list_course_notebooks())
    assert all(
        (tmp_path / "course" / name).read_bytes() == path.read_bytes() for name, path in list_course_notebooks().items()
    )
