"""The tour and the page of symbols stay true to the lessons and the code, and `cdsr tutorials` copies them."""

import inspect
import pkgutil
import re
from pathlib import Path

import nbformat
import pytest

from cdsr.cli.main import main
from cdsr.cli.tutorials import list_course_notebooks

NBS = Path(__file__).resolve().parents[2] / "nbs"
LESSONS = sorted(f"lessons/{path.name}" for path in (NBS / "lessons").glob("*.ipynb"))
GUIDES = sorted(f"guides/{path.name}" for path in NBS.glob("guides/*.ipynb"))


def read_markdown(path):
    return "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")


def test_the_tour_maps_every_lesson_in_order_with_its_time():
    assert (
        re.findall(r"\]\((lessons/\S+)\) \|.*\| \d+ \|$", read_markdown(NBS / "index.ipynb"), re.MULTILINE) == LESSONS
    )


@pytest.mark.parametrize("page", ["index.ipynb", "symbols.ipynb"])
def test_link_labels_match_the_numbers_of_their_lessons(page):
    links = re.findall(r"\[(\w+)[^\]]*\]\(lessons/0?(\w+?)_", read_markdown(NBS / page))
    assert links and all(label == target for label, target in links)


@pytest.mark.parametrize("index", range(len(LESSONS)), ids=LESSONS)
def test_a_lesson_has_prerequisites_references_and_a_link_to_the_next(index):
    markdown = read_markdown(NBS / LESSONS[index])
    opening = markdown.partition("\n## ")[0]
    assert re.search("Prerequisites|You need", opening) and re.search("you can:|You will be able to", opening)
    assert re.findall(r"^## (.*)", markdown, re.MULTILINE)[-1] == "References"
    next_links = re.findall(r"^Next: \[[^\]]*\]\((\S+)\)", markdown, re.MULTILINE)
    assert [f"lessons/{link}" for link in next_links] == LESSONS[index + 1 : index + 2]


def test_every_code_name_on_the_page_of_symbols_exists():
    names = re.findall(r"`(\w+(?:\.\w+)+)`(?:: ((?:`\w+`(?:, )?)+))?", read_markdown(NBS / "symbols.ipynb"))
    assert len(names) > 50
    for name, members in names:
        words = re.findall(r"\w+", inspect.getsource(pkgutil.resolve_name(f"cdsr.{name}")))
        assert set(re.findall(r"\w+", members)) <= set(words), name


def test_the_page_of_symbols_has_every_equation_of_both_papers():
    numbers = re.findall(r"^\| (\d+)(?: ★)? \|", read_markdown(NBS / "symbols.ipynb"), re.MULTILINE)
    assert list(map(int, numbers)) == [*range(1, 5), *range(1, 14)]


def test_tutorials_writes_a_course_without_broken_links(tmp_path):
    assert main(["tutorials", str(tmp_path / "new" / "course")]) == 0
    directory = tmp_path / "new" / "course"
    written = sorted(path for path in directory.rglob("*") if path.is_file())
    expected = [*GUIDES, "index.ipynb", *LESSONS, "symbols.ipynb"]
    assert [path.relative_to(directory).as_posix() for path in written] == expected
    for path in written:
        for link in re.findall(r"\]\(([\w./-]+\.\w+)(?:#[^)]*)?\)", read_markdown(path)):
            assert (path.parent / link).is_file(), f"{path.name} links to {link}"


def test_tutorials_keeps_edited_notebooks_and_restores_missing_ones(tmp_path, capsys):
    main(["tutorials", str(tmp_path)])
    (tmp_path / "index.ipynb").write_text("my notes")
    (tmp_path / LESSONS[0]).unlink()
    capsys.readouterr()
    assert main(["tutorials", str(tmp_path)]) == 0
    assert (tmp_path / "index.ipynb").read_text() == "my notes"
    assert (tmp_path / LESSONS[0]).read_bytes() == list_course_notebooks()[Path(LESSONS[0])].read_bytes()
    out = capsys.readouterr().out
    assert out.count("Kept") == 1 and f"Kept your {tmp_path / 'index.ipynb'}" in out and "Wrote 1 notebook." in out


def test_tutorials_into_a_file_fails_with_a_one_line_error(tmp_path, capsys):
    (tmp_path / "file").write_text("mine")
    assert main(["tutorials", str(tmp_path / "file")]) == 1
    assert re.fullmatch(r"cdsr: cannot write .*\n", capsys.readouterr().err)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
