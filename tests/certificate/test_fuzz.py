"""Damaged certificates get a verdict or a clear error. Set FUZZ_ROUNDS for a longer run."""

import copy
import json
import os
import random

import fairverify
from fairverify._evidence.certificate.format import digest
from tests.support.data import DATA

FORMATS = DATA / "formats"
TREE, BOOSTED, TABLE = (FORMATS / "inputs" / n for n in ("tree.json", "boosted.txt", "people.csv"))
ODD = [
    *(None, True, False, 0, -1, 1, 2, 3, 10**30, 0.5, 1e308, float("nan"), float("inf")),
    *("", "?", "F", "1/0", "-1/2", "1e999999999", "9" * 5000, "\0", "\ud800", "holds", "sex"),
    *([], {}, [[]], [None], [0, 0], {"": {}}, {"sex": 1}, [[0, 10**12]]),
]


def originals(folder):
    stored = [
        ("certificate-v1.json", TREE, TABLE),
        ("certificate-v2.json", BOOSTED, TABLE),
        ("certificate-v2-declared.json", TREE, FORMATS / "population-v1.toml"),
    ]
    for name, model, data in stored:
        yield json.loads((FORMATS / name).read_text()), model, data
    every = ["independent", "observed", "network", "per-split"]
    for options in ({"population": every, "label": "y", "reference": "M"}, {"min_ratio": 0.1}):
        path = folder / "proof.json"
        fairverify.exact(TREE, TABLE, sensitive="sex", max_gap=1, certificate=path, **options)
        yield json.loads(path.read_text()), TREE, TABLE


def damaged(certificate, rng):
    result = holder = copy.deepcopy(certificate)
    while True:
        key = rng.choice([*holder] if isinstance(holder, dict) else range(len(holder)))
        if not (isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.85):
            break
        holder = holder[key]
    if rng.random() < 0.25:
        del holder[key]
    else:
        holder[key] = rng.choice(ODD)
    return {**result, "digest": digest(result)}


def test_no_damage_crashes_the_check_or_changes_what_it_certifies(tmp_path):
    rng, cases, seen = random.Random(0), list(originals(tmp_path)), set()
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", "60"))):
        certificate, model, data = rng.choice(cases)
        (path := tmp_path / "damaged.json").write_text(json.dumps(damaged(certificate, rng)))
        try:
            result = fairverify.check(path, model, data)
        except fairverify.InputError:
            continue
        seen.add(result.verdict)
        assert result.certified_verdict in (None, "undecided", certificate["report"]["verdict"])
        assert result.verdict.upper() in str(result)
        assert result.to_json().encode()
    assert "invalid" in seen
