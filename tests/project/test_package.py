"""The package's metadata agrees with its code, and importing it has no process-wide effect."""

import ast
import configparser
import json
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import cdsr
from cdsr.cli.main import main

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]

# The libraries are imported first, so that only cdsr's own effects are compared.
COMPARE_SETTINGS = """
import importlib, json, logging, os, pkgutil, signal, sys, warnings
for statement in sys.argv[1:]:
    exec(statement, {})
import matplotlib, numpy, PIL.Image, pyvips, torch

def get_settings():
    loggers = [logging.root, *(x for x in logging.root.manager.loggerDict.values() if isinstance(x, logging.Logger))]
    settings = {
        "logging": [(x.name, x.level, x.handlers, x.filters) for x in loggers if x.level or x.handlers or x.filters],
        "logging.disable": logging.root.manager.disable,
        "libvips": [pyvips.cache_get_max(), pyvips.cache_get_max_mem(), pyvips.concurrency_get()],
        "environment": sorted(os.environ.items()),
        "signals": [signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)],
        "warnings": warnings.filters,
        "matplotlib": sorted(dict.items(matplotlib.rcParams)),
        "numpy": [numpy.geterr(), numpy.get_printoptions()],
        "pillow": PIL.Image.MAX_IMAGE_PIXELS,
        "torch": [torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()],
        "cudnn": [torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32],
        "random state": torch.get_rng_state().tolist(),
    }
    return {name: repr(value) for name, value in settings.items()}

symbols = []  # malloc has no getter for its options, so record each lookup of a C function
sys.addaudithook(lambda event, arguments: event == "ctypes.dlsym" and symbols.append(arguments[1]))
before = get_settings()
import cdsr
for module in pkgutil.walk_packages(cdsr.__path__, "cdsr."):
    if module.name != "cdsr.__main__":
        importlib.import_module(module.name)
changed = [name for name, value in get_settings().items() if value != before[name]]
print(json.dumps(changed + [name for name in symbols if name == "mallopt"]))
"""


def list_third_party_imports(module_level_only):
    """Pairs of a top-level package and an import statement in cdsr that names it."""
    imports = set()
    for path in (ROOT / "cdsr").rglob("*.py"):
        tree = ast.parse(path.read_text("utf-8"))
        for node in tree.body if module_level_only else ast.walk(tree):
            if isinstance(node, ast.Import):
                imports |= {(alias.name.partition(".")[0], f"import {alias.name}") for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imports.add((node.module.partition(".")[0], ast.unparse(node)))
    return sorted(pair for pair in imports if pair[0] not in {"cdsr", *sys.stdlib_module_names})


def read_settings():
    parser = configparser.ConfigParser()
    parser.read(ROOT / "settings.ini")
    return parser["DEFAULT"]


@pytest.mark.parametrize("module_level_only", [True, False])
def test_every_third_party_import_is_declared(module_level_only):
    """A library of an extra may be imported only inside a function, and one of `dev` not at all."""
    requirements = list(PROJECT["dependencies"])
    if not module_level_only:
        extras = PROJECT["optional-dependencies"]
        requirements += [line for extra in extras.keys() - {"dev", "docs"} for line in extras[extra]]
    declared = {canonicalize_name(Requirement(line).name) for line in requirements}
    distributions = packages_distributions()
    packages = {package for package, _ in list_third_party_imports(module_level_only)}
    assert "torch" in packages
    assert not {
        name for name in packages if declared.isdisjoint(map(canonicalize_name, distributions.get(name, [name])))
    }


def test_importing_every_module_changes_no_process_wide_setting():
    statements = [statement for _, statement in list_third_party_imports(module_level_only=True)]
    command = [sys.executable, "-c", COMPARE_SETTINGS, *statements]
    assert json.loads(subprocess.check_output(command, cwd=ROOT, text=True)) == []


def test_the_version_is_that_of_settings_ini(capsys):
    expected = read_settings()["version"]
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"cdsr {expected}\n" and cdsr.__version__ == expected


def test_every_file_requires_the_same_python():
    expected = (ROOT / ".python-version").read_text().strip()
    assert PROJECT["requires-python"] == f">={expected}"
    assert read_settings()["min_python"] == expected
    assert f"  - python={expected}" in (ROOT / "environment.yml").read_text().splitlines()
