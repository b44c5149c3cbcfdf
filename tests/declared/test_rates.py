"""Rates under a population file, against brute force, simulation, Storm and published answers."""

import random
from fractions import Fraction

import mpmath
import pytest

import fairverify
from paper_repro import fairsquare
from tests.support import populations as support
from tests.support.pcsp import pcsp_range
from tests.support.populations import exact_tree, population_file, reported
from tests.support.storm import storm_range
from tests.support.trees import exact_value, json_tree

GROUPS = {"g": {"values": [0, 1], "weights": [0.5, 0.5]}}
STANDARD = {"normal": {"mean": 0, "variance": 1}}


def positive_rate(tree, people, **options):
    return reported(fairverify.exact(tree, people, sensitive="g", **options))[0, "positive"]


def encloses(bound, value):
    lower, upper = (mpmath.mpf(int(end.p)) / int(end.q) for end in (bound.lower, bound.upper))
    return lower <= value <= upper < lower * (1 + mpmath.mpf("1e-17"))


def test_fairsquares_answers_lie_inside_the_bounds():
    for answer in fairsquare.answers():
        report = fairsquare.solve(answer)
        with mpmath.workdps(50):
            values = map(mpmath.mpf, [*answer["rates"].values(), answer["ratio"]])
            assert all(map(encloses, fairsquare.bounds(report), values))
        assert report.verdict == ("holds" if answer["fair"] else "violated")
    assert "24 of 24 answers lie inside the bounds; 24 verdicts" in fairsquare.text(
        fairsquare.table()
    )


def random_problem(folder, seed, count, *, rational):
    rng = random.Random(seed)
    variables = support.random_population(rng, count, rational=rational)
    names = list(variables)[:-1]
    tree, given = support.random_tree(rng, names), support.random_condition(rng, names)
    files = exact_tree(folder, tree), population_file(folder, variables)
    return variables, tree, files, {"sensitive": "g", "label": "y", "given": f"{given} or g == 1"}


@pytest.mark.parametrize("seed", range(30))
def test_rational_rates_equal_brute_force_and_storm(tmp_path, seed):
    variables, tree, files, options = random_problem(tmp_path, seed, 4, rational=True)
    people = support.everyone(variables)
    decisions = [support.decide(tree, person) for person, _ in people]
    expected = support.slice_rates(people, decisions, options["given"])
    found = reported(fairverify.exact(*files, **options))
    assert {key: exact_value(bound) for key, bound in found.items()} == {
        key: share for key, (share, _) in expected.items()
    }
    for written_as, referee in (("prism", storm_range), ("pcsp", pcsp_range)) if seed < 6 else ():
        out = tmp_path / written_as
        for entry in fairverify.export(*files, format=written_as, out=out, **options).models:
            share, _ = expected[int(entry.group["g"]), entry.rate]
            assert exact_value(entry.value) == share
            assert entry.rescaled or referee(out / entry.file) == (share, share)


@pytest.mark.parametrize("seed", range(12))
def test_irrational_rates_agree_with_simulation(tmp_path, seed):
    variables, tree, files, options = random_problem(tmp_path, seed, 6, rational=False)
    found = reported(fairverify.exact(*files, **options))
    people = support.simulated(variables, random.Random(seed), 5000)
    decisions = [support.decide(tree, person) for person, _ in people]
    for key, (share, count) in support.slice_rates(people, decisions, options["given"]).items():
        assert not count or support.near(found[key], share, count)
        assert not count or found[key].upper - found[key].lower <= found[key].lower / 10**17


@pytest.mark.parametrize(
    ("cuts", "given"),
    [((40, 41), None), ((-300, -299), None), ((1, 1 + 2**-50), None), ((5000.0001, 5001), 5000)],
)
def test_far_tails_and_thin_slices_keep_their_digits(tmp_path, cuts, given):
    tree = exact_tree(tmp_path, ("x", cuts[0], 0, ("x", cuts[1], 1, 0)))
    people = population_file(tmp_path, {**GROUPS, "x": STANDARD})
    bound = positive_rate(tree, people, given=given and f"x > {given}")
    with mpmath.workdps(60):
        low, high = (mpmath.ncdf(-abs(mpmath.mpf(repr(cut)))) for cut in cuts)
        assert encloses(bound, abs(low - high) / (mpmath.ncdf(-given) if given else 1))


def test_a_probability_too_small_to_write_is_bounded_from_0(tmp_path):
    people = population_file(tmp_path, {**GROUPS, "x": STANDARD})
    bound = positive_rate(exact_tree(tmp_path, ("x", 1e300, 0, 1)), people)
    assert bound.lower == 0 < bound.upper * 10**100_000 < 1


def test_a_log_normal(tmp_path):
    people = population_file(tmp_path, {**GROUPS, "x": {"lognormal": {"mean": 10, "sd": 0.5}}})
    bound = positive_rate(exact_tree(tmp_path, ("x", -3, 1, ("x", 30000, 0, 1))), people)
    with mpmath.workdps(50):
        assert encloses(bound, mpmath.ncdf(2 * (10 - mpmath.log(30000))))


