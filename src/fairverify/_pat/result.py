"""The result of `crosscheck`."""

from dataclasses import dataclass
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from fairverify._export.result import entry_names, range_text
from fairverify._ir.bound import fraction_text
from fairverify._pat.compare import TOLERANCE, Agreement, Comparison
from fairverify._report.result import Result
from fairverify._report.text import counted, grid, labelled, limit_text, plain

_STYLES = {"disagrees": "red", "undecided": "yellow", "agrees": "green"}


@dataclass(frozen=True, repr=False)
class Crosscheck(Result):
    """PAT's answer to each exported model beside the exact one."""

    models: tuple[Comparison, ...]

    @property
    def verdict(self) -> Agreement:
        """Any disagreement wins, then any doubt."""
        found = {each.verdict for each in self.models}
        if "disagrees" in found:
            return "disagrees"
        return "agrees" if found == {"agrees"} else "undecided"

    @property
    def exit_code(self) -> int:
        """0 agrees, 1 disagrees, 3 undecided."""
        return {"agrees": 0, "disagrees": 1, "undecided": 3}[self.verdict]

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "verdict": self.verdict,
            "tolerance": fraction_text(TOLERANCE),
            "models": [_model_dict(each) for each in self.models],
        }

    def _render(self) -> list[RenderableType]:
        table = grid("File", "Group", "Rate", "PAT", "Exact", "Difference", "", right=(3, 4, 5))
        for each in self.models:
            cells = (
                each.model.file,
                *entry_names(each.model),
                "-" if each.pat is None else range_text(each.pat),
                range_text(each.model.value, 7),
                "-" if each.difference is None else f"{float(each.difference):.1e}",
            )
            table.add_row(*map(plain, cells), plain(each.verdict, _STYLES[each.verdict]))
        reasons = [
            labelled("Note", f"{each.model.file}: {each.reason}.")
            for each in self.models
            if each.reason
        ]
        return [self._headline(), "", table, *([""] if reasons else []), *reasons]

    def _headline(self) -> Text:
        count = sum(each.verdict == self.verdict for each in self.models)
        models, tolerance = counted(len(self.models), "model"), limit_text(TOLERANCE)
        finding = {
            "agrees": f"PAT is within {tolerance} of the exact value on {count:,} of {models}.",
            "disagrees": f"PAT is over {tolerance} from the exact value on {count:,} of {models}.",
            "undecided": f"PAT gave no full answer on {count:,} of {models}.",
        }[self.verdict]
        return Text.assemble((self.verdict.upper(), f"bold {_STYLES[self.verdict]}"), "  ", finding)

    def __repr__(self) -> str:
        return f"<Crosscheck {self.verdict}: {counted(len(self.models), 'model')}>"


def _model_dict(comparison: Comparison) -> dict[str, Any]:
    difference = comparison.difference
    return {
        **comparison.model.to_dict(),
        "pat": None if comparison.pat is None else comparison.pat.to_dict(),
        "difference": None if difference is None else fraction_text(difference),
        "verdict": comparison.verdict,
        "reason": comparison.reason,
    }
