"""The reference pages of the site as MyST Markdown, generated from the package's source."""

import argparse
import ast
import dataclasses
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path

import cdsr
from cdsr.cli import main as cli
from cdsr.training.recipe import Recipe

PACKAGE_DIRECTORY = Path(cdsr.__file__).parent

Definition = ast.FunctionDef | ast.ClassDef


def escape_markdown(text: str) -> str:
    """`text` with Markdown's special characters escaped, except in code spans."""
    return re.sub(r"(`[^`]*`)|([*<$\[\\])", lambda match: match[1] or "\\" + match[2], text)


def format_docstring(node: Definition | ast.Module) -> str:
    """A docstring as Markdown. The entries of an indented section such as `Args:` become a list."""

    def format_section(match: re.Match[str]) -> str:
        body = textwrap.dedent(match[2])
        if match[1] in ("Args", "Attributes", "Raises"):
            body = re.sub(r"(?m)^(\S[^:\n]*):", r"- `\1`:", body)
        return f"**{match[1]}**\n\n{body}"

    docstring = ast.get_docstring(node) or ""
    return re.sub(r"(?m)^(Args|Attributes|Raises|Returns|Yields):\n((?: +.*\n?)+)", format_section, docstring)


def format_signature(function: ast.FunctionDef, is_method: bool) -> str:
    """The parameters and return annotation as in the source, without `self` or `cls`."""
    parameters = ast.unparse(function.args)
    if is_method:
        parameters = re.sub(r"^(self|cls)\b(, )?", "", parameters)
    has_result = function.returns is not None and function.name != "__init__"
    return f"({parameters})" + (f" -> {ast.unparse(function.returns)}" if function.returns and has_result else "")


def format_definition(node: Definition, is_member: bool = False) -> str:
    """A directive of Sphinx's Python domain for a function, or for a class and its public members."""
    body = [format_docstring(node)]
    if isinstance(node, ast.ClassDef):
        kind, signature = "class", ""
        if node.bases:
            body.append("Bases: " + ", ".join(f"`{ast.unparse(base)}`" for base in node.bases))
        for member in node.body:
            if isinstance(member, ast.FunctionDef) and member.name == "__init__":
                signature = format_signature(member, is_method=True)
                body.append(format_docstring(member))
            elif isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
                if not any(ast.unparse(decorator).endswith("setter") for decorator in member.decorator_list):
                    body.append(format_definition(member, is_member=True))
            elif isinstance(member, ast.AnnAssign) and not (name := ast.unparse(member.target)).startswith("_"):
                body.append(f"```{{py:attribute}} {name}\n:type: {ast.unparse(member.annotation)!r}\n```")
    elif any(ast.unparse(decorator).endswith("property") for decorator in node.decorator_list):
        kind, signature = "property", ""
    else:
        kind, signature = "method" if is_member else "function", format_signature(node, is_member)
    fence = "`" * (4 if is_member else 5)
    return f"{fence}{{py:{kind}}} {node.name}{signature}\n\n" + "\n\n".join(body) + f"\n{fence}"


def parse_module(name: str) -> tuple[ast.Module, dict[str, Definition]]:
    """The syntax tree of the module `name`, and its public functions and classes. The last overload wins."""
    path = PACKAGE_DIRECTORY.parent.joinpath(*name.split(".")).with_suffix(".py")
    tree = ast.parse(path.read_text("utf-8"))
    return tree, {node.name: node for node in tree.body if isinstance(node, Definition) and node.name[0] != "_"}


def format_module(name: str) -> str:
    """A section with the module's docstring and public definitions."""
    tree, definitions = parse_module(name)
    parts = [f"## `{name}`", f"```{{py:module}} {name}\n```", format_docstring(tree)]
    return "\n\n".join(parts + [format_definition(node) for node in definitions.values()])


def format_top_level() -> str:
    """The page of the names in `cdsr.__all__`."""
    parts = ["# `cdsr`", "```{py:module} cdsr\n```", "The names that `import cdsr` provides."]
    for name in cdsr.__all__:
        definition = getattr(cdsr, name)
        parts.append(format_definition(parse_module(definition.__module__)[1][definition.__name__]))
    return "\n\n".join(parts)


def format_recipe() -> str:
    """The page of `Recipe`'s fields."""
    parts = ["# Recipe fields", "The fields of {py:class}`cdsr.training.recipe.Recipe`, with the class's defaults."]
    for field in dataclasses.fields(Recipe):
        facts = ["Type `" + re.sub(r"(\w+\.)+", "", inspect.formatannotation(field.type)) + "`"]
        if field.default is not dataclasses.MISSING:
            facts.append(f"default `{field.default!r}`")
        if choices := field.metadata.get("choices"):
            facts.append("one of " + ", ".join(f"`{choice!r}`" for choice in choices))
        elif field.type in (int, float) and "range" in field.metadata:
            minimum, maximum = field.metadata["range"]
            facts.append(f"at least {minimum:g}" if maximum == float("inf") else f"from {minimum:g} to {maximum:g}")
        description = escape_markdown(field.metadata.get("about", ""))
        parts.append(f"`{field.name}`\n: " + "\n\n  ".join(filter(None, [description, "; ".join(facts) + "."])))
    return "\n\n".join(parts)


def format_commands() -> str:
    """The page of every command's options, and the exit codes."""
    parts = ["# Commands", "`cdsr --version` prints the version, and `cdsr COMMAND --help` what follows."]
    for name in cli.COMMANDS:
        module, parser = import_module(f"cdsr.cli.{name}"), argparse.ArgumentParser(f"cdsr {name}", add_help=False)
        module.add_arguments(parser)
        formatter = argparse.HelpFormatter(parser.prog)
        usage = re.sub(r"\x1b\[[\d;]*m", "", parser.format_usage())  # colored on a terminal
        parts += [f"## `cdsr {name}`", module.__doc__ or "", f"```text\n{usage}```"]
        for action in parser._actions:
            if action.help != argparse.SUPPRESS:
                invocation = re.sub(r"\x1b\[[\d;]*m", "", formatter._format_action_invocation(action))
                description = re.sub(r"\x1b\[[\d;]*m", "", formatter._expand_help(action)) if action.help else ""
                parts.append(f"`{invocation}`\n: {escape_markdown(description)}")
    rows = [f"| {code} | {escape_markdown(meaning)} |" for code, meaning in cli.EXIT_CODES.items()]
    return "\n\n".join([*parts, "## Exit codes", "\n".join(["| Code | Meaning |", "|---|---|", *rows])])


def generate_reference_pages() -> dict[str, str]:
    """Each page's Markdown by its file name, in reading order."""
    pages = {"cdsr.md": format_top_level(), "commands.md": format_commands(), "recipe.md": format_recipe()}
    for path in sorted(PACKAGE_DIRECTORY.glob("[!_]*")):
        name = f"cdsr.{path.stem}"
        if path.suffix == ".py":
            pages[f"{name}.md"] = format_module(name).removeprefix("#")
        elif modules := sorted(path.glob("[!_]*.py")):
            sections = [format_module(f"{name}.{module.stem}") for module in modules]
            docstring = format_docstring(parse_module(f"{name}.__init__")[0])
            pages[f"{name}.md"] = "\n\n".join([f"# `{name}`", docstring, *sections])
    return pages
