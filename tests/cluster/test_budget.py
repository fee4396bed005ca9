"""Memory budgets and moving cuts, through real workers and the real command."""

import re
import subprocess
import sys

import duckdb
import numpy as np
import pytest

import gnndask as gd
from gnndask.graph.partition import with_bounds
from gnndask.graph.store import write_store
from gnndask.training import balancer
from gnndask.training.settings import Placement
from tests.cases import further_after
from tests.cluster.processes import running_cluster
from tests.histories import ROUNDING, difference, losses, read_metrics
from tests.samples import random_arrays

# A small parent, since a process starts with the peak of the one that it was forked from.
WITH_PEAK = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]); "
    "peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss; "
    "print(peak * (1 if sys.platform == 'darwin' else 1024)); sys.exit(status)"
)
OPTIONS = ["--model=sage", "--hidden=256,256", "--epochs=2", "--lr=0.001"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("budget") / "store"
    arrays = random_arrays(0, nodes=80_000, degree=4, features=32)
    write_store(gd.from_arrays(**arrays, reorder=False), path)
    return path


def command(*arguments):
    """Its output ends with the peak resident size of the largest of its processes."""
    line = [sys.executable, "-c", WITH_PEAK, sys.executable, "-m", "gnndask", *map(str, arguments)]
    done = subprocess.run(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout


@pytest.fixture(scope="module")
def unbounded(store):
    return losses(gd.train(gd.GraphSAGE([256, 256]), store, epochs=2, lr=0.001).history)


@pytest.mark.parametrize(
    "place", further_after(1, [[], ["--workers=2"]]), ids=["alone", "two workers"]
)
def test_the_smallest_budget_that_is_named_is_kept(store, unbounded, place, tmp_path):
    scratch, out = tmp_path / "scratch", tmp_path / "run"
    train = ["train", store, *OPTIONS, *place, "--out", out, "--scratch", scratch]
    status, output = command(*train, "--memory-budget=1MB")
    assert status == 2 and not out.exists()
    smallest = int(re.search(r"would do is --memory-budget (\d+)MB", output)[1])

    status, output = command(*train, f"--memory-budget={smallest}MB")
    assert status == 0, output
    assert re.search(r"To fit in .* aggregates a slab at a time.* on disk", output)
    history = read_metrics(out)
    assert int(output.split()[-1]) <= smallest * 1e6
    assert difference(losses(history), unbounded) < ROUNDING
    assert not list(scratch.iterdir())

    if not place:
        run = gd.load_run(out)
        file = tmp_path / "predictions.parquet"
        status, output = command("predict", out, "--out", file, f"--memory-budget={smallest}MB")
        assert status == 0, output
        assert int(output.split()[-1]) <= smallest * 1e6
        found = duckdb.read_parquet(str(file)).fetchnumpy()["p_0"]
        np.testing.assert_allclose(found, run.predict()["p_0"], atol=1e-5)
        plan = ["plan", store, *OPTIONS, f"--memory-budget={smallest + 20}MB"]
        assert re.search(r"To fit in memory.*\n(.*\n)*.* offloaded: ", command(*plan)[1])


def test_by_default_a_worker_stays_below_where_dask_would_pause_it(store, unbounded, tmp_path):
    model, options = gd.GraphSAGE([256, 256]), {"epochs": 2, "lr": 0.001}
    with running_cluster(tmp_path) as cluster:
        with cluster.with_worker("roomy"), pytest.raises(gd.InputError) as refused:
            gd.train(model, store, client=cluster.client, memory_budget=1, **options)
        pause = 1e6 * (int(re.search(r"--memory-budget (\d+)MB", str(refused.value))[1]) + 30)
        cluster.add_workers("small", flags=[f"--memory-limit={pause / 0.8:.0f}"])
        run = gd.train(model, store, client=cluster.client, **options)
    assert run.history[-1]["partitions"][0]["memory_bytes"] < pause
    assert "Pausing" not in (tmp_path / "small.log").read_text()
    assert run.summary["recoveries"] == 0
    assert difference(losses(run.history), unbounded) < ROUNDING


def test_moved_cuts_change_only_rounding_and_are_reported(cluster, monkeypatch, tmp_path):
    graph = gd.from_arrays(**random_arrays(0, nodes=2000, degree=6))
    model, options = gd.GCN(norm="batch"), {"epochs": 10, "lr": 0.001}

    def move_once(self, records, may_move):
        cut = self._runner.partitioning
        if not self._moves:
            bounds = [0, *(bound // 2 for bound in cut.bounds[1:-1]), graph.nodes]
            self._move(with_bounds(graph, cut.firsts, bounds), 2.0, 1.0)

    monkeypatch.setattr(balancer.Balancer, "consider", move_once)
    run = gd.train(
        model, graph, client=cluster.client, rebalance=True, out=tmp_path / "run", **options
    )
    first, last = (record["partitions"][0]["train"]["total"] for record in run.history[::9])
    assert last < 0.7 * first
    assert (
        difference(losses(run.history), losses(gd.train(model, graph, **options).history))
        < ROUNDING
    )
    assert run.summary["recoveries"] == 0
    assert "Moved the cuts by" in (run.path / "report.html").read_text()


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [("6GB", 6e9), ("6 gb", 6e9), ("1.5GiB", 1.5 * 2**30), ("500M", 5e8), (4096, 4096), (6e9, 6e9)],
)
def test_a_budget_is_read_as_people_write_it(text, nbytes):
    assert Placement(memory_budget=text).budget_bytes == nbytes


@pytest.mark.parametrize("text", ["lots", "6", "-1GB", "6,5GB", "6 GB each", True])
def test_any_other_budget_is_refused(text):
    with pytest.raises(gd.InputError, match="--memory-budget is a"):
        Placement(memory_budget=text)
