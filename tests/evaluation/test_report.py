"""Custom metrics, and the report as Markdown, LaTeX, HTML and a data frame."""

import csv
import io
import json
import pickle
import re
from functools import partial
from xml.etree import ElementTree

import pytest
import torch.nn.functional as F
from markdown_it import MarkdownIt

import cdsr
from cdsr.evaluation.markup import escape_latex
from cdsr.evaluation.metrics import Metric

nearest = partial(F.interpolate, scale_factor=4)
SPECIAL_NAME = r"[a_b]|*c* <i>&amp; 50% #1 $x$ {~^} \input `d` --"


@pytest.fixture
def report(hr_directory):
    """Bicubic is the best measured row by every metric, and published rows have a higher PSNR than it."""
    metrics = ["psnr", Metric("l1", F.l1_loss, higher_is_better=False), F.mse_loss]
    directory = hr_directory.rename(hr_directory.with_name("Set5"))
    return cdsr.evaluate({SPECIAL_NAME: nearest, "bicubic": "bicubic"}, directory, metrics=metrics)


def parse_html_rows(text):
    """The text of each cell, and whether it is bold."""
    table = ElementTree.fromstring(re.search("<table>.*</table>", text, re.DOTALL)[0])
    return [[("".join(cell.itertext()), len(cell) > 0) for cell in row] for row in table.find("tbody")]


def test_markdown_and_html_show_the_same_table(report):
    rows = parse_html_rows(report._repr_html_())
    assert rows == parse_html_rows(MarkdownIt().enable("table").render(report.to_markdown()))
    first, second, *published = rows
    assert first[0] == (SPECIAL_NAME, False) and not any(bold for _, bold in first)
    result = report.results[1]
    assert second[1:] == [(f"{result.psnr:.2f}", True), (f"{result.l1:.4f}", True), (f"{result.mse_loss:.4f}", False)]
    assert published and all(row[0][0].endswith("(published)") and not row[1][1] for row in published)


def test_latex_is_escaped_and_rectangular(report):
    text = report.to_latex()
    rows = [line for line in text.splitlines() if line.endswith(r"\\") and "multicolumn" not in line]
    assert r"\begin{tabular}{lrrr}" in text and {len(re.findall(r"(?<!\\)&", row)) for row in rows} == {3}
    assert text.isascii() and text.count(r"\midrule") == 2 and r"DASR (published) & 31.99 & -- & -- \\" in rows
    assert [row.count(r"\textbf") for row in rows[1:3]] == [0, 2]
    assert escape_latex("[a_b]\n50% $\\x --") == r"{[}a\_b{]} 50\% \$\textbackslash{}x -{}-"


def test_custom_metrics_are_in_every_format(report):
    expected = [result.l1 for result in report.results]
    frame = report.to_dataframe()
    assert list(frame[~frame.published].l1) == expected and frame.published.sum() == len(report.published)
    assert list(report.to_dataframe(per_image=True).groupby("model", sort=False).l1.mean()) == pytest.approx(expected)
    assert [result["l1"] for result in json.loads(report.json())["results"]] == expected
    assert [float(row["l1"]) for row in csv.DictReader(io.StringIO(report.csv())) if row["row"] == "mean"] == expected
    assert report.comparisons[0].l1.mean == pytest.approx(expected[1] - expected[0]) and "\nl1 at" in report.table()
    assert pickle.loads(pickle.dumps(report)) == report


def test_a_metric_may_change_its_arguments(hr_directory):
    metrics = {"zero": lambda sr, hr: sr.zero_().sum() + hr.zero_().sum(), "psnr": "psnr"}
    report = cdsr.evaluate([nearest, "bicubic"], hr_directory, metrics=metrics)
    assert report.results[1].metrics == {"zero": 0, "psnr": cdsr.evaluate("bicubic", hr_directory).results[0].psnr}


def test_each_scale_has_a_table_with_a_column_for_each_blur(hr_directory, run_command):
    arguments = ["bicubic", "--data", hr_directory, "--protocol", "cdformer-table2", "--metrics", "psnr"]
    assert run_command(*arguments, "--latex").out.count(r"\begin{tabular}{lrrrr}") == 3
    assert "| images, ×3 | blur 0 PSNR ↑ | blur 0.8 PSNR ↑ |" in run_command(*arguments, "--markdown").out
