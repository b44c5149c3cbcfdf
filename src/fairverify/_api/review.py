"""The command that runs the others on one question."""

from collections.abc import Mapping
from typing import Any

from fairverify._analyses.review import Review
from fairverify._api import COMMANDS
from fairverify._binding.roles import require_sensitive
from fairverify._errors import InputError
from fairverify._files import file_name
from fairverify._options import SETTINGS, Options, Question, flag
from fairverify._options.commands import PARTS
from fairverify._options.question import DIRECTIONS
from fairverify._process import review_loads
from fairverify._report.result import Result
from fairverify._report.text import in_words
from fairverify._sources.tables.opening import reusable


def run(model: object, data: object, options: Options) -> Review:
    if not options.question.group_shares:
        require_sensitive(options)
    # Each part reads the config for itself, as it would alone.
    given = {**options.keywords, "out": options.review.out, "model": model, "data": reusable(data)}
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
    name: str, given: Mapping[str, Any], question: Question, earlier: Mapping[str, Result]
) -> Result:
    """Call a command with the options that it takes, unless that would change the question."""
    part = COMMANDS[name]
    taken = {key: value for key, value in given.items() if key in part.declared}
    harmless = {*taken, *SETTINGS[name].unaffected_by}
    # A direction says which class is good, unless it also puts ties on the other side of a cut.
    is_lower = question.lower_is_better and question.threshold is None
    names_class = (is_lower or question.higher_is_better) and "audit" in earlier
    if names_class and {*DIRECTIONS} - {*part.declared}:
        taken["positive"] = earlier["audit"].to_dict()["positive"]
        harmless |= {*DIRECTIONS}
    for key in Question.declared:
        if given.get(key, False) is not False and key not in harmless:
            raise InputError(f"It cannot honour {flag(key)}.")
    on_groups = [earlier[key].exit_code for key in ("audit", "exact") if key in earlier]
    if name == "repair" and 1 not in on_groups:
        raise InputError("Neither audit nor exact found a broken limit to repair.")
    result: Result = part.run(taken)
    return result
