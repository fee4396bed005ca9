"""On a scheduler and workers that the user started."""

import json
import logging
import pickle
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from distributed import Client, LocalCluster
from prometheus_client.parser import text_string_to_metric_families

import gnndask as gd
from gnndask.cluster.dashboard import internals, plugin
from gnndask.cluster.dashboard.board import MOST_ENDED
from gnndask.cluster.runner import ClusterRunner
from gnndask.training.recording import monitors
from gnndask.training.recording.background import Pace
from gnndask.training.recording.monitors import Monitors
from tests.browser import browser, drag_across, drawn_curves, epochs_in_view, visiting  # noqa: F401
from tests.cli.commands import PATIENCE, started, wait_for_epochs, wait_until
from tests.cluster import processes
from tests.made_up_runs import event, record, summary
from tests.samples import random_arrays

CUT_OFF = "() => { window.realFetch = fetch; window.fetch = () => Promise.reject(TypeError()); }"
# A layout that is due, as after a resize, may run before Bokeh has a view of what was just added.
LAY_OUT_AT_EACH_CHANGE = """() => Bokeh.index.roots.forEach(view =>
    view.model.change.connect(() => view.invalidate_layout()))"""
UPRIGHT_LINES = """() => [...Bokeh.documents[0].roots()[0].renderers.find(
    each => each.glyph.type === "Segment").data_source.data.x]"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Workers a and <b>, and a scheduler that serves Dask's own pages under /team/dask."""
    flags = [flag for flag in processes.ON_LOOPBACK if flag != "--no-dashboard"]
    with processes.Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        with patch.object(processes, "ON_LOOPBACK", [*flags, "--dashboard-prefix=team/dask"]):
            cluster.start_scheduler()
        cluster.add_workers("a", "<b>")
        cluster.site = cluster.client.dashboard_link.replace("/status", "/team/dask")
        yield cluster


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    monkeypatch.setattr(monitors, "DASHBOARD_PACE", Pace(interval=0, timeout=PATIENCE))


@pytest.fixture(scope="module")
def graph():
    arrays = random_arrays(0, nodes=200)
    return gd.from_arrays(**arrays | {"y": np.array(["<b>", "</script>", "c"])[arrays["y"]]})


def get(address):
    with build_opener(ProxyHandler({})).open(address, timeout=PATIENCE) as response:
        return response.read().decode()


def figures(site, name):
    """Of the run of that name: the values by metric, and then by their other labels."""
    found = {}
    for family in text_string_to_metric_families(get(f"{site}/metrics")):
        for sample in family.samples:
            if family.name.startswith("gnndask_") and sample.labels["name"] == name:
                labels = tuple(
                    v for k, v in sorted(sample.labels.items()) if k not in ("run", "name")
                )
                found.setdefault(family.name.removeprefix("gnndask_"), {})[labels] = sample.value
    return found


def test_curves_grow_during_a_run_and_text_stays_text(
    request, cluster, graph, tmp_path, monkeypatch, caplog
):
    chromium, site = request.getfixturevalue("browser"), cluster.site
    monkeypatch.setattr(ClusterRunner, "round_seconds", 0)
    caplog.set_level(logging.INFO, "gnndask")
    gates = {3: threading.Event(), 6: threading.Event()}

    def pause(record):
        if record["epoch"] in gates:
            assert gates[record["epoch"]].wait(PATIENCE)

    def epochs_drawn(page):
        curves = drawn_curves(page)
        return curves and curves[0][0][0]

    options = {"epochs": 8, "client": cluster.client, "out": tmp_path / "<b>", "on_epoch": pause}
    with ThreadPoolExecutor() as pool:
        training = pool.submit(gd.train, gd.GCN(), graph, **options)
        try:
            link = wait_until(lambda: re.search(r"Watch this run at (\S+)", caplog.text))[1]
            assert link.startswith(f"{site}/gnndask?run=")
            with visiting(chromium, link) as page:
                wait_until(lambda: epochs_drawn(page) == [1, 2, 3])
                assert page.inner_text("#heading .badge") == "running"
                page.click(".invocation summary")
                page.evaluate(CUT_OFF)
                page.wait_for_selector("#heading .badge:text('state unknown')")
                assert "gnndask report" in page.inner_text("#offline")
                assert " left" not in page.inner_text("#tiles")
                page.evaluate("() => { window.fetch = window.realFetch; }")
                page.wait_for_selector("#heading .badge:text('running')")
                gates[3].set()
                wait_until(lambda: epochs_drawn(page) == [1, 2, 3, 4, 5, 6])
                gates[6].set()
                page.wait_for_selector("#heading .badge:text('finished')")
                losses = [each["loss"] for each in training.result().history]
                assert drawn_curves(page)[0][0][1] == pytest.approx(losses, rel=1e-5)
                assert page.is_visible(".invocation dl")
                assert page.inner_text("h1") == "<b>"
                assert page.inner_text("[aria-current]") == "<b> finished"
                assert page.locator(".partitions .name").all_inner_texts() == ["a", "<b>"]
                classes = page.locator("[open] .matrix th.name").all_inner_texts()
                assert classes == list(graph.class_names) and "</script>" in classes
                assert not page.locator("td b, h1 b, nav b").count()
                page.evaluate(CUT_OFF)
                page.wait_for_selector("#offline")
                assert page.inner_text("#heading .badge") == "finished"
                assert epochs_drawn(page) == [*range(1, 9)]
        finally:
            for gate in gates.values():
                gate.set()


