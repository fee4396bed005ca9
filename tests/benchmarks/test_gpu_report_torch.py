"""The report's commands that use PyTorch, on the CPU."""

import re
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

torch = pytest.importorskip("torch")
layers = pytest.importorskip("torch_geometric.nn")

from benchmarks import make_graph  # noqa: E402
from benchmarks.gpu_report import kernel_times, peers, trials  # noqa: E402
from benchmarks.peer_epoch import pyg_layer  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


@pytest.fixture
def folder(tmp_path):
    shape = make_graph.SHAPES["arxiv"]
    for name, array in make_graph.make(shape, 0.0005, np.random.default_rng(0), thin=True).items():
        np.save(tmp_path / f"{name}.npy", array)
    return tmp_path


@pytest.fixture(autouse=True)
def tf32_off_afterwards():
    yield
    torch.backends.cuda.matmul.allow_tf32 = False


@pytest.mark.parametrize("widths", [(3, 5), (5, 3)])
@pytest.mark.parametrize("kind", ["gcn", "sage"])
@pytest.mark.parametrize("peer", ["cusparse", "pyg"])
def test_a_peers_layer_is_pygs_on_a_directed_list_of_edges(peer, kind, widths):
    torch.manual_seed(0)
    edges = (torch.rand(20, 20) < 0.15).fill_diagonal_(False).nonzero().T
    reference = (layers.GCNConv if kind == "gcn" else layers.SAGEConv)(*widths)
    layer = (pyg_layer if peer == "pyg" else peers.PlainLayer)(kind, *widths, False)
    if peer == "pyg":
        layer.load_state_dict(reference.state_dict())
    elif kind == "gcn":
        layer.near.weight, layer.near.bias = reference.lin.weight, reference.bias
    else:
        layer.near.load_state_dict(reference.lin_l.state_dict())
        layer.own.load_state_dict(reference.lin_r.state_dict())
    x = torch.randn(20, widths[0], requires_grad=True)
    outputs = layer(x, peers.graph_for(peer, kind, edges.int(), 20)), reference(x, edges)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), x) for out in outputs))


@pytest.mark.parametrize("workload", ["arxiv", "reddit", "products"])
def test_plain_pytorch_learns(workload, folder):
    torch.manual_seed(0)
    found = peers.measure("cusparse", workload, folder, 8, "cpu")
    assert {name: len(each) for name, each in found["seconds"].items()} == {"float32": 8, "tf32": 8}
    assert found["loss"] < np.log(40) / 2


def test_the_profile_of_an_epoch_leaves_out_setting_up(monkeypatch, folder, emulation):
    from torch.autograd import DeviceType
    from torch.autograd.profiler_util import FunctionEvent

    def event(name, device):
        return FunctionEvent(0, name, 0, 0, 250, use_device="cuda", device_type=device)

    @contextmanager
    def profile(activities):
        events, before = [event("setting_up", DeviceType.CUDA)], emulation.launches
        yield SimpleNamespace(events=lambda: events)
        counted.append(emulation.launches - before)
        events += [event("kernel", DeviceType.CUDA), event("call", DeviceType.CPU)] * counted[-1]

    counted = []
    monkeypatch.setattr(kernel_times, "profile", profile)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr("signal.signal", lambda *_: None)  # which the command would leave set
    found = kernel_times.per_epoch([str(folder), "--hidden=4", "--metric=roc-auc"])
    launches = (counted[1] - counted[0]) / 10
    assert launches > 5
    assert found == {"kernel": {"ms": pytest.approx(launches / 4), "launches": launches}}


def test_the_trial_of_products_finds_each_precisions_error():
    errors = re.findall(r"in (\w+) \(relative error (\S+)\)", trials.products(64, "cpu"))
    errors = {name: float(error) for name, error in errors}
    assert errors["float32"] < 1e-5 and 1e-3 < errors["bfloat16"] < 1e-2
