"""Jupyter notebooks: prose, code, and the output that is text."""

import json
import re
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline

from xlnet_retrieval.corpus.decoding import decoded
from xlnet_retrieval.corpus.formats.builder import Content, TextBuilder
from xlnet_retrieval.corpus.formats.data_uris import without_payloads
from xlnet_retrieval.corpus.formats.web.writer import write_html
from xlnet_retrieval.corpus.places import Place, input_error
from xlnet_retrieval.corpus.source import Source

_COLOUR = re.compile(r"\x1b\[[0-9;]*+[A-Za-z]")
_OBJECT = re.compile(r"\[?<[^\n]*>\]?")  # such as <Figure size 640x480>
_FORMULA = re.compile(
    r"(\$\$?)(?:[^$\\]|\\.){1,5000}+\1|\\begin(\{[a-z]+\*?\}).{1,5000}?\\end\2", re.DOTALL
)
_REMEDY = "Open it in Jupyter and save it again"


def _formula(state: StateInline, silent: bool) -> bool:
    """Keep a formula as written, so that the stars in `$a*b*c$` are not emphasis."""
    if found := _FORMULA.match(state.src, state.pos, state.posMax):
        state.pending += "" if silent else found[0]
        state.pos = found.end()
    return bool(found)


_MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])
_MARKDOWN.inline.ruler.before("escape", "formula", _formula)


def read_notebook(source: Source, data: bytes) -> Content:
    text, builder = decoded(data, source.path, source.encoding), TextBuilder()
    try:
        notebook = json.loads(text)
        for sheet in notebook.get("worksheets") or [notebook]:  # version 3 has worksheets
            for cell in sheet["cells"]:
                _write_cell(builder, cell, source)
        title = _joined(notebook.get("metadata", {}).get("title", ""))
    except json.JSONDecodeError as error:
        cause = f"the notebook's JSON is broken. {_REMEDY}"
        raise input_error(Place(source.path, error.lineno), cause) from None
    except (AttributeError, KeyError, TypeError, RecursionError):
        raise input_error(source.path, f"this is not a Jupyter notebook. {_REMEDY}") from None
    headings = (section.heading for section in builder.content().sections if section.level == 1)
    return builder.content(title or next(headings, ""))


def _write_cell(builder: TextBuilder, cell: dict[str, Any], source: Source) -> None:
    text = _joined(cell.get("source") or cell.get("input") or "")
    if cell["cell_type"] == "markdown":
        write_html(builder, _MARKDOWN.render(text), source.path, source.hidden)
    elif cell["cell_type"] == "heading":
        builder.heading(text, max(cell.get("level", 1), 1))
    else:
        builder.code(text)
    for output in cell.get("outputs") or ():
        _write_output(builder, output, source)


def _write_output(builder: TextBuilder, output: dict[str, Any], source: Source) -> None:
    forms = output.get("data") or {}
    plain = _joined(output.get("text") or forms.get("text/plain") or "")
    if "text/markdown" in forms:
        write_html(
            builder, _MARKDOWN.render(_joined(forms["text/markdown"])), source.path, source.hidden
        )
    elif "text/html" in forms:
        write_html(builder, _joined(forms["text/html"]), source.path, source.hidden)
    elif "text/latex" in forms:
        builder.paragraph(_joined(forms["text/latex"]))
    elif "application/json" in forms:
        builder.code(without_payloads(json.dumps(forms["application/json"], ensure_ascii=False)))
    elif "ename" in output:
        builder.code(_COLOUR.sub("", f"{output['ename']}: {output.get('evalue', '')}"))
    elif not (forms and _OBJECT.fullmatch(plain)):
        # A progress bar draws its line again and again.
        lines = (line.rstrip("\r").rpartition("\r")[2] for line in plain.split("\n"))
        builder.code(_COLOUR.sub("", "\n".join(lines)))


def _joined(lines: str | list[str]) -> str:
    return without_payloads(lines if isinstance(lines, str) else "".join(lines))
