import math

import numpy as np
import pandas as pd
import pytest

from fairverify import InputError, individual
from fairverify._analyses.individual import proof
from tests.individual import brute

FAMILIES = ["tree", "tree", "forest", "hist", "xgboost"]


def check(seed):
    rng = np.random.default_rng(seed)
    model = brute.estimator(FAMILIES[seed % len(FAMILIES)], rng)
    frame, options = brute.table(rng, int(rng.choice([5, 30]))), brute.question(rng)
    truth = brute.Brute(model, frame, options)
    expected = truth.verdict()
    asked = {**options, "no_row_search": bool(rng.integers(2)), "time_limit": math.inf, "jobs": 1}
    if expected == "no pairs":
        with pytest.raises(InputError, match="nothing to prove"):
            individual(model, frame, **asked)
        return expected

    result = individual(model, frame, **asked)
    rows, observed, independent = truth.shares()
    assert (result.verdict, result.rows_flipped) == (expected, rows)
    for name, share in (("observed", observed), ("independent", independent)):
        bound = result.share[name]
        assert bound.lower <= share <= bound.upper
        assert bound.upper - bound.lower <= (1e-9 if seed % len(FAMILIES) > 1 else 0)
    assert bool(result.witnesses) == (expected == "violated")
    for witness in result.witnesses:
        pair = pd.DataFrame([witness.a, witness.b], dtype=float)
        assert list(model.predict(pair) == options.get("positive", 1)) == [False, True]
        for row in pair.to_dict("records"):
            assert all(eval(text, row) for text in options["assume"])
        gaps = pair.fillna(1e9).diff().abs().iloc[1]
        assert gaps[list(truth.bands)].any()
        for name in set(brute.SIZES) - set(truth.bands):
            assert gaps[name] <= options.get("similar", {}).get(name, 0)
    return expected


@pytest.mark.parametrize("seed", range(60))
def test_verdict_rows_and_share_equal_brute_force(seed, monkeypatch):
    if not seed % 3:
        monkeypatch.setattr(proof, "_searched", lambda *_: None)
    check(seed)
