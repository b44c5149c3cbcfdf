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
from fairverify._report.result import Result
from fairverify._report.text import in_words
from fairverify._sources.tables.opening import reusable

# The metrics that `segments` can search.
_RATIOS = {"reference_ratio", "disparate_impact"}


class _Waived(Inapplicable):
    """The question leaves a part out, so that the verdict is on the others."""


def run(model: object, data: object, options: Options) -> Review:
    question = options.question
    if not question.group_shares:
        require_sensitive(options)
    # Each part reads the config for itself, as it would alone.
    given = {**options.keywords, "out": options.review.out, "model": model, "data": reusable(data)}
    parts: dict[str, Result] = {}
    loads: dict[str, Any] = {}
    skips = dict.fromkeys(options.review.skip, Skip("--skip leaves it out.", is_waived=True))
    for name in [name for name in PARTS if name not in skips]:
        try:
            asked = COMMANDS[name].options(_keywords(name, given, question, parts), loads)
            asked = _on_ratios(asked) if name == "segments" else asked
            parts[name] = COMMANDS[name].compute(*asked.arguments.values(), asked)
        except _Waived as reason:
            skips[name] = Skip(str(reason), is_waived=True)
        except InputError as error:
            # The first part is the least demanding, so what it refuses is bad input. So are
            # columns to search that cannot be searched.
            if not parts or (name == "segments" and "by" in given):
                raise
            skips[name] = Skip(str(error), may_quote=not isinstance(error, Inapplicable))
    if not parts:
        raise InputError("--skip leaves no part to run.")
    attributes = in_words([*question.sensitive, *question.group_shares])
    return Review(parts, skips, f"Review of {file_name(model) or 'a model'} by {attributes}")


def _keywords(
    name: str, given: Mapping[str, Any], question: Question, earlier: Mapping[str, Result]
) -> dict[str, Any]:
    """Choose the keywords that a part takes, unless that would change the question."""
    declared = SETTINGS[name].declared
    taken = {key: value for key, value in given.items() if key in declared}
    harmless = {*taken, *SETTINGS[name].unaffected_by}
    # A direction says which class is good, unless it also puts ties on the other side of a cut.
    is_lower = question.lower_is_better and question.threshold is None
    names_class = (is_lower or question.higher_is_better) and "audit" in earlier
    if names_class and DIRECTIONS[0] not in declared:
        taken["positive"] = earlier["audit"].to_dict()["positive"]
        harmless |= {*DIRECTIONS}
    for key in Question.declared:
        if given.get(key, False) is not False and key not in harmless:
            raise Inapplicable(f"It cannot honour {flag(key)}.")
    on_groups = [earlier[key].exit_code for key in ("audit", "exact") if key in earlier]
    if name == "repair" and 1 not in on_groups:
        raise Inapplicable("Neither audit nor exact found a broken limit to repair.")
    return taken


def _on_ratios(options: Options) -> Options:
    """Leave `segments` only the limit that it can search. Other parts judge the other limits."""
    question, given = options.question, options.given
    if question.weight is not None:
        raise _Waived("It counts whole people, and so takes no --weight.")
    if question.metric and _RATIOS.isdisjoint(question.metric) and "min_ratio" not in given:
        raise _Waived("It searches ratios of selection rates, which --metric leaves out.")
    if "max_gap" not in given and _RATIOS.issuperset(question.metric):
        return options
    on_ratios = {key: given[key] for key in given if key not in ("max_gap", "metric")}
    notes = (*options.notes, "Segments are held only to --min-ratio, and to no other limit.")
    return replace(options.asking(metric=()), given=on_ratios, notes=notes)