def test_the_cast_to_float32_is_part_of_the_model(tmp_path):
    people = population_file(tmp_path, {**GROUPS, "x": {"uniform": [0, 1]}})
    # Everything up to midway to the next float32 is cast to 0.5.
    cast = positive_rate(json_tree(tmp_path, ("x", 0.5, 1, 0)), people)
    assert exact_value(cast) == Fraction(1, 2) + Fraction(1, 2**25)
    # 0.1 lies between the float32s 13421772 and 13421773 over 2**27.
    cast = positive_rate(json_tree(tmp_path, ("x", 0.1, 1, 0)), people)
    assert exact_value(cast) == Fraction(2 * 13421772 + 1, 2**28)
    assert exact_value(positive_rate(exact_tree(tmp_path, ("x", 0.1, 1, 0)), people)) == Fraction(
        1, 10
    )
    listed = population_file(tmp_path, {**GROUPS, "x": {"values": [0.1, 0.2], "counts": [1, 2]}})
    assert exact_value(positive_rate(exact_tree(tmp_path, ("x", 0.1, 1, 0)), listed)) == Fraction(
        1, 3
    )
    assert exact_value(positive_rate(json_tree(tmp_path, ("x", 0.1, 1, 0)), listed)) == 0


def tree_with_digits(folder, low, high):
    """It favours x above `low` and up to `high`, which are texts."""
    tree = exact_tree(folder, ("x", 111.5, 0, ("x", 222.5, 1, 0)))
    tree.write_text(tree.read_text().replace("111.5", low).replace("222.5", high))
    return tree


@pytest.mark.parametrize(
    ("low", "high"),
    [("0.29999999999999999", "0.500000000000000000000000000001"), ("1e-1", "9007199254740993")],
)
def test_an_exact_tree_cuts_at_every_digit_that_is_written(tmp_path, low, high):
    tree = tree_with_digits(tmp_path, low, high)
    people = population_file(tmp_path, {**GROUPS, "x": {"uniform": [0, 10**17]}})
    assert exact_value(positive_rate(tree, people)) == (Fraction(high) - Fraction(low)) / 10**17
    people = population_file(tmp_path, {**GROUPS, "x": {"values": [0.3, 0.5], "counts": [1, 1]}})
    assert exact_value(positive_rate(tree, people)) == 1
    table = {"g": [0, 1], "x": [0.3, 0.5]}
    assert fairverify.exact(tree, table, sensitive="g", positive=1, as_is="*").verdict == "holds"


@pytest.mark.parametrize(
    ("high", "message"), [("1.000000000000000000001", "near 1.0"), ("1e999999999", "many digits")]
)
def test_thresholds_that_floats_cannot_keep_apart_are_refused(tmp_path, high, message):
    people = population_file(tmp_path, {**GROUPS, "x": STANDARD})
    with pytest.raises(fairverify.InputError, match=message):
        positive_rate(tree_with_digits(tmp_path, "1", high), people)


@pytest.mark.parametrize("roots_first", [False, True])
def test_a_long_chain_reuses_what_its_pasts_share(tmp_path, roots_first):
    """Each link copies the one before unless its own coin, 1 in 10, flips it."""
    coins = {f"c{at}": {"values": [0, 1], "weights": [0.9, 0.1]} for at in range(60)}
    links = {
        f"x{at}": [{"when": f"{before} + c{at} == 1", "value": 1}, {"value": 0}]
        for at, before in enumerate(["g", *(f"x{at}" for at in range(59))])
    }
    mixed = dict(item for pair in zip(coins.items(), links.items(), strict=True) for item in pair)
    people = population_file(tmp_path, {**GROUPS, **({**coins, **links} if roots_first else mixed)})
    rate = positive_rate(exact_tree(tmp_path, ("x59", 0.5, 0, 1)), people)
    assert exact_value(rate) == (1 - Fraction(4, 5) ** 60) / 2


def test_a_chain_may_follow_another_in_the_file(tmp_path):
    """The second is the running maximum of the first, in which a 0 stays with chance 9 in 10."""
    step = {"values": [0, 1], "weights": [0.9, 0.1]}
    first = {f"x{at}": [{"when": f"x{at - 1} == 0", **step}, GROUPS["g"]] for at in range(1, 41)}
    second = {f"m{at}": {"max": [f"m{at - 1}", f"x{at}"]} for at in range(1, 41)}
    starts = {"x0": {"value": 0}, "m0": {"value": 0}}
    people = population_file(tmp_path, {**GROUPS, **starts, **first, **second})
    rate = positive_rate(exact_tree(tmp_path, ("m40", 0.5, 1, 0)), people)
    assert exact_value(rate) == Fraction(9, 10) ** 40


def test_metrics_that_weigh_irrational_slices_hold_the_true_value(tmp_path):
    label = [
        {"when": "x > 1 or (g == 1 and x > 0.25)", "values": [0, 1], "counts": [1, 3]},
        {"value": 0},
    ]
    people = population_file(tmp_path, {**GROUPS, "x": STANDARD, "y": label})
    tree = exact_tree(tmp_path, ("x", 0.5, 0, 1))
    groups = fairverify.exact(tree, people, sensitive="g", label="y").populations["declared"].groups
    with mpmath.workdps(50):
        favoured, top = mpmath.ncdf(-0.5), mpmath.ncdf(-1)
        assert encloses(groups[0].derived["precision"], top * 3 / 4 / favoured)
        assert encloses(groups[0].derived["accuracy"], top * 3 / 4 + 1 - favoured)
