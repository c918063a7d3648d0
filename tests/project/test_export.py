"""The package is exactly the export of its notebooks, which are stored with their outputs."""

import ast
import builtins
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cdsr import widgets

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted(path for path in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)


def read_modules(root):
    return {
        path.relative_to(root).as_posix(): path.read_text("utf-8")
        for path in (root / "cdsr").rglob("*.py")
        if path.name != "_modidx.py"
    }


def test_the_package_is_what_nbdev_export_gives(tmp_path):
    for name in ("nbs", "cdsr"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("weights", "__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for path in (tmp_path / "cdsr").rglob("*.py"):
        if path.name not in ("__init__.py", "__main__.py"):
            path.unlink()  # export itself would leave behind a module that has no notebook
    subprocess.run([Path(sys.executable).with_name("nbdev_export")], cwd=tmp_path, check=True)
    stale = sorted({name for name, _ in read_modules(ROOT).items() ^ read_modules(tmp_path).items()})
    assert not stale, "run `make export`, and delete modules whose notebook is gone"


def read_code_cells(path):
    cells = json.loads(path.read_text("utf-8"))["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def find_undefined_names(source):
    """The names that `source` reads and never binds."""
    loaded, bound = set(), set(dir(builtins))
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                loaded.add(name)
            case ast.Name(id=name) | ast.arg(arg=name) | ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                bound.add(name)
            case ast.alias():
                bound.add(node.asname or node.name.partition(".")[0])
    return loaded - bound


def test_a_toolbox_notebook_has_the_path_of_its_module():
    toolbox = ROOT / "nbs" / "toolbox"
    for path in NOTEBOOKS:
        modules = re.findall(r"(?m)^#\| *default_exp +(\S+)", "\n".join(read_code_cells(path)))
        if path.is_relative_to(toolbox):
            assert modules == [".".join(path.relative_to(toolbox).with_suffix("").parts)], path
        elif path.parent.name != "lessons":
            assert not modules, f"{path} is neither a lesson nor in the toolbox, and exports"


def test_a_widget_cell_runs_without_the_cells_above_it():
    assert find_undefined_names("from cdsr import widgets\nwidgets.before_after(image)") == {"image"}
    widget_call = re.compile(rf"\b({'|'.join(widgets.__all__)})\(")
    undefined_names = [
        (path.name, find_undefined_names(source))
        for path in NOTEBOOKS
        if "toolbox" not in path.relative_to(ROOT).parts
        for source in read_code_cells(path)
        if widget_call.search(source)
    ]
    assert len(undefined_names) >= len(widgets.__all__)
    assert not [entry for entry in undefined_names if entry[1]]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_as_run_from_top_to_bottom(path):
    text = path.read_text("utf-8")
    cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert not [output for cell in cells for output in cell["outputs"] if output["output_type"] == "error"]
    assert len(text) < 1_000_000 and not re.search(r"site-packages|/tmp/\w", text)