def test_updates_leave_the_readers_selection_and_zoom(request, cluster, tmp_path):
    folders = [tmp_path / group / "seed0" for group in ("gcn", "lowlr")]
    with Monitors(cluster.client, folders[0], summary(ending="epochs"), [], []):
        pass
    history = [record(epoch) for epoch in range(1, 41)]
    with Monitors(cluster.client, folders[1], summary(), history, [event(9, "started")]) as run:
        wait_until(lambda: "<h1>lowlr/seed0</h1>" in get(f"{cluster.site}/gnndask"))
        with visiting(request.getfixturevalue("browser"), f"{cluster.site}/gnndask") as page:
            assert "gcn/seed0 finished" in page.locator("nav a").all_inner_texts()
            drag_across(page)
            zoomed = epochs_in_view(page)
            assert zoomed < 20
            for epoch, part in enumerate(["h1", "#tile-loss b", ".events .wrap", "output"], 41):
                page.locator(part).first.select_text()
                selected = page.evaluate("getSelection().toString()")
                run.event(event(epoch, "worker-lost", f"Lost in {epoch}."))
                run.epochs([record(epoch, partitions=epoch)])
                page.wait_for_selector(f"#epoch:has-text('{epoch} of')")
                assert page.evaluate("getSelection().toString()") == selected != ""
            page.evaluate("getSelection().removeAllRanges()")
            wait_until(lambda: drawn_curves(page)[0][0][0][-1] == 44)
            assert page.locator(".events .wrap").first.inner_text() == "Lost in 44."
            assert page.inner_text("#tile-loss b") == f"{record(44, 44)['loss']:.4f}"
            assert epochs_in_view(page) == zoomed and not page.locator(".held").count()


def test_new_upright_lines_and_curves_can_come_while_the_charts_are_laid_out(request, cluster):
    history = [record(epoch) for epoch in range(1, 41)]
    with Monitors(cluster.client, None, summary(model="marked"), history, []) as run:
        wait_until(lambda: "<h1>marked</h1>" in get(f"{cluster.site}/gnndask"))
        with visiting(request.getfixturevalue("browser"), f"{cluster.site}/gnndask") as page:
            drag_across(page)
            page.evaluate(LAY_OUT_AT_EACH_CHANGE)
            run.epochs([record(41, partitions=5)])
            for kind in ("worker-lost", "waiting"):
                run.event(event(41, kind))
            page.wait_for_selector(".legend :text('waiting')")
            page.evaluate("new Promise(requestAnimationFrame)")
            assert page.evaluate(UPRIGHT_LINES)[-2:] == [41, 41]


def test_a_run_with_no_workers_says_that_it_waits_and_stops_without_them(tmp_path):
    out = tmp_path / "run"
    with processes.running_cluster(tmp_path, "a") as cluster:
        site = cluster.client.dashboard_link.removesuffix("/status")

        def wait_for(state, workers):
            expected = {"run_state": {(state,): 1}, "workers": {(): workers}}
            wait_until(lambda: expected.items() <= figures(site, "run").items())
            return json.loads(get(f"{site}/gnndask?view"))["html"]

        flags = ["--members=2", "--hidden=4", "--epochs", 10**6, "--worker-wait", 10 * PATIENCE]
        with started("train", "demo", *flags, "--scheduler", cluster.address, "--out", out) as run:
            wait_for_epochs(run, out)
            wait_for("running", 1)
            cluster.remove_worker("a")
            html = wait_for("waiting", 0)
            assert ">waiting for workers<" in html and "no workers" in html
            assert " left<" not in html and "CPU worker" not in html
            cluster.add_workers("b")
            assert "1 CPU worker" in wait_for("running", 1)
            cluster.remove_worker("b")
            wait_for("waiting", 0)
            run.send_signal(signal.SIGINT)
            assert "Only each member's own scores" in run.communicate(timeout=PATIENCE)[1]
        assert ">interrupted<" in wait_for("stopped", 0)


