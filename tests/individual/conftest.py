import pandas as pd
import pytest

import fairverify
from fairverify._analyses.individual import proof
from tests.individual.small import tree_file


@pytest.fixture
def ask(tmp_path):
    """Runs `individual` on a hand-written tree over the columns named in it."""

    def names_in(node):
        return [node[0], *names_in(node[2]), *names_in(node[3])] if isinstance(node, tuple) else []

    def call(root, table, **options):
        model = tree_file(tmp_path, root, sorted(set(names_in(root))))
        return fairverify.individual(model, pd.DataFrame(table), **{"sensitive": "sex", **options})

    return call


@pytest.fixture(params=["search", "z3"])
def either_engine(request, monkeypatch):
    """z3 gets an ensemble only under a sum of columns, so here it is given every one too."""
    if request.param == "z3":
        monkeypatch.setattr(proof, "_searched", lambda *_: None)
