from dataclasses import replace

import numpy as np
import pytest

import gnndask as gd
from gnndask.backends import host_memory
from gnndask.backends.cuda import counting
from gnndask.forecast import machines
from gnndask.forecast.assumptions import Hardware
from gnndask.forecast.graph_model import GraphModel
from gnndask.forecast.meta_graph import count_local_graphs
from gnndask.forecast.report import forecast, forecast_by_size
from gnndask.graph.partition import partition
from gnndask.graph.shard import Shard
from gnndask.graph.store import write_store
from gnndask.plan import budget
from gnndask.plan.cost import Rates
from gnndask.plan.request import Scheme
from gnndask.runtime.footprint import footprint
from gnndask.runtime.local_graph import LocalGraph
from gnndask.training.jobs import make_job
from gnndask.training.settings import Placement, Settings
from tests.harness import with_request
from tests.samples import random_arrays

NODES, DEGREE, TRAIN_SHARE = 20_000, 8, 0.03
MODEL = gd.GraphSAGE([128, 128], norm="layer")
PAPERS = GraphModel(111_059_956, 2 * 1_615_685_872, 128, 172, 0.011, 0.2, symmetric=True)


@pytest.fixture(autouse=True)
def four_known_cores(monkeypatch):
    def rates(backend, *_):
        return Rates(1e11 * backend.threads, 1e10 * backend.threads, 1e10 * backend.threads)

    monkeypatch.setattr(machines, "measure_rates", rates)
    monkeypatch.setattr(machines, "usable_cores", lambda: 4)
    monkeypatch.setattr("gnndask.training.runners.usable_cores", lambda: 4)
    monkeypatch.setattr(host_memory, "resident_bytes", lambda: 100 << 20)
    monkeypatch.setattr(host_memory, "available_bytes", lambda: 16 << 30)


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    """Both ends of each edge are drawn uniformly."""
    random = np.random.default_rng(0)
    edges = random.integers(NODES, size=(2, NODES * DEGREE // 2))
    x, y = random.standard_normal((NODES, 32), np.float32), random.integers(4, size=NODES)
    training = random.random(NODES) < TRAIN_SHARE
    masks = {"train_mask": training, "val_mask": ~training}
    made = gd.from_arrays(np.c_[edges, edges[::-1]], x, y, reorder=False, **masks)
    return gd.load(write_store(made, tmp_path_factory.mktemp("graph") / "store").location)


def by_size(graph_model, hardware=None, model=MODEL, **placement):
    job, hardware = graph_model.job(model, Settings()), hardware or Hardware()
    placement = Placement(device="auto" if hardware.gpu else "cpu", **placement)
    return forecast_by_size(job, graph_model, placement, hardware)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("scheme", [None, Scheme(2, "cover", 2)], ids=["chosen", "grid"])
@pytest.mark.parametrize("model", [MODEL, gd.GAT([16], heads=2)], ids=["sage", "gat"])
def test_an_outline_is_sized_as_its_local_graph_is(graph, model, scheme, normalize):
    job, hops = make_job(model, graph, Settings(normalize_features=normalize))
    job = with_request(job.with_cut_sizes(graph, hops), scheme=scheme)
    plan, cuts, backend = job.plan(4), partition(graph, 7, 4), job.open_backend(1)
    shard = Shard.cut(graph, cuts, 1, 0, plan.groups)
    local_graph = LocalGraph(plan, shard.normalized() if normalize else shard, hops, cuts, 1)
    local_graph.select_edges()
    meta_graph = count_local_graphs(job, plan, graph, hops, cuts)[1]
    assert meta_graph.extent(plan, backend, 4) == local_graph.extent(plan, backend, 4)
    assert footprint(job, plan, meta_graph, backend) == footprint(job, plan, local_graph, backend)
    for step in filter(None, (stage.transfer for stage in plan.stages)):
        assert meta_graph.pieces(step) == local_graph.pieces(step)


@pytest.mark.parametrize("workers", [1, 2, 16])
def test_the_size_alone_predicts_a_random_graph(graph, workers):
    hardware, placement = Hardware("1Gbit"), Placement("cpu", workers)
    job, hops = make_job(MODEL, graph, Settings())
    counted = forecast(job, graph, hops, placement, hardware)
    graph_model = GraphModel(
        NODES, graph.edges, 32, 4, TRAIN_SHARE, 1.0, symmetric=True, spread=0.0
    )
    modelled = by_size(graph_model, hardware, workers=workers)
    subsets = graph_model.job(MODEL, Settings()).request.graph.subset_sizes
    assert subsets == pytest.approx(job.request.graph.subset_sizes, rel=0.1)
    assert modelled["ops_after"] == counted["ops_after"]
    assert modelled["memory"] == pytest.approx(counted["memory"], rel=0.1)
    for name in ("halo_bytes", "epoch_seconds", "eval_seconds"):
        assert modelled[name] == pytest.approx(counted[name], rel=0.1)


def test_workers_share_this_machine_unless_they_have_a_link():
    graph_model = replace(PAPERS, nodes=10**6, edges=10**7)
    for workers, threads in ((2, None), (8, None), (2, 4)):
        shared = by_size(graph_model, workers=workers, threads=threads)
        assert shared["rates"]["flops"] * workers == 4e11
    assert by_size(graph_model, Hardware("10Gbit"), workers=8)["rates"]["flops"] == 4e11
    assert (
        by_size(graph_model, Hardware("10Gbit"), workers=8, threads=16)["rates"]["flops"] == 16e11
    )
    assert by_size(PAPERS, workers=64)["refusal"]
    assert not by_size(PAPERS, Hardware("10Gbit"), workers=64)["refusal"]


def test_on_a_slow_link_an_epoch_is_its_bytes_over_the_bandwidth():
    report = by_size(PAPERS, Hardware("1Mbit"), workers=2)
    nbytes = report["halo_bytes"] / 2 + report["gradient_bytes"]
    seconds = report["epoch_seconds"]
    assert seconds == pytest.approx(8 * nbytes / 1e6 * 1514 / 1448, rel=0.01)
    assert report["wait_seconds"] == pytest.approx(seconds, rel=0.01)


def test_batch_norm_pays_the_latency_of_its_sums():
    def latencies(model):
        graph_model = replace(PAPERS, nodes=1000, edges=10**4, train_share=1.0)
        return by_size(graph_model, Hardware("10Gbit", 1000.0), model, workers=2)["epoch_seconds"]

    # A halo each way for the second layer, and the gradient; then the statistics each way.
    plain, normed = (latencies(gd.GCN([256], norm=norm)) for norm in ("none", "batch"))
    assert (plain, normed) == pytest.approx((3, 5), abs=0.1)


def test_an_assumed_gpu_says_so_and_has_its_own_memory():
    report = by_size(PAPERS, Hardware("100Gbit", gpu="a100"), workers=64)
    assert report["device"] == "cuda" and report["basis"][0].startswith("Assumed")
    assert report["memory"]["process"] == pytest.approx(counting.LIBRARY_BYTES, rel=0.01)
    assert not report["refusal"]
    assert "L4" in by_size(PAPERS, Hardware("100Gbit", gpu="l4"), workers=2)["refusal"]


def on_an_h200(**placement):
    graph_model = GraphModel(2_449_029, 123_718_280, 100, 47, 0.08, 0.26, symmetric=True)
    job = graph_model.job(gd.GraphSAGE([256, 256]), Settings(eval_every=0))
    return forecast_by_size(job, graph_model, Placement(**placement), Hardware(gpu="h200"))


@pytest.mark.parametrize(("precision", "measured"), [("float32", 0.102), ("tf32", 0.0597)])
def test_an_assumed_h200_takes_as_long_as_a_real_one_did(precision, measured):
    assert on_an_h200(precision=precision)["epoch_seconds"] == pytest.approx(measured, rel=0.15)


def test_a_gpu_recomputes_rather_than_copies():
    report = on_an_h200(memory_budget="6GB")
    assert report["peak_memory_bytes"] <= 6e9 and len(report["budget"]["recomputed"]) >= 2
    assert report["budget"]["shelf_bytes"] < 3.5e9


def test_a_budget_is_kept_with_few_searches(graph, monkeypatch):
    job, hops = make_job(gd.GCN([512]), graph, Settings(eval_every=0))
    searches, fit = [], budget.fit
    monkeypatch.setattr(budget, "fit", lambda *given: searches.append(1) or fit(*given))

    def planned(limit):
        placement = Placement("cpu", 8, threads=1, memory_budget=limit)
        return forecast(job, graph, hops, placement, Hardware("1Gbit"))

    free, refused = planned(None), planned("1MB")
    smallest = refused["refusal"].split("--memory-budget ")[1].split("MB")[0]
    limit = int(smallest) * 10**6 - (16 << 20)  # less the allowance for a process's wobble
    searches.clear()
    fitted = planned(limit)
    assert fitted["budget"] and not fitted["refusal"] and len(searches) <= 4
    assert fitted["peak_memory_bytes"] < min(limit, free["peak_memory_bytes"])


def test_scaling_names_the_workers_beyond_which_nothing_is_gained():
    products = GraphModel(2_449_029, 123_718_280, 100, 47, 0.08, 0.26, symmetric=True)
    model = gd.GraphSAGE([256, 256])
    nvlink = by_size(products, Hardware(gpu="h100"), model, workers=8)
    assert [each["workers"] for each in nvlink["scaling"]] == [1, 2, 4, 8]
    assert nvlink["scaling"][-1]["epoch_seconds"] == pytest.approx(nvlink["epoch_seconds"])
    assert nvlink["most_useful_workers"] == 8
    staged = by_size(products, Hardware(gpu="h100"), model, workers=8, transport="dask")
    slow = by_size(products, Hardware("100Mbit", gpu="h100", gpus_per_host=4), model, workers=8)
    assert (staged["most_useful_workers"], slow["most_useful_workers"]) == (1, 4)
    assert by_size(products, workers=2)["most_useful_workers"] is None


@pytest.mark.parametrize("workers", [1, 3])
def test_sparse_features_on_assumed_gpus(workers):
    graph = gd.from_arrays(**random_arrays(0, nodes=300, sparse=True, train=0.05))
    job, hops = make_job(gd.GCN([16]), graph, Settings())
    report = forecast(job, graph, hops, Placement(workers=workers), Hardware(gpu="a100"))
    assert report["memory"]["features"] >= 8 * graph.features.size / workers / 2
    assert {"workers": workers, "epoch_seconds": report["epoch_seconds"]} in report["scaling"]
