"""`fairverify.review`, which runs the other commands on one question."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fairverify._analyses.review import Review, Skip
from fairverify._api import COMMANDS
from fairverify._binding.pairing import require_sensitive
from fairverify._errors import Inapplicable, InputError
from fairverify._files import file_name
from fairverify._options import SETTINGS, Options, Question, flag
from fairverify._options.commands import PARTS
from fairverify._options.question import DIRECTIONS
from fairverify._process import review_loads
from fairverify._report.result import Result
from fairverify._report.text import in_words
from fairverify._sources.tables.opening import reusable

_RATIOS = ("reference_ratio", "disparate_impact")


def run(model: object, data: object, options: Options) -> Review:
    question = options.question
    if not question.group_shares:
        require_sensitive(options)
    # Each part reads the config for itself, as it would alone.
    given = {**options.keywords, "out": options.review.out, "model": model, "data": reusable(data)}
    parts: dict[str, Result] = {}
    skips = {name: Skip(why, is_waived=True) for name, why in _waived(options).items()}
    token = review_loads.set({})
    try:
        for name in [name for name in PARTS if name not in skips]:
            try:
                parts[name] = _part(name, given, question, parts)
            except InputError as error:
                # The first part is the least demanding, so what it refuses is bad input. So are
                # columns to search that cannot be searched.
                if not parts or (name == "segments" and "by" in given):
                    raise
                skips[name] = Skip(str(error), may_quote=not isinstance(error, Inapplicable))
    finally:
        review_loads.reset(token)
    if not parts:
        raise InputError("--skip leaves no part to run.")
    attributes = in_words([*question.sensitive, *question.group_shares])
    return Review(parts, skips, f"Review of {file_name(model) or 'a model'} by {attributes}")


def _waived(options: Options) -> dict[str, str]:
    """Say which parts the question leaves out, and why. The verdict is then on the others."""
    question, waived = options.question, {}
    if question.weight is not None:
        waived["segments"] = "It counts whole people, and so takes no --weight."
    if {*(question.metric or _RATIOS)}.isdisjoint(_RATIOS) and "min_ratio" not in options.given:
        waived["segments"] = "It searches ratios of selection rates, which --metric leaves out."
    return waived | dict.fromkeys(options.review.skip, "You left it out with --skip.")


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
    if names_class and DIRECTIONS[0] not in part.declared:
        taken["positive"] = earlier["audit"].to_dict()["positive"]
        harmless |= {*DIRECTIONS}
    for key in Question.declared:
        if given.get(key, False) is not False and key not in harmless:
            raise Inapplicable(f"It cannot honour {flag(key)}.")
    on_groups = [earlier[key].exit_code for key in ("audit", "exact") if key in earlier]
    if name == "repair" and 1 not in on_groups:
        raise Inapplicable("Neither audit nor exact found a broken limit to repair.")
    options = _fitted(part.options(taken))
    result: Result = part.compute(*options.arguments.values(), options)
    return result


def _fitted(options: Options) -> Options:
    """Have a part judge what `audit` judges, as far as it can."""
    question, given = options.question, options.given
    if options.command == "exact" and question.reference and not question.metric:
        return options.asking(metric=("reference_ratio",))
    if options.command == "segments" and ("max_gap" in given or {*question.metric} - {*_RATIOS}):
        on_ratios = {key: given[key] for key in given if key not in ("max_gap", "metric")}
        notes = (*options.notes, "Segments are held only to --min-ratio, and to no other limit.")
        return replace(options.asking(metric=()), given=on_ratios, notes=notes)
    return options
