"""Each type has its own input weights, width and batches. The types share the message passing."""

import csv

import numpy as np
import pytest

import gnndask as gd
from gnndask.plan.memory import batch_sizes
from gnndask.training.jobs import make_job
from gnndask.training.settings import Settings
from tests.cli.commands import gnndask
from tests.reference.pytorch import TorchSage, torch
from tests.samples import random_arrays

MODEL = gd.GraphSAGE([8], dropout=0)


def typed_arrays(widths, density=1.0):
    random = np.random.default_rng(0)
    kinds = random.choice(list(widths), 90)
    shapes = {name: (np.sum(kinds == name), width) for name, width in widths.items()}
    x = {
        name: (random.standard_normal(shape) * (random.random(shape) < density)).astype(np.float32)
        for name, shape in shapes.items()
    }
    return random_arrays(0, nodes=90) | {"x": x, "node_type": kinds}


ATOMS = typed_arrays({"C": 5, "H": 2, "O": 19})


class TypedSage(TorchSage):
    def inputs(self):
        x = torch.zeros(len(self.mean), 8, dtype=torch.float64)
        for name, rows in self.arrays["x"].items():
            own = self.linear(torch.tensor(rows, dtype=torch.float64), f"input.{name}")
            x[torch.tensor(self.arrays["node_type"] == name)] = own
        return torch.relu(x)


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        (ATOMS, {}),
        (ATOMS, {"batch_rows": {"H": 1, "O": 7}, "partitions": 3}),
        (typed_arrays({"author": 150, "paper": 90}, density=0.03), {"batch_rows": "paper=5"}),
    ],
    ids=["plain", "batches", "sparse"],
)
def test_training_follows_pytorch(arrays, options, device):
    graph = gd.from_arrays(**arrays)
    start = gd.train(MODEL, graph, epochs=0).weights
    for name, rows in arrays["x"].items():
        assert start[f"input.{name}.weight"].shape == (rows.shape[1], 8)
    peer = TypedSage(arrays, start)
    run = gd.train(MODEL, graph, epochs=6, eval_every=0, device=device, **options)
    peer.assert_followed_by(run, peer.train(6, torch.optim.Adam(peer.weights.values(), 0.01))[0])
    expected = peer.forward(False).softmax(1).detach()
    np.testing.assert_allclose(run.predict(device=device).probabilities, expected, atol=1e-5)


def test_a_wider_type_gets_smaller_batches_unless_it_is_told():
    graph = gd.from_arrays(**typed_arrays({"narrow": 2, "told": 2, "wide": 900}))
    job, _ = make_job(MODEL, graph, Settings(batch_rows={"told": 7}))
    batching = job.open_backend(1)
    narrow, told, wide = map(batch_sizes(job.plan(1), batching).get, range(3))
    assert narrow > wide > told == 7


def test_a_type_is_frozen_by_its_name_whatever_that_holds():
    graph = gd.from_arrays(**typed_arrays({"C[13]": 2, "H": 2}))
    start, end = (gd.train(MODEL, graph, epochs=n, freeze="input.C[13]").weights for n in (0, 1))
    stayed = {name for name in start if np.array_equal(start[name], end[name])}
    assert stayed == {"input.C[13].weight", "input.C[13].bias"}


def test_a_type_that_the_graph_lacks_is_named():
    with pytest.raises(gd.InputError, match=r"no such node type\. There are C, H, O"):
        gd.train(MODEL, gd.from_arrays(**ATOMS), batch_rows="N=4")
    with pytest.raises(gd.InputError, match=r"no such node type\. There are none"):
        gd.train(MODEL, gd.from_arrays(**random_arrays(0)), batch_rows="N=4")


def test_tables_give_the_run_that_arrays_give(tmp_path):
    columns = [f"{name}{k}" for name, rows in ATOMS["x"].items() for k in range(rows.shape[1])]
    rows = {name: iter(matrix.tolist()) for name, matrix in ATOMS["x"].items()}
    with (tmp_path / "nodes.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, ["id", "element", "label", "split", *columns])
        table.writeheader()
        for node, kind in enumerate(ATOMS["node_type"]):
            split = "".join(
                name for name in ("train", "val", "test") if ATOMS[f"{name}_mask"][node]
            )
            cells = {f"{kind}{k}": value for k, value in enumerate(next(rows[kind]))}
            known = {"id": node, "element": kind, "label": ATOMS["y"][node], "split": split}
            table.writerow(known | cells)
    np.savetxt(
        tmp_path / "edges.csv", ATOMS["edge_index"].T, "%d", ",", header="src,dst", comments=""
    )
    tables = f"--edges={tmp_path / 'edges.csv'}", f"--nodes={tmp_path / 'nodes.csv'}"
    store, out, file = tmp_path / "store", tmp_path / "run", tmp_path / "predictions.csv"
    for command in [
        ("prepare", *tables, "--type-column=element", "--out", store),
        ("train", store, "--hidden=8", "--epochs=4", "--batch-rows=H=3", "--out", out),
        ("predict", out, *tables, "--out", file),
    ]:
        assert (result := gnndask(*command)).returncode == 0, result
    expected = gd.train(gd.GCN([8]), gd.from_arrays(**ATOMS), epochs=4).predict().probabilities
    np.testing.assert_allclose(np.loadtxt(file, delimiter=",", skiprows=1)[:, 2:], expected, 1e-4)