def test_prometheus_has_each_runs_own_figures(cluster, graph, tmp_path):
    names = {'one "\\\n': 2, "two": 3}
    runs = {
        name: gd.train(gd.GCN(), graph, epochs=epochs, client=cluster.client, out=tmp_path / name)
        for name, epochs in names.items()
    }
    for name, run in runs.items():
        shown, last = figures(cluster.site, name), run.history[-1]
        assert shown["run_state"] == {("epochs",): 1} and shown["recoveries"] == {(): 0}
        assert shown["epoch"] == {(): names[name]} and shown["loss"] == {(): last["loss"]}
        assert shown["score"]["accuracy", "val"] == last["val"]["accuracy"]
        assert shown["best_score"]["loss", "test"] == run.summary["test"]["loss"]
        for at, worker in enumerate(["a", "<b>"]):
            loads, labels = [each["partitions"][at] for each in run.history], (str(at), worker)
            assert shown["partition_halo_bytes"][labels] == loads[-1]["halo_bytes"] > 0
            assert shown["partition_memory_bytes"][labels] == loads[-1]["memory_bytes"] > 0
            typical = np.median([load["compute_seconds"] for load in loads])
            assert shown["partition_compute_seconds"][labels] == pytest.approx(typical)
            for split, score in (("val", "accuracy"), ("train", "loss")):
                own = loads[-1][split]
                assert shown["partition_score"][str(at), score, split, worker] == own[score]
                assert shown["partition_nodes"][str(at), split, worker] == own["total"]
        worst = last["partitions"][int(shown["worst_partition"][()])]["val"]["accuracy"]
        assert worst == min(each["val"]["accuracy"] for each in last["partitions"])
        assert shown["run_info"] == {(str(run.path.resolve()),): 1}
    assert "runs, side by side" in json.loads(get(f"{cluster.site}/gnndask?run=all&view"))["html"]
    assert "holds no such run" in get(f"{cluster.site}/gnndask?run=gone")
    assert "<h1>two</h1>" in get(f"{cluster.site}/gnndask/")
    assert get(f"{cluster.site}/status").count('href="gnndask"') == 1


def test_a_killed_client_is_shown_as_vanished_until_the_run_is_resumed(cluster, tmp_path):
    def state():
        return figures(cluster.site, "killed").get("run_state")

    out = tmp_path / "killed"
    with started("train", "demo", "--epochs", 10**6, "--scheduler", cluster.address, "--out", out):
        wait_until(lambda: state() == {("running",): 1})
    wait_until(lambda: state() == {("vanished",): 1})
    assert "its client vanished" in get(f"{cluster.site}/gnndask")
    gd.train(gd.GCN(), "demo", epochs=1, client=cluster.client, out=out, resume=True)
    assert state() == {("epochs",): 1}


def test_the_scheduler_holds_no_more_after_twenty_long_runs(cluster):
    def held(dask_scheduler):
        board = dask_scheduler.plugins[plugin.NAME].board
        routes = dask_scheduler.http_application.default_router.rules
        return len(board.entries), len(routes), len(pickle.dumps(board))

    records, sizes = [record(epoch) for epoch in range(1, 98)], []
    for runs, epochs in ((19, 500), (1, 2000)):
        history = [records[epoch % 97] | {"epoch": epoch} for epoch in range(1, epochs + 1)]
        for _ in range(runs):
            with Monitors(cluster.client, None, summary(), history, []):
                pass
            sizes.append(cluster.client.run_on_scheduler(held))
    assert sizes[-1][:2] == sizes[MOST_ENDED][:2] and sizes[-1][0] == MOST_ENDED
    assert sizes[-1][2] <= 1.02 * sizes[MOST_ENDED][2] < 1e6


def test_a_run_goes_on_if_the_dashboard_fails(cluster, graph, monkeypatch, caplog):
    monkeypatch.setattr(plugin, "HANDLER", "unknown_to_the_scheduler")
    monkeypatch.setattr(ClusterRunner, "round_seconds", 0)
    assert len(gd.train(gd.GCN(), graph, epochs=5, client=cluster.client).history) == 5
    (warning,) = (each for each in caplog.records if each.name.startswith("gnndask.training"))
    assert "The dashboard may be out of date" in warning.getMessage()


def test_schedulers_without_dasks_pages_follow_each_other_in_one_process(caplog):
    for model in ("gcn", "sage"):
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with (
            LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **options) as local,
            Client(local, set_as_default=False) as client,
        ):
            site = client.dashboard_link.removesuffix("/status")
            assert internals.prefix_of(local.scheduler) == "/"
            with Monitors(client, None, summary(model=model), [record(1)], []):
                pass
            assert f"<h1>{model}</h1>" in get(f"{site}/gnndask")
            assert figures(site, model)["epoch"] == {(): 1}
            assert bool(figures(site, "gcn")) == (model == "gcn")
    caplog.clear()
    with Monitors(client, None, summary(), [], []):  # the run itself tells of a lost scheduler
        pass
    assert not caplog.records
