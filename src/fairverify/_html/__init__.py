"""Pages to hand in: each is one printable HTML file with no scripts and no outside requests."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fairverify._errors import printable
from fairverify._ir.bound import Bound, fraction_text
from fairverify._ir.describe import cell_text, group_name, group_values
from fairverify._metrics.definitions import METRICS
from fairverify._metrics.results import SMALL_GROUP
from fairverify._populations import MEANINGS
from fairverify._report import summary, text
from fairverify._report.terms import limit_phrase

_LONGEST_FRACTION = 21


def environment() -> Environment:
    pages = Environment(
        loader=PackageLoader("fairverify._html"),
        autoescape=True,
        finalize=_spelt_out,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    pages.globals.update(
        METRICS=METRICS,
        MEANINGS=MEANINGS,
        SMALL_GROUP=SMALL_GROUP,
        summary=summary,
        limit_phrase=limit_phrase,
        basis_text=text.basis_text,
        counted=text.counted,
        exactly=Bound.exactly,
    )
    pages.filters.update(
        decimal=text.decimal,
        risk=text.risk_text,
        fraction=_short_fraction,
        group_name=group_name,
        in_words=text.in_words,
        limit=text.limit_text,
        group_values=group_values,
        grouped="{:,}".format,
        value=cell_text,
    )
    return pages


def _spelt_out(value: object) -> object:
    """Escaping stops markup, but not control and direction characters."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _short_fraction(bound: Bound | None) -> str:
    """An exact value as a fraction, where that is short enough to read."""
    written = fraction_text(bound.lower) if bound and bound.is_exact else ""
    return written if "/" in written and len(written) <= _LONGEST_FRACTION else ""
