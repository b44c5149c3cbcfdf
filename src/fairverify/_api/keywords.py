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


class VerdictKeywords(GroupKeywords, PageKeywords, total=False):
    """For those that hold the groups' rates against limits, and write the result."""

    metric: Names | None
    max_gap: Exact | None
    min_ratio: Exact | None
    min_group_size: int | None
    reference: Names | Mapping[str, Class] | None
    seed: int | None


class SampleKeywords(VerdictKeywords, total=False):
    """For those that take the rows as a sample of people, and judge at a confidence."""

    group_shares: Lists | None
    estimate: str | None
    merge: Lists | None
    top: Exact | None
    lower_is_better: bool | None
    higher_is_better: bool | None
    confidence: Exact | None
    min_share: Exact | None
