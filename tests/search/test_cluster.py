import threading
from dataclasses import replace
from fractions import Fraction

import psutil
import pytest

from fairverify import InputError
from fairverify._engines.search import bound_rates, driver
from tests.search.random_problems import EXACT, asked, ends, larger_problem

distributed = pytest.importorskip("distributed")


def local_cluster(**options):
    return distributed.LocalCluster(
        host="127.0.0.1",
        protocol="tcp://",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        threads_per_worker=1,
        **options,
    )


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(driver, "_SMALLEST_TASK", 20_000)
    monkeypatch.setattr(driver, "_PATIENCE", 0)
    monkeypatch.setattr("fairverify._engines.workers._served", set())


def test_a_cluster_agrees_with_one_process_also_when_workers_are_killed(monkeypatch):
    model, distributions, rates = larger_problem(0)
    loose = replace(EXACT, tolerance=Fraction(1, 5))
    here = bound_rates(asked(model, distributions, loose))
    with local_cluster(n_workers=2, processes=True) as cluster:
        address = cluster.scheduler_address
        # This one dies while it is being handed the model.
        first = psutil.Process(cluster.workers[1].pid)
        register = distributed.Client.register_plugin

        def kill_and_register(*arguments, **options):
            monkeypatch.setattr(distributed.Client, "register_plugin", register)
            first.suspend()
            threading.Timer(0.3, first.kill).start()
            return register(*arguments, **options)

        monkeypatch.setattr(distributed.Client, "register_plugin", kill_and_register)
        assert bound_rates(asked(model, distributions, replace(loose, scheduler=address))) == here

        cluster.wait_for_workers(2, timeout=60)
        victim, calls = psutil.Process(cluster.workers[0].pid), []

        def kill_midway(bounds):
            calls.append(bounds)
            if len(calls) == 5:
                victim.kill()
            return [0]

        found = bound_rates(
            asked(model, distributions, replace(EXACT, scheduler=address), kill_midway)
        )
        assert len(calls) > 8
        assert not [name for name in cluster.scheduler.worker_plugins if "fairverify" in name]
    assert [ends(bound) for bound in found.bounds] == [(rate, rate) for rate in rates]


@pytest.mark.parametrize("lost", ["scheduler", "worker"])
def test_losing_the_cluster_is_said_and_leaves_the_rest_to_this_machine(lost, caplog, monkeypatch):
    monkeypatch.setattr("fairverify._engines.workers._FETCH_SECONDS", 0.5)
    model, distributions, rates = larger_problem(2)
    with local_cluster(n_workers=1, processes=False) as cluster:

        def close(bounds):
            cluster.close() if lost == "scheduler" else cluster.scale(0)
            return [0]

        options = replace(EXACT, scheduler=cluster.scheduler_address)
        # The second search stands for a later stage of the same run.
        for steer in (close, None):
            caplog.clear()
            found = bound_rates(asked(model, distributions, options, steer))
            assert [ends(bound) for bound in found.bounds] == [(rate, rate) for rate in rates]
            assert "The rest runs on this machine" in caplog.text


def test_an_unusable_cluster_is_bad_input(monkeypatch):
    monkeypatch.setattr("fairverify._engines.workers._CONNECT_SECONDS", 1)
    model, distributions, _ = larger_problem(2)
    with local_cluster(n_workers=0, processes=False) as cluster:
        options = replace(EXACT, scheduler=cluster.scheduler_address)
        with pytest.raises(InputError, match="has no workers"):
            bound_rates(asked(model, distributions, options))
    with pytest.raises(InputError, match="No Dask scheduler answers"):
        bound_rates(asked(model, distributions, replace(EXACT, scheduler="nonsense://")))
