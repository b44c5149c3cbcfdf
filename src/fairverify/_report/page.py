"""A document as one printable HTML file, with no scripts and no outside requests."""

import re
from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fairverify._errors import printable
from fairverify._report.cells import Bar, Dot
from fairverify._report.charts import Axis
from fairverify._report.document import TONES, Block, Column, Document, Shown, Table

# Only longer words may be broken to make a table fit.
_LONGEST_WORD = 24
# For a reader who is not an engineer, where a headline has no summary of its own.
_GLOSSES = {
    "holds": "the limits are met",
    "violated": "a limit is broken",
    "undecided": "the evidence does not settle it",
}


def page(document: Document, purpose: str | None = None, date: str | None = None) -> str:
    template = _environment().get_template("page.html")
    return template.render(document=document, purpose=purpose, date=date)


def fragment(document: Document) -> str:
    """Give the page's body for a notebook. Its styles apply only within it."""
    template = _environment().get_template("document.html")
    return template.render(document=document, purpose=None, date=None)


@cache
def _environment() -> Environment:
    pages = Environment(
        loader=PackageLoader("fairverify._report"),
        autoescape=True,
        finalize=_spelt_out,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    pages.globals.update(TONES=TONES, GLOSSES=_GLOSSES, sections=_sections)
    pages.globals.update(axis_of=_axis_of, columns_of=_columns_of)
    pages.filters.update(kind=lambda value: type(value).__name__, slug=_slug)
    return pages


def _spelt_out(value: object) -> object:
    """Spell out control and direction characters, which escaping lets through."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _slug(title: str) -> str:
    return re.sub("[^a-z0-9]+", "-", title.lower()).strip("-")


def _sections(document: Document) -> list[tuple[str, Sequence[Block]]]:
    """Gather blocks under their titles. The first has none, and is the first screen."""
    sections: list[tuple[str, list[Block]]] = [("", [])]
    for place in (Shown.PAGE, Shown.APPENDIX):
        for block in document.blocks_in(place):
            title = block.title
            if place is Shown.APPENDIX:
                title = f"Appendix: {title}" if title else sections[-1][0]
            if title and title != sections[-1][0]:
                sections.append((title, []))
            sections[-1][1].append(block)
    return list(sections)


def _columns_of(table: Table) -> list[tuple[Column, str]]:
    """Pair each column that shows anything with the kind of its cells, for the style sheet."""

    def kind(column: Column) -> str:
        words = (word for cell in column.cells for word in cell.text.split())
        is_long = any(len(word) > _LONGEST_WORD for word in (*words, *column.header.split()))
        return column.drawn or ("number" if column.is_number else "long" if is_long else "words")

    return [(column, kind(column)) for column in table.columns if column.has_text or column.drawn]


def _axis_of(table: Table) -> Axis:
    """Lay out the axis of a table's drawings, in percent of a cell's width."""
    values = [0.0]
    for column in table.columns:
        for cell in column.cells:
            if isinstance(drawing := cell.drawing, Dot):
                values += [drawing.low, drawing.high, drawing.limit or 0]
            elif isinstance(drawing, Bar):
                values.append(drawing.reach)
    return Axis.over(values, 0, 100, steps=8)
