"""`review`: runs the other commands on one question, for one verdict and one document."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

from fairverify._api import COMMANDS
from fairverify._binding.pairing import require_sensitive
from fairverify._errors import Inapplicable, InputError
from fairverify._files import file_name
from fairverify._options import SETTINGS, Options, Question, flag
from fairverify._options.commands import PARTS
from fairverify._options.shared import DIRECTIONS
from fairverify._report.cells import verdict_cell
from fairverify._report.document import (
    ASSUMED,
    RECHECKING,
    Block,
    Case,
    Deferred,
    Document,
    Facts,
    Headline,
    Notes,
    Shown,
    Table,
    Text,
)
from fairverify._report.result import Gating, Result, document_of
from fairverify._report.text import confidence_words, in_words, level
from fairverify._sources.tables.opening import reusable
from fairverify._verdict import EXIT_CODES, Verdict, overall

QUESTIONS = {
    "audit": "Is a group selected too rarely?",
    "exact": "Are the model's rates within the limits?",
    "individual": "Can the attribute alone change a decision?",
    "segments": "Is a limit broken in some segment?",
    "proxies": "Where does the gap come from?",
    "repair": "What could be done?",
}
DECIDING = ("audit", "exact", "individual", "segments")
# These take the rows as a sample of people, so each can find a violation by chance.
_STATISTICAL = ("audit", "segments")
# The metrics that `segments` can search.
_RATIOS = {"reference_ratio", "disparate_impact"}
_VERDICTS = {code: verdict for verdict, code in EXIT_CODES.items()}
_CLOSING = (ASSUMED, RECHECKING)
_SHARED_FACTS = ("Model", "Called", "Table", "Given")
# A part's advice can name a flag of its own command.
_HINTS = (
    "--html and --xlsx give every part in full.",
    "An option that `review` lacks goes in that part's table of --config, such as [repair].",
)


@dataclass(frozen=True)
class _Skip:
    """Why a part did not run."""

    reason: str
    # Whether the question leaves it out, so that the verdict need not cover it.
    is_waived: bool = False
    # Whether the reason may quote the table, and so is only for the terminal.
    may_quote: bool = False

    @property
    def shareable(self) -> str:
        withheld = "It refused this input. The terminal's report gives the cause."
        return withheld if self.may_quote else self.reason


@dataclass(frozen=True, repr=False)
class Review(Gating):
    """One `verdict`, the result of each of the `parts` that ran, and why others were `skipped`."""

    parts: Mapping[str, Result]
    _skips: Mapping[str, _Skip]
    _title: str

    @property
    def skipped(self) -> dict[str, str]:
        return {name: skip.reason for name, skip in self._skips.items()}

    @property
    def _verdicts(self) -> dict[str, Verdict]:
        """By deciding part. One that could not run is undecided."""
        codes = {name: part.exit_code for name, part in self.parts.items()}
        codes |= {name: 3 for name, skip in self._skips.items() if not skip.is_waived}
        return {name: _VERDICTS[codes[name]] for name in DECIDING if name in codes}

    @property
    def verdict(self) -> Verdict:
        return overall(self._verdicts.values())

    @property
    def warnings(self) -> tuple[str, ...]:
        # What only `repair` says is about another model.
        told = [(name, text) for name, part in self.parts.items() for text in part.warnings]
        ours = {text for name, text in told if name != "repair"}
        return tuple(dict.fromkeys(text if text in ours else f"repair: {text}" for _, text in told))

    def __json__(self) -> dict[str, Any]:
        parts = {name: {"skipped": skip.shareable} for name, skip in self._skips.items()}
        parts |= {name: part.to_dict() for name, part in self.parts.items()}
        found = {"verdict": self.verdict, "deciding": self._verdicts, "warnings": self.warnings}
        return found | {"parts": {name: parts[name] for name in QUESTIONS}}

    @cached_property
    def _documents(self) -> dict[str, Document]:
        documents = {name: document_of(part) for name, part in self.parts.items()}
        if repair := documents.get("repair"):
            # Its verdict is on another model, and must not be taken for one on this.
            found = "The verdict is on the model as it is"
            found += "." if self.parts["repair"].exit_code else f", but {repair.headline.gloss}."
            headline = Headline(None, "", found, repair.headline.reasons)
            documents["repair"] = replace(repair, headline=headline)
        return documents

    def _document(self) -> Document:
        heads = {n: Headline(None, "", f"Skipped. {s.shareable}") for n, s in self._skips.items()}
        heads |= {name: document.headline for name, document in self._documents.items()}
        # Other parts may call a model that `exact` reads.
        facts = {label: text for label, text in self._facts("", "exact") if label in _SHARED_FACTS}
        skipped = [("Skipped", f"{name}: {skip.shareable}") for name, skip in self._skips.items()]
        causes = [("Cause", f"{n}: {s.reason}") for n, s in self._skips.items() if s.may_quote]
        answers = [
            (label, line)
            for name, label in (("proxies", "Why"), ("repair", "Remedy"))
            for line in (heads[name].summary, *heads[name].reasons[:2])
            if name in self.parts
        ]
        rows, cases = [], []
        for name, question in QUESTIONS.items():
            head = heads[name]
            word = head.verdict or ("skipped" if name in self.skipped else "decides nothing")
            rows.append([name, question, verdict_cell(word), head.basis])
            if verdict := self._verdicts.get(name):
                cases.append(Case("review", name, " ".join([head.line(), *head.reasons]), verdict))
        blocks = [
            Table(["Part", "Question", "Verdict", "Basis"], rows, is_main=True),
            Facts([*facts.items(), *skipped, *answers]),
            Facts(causes, shown=Shown.TERMINAL),
            Facts([("How sure this is", self._how_sure())], shown=Shown.FILES),
            *self._sections(),
            Text(_HINTS, shown=Shown.TERMINAL),
            Notes(self._assumed(), title=ASSUMED, shown=Shown.FILES),
            *(Facts(self._facts(title), title=title, shown=Shown.FILES) for title in _CLOSING),
        ]
        return Document(self._headline(heads), blocks, title=self._title, cases=cases)

    def _headline(self, heads: Mapping[str, Headline]) -> Headline:
        behind = [name for name, verdict in self._verdicts.items() if verdict == self.verdict]
        reasons = [f"{name}: {(heads[name].reasons or [heads[name].line()])[0]}" for name in behind]
        waived = (name for name in DECIDING if name not in self._verdicts)
        reasons += [f"It does not cover {name}. {self._skips[name].reason}" for name in waived]
        summary = f"in {in_words(behind)}" if behind else "no deciding part was run"
        proofs = [heads[name].basis for name in behind if name not in _STATISTICAL]
        levels = self._confidences
        if self.verdict == "undecided":
            basis = ""
        elif self.verdict == "holds":
            # A pass is as weak as its weakest part.
            weakest = max(proofs, key=lambda basis: basis != "proved", default="")
            basis = confidence_words(min(levels)) if levels else weakest
        elif proofs:
            basis = min(proofs, key=lambda basis: basis != "proved")
        else:
            basis = confidence_words(max(1 - sum(1 - level for level in levels), 0))
        return Headline(self.verdict, basis, summary, reasons)

    @property
    def _confidences(self) -> list[float]:
        return [self.parts[n].to_dict()["confidence"] for n in _STATISTICAL if n in self.parts]

    def _how_sure(self) -> str:
        sentences = [
            f"One violation is enough, and a pass needs {in_words(self._verdicts)} to hold."
        ]
        if (levels := self._confidences) and all(levels):
            sentences.append(
                "The audit and the search for segments take the rows as a sample of people. The "
                "chance that either finds a violation where there is none is at most "
                f"{level(sum(1 - confidence for confidence in levels))}."
            )
        rest = "The proofs are about this model and table, and make no allowance for chance."
        return " ".join([*sentences, rest])

    def _sections(self) -> Iterator[Block]:
        """Give the files each part in full, with its appendices at the very end."""
        for name, document in self._documents.items():
            title, body = f"{QUESTIONS[name]} ({name})", list[Block]()
            for block in document.blocks:
                if block.shown & Shown.APPENDIX:
                    yield Deferred(partial(_named, block, name), shown=block.shown)
                elif isinstance(block, Facts) and not block.title:
                    items = [item for item in block.items if item[0] not in _SHARED_FACTS]
                    body.append(replace(block, items=items))
                elif block.title not in _CLOSING:
                    body.append(block)
            yield Document(document.headline, body, title=title, shown=Shown.FILES)

    def _under(self, title: str, part: str = "") -> Iterator[Block]:
        names = [part] if part in self.parts else self.parts
        blocks = (block for name in names for block in self._documents[name].blocks)
        return (block for block in blocks if block.title == title and block.shown & Shown.PAGE)

    def _facts(self, title: str, part: str = "") -> list[tuple[str, str]]:
        """Gather the facts under a title, each once: those of `part` if it ran, or else of all."""
        lists = (block.items for block in self._under(title, part) if isinstance(block, Facts))
        return list(dict.fromkeys(chain(*lists)))

    def _assumed(self) -> list[str]:
        lists = (block.lines for block in self._under(ASSUMED) if isinstance(block, Text))
        return list(dict.fromkeys(chain(*lists)))


def _named(block: Block, part: str) -> Block:
    made = block.made() if isinstance(block, Deferred) else block
    return replace(made, title=f"{made.title} ({part})")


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
    skips = dict.fromkeys(options.review.skip, _Skip("--skip leaves it out.", is_waived=True))
    for name in [name for name in PARTS if name not in skips]:
        try:
            asked = COMMANDS[name].options(_keywords(name, given, question, parts), loads)
            asked = _on_ratios(asked) if name == "segments" else asked
            parts[name] = COMMANDS[name].compute(*asked.arguments.values(), asked)
        except _Waived as reason:
            skips[name] = _Skip(str(reason), is_waived=True)
        except InputError as error:
            # The first part is the least demanding, so what it refuses is bad input. So are
            # columns to search that cannot be searched.
            if not parts or (name == "segments" and "by" in given):
                raise
            skips[name] = _Skip(str(error), may_quote=not isinstance(error, Inapplicable))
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
        # Weights must not hide what the bare rows show.
        reason = "It counts whole people, and so takes no --weight."
        bare = _on_ratios(options.asking(weight=None))
        if COMMANDS["segments"].compute(*bare.arguments.values(), bare).exit_code:
            raise Inapplicable(f"{reason} Without weights it does not pass. See --skip segments.")
        raise _Waived(reason)
    if question.metric and _RATIOS.isdisjoint(question.metric) and "min_ratio" not in given:
        raise _Waived("It searches ratios of selection rates, which --metric leaves out.")
    if "max_gap" not in given and _RATIOS.issuperset(question.metric):
        return options
    on_ratios = {key: given[key] for key in given if key not in ("max_gap", "metric")}
    notes = (*options.notes, "Segments are held only to --min-ratio, and to no other limit.")
    return replace(options.asking(metric=()), given=on_ratios, notes=notes)
