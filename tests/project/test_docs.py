"""The site's generator and link checker. `make docs` runs them on the whole site."""

import argparse
import dataclasses
from importlib import import_module
from pathlib import Path

import pytest

import cdsr
from cdsr.cli.main import COMMANDS, EXIT_CODES
from cdsr.training.recipe import Recipe
from scripts.build_docs import adapt_links, find_broken_links
from scripts.reference_pages import generate_reference_pages


def test_the_reference_has_every_public_name_recipe_field_option_and_exit_code():
    pages = generate_reference_pages()
    assert all(f"}} {name}" in pages["cdsr.md"] for name in cdsr.__all__)
    assert all(f"}} {name}(" in pages["cdsr.widgets.md"] for name in import_module("cdsr.widgets").__all__)
    assert all(f"`{field.name}`\n" in pages["recipe.md"] for field in dataclasses.fields(Recipe))
    assert all(f"| {code} |" in pages["commands.md"] for code in EXIT_CODES)
    for name in COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        import_module(f"cdsr.cli.{name}").add_arguments(parser)
        section = pages["commands.md"].partition(f"## `cdsr {name}`")[2].partition("\n## ")[0]
        actions = [action for action in parser._actions if action.help != argparse.SUPPRESS]
        assert all(option in section for action in actions for option in action.option_strings)


@pytest.mark.parametrize(
    "markdown, expected",
    [
        ("[a](../README.md#install)", "[a](../index.md#install)"),
        ("[a](../nbs/lessons)", "[a](../nbs/lessons/01.ipynb)"),
        ("[a](../nbs/lessons/01.ipynb#Exercise-1:-Haar)", "[a](../nbs/lessons/01.ipynb#exercise-1-haar)"),
        ("[`a`](../LICENSE)", "[`a`](../files/LICENSE)"),
        ("[a](../nbs/toolbox/errors.ipynb)", "[a](../reference/cdsr.errors.md)"),
        ("[a](missing.md)", "[a](missing.md)"),
        ("`layers[0](../LICENSE)`", "`layers[0](../LICENSE)`"),
    ],
)
def test_links_are_adapted_for_sphinx(tmp_path, markdown, expected):
    (tmp_path / "nbs" / "lessons").mkdir(parents=True)
    (tmp_path / "nbs" / "toolbox").mkdir()
    (tmp_path / "nbs" / "toolbox" / "errors.ipynb").touch()
    (tmp_path / "LICENSE").touch()
    pages = [Path("docs/a.md"), Path("nbs/lessons/01.ipynb")]
    assert adapt_links(markdown, pages[0], pages, tmp_path, tmp_path / "source") == expected


def test_missing_files_missing_anchors_and_remote_resources_are_reported(tmp_path):
    (tmp_path / "b.html").write_text('<h1 id="title"></h1>')
    (tmp_path / "a.html").write_text(
        '<a href="b.html#title"></a><a href="#"></a><a href="https://example.org"></a>'
        '<a href="b.html#other"></a><img src="c.png"><script src="https://example.org/a.js"></script>'
    )
    assert [message.partition(": ")[2] for message in find_broken_links(tmp_path)] == [
        "broken link b.html#other",
        "broken link c.png",
        "<script> loads https://example.org/a.js from the network",
    ]
