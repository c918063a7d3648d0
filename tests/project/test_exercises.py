"""Every lesson has two or three exercises, and each collapsed solution passes the checks of its stub."""

import ast
import re
from pathlib import Path

import nbformat
import pytest
import torch
from IPython.core.inputtransformer2 import TransformerManager

NBS = Path(__file__).resolve().parents[2] / "nbs"
LESSONS = sorted((NBS / "lessons").glob("*.ipynb"))
SOLUTION = re.compile(r"<details>\s*<summary>Solution</summary>.*?```python\n(.*?)```.*</details>", re.DOTALL)


def parse_cell(source):
    return ast.parse(TransformerManager().transform_cell(source)).body


def run_statements(statements, namespace):
    exec(compile(ast.Module(statements, []), "<exercise>", "exec"), namespace)
    return namespace


def get_bound_names(statement):
    """The names that a top-level definition or assignment binds."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return {n.id for n in ast.walk(statement) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return set()


def substitute_solution(cell, solution):
    """The cell's statements, with the solution replacing those that it redefines."""
    names = set().union(*map(get_bound_names, solution))
    stubs = [statement for statement in cell if get_bound_names(statement) & names]
    assert stubs, "the solution defines none of the stub's names"
    return [new for old in cell for new in (solution if old in stubs else [old])]


def build_namespace(cells):
    """What an exercise may use: the lesson's imports and its exported cells."""
    statements = []
    for cell in cells:
        if cell.cell_type == "code":
            exported = re.search(r"^#\s?\|\s*exporti?\b", cell.source, re.MULTILINE)
            statements += [s for s in parse_cell(cell.source) if exported or isinstance(s, ast.Import | ast.ImportFrom)]
    return run_statements(statements, {"__name__": "__main__"})


def find_exercises(path):
    """The notebook's cells, and the index of each exercise's task among them."""
    cells = nbformat.read(path, 4).cells
    headings = [re.search(r"^### Exercise \d", cell.source, re.MULTILINE) for cell in cells]
    return cells, [i for i, cell in enumerate(cells) if cell.cell_type == "markdown" and headings[i]]


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_lesson_has_two_or_three_exercises(path):
    assert len(find_exercises(path)[1]) in (2, 3)


@pytest.mark.parametrize(
    "path, start",
    [
        pytest.param(path, start, id=f"{path.stem}-{number}")
        for path in [*LESSONS, NBS / "toolbox" / "exercises.ipynb"]
        for number, start in enumerate(find_exercises(path)[1], 1)
    ],
)
def test_solution_passes_the_checks_that_its_stub_does_not(path, start, capsys):
    cells, _ = find_exercises(path)
    _, code, solution_cell = cells[start : start + 3]
    solution = SOLUTION.search(solution_cell.source)
    assert code.cell_type == "code" and solution, "an exercise is a task, a code cell and a collapsed solution"

    def collect_verdicts(statements):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            run_statements(statements, build_namespace(cells))
        return re.findall(r"^(Correct\.|Not (?:tried|right) yet.*)$", capsys.readouterr().out, re.MULTILINE)

    cell = parse_cell(code.source)
    before, after = collect_verdicts(cell), collect_verdicts(substitute_solution(cell, parse_cell(solution[1])))
    assert before and "Correct." not in before
    assert after == ["Correct."] * len(before)
