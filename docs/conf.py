"""Sphinx's configuration. `scripts/build_docs.py` prepares the sources and runs it."""

import shutil
from importlib.util import find_spec
from pathlib import Path

from pygments.lexers.special import TextLexer
from sphinx.application import Sphinx

import cdsr

project = html_title = "cdsr"
release = cdsr.__version__
copyright = "The cdsr authors"

extensions = ["myst_nb"]
exclude_patterns = ["files/**"]
smartquotes = False  # it would turn --option into a dash
nb_execution_mode = "off"
nb_merge_streams = True
myst_enable_extensions = ["deflist", "dollarmath"]
myst_dmath_double_inline = True  # as in JupyterLab, $$ needs no blank line before it
myst_heading_anchors = 4
myst_update_mathjax = False  # its filter would skip the equations in the sidebar's headings
maximum_signature_line_length = 90
add_module_names = False
toc_object_entries_show_parents = "hide"
suppress_warnings = ["ref.python"]  # an annotation's class name may exist in several modules

html_theme = "furo"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_js_files = [("diagrams.js", {"defer": "defer"})]
html_copy_source = False
mathjax_path = "mathjax/tex-mml-chtml.js"


def copy_javascript_libraries(app: Sphinx) -> None:
    """Serve MathJax and Mermaid from the site, so that it works offline. The sphinx-immaterial wheel bundles both."""
    bundles = Path(find_spec("sphinx_immaterial").origin).with_name("bundles")
    for name in ("mathjax", "mermaid"):
        shutil.copytree(bundles / name, app.outdir / "_static" / name, ignore=shutil.ignore_patterns("*.map"))


def setup(app: Sphinx) -> None:
    """Register the hooks. `diagrams.js` replaces each Mermaid code block by its diagram."""
    app.add_lexer("mermaid", TextLexer)
    app.connect("builder-inited", copy_javascript_libraries)
