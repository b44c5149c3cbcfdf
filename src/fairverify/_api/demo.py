"""`fairverify.demo`."""

import gzip
import io
import shlex
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from fairverify._analyses.exact.report import Report
from fairverify._api import exact
from fairverify._files import holding, require_room, write_whole
from fairverify._options import Options
from fairverify._report.document import Code, Document, Text
from fairverify._report.result import Result, document_of

# A skops file differs from run to run, so only this tells the demo's from the user's own.
_MARK = "The demo of FairVerify"
_INTRODUCTION = (
    "A depth-8 tree trained on 70% of the Adult census data (Becker and Kohavi, UCI, CC BY 4.0), "
    "verified by sex on the other 30%."
)
_TO_TRY = (
    "exact {files} --sensitive sex --label income",
    "exact {files} --sensitive sex --sensitive race --min-group-size 30",
    "exact {files} --sensitive age:25,62 --population network --reference '25 to <62'",
    "exact {files} --sensitive sex --label income --html {page} --certificate {proof}",
    "check {proof} {files}",
    "proxies {files} --sensitive sex",
    "individual {files} --sensitive sex",
)


@dataclass(frozen=True)
class Demo(Result):
    report: Report
    _commands: tuple[str, ...]

    def __json__(self) -> dict[str, Any]:
        return self.report.__json__()

    def _document(self) -> Document:
        document = document_of(self.report)
        hint = "Next: `fairverify demo --out DIR` keeps the files and shows commands to try."
        ending = Code(self._commands, title="Try") if self._commands else Text([hint])
        return replace(document, blocks=[Text([_INTRODUCTION]), *document.blocks, ending])


def run(options: Options) -> Demo:
    out = options.demo.out
    content = gzip.decompress((files("fairverify") / "_data" / "adult.csv.gz").read_bytes())
    train, test = train_test_split(pd.read_csv(io.BytesIO(content)), test_size=0.3, random_state=0)
    inputs = train.drop(columns=["income", "fnlwgt", "education"])
    categories = list(inputs.select_dtypes(exclude="number"))
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categories),
        remainder="passthrough",
    )
    model = make_pipeline(encoder, DecisionTreeClassifier(max_depth=8, random_state=0))
    model.fit(inputs, train["income"])
    commands = () if out is None else _keep(Path(out), model, train, test, options)
    asked = Options.of({"sensitive": "sex", "label": "income"})
    return Demo(exact.run(model, test, asked), commands)


def _keep(
    folder: Path, model: object, train: pd.DataFrame, test: pd.DataFrame, options: Options
) -> tuple[str, ...]:
    import skops.io

    tables = {
        folder / name: rows.to_csv(index=False, lineterminator="\n").encode()
        for name, rows in (("adult.csv", test), ("train.csv", train))
    }
    with ZipFile(saved := io.BytesIO(skops.io.dumps(model)), "a") as archive:
        archive.comment = _MARK.encode()
    written = {**tables, folder / "tree.skops": saved.getvalue()}

    def is_ours(path: Path) -> bool:
        return path.read_bytes() in tables.values() or holding(_MARK)(path)

    for path in written:
        require_room({"--out": (path, is_ours)}, [], force=options.outputs.force)
    for path, content in written.items():
        write_whole(path, content)
    names = "tree.skops", "adult.csv", "audit.html", "proof.json"
    tree, data, page, proof = (shlex.quote(str(folder / name)) for name in names)
    places = {"files": f"{tree} {data}", "page": page, "proof": proof}
    return tuple(f"fairverify {command.format(**places)}" for command in _TO_TRY)
