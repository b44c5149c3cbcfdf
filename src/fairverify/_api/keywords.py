"""The keywords that several commands share, typed once. `help()` lists each of them."""

from collections.abc import Mapping
from typing import Any, TypedDict

from fairverify._options.kinds import Class, Classes, Exact, Lists, Names, PathLike


class TableKeywords(TypedDict, total=False):
    """For any command that reads a table."""

    sensitive: Names | Mapping[str, Any] | None
    label: Any
    one_hot: Lists | None
    columns: Names | None
    na: Names | None
    separator: str | None
    decimal: str | None
    encoding: str | None
    sheet: str | int | None


class ModelKeywords(TableKeywords, total=False):
    """For those that pair a model with it."""

    label_positive: Classes | None
    positive: Classes | None
    threshold: Exact | None
    config: PathLike | None
    force: bool | None
    trust_pickle: bool | None
    trust_type: Names | None
    missing: float | None
    rounds: str | None
    features: Names | None
    sensitive_features: Names | None
    categories: Lists | None
    no_one_hot: Names | None
    same_as: Names | Mapping[str, str] | None
    unrelated: Names | None
    as_is: Names | None
    strict: bool | None


class GroupKeywords(ModelKeywords, total=False):
    """For those that count the people in each group."""

    unknown: Names | None
    weight: Any
    count: Any
    given: Names | None


class PageKeywords(TypedDict, total=False):
    """For those whose result is handed on, as a page, a workbook or test cases."""

    html: PathLike | None
    title: str | None
    purpose: str | None
    date: str | None
    xlsx: PathLike | None
    junit: PathLike | None


class ComparingKeywords(GroupKeywords, PageKeywords, total=False):
    """For those that compare the groups' rates, and write the result."""

    min_group_size: int | None
    reference: Names | Mapping[str, Class] | None
    seed: int | None


class VerdictKeywords(ComparingKeywords, total=False):
    """For those that hold the rates against limits."""

    metric: Names | None
    max_gap: Exact | None
    min_ratio: Exact | None


class ConfidenceKeywords(ComparingKeywords, total=False):
    """For those that take the rows as a sample of people."""

    group_shares: Lists | None
    merge: Lists | None
    confidence: Exact | None
    min_share: Exact | None


class ScoreKeywords(ConfidenceKeywords, total=False):
    """For those of them that can cut scores themselves."""

    top: Exact | None
    lower_is_better: bool | None
    higher_is_better: bool | None


class SampleKeywords(VerdictKeywords, ScoreKeywords, total=False):
    """For those that judge the decisions of a sample against limits."""

    estimate: str | None


class BudgetKeywords(TypedDict, total=False):
    """For those that bound a rate by a search, or by draws."""

    time_limit: float | None
    tolerance: Exact | None
    risk: Exact | None
    precision: Exact | None
    jobs: int | None
    scheduler: str | None
