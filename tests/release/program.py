"""A user's program that calls every public name. It runs in the unpacked archive."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest
import typer
from safetensors.numpy import load_file
from scipy.sparse import coo_array

import gnndask as gd
from gnndask import nn
from gnndask.cli.main import app
from tests.cli.commands import gnndask
from tests.release.samples import described, losses


class Everything(nn.Model):
    def forward(self, x: nn.Value, classes):
        assert nn.node_types() == ("item", "user")
        x = nn.by_type(x, lambda rows, kind: nn.linear(rows, 4, init="he", name=kind))
        x = nn.leaky_relu(nn.batch_norm(x, momentum=0.2), 0.1)
        gate = nn.sigmoid(nn.matmul(x, nn.parameter(x.width, 1, init="normal")))
        near = nn.add(nn.multiply(nn.aggregate(x, "mean"), gate), 0.5) - 0.1 * x
        x = nn.concatenate(nn.tanh(near), nn.attend(x, heads=2, slope=0.1))
        x = nn.embedding(nn.relu(nn.layer_norm(x)))
        return nn.linear(nn.dropout(x, 0.2), classes, bias=False)


def results():
    with np.load("sparse.npz") as file:
        edges, x, y = file["edge_index"], file["x"], file["y"]
    adjacency = coo_array((np.ones(edges.shape[1]), edges), (len(x), len(x)))
    graphs = [
        gd.from_arrays(edges, x, y, undirected=True),
        gd.from_scipy(adjacency, x, y),
        gd.from_tables("edges.csv", "nodes.csv", label="club", features=["age"]),
    ]
    assert all(isinstance(graph, gd.Graph) for graph in graphs)
    assert isinstance(gd.__version__, str)
    found = {"sizes": [[each.nodes, each.edges, each.symmetric, each.weighted] for each in graphs]}

    graph, seen = gd.load("typed.store"), []
    run = gd.train(Everything(), graph, epochs=3, lr=0.001, on_epoch=seen.append, device="cpu")
    assert isinstance(run, gd.Run) and seen == run.history and run.path is None
    run.save("saved")
    predictions = gd.load_run("saved").predict(graph, embeddings=True)
    predictions.write("predictions.csv")
    predictions.write_embeddings("embeddings.csv")
    jacobian = gd.jacobian(run, "n1", wrt=["features", "user"])
    found |= {
        "losses": losses(run),
        "shapes": {name: array.shape for name, array in run.weights.items()},
        "scores": run.summary["test"],
        "classes": predictions.classes,
        "probabilities": predictions.probabilities[:3],
        "members": [predictions.member_outputs.shape, predictions.member_embeddings.shape],
        "headers": [
            Path(f"{n}.csv").read_text().split("\n")[0] for n in ("predictions", "embeddings")
        ],
        "jacobian": [jacobian.logits, jacobian.neighbours, jacobian.features.sum(axis=-2)],
        "explanation": run.explain("n1", "a", top=2),
        "by_weights": jacobian.weights,
    }

    with gd.steps(gd.GraphSAGE([4]), "regression.store", optimizer="sgd", lr=1e-4) as steps:
        steps.backward((steps.forward() - steps.targets) * steps.mask("train")[:, None])
        found["gradients"] = dict(steps.gradients)
        steps.step(1.0)
        found["stepped"] = [steps.forward(training=False)[:3], steps.to_run().summary["val"]]

    check = gd.check(gd.GCNII([4]), "tables.store")
    found["check"] = [bool(check), check.failed, sorted(check.errors), check.norms]
    found["refusals"] = [
        _raises(gd.InputError, gd.train, gd.GAT([4]), graph, epochs=-1),
        _raises(gd.TrainingError, gd.train, gd.GIN([4]), graph, lr=1e30, epochs=5),
    ]
    gd.train(gd.GCN([4]), "tables.store", epochs=0).export_pyg("pyg.safetensors")
    found["exported"] = load_file("pyg.safetensors")
    return found


def from_pyg():
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric.data")
    with np.load("sparse.npz") as file:
        return described(gd.from_pyg(pyg.Data(**{name: torch.tensor(file[name]) for name in file})))


def _raises(kind, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except kind:
        return True
    return False


def signatures():
    """Of the public functions, classes and methods: each argument's kind, place and default."""
    public = {name: getattr(gd, name) for name in gd.__all__}
    public |= {f"nn.{name}": getattr(nn, name) for name in nn.__all__}
    methods = ("predict", "explain", "save", "export_pyg")
    public |= {f"Run.{name}": getattr(gd.Run, name) for name in methods}
    unbuilt = ("InputError", "TrainingError", "Graph", "Run", "nn.Value")  # users are given these
    return {
        name: {
            argument.name: [
                argument.kind.name,
                place if argument.kind == argument.POSITIONAL_OR_KEYWORD else None,
                repr(argument.default),
            ]
            for place, argument in enumerate(inspect.signature(each).parameters.values())
        }
        if callable(each) and name not in unbuilt
        else {}
        for name, each in public.items()
    }


def flags():
    """By command: whether each flag takes a value, and each argument's place."""
    group = typer.main.get_command(app)
    found = {}
    for name, command in {"": group, **group.commands}.items():
        options = [each for each in command.params if each.param_type_name == "option"]
        arguments = [each.name for each in command.params if each not in options]
        found[name] = {argument: place for place, argument in enumerate(arguments)} | {
            flag: not each.is_flag for each in options for flag in each.opts + each.secondary_opts
        }
    return found


def json_keys():
    """Of what the commands print and write."""
    found = {}
    for command in ("info", "plan"):
        found[command] = json.loads(gnndask(command, "tables.store", "--json").stdout)
    assert gnndask("train", "tables.store", "--epochs", 1, "--out", "keys").returncode == 0
    found["summary"] = json.loads(Path("keys/summary.json").read_text())
    for name in ("metrics", "events"):
        found[name] = json.loads(Path(f"keys/{name}.jsonl").read_text().splitlines()[0])
    return _keys(found)


def _keys(value):
    if isinstance(value, list):
        return {key: item for each in value for key, item in _keys(each).items()}
    return {key: _keys(item) for key, item in value.items()} if isinstance(value, dict) else {}


PARTS = (results, from_pyg, signatures, flags, json_keys)
