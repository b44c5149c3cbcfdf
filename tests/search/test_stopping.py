import signal
import threading
import time

import pytest

from fairverify._clock import Clock
from fairverify._engines.search import bound_rates, partition_space
from fairverify._options import Budget
from tests.search.random_problems import asked, ends, hard_problem, larger_problem


def partitioned(query):
    return partition_space(query, max_parts=10**7)


@pytest.mark.parametrize("search", [bound_rates, partitioned])
def test_the_time_limit_reports_the_bounds_so_far(search, monkeypatch):
    model, distributions, rates = larger_problem(0)

    def run_out_midway(bounds):
        if all(bound.upper - bound.lower < 0.9 for bound in bounds):
            monkeypatch.setattr(Clock, "left", 0.0)
        return [0, 1]

    monkeypatch.setattr("fairverify._engines.search.driver._SMALLEST_TASK", 20_000)
    monkeypatch.setattr("fairverify._engines.search.driver._PATIENCE", 0)
    found = search(asked(model, distributions, Budget(time_limit=120, risk=0), run_out_midway))
    assert found.stop == "time-limit"
    assert not found.bounds[0].is_exact
    for (lower, upper), rate in zip(map(ends, found.bounds), rates, strict=True):
        assert lower <= rate <= upper < lower + 0.9


@pytest.mark.parametrize("search", [bound_rates, partitioned])
def test_a_search_that_cannot_close_ends_at_the_time_limit(search):
    assert search(asked(*hard_problem(), Budget(time_limit=0.2))).stop == "time-limit"


@pytest.mark.parametrize("search", [bound_rates, partitioned])
def test_ctrl_c_reports_the_bounds_so_far_and_leaves_no_thread(search):
    pressed = []

    def press(bounds):
        pressed.append(bounds)
        signal.raise_signal(signal.SIGINT)
        time.sleep(0.01)
        return [0]

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        found = search(asked(*hard_problem(), Budget(time_limit=120, risk=0), press))
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert found.stop == "interrupted"
    assert [found.bounds] == pressed
    assert not [each for each in threading.enumerate() if "fairverify-search" in each.name]
