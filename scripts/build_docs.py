"""Build the documentation site and check its links: `python -m scripts.build_docs [OUTPUT_DIRECTORY]`.

The pages are written to be read on a Git host and in JupyterLab. They are copied to a temporary directory with the same
layout, adapted for Sphinx there, and joined by the generated reference. No notebook is executed.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
from sphinx.cmd.build import build_main

from scripts.reference_pages import generate_reference_pages

ROOT = Path(__file__).resolve().parents[1]

# The sections of the sidebar. A wildcard skips the pages that are listed by name.
SECTIONS = {
    "Start": ["nbs/index.ipynb", "nbs/symbols.ipynb"],
    "Lessons": ["nbs/lessons/*.ipynb"],
    "Guides": ["nbs/guides/*.ipynb"],
    "Manual": ["docs/upscaling.md", "docs/*.md"],
    "Experiments": ["nbs/experiments/*.ipynb"],
    "Project": ["CHANGELOG.md", "docs/contributing.md"],
}
_CODE_OR_LINK = re.compile(r"(?s:```.*?```)|`[^`\n]*`|(?P<text>!?\[[^\[\]]*\])\((?P<target>(?!\w+:)[^\s()]+)\)")


def list_pages(root: Path) -> dict[str, list[Path]]:
    """The source files of each section, relative to `root`."""
    named = {root / pattern for patterns in SECTIONS.values() for pattern in patterns}

    def expand_pattern(pattern: str) -> list[Path]:
        paths = sorted(set(root.glob(pattern)) - named) if "*" in pattern else [root / pattern]
        return [path.relative_to(root) for path in paths if not path.name.startswith(".")]

    return {
        caption: [path for each in patterns for path in expand_pattern(each)] for caption, patterns in SECTIONS.items()
    }


def adapt_links(markdown: str, page: Path, pages: list[Path], root: Path, source_directory: Path) -> str:
    """Rewrite the relative links of `page` for Sphinx, and copy the other files that they name."""

    def adapt_link(match: re.Match[str]) -> str:
        if not match["target"]:
            return match[0]
        name, separator, anchor = match["target"].partition("#")
        target = Path(os.path.normpath(page.parent / unquote(name))) if name else page
        if (root / target).is_dir():
            target = next((path for path in pages if path.parent == target), target)
            if target not in pages:
                return match["text"][1:-1]
        if target == Path("README.md"):
            target = Path("index.md")
        elif target.is_relative_to("nbs/toolbox") and (root / target).is_file():  # the reference describes its module
            target, separator, anchor = Path("reference", f"cdsr.{Path(target.parts[2]).stem}.md"), "", ""
        elif target not in pages and (root / target).is_file() and ".." not in target.parts:
            copy = Path("files", target)  # Sphinx serves it as an image or a download
            (source_directory / copy).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / target, source_directory / copy)
            target, separator, anchor = copy, "", ""
        # JupyterLab's anchors keep a heading's case and punctuation, and MyST's do not.
        anchor = re.sub(r"[^\w-]", "", unquote(anchor).lower())
        return f"{match['text']}({Path(os.path.relpath(target, page.parent)).as_posix()}{separator}{anchor})"

    return _CODE_OR_LINK.sub(adapt_link, markdown)


def adapt_code_cell(cell: nbformat.NotebookNode) -> None:
    """Remove nbdev's directives and live widgets, and keep each widget's static image and note."""
    if re.match(r"#\| *export", cell.source):
        cell.metadata["tags"] = ["exported"]
    cell.source = re.sub(r"(?m)^#\|.*\n?", "", cell.source)
    cell.outputs = [
        each for each in cell.outputs if "application/vnd.jupyter.widget-view+json" not in each.get("data", {})
    ]
    for output in cell.outputs:
        if "cdsr-still" in (html := output.get("data", {}).get("text/html", "")):
            output.data["text/html"] = html.partition("</style>")[2].replace("the cell", "this cell in JupyterLab")


def stage_sources(root: Path, source_directory: Path) -> None:
    """Write every page of the site into `source_directory`. README.md becomes the front page."""
    sections = list_pages(root)
    pages = [page for section in sections.values() for page in section]
    for page in pages:
        (source_directory / page).parent.mkdir(parents=True, exist_ok=True)
        text = (root / page).read_text("utf-8")
        if page.suffix == ".ipynb":
            notebook = nbformat.reads(text, 4)
            notebook.metadata["language_info"] = {"name": "python", "pygments_lexer": "ipython3"}
            for cell in notebook.cells:
                if cell.cell_type == "code":
                    adapt_code_cell(cell)
                else:
                    cell.source = adapt_links(cell.source, page, pages, root, source_directory)
            notebook.cells = [cell for cell in notebook.cells if cell.source.strip()]
            if number := re.match(r"0*(\d+)_", page.name):  # the text refers to lessons by number
                notebook.cells[0].source = re.sub(r"^# (?!\d)", f"# {number[1]}. ", notebook.cells[0].source)
            text = nbformat.writes(notebook)
        else:
            text = adapt_links(text, page, pages, root, source_directory)
        (source_directory / page).write_text(text, "utf-8")

    (source_directory / "reference").mkdir()
    for name, text in generate_reference_pages().items():
        (source_directory / "reference" / name).write_text(text + "\n", "utf-8")
        sections.setdefault("Reference", []).append(Path("reference", name))

    text = adapt_links((root / "README.md").read_text("utf-8"), Path("README.md"), pages, root, source_directory)
    for caption, section in sections.items():
        entries = "\n".join(page.with_suffix("").as_posix() for page in section)
        text += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"
    (source_directory / "index.md").write_text(text, "utf-8")


class _LinkCollector(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.ids: set[str] = {"", "top"}
        self.links: list[tuple[str, str]] = []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.ids |= {value for name, value in attrs if name == "id" and value}
        self.links += [(tag, value) for name, value in attrs if name in ("href", "src") and value]


def find_broken_links(site_directory: Path) -> list[str]:
    """One message for each link to a missing file or anchor, and each resource loaded from the network."""
    documents = {path.resolve(): _LinkCollector(path) for path in sorted(site_directory.rglob("*.html"))}
    messages = []
    for path, document in documents.items():
        for tag, link in dict.fromkeys(document.links):
            url = urlsplit(link)
            if url.scheme or url.netloc:
                if tag != "a" and url.scheme != "data":
                    messages.append(f"{path}: <{tag}> loads {link} from the network")
                continue
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            if not target.is_file() or (target in documents and unquote(url.fragment) not in documents[target].ids):
                messages.append(f"{path}: broken link {link}")
    return messages


def main() -> int:
    """Build the site, and return 1 after any warning or broken link."""
    parser = argparse.ArgumentParser(description="Build the documentation site and check its links.")
    parser.add_argument("output_directory", nargs="?", type=Path, default=ROOT / "docs" / "_build")
    output_directory = parser.parse_args().output_directory.resolve()
    with tempfile.TemporaryDirectory() as temporary_directory:
        source_directory, site_directory = Path(temporary_directory, "source"), Path(temporary_directory, "site")
        source_directory.mkdir()
        stage_sources(ROOT, source_directory)
        options = ["--quiet", "--fail-on-warning", "--conf-dir", str(ROOT / "docs")]
        options += ["--doctree-dir", str(Path(temporary_directory, "doctrees"))]
        status = build_main([*options, str(source_directory), str(site_directory)])
        messages = find_broken_links(site_directory)
        if site_directory.is_dir():
            shutil.copytree(site_directory, output_directory, dirs_exist_ok=True)
    for message in messages:
        print(message.removeprefix(f"{site_directory}{os.sep}"), file=sys.stderr)
    if status or messages:
        return 1
    print(f"Open {output_directory / 'index.html'}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
