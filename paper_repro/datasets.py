"""The three data sets, encoded as in the paper's Table 1 and split for training and testing."""

import io
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import pandas as pd
from sklearn.model_selection import KFold

from paper_repro import published, sources

LABEL = "target"
_AGE_BANDS = 4


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    # One-hot features, and then LABEL.
    train: pd.DataFrame
    test: pd.DataFrame
    initial_features: int
    sensitive: tuple[str, ...]
    # The youngest and oldest age in each band.
    ages: tuple[tuple[int, int], ...]

    def values(self, attribute: str) -> int:
        return sum(column.startswith(f"{attribute}_") for column in self.train)


def load_datasets(data_dir: Path | None) -> tuple[list[Dataset], list[str]]:
    """The data sets that can be had, and why the others cannot."""
    found, skipped = [adult()], []
    for name, source, read in (("Bank", sources.BANK, bank), ("COMPAS", sources.COMPAS, compas)):
        try:
            found.append(read(sources.obtain(source, data_dir)))
        except sources.Unavailable as reason:
            skipped.append(f"{name}: {reason}.")
    return found, skipped


def adult() -> Dataset:
    content = (files("fairverify") / "_data" / "adult.csv.gz").read_bytes()
    rows = pd.read_csv(io.BytesIO(content), compression="gzip")
    label = rows.pop("income") == ">50K"
    features = rows.drop(columns=["fnlwgt", "education"])
    return _prepared("Adult", features, label, ("race", "age", "sex"))


def bank(table: bytes) -> Dataset:
    rows = pd.read_csv(io.BytesIO(table), sep=";")
    label = rows.pop("y") == "yes"
    return _prepared("Bank", rows, label, ("age", "marital"))


def compas(table: bytes) -> Dataset:
    rows = pd.read_csv(io.BytesIO(table))
    label = rows.pop("two_year_recid") == 1
    return _prepared("COMPAS", rows, label, ("race", "age", "sex"))


def _prepared(
    name: str, features: pd.DataFrame, label: pd.Series, sensitive: tuple[str, ...]
) -> Dataset:
    bands = pd.cut(features["age"], _AGE_BANDS, labels=False)
    ages = tuple((int(own.min()), int(own.max())) for _, own in features["age"].groupby(bands))
    encoded = pd.get_dummies(features.assign(age=bands.astype(str)), dtype="uint8")
    encoded[LABEL] = label.astype("uint8")
    # The split on which Justicia's recorded numbers were computed.
    train, test = next(KFold(5, shuffle=True, random_state=10).split(encoded))
    parts = (encoded.take(rows).reset_index(drop=True) for rows in (train, test))
    return Dataset(name, next(parts), next(parts), features.shape[1], sensitive, ages)


def table1(datasets: list[Dataset]) -> pd.DataFrame:
    keys = ("rows", "initial_features", "processed_features", "sensitive")
    entries = []
    for data in datasets:
        sensitive = ", ".join(f"{name} ({data.values(name)})" for name in data.sensitive)
        size = len(data.train) + len(data.test)
        ours = (size, data.initial_features, data.train.shape[1] - 1, sensitive)
        theirs = zip(keys, published.TABLE1[data.name], strict=True)
        entries.append(
            {
                "dataset": data.name,
                **dict(zip(keys, ours, strict=True)),
                **{f"paper_{key}": value for key, value in theirs},
            }
        )
    return pd.DataFrame(entries)
