import signal
import threading
import time

import pytest

from fairverify._engines.search import bound_rates, partition_space
from fairverify._engines.search_options import SearchOptions
from tests.search.random_problems import ends, hard_problem


def partitioned(*arguments):
    return partition_space(*arguments, max_parts=10**7)[1]


@pytest.mark.parametrize("search", [bound_rates, partitioned])
def test_the_time_limit_reports_the_bounds_so_far(search):
    found = search(*hard_problem(), SearchOptions(time_limit=0.3))
    lower, upper = ends(found.bounds[0])
    assert found.stop == "time-limit"
    assert 0 <= lower < upper <= 1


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
        found = search(*hard_problem(), SearchOptions(time_limit=120), press)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert found.stop == "interrupted"
    assert [found.bounds] == [tuple(bounds) for bounds in pressed]
    assert not [each for each in threading.enumerate() if "fairverify-search" in each.name]
