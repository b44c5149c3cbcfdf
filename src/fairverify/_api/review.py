"""The command that runs the others on one question."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from fairverify._api import COMMANDS, command, options_of
from fairverify._api.keywords import SampleKeywords
from fairverify._errors import InputError
from fairverify._files import file_name
from fairverify._options import Options, Question, flag, names_in
from fairverify._options.commands import PARTS
from fairverify._options.kinds import Names, PathLike
from fairverify._process import review_loads

if TYPE_CHECKING:
    from fairverify import Review
    from fairverify._report.result import Result

_DIRECTIONS = {"lower_is_better", "higher_is_better"}


@command(
    "model.json people.csv --sensitive sex --label repaid --positive 1 --html review.html",
    metric="Repeat to choose what decides. Default: each part's own.",
    confidence="For each of audit and segments; 0 judges the table's own values. Default: 0.95.",
    time_limit="The seconds that each part may search for. Default: each part's own.",
)
def review(
    model: object,
    data: object,
    *,
    skip: Names | None = None,
    out: PathLike | None = None,
    by: Names | None = None,
    depth: int | None = None,
    cross: Names | None = None,
    no_cross: bool | None = None,
    time_limit: float | None = None,
    jobs: int | None = None,
    **shared: Unpack[SampleKeywords],
) -> "Review":
    """Do a whole review, with one verdict and one page.

    It runs audit, exact, individual and segments, which decide, then proxies and, after a
    violation, the search of repair. A deciding part that cannot run leaves the verdict undecided.

    Returns
    -------
    Review
        The `verdict`, the result of each of its `parts`, and why others were `skipped`.

    Examples
    --------
    >>> found = fairverify.review(model, frame, sensitive="sex", label="repaid", positive=1)
    >>> found.verdict, found.parts["audit"].to_frame()
    """
    options = options_of("review", called := dict(locals()))
    from fairverify._report.result import write_outputs

    stated = {key for key, value in {**called, **shared}.items() if value is not None}
    return write_outputs(_run(model, data, options, stated), options)


def _run(model: object, data: object, options: Options, stated: set[str]) -> "Review":
    from fairverify._analyses.review import Review
    from fairverify._binding.roles import require_sensitive
    from fairverify._report.text import in_words
    from fairverify._sources.tables.opening import reusable

    if not options.question.group_shares:
        require_sensitive(options)
    # Each part reads the config for itself, as it would alone.
    given = {key: value for key, value in options.given.items() if key in stated or key == "out"}
    given |= {"model": model, "data": reusable(data)}
    parts: dict[str, Result] = {}
    skipped = dict.fromkeys(options.review.skip, "You left it out with --skip.")
    token = review_loads.set({})
    try:
        for name in (name for name in PARTS if name not in options.review.skip):
            try:
                parts[name] = _part(name, given, options.question, parts)
            except InputError as error:
                # The first part is the least demanding, so what it refuses is bad input. So are
                # columns to search that cannot be searched.
                if not parts or (name == "segments" and "by" in given):
                    raise
                skipped[name] = str(error)
    finally:
        review_loads.reset(token)
    if not parts:
        raise InputError("--skip leaves no part to run.")
    attributes = in_words([*options.question.sensitive, *options.question.group_shares])
    title = f"Review of {file_name(model) or 'a model'} by {attributes}"
    return Review(parts, skipped, options.review.skip, title)


def _part(
    name: str, given: Mapping[str, Any], question: Question, earlier: Mapping[str, "Result"]
) -> "Result":
    """Call a command with the options that it takes, unless that would change the question."""
    part = COMMANDS[name]
    taken = {key: value for key, value in given.items() if key in {*part.arguments, *part.options}}
    harmless = {*taken, *part.unaffected_by}
    # A direction says which class is good, unless it also puts ties on the other side of a cut.
    is_lower = question.lower_is_better and question.threshold is None
    names_class = (is_lower or question.higher_is_better) and "audit" in earlier
    if names_class and _DIRECTIONS - {*part.options}:
        taken["positive"] = earlier["audit"].to_dict()["positive"]
        harmless |= _DIRECTIONS
    for key in names_in(Question):
        if given.get(key, False) is not False and key not in harmless:
            raise InputError(f"It cannot honour {flag(key)}.")
    on_groups = [earlier[key].exit_code for key in ("audit", "exact") if key in earlier]
    if name == "repair" and 1 not in on_groups:
        raise InputError("Neither audit nor exact found a broken limit to repair.")
    result: Result = part.function(**taken)
    return result
