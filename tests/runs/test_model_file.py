import copy
import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import gnndask as gd
from gnndask.graph.kinds import NodeType
from gnndask.nn.network import Network
from gnndask.nn.value import SAVED
from gnndask.plan.parameters import ParameterLayout
from gnndask.runs.model_file import TrainedModel, checksum, read_model, write_model
from gnndask.training.predict import Predictor
from gnndask.training.settings import Placement
from tests.graph.content import EXAMPLE
from tests.reference import dense
from tests.samples import RandomModel, random_arrays

ARRAYS = random_arrays(0, nodes=20, types=2)
TYPES = NodeType("0", tuple(range(6))), NodeType("1", tuple(range(6)))
TYPE_RECORDS = [{"name": kind.name, "columns": list(kind.columns)} for kind in TYPES]
RECIPE = {"version": 1, "kind": "given", "width": 6, "undirected": False}
ODD_VALUES = [-1, 0, 1, 2, 3, 5, 6, 9, 2**32, 10**400, 0.5, 1.0, -0.5, float("nan"), float("inf")]
ODD_VALUES += [True, None, "", "gcn", "max", [], [0], [1, 1], {}, {"hops": 0}]
ODD_VALUES += [{"type": None}, {"type": 0}, {"type": 2}, {"type": -1}, [2**32], [-1], [6], [0, 0]]


class Joined(gd.nn.Model):
    def forward(self, x, classes):
        return gd.nn.linear(gd.nn.concatenate(x, gd.nn.aggregate(x, "mean")), classes)


def model_of(seed):
    """Some have typed nodes, some are ensembles, and some mark their embeddings."""
    model = {18: Joined(), 19: gd.GCN([4])}.get(seed % 20, RandomModel(seed))
    types = TYPES if seed % 3 == 1 else ()
    members = [None, (0, 2, 3, 5)] if seed % 4 == 2 else [None]
    network = Network.trace(model, 6, 3, node_types=types, member_columns=members)
    recipe = RECIPE | ({"types": TYPE_RECORDS} if types else {})
    layout = ParameterLayout(network.parameters)
    weights = layout.named(layout.initial(seed))
    return TrainedModel(network, weights, None, 4, ("a", "b", "c"), recipe, False)


def models_of_edges():
    graph = gd.from_arrays(**random_arrays(0, nodes=20, relations=2, edge_features=2))
    for model in (
        gd.RGCN([4], bases=2),
        gd.GINE([4]),
        gd.SimpleHGN([4], heads=2, unit_logits=True),
    ):
        yield gd.train(model, graph, epochs=0)._model


def parts_of(model, path):
    write_model(model, path)
    with safe_open(path, "numpy") as file:
        description = json.loads(file.metadata()["gnndask"])
    del description["checksum"]
    return description, dict(model.weights)


def save_with_checksum(description, weights, path):
    sealed = description | {"checksum": checksum(description, weights)}
    save_file(weights, path, {"gnndask": json.dumps(sealed)})
    return path


def content(model):
    weights = {name: array.tolist() for name, array in model.weights.items()}
    return vars(model) | {"network": model.network.to_data(), "weights": weights}


def test_every_model_that_can_be_written_is_read_back(tmp_path):
    seen = set()
    for model in (*map(model_of, range(150)), *models_of_edges()):
        write_model(model, tmp_path / "model")
        read = read_model(tmp_path / "model")
        assert content(read) == content(model)
        seen |= {entry["op"] for entry in read.network.to_data()}
    assert seen == set(SAVED)  # so that a new op cannot lack its check


def test_a_cut_or_altered_file_is_read_rightly_or_refused(tmp_path):
    random, path, model = np.random.default_rng(0), tmp_path / "model", model_of(3)
    write_model(model, path)
    whole, refused = path.read_bytes(), 0
    for trial in range(900):
        damaged, place = bytearray(whole), random.integers(len(whole))
        if trial % 3:
            damaged[place] ^= 1 << random.integers(8)
        else:
            del damaged[place:]
        path.write_bytes(damaged)
        try:
            assert content(read_model(path)) == content(model)
        except gd.InputError:
            refused += 1
    assert refused > 880


def alter(entries, random):
    def pick(choices):
        return choices[random.integers(len(choices))]

    entry = pick(entries)
    match random.integers(6):
        case 0:
            entry["op"] = pick(list(SAVED))
        case 1:
            entry["inputs"] = random.integers(-1, len(entries), random.integers(4)).tolist()
        case 2 if entry["inputs"]:
            earlier = int(random.integers(entries.index(entry)))
            entry["inputs"][random.integers(len(entry["inputs"]))] = earlier
        case 3:
            entries.remove(entry)
        case _:
            entry[pick([*entry, *entry, "transposed", "rows", "numbers", "columns"])] = pick(
                ODD_VALUES
            )


def test_an_altered_op_graph_is_refused_or_computes_what_it_says(tmp_path):
    random, path = np.random.default_rng(1), tmp_path / "model"
    graph, accepted = gd.from_arrays(**ARRAYS), 0
    for seed in range(40):
        original, weights = parts_of(model_of(seed), path)
        for _ in range(40):
            description = copy.deepcopy(original)
            alter(description["network"], random)
            try:
                model = read_model(save_with_checksum(description, weights, path))
            except gd.InputError:
                continue
            if model.network.to_data() == original["network"]:
                continue
            accepted += 1
            logits = dense.forward(model.network, ARRAYS, weights)
            if not np.abs(logits).max() < 50:  # too large, or NaN, for a tolerance to mean anything
                continue
            found = np.log(
                Predictor(model, graph, None, Placement(), None).gather(False).member_outputs
            )
            logits = logits.reshape(found.shape)
            expected = logits - np.logaddexp.reduce(logits, axis=2, keepdims=True)
            np.testing.assert_allclose(found, expected, atol=2e-3)
    assert 30 < accepted < 400


def entry(description, op):
    return next(entry for entry in description["network"] if entry["op"] == op)


def column(description, name):
    return next(c for c in description["feature_recipe"]["columns"] if c["name"] == name)


FAULTS = {
    "wider features": lambda d, w: entry(d, "features").update(width=9),
    "a rate of one": lambda d, w: entry(d, "dropout").update(rate=1.0),
    "a rate as text": lambda d, w: entry(d, "dropout").update(rate="0.5"),
    "a transposed map": lambda d, w: entry(d, "matmul").update(transposed=True),
    "a map of two maps": lambda d, w: entry(d, "matmul")["inputs"].reverse(),
    "an unknown aggregation": lambda d, w: entry(d, "aggregate").update(kind="max"),
    "a counted aggregation": lambda d, w: entry(d, "aggregate").update(rows=10**6),
    "an unknown op": lambda d, w: entry(d, "relu").update(op="eval"),
    "a negative epsilon": lambda d, w: entry(d, "batch_norm").update(epsilon=-1.0),
    "a norm without statistics": lambda d, w: entry(d, "batch_norm")["inputs"].pop(),
    "no ops": lambda d, w: d["network"].clear(),
    "a missing weight": lambda d, w: w.popitem(),
    "a cut weight": lambda d, w: w.update({"convs.0.lin.weight": w["convs.0.lin.weight"][1:]}),
    "float64": lambda d, w: w.update({"convs.0.bias": w["convs.0.bias"].astype(float)}),
    "integers": lambda d, w: w.update({"convs.0.bias": w["convs.0.bias"].view(np.int32)}),
    "one class fewer": lambda d, w: d["class_names"].pop(),
    "a class twice": lambda d, w: d.update(class_names=["a", "b", "a"]),
    "classes as one text": lambda d, w: d.update(class_names="abc"),
    "epochs as text": lambda d, w: d.update(epochs="4"),
    "no recipe": lambda d, w: d.update(feature_recipe=None),
    "a category fewer": lambda d, w: column(d, "region")["categories"].pop(),
    "no deviation": lambda d, w: column(d, "km_per_week").update(deviation=[0.0]),
    "two means": lambda d, w: column(d, "km_per_week").update(mean=[0.0, 1.0]),
    "a threshold of no class": lambda d, w: d.update(thresholds={"nobody": 0.5}),
    "a threshold as text": lambda d, w: d.update(thresholds={d["class_names"][0]: "0.5"}),
    "a range past the last feature": lambda d, w: d["feature_ranges"][0].__setitem__(0, 99),
    "too few names of features": lambda d, w: d.update(given_names=["x"]),
    "a role as a number": lambda d, w: d["feature_recipe"]["roles"].update(id=3),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out, tables = tmp_path_factory.mktemp("run"), (EXAMPLE / "edges.csv", EXAMPLE / "nodes.csv")
    graph = gd.from_tables(*tables, categorical="region", standardize=True)
    gd.train(gd.GCN(hidden=[4], norm="batch"), graph, epochs=0, out=out)
    return read_model(out / "model.safetensors")


@pytest.mark.parametrize("fault", FAULTS)
def test_an_inconsistent_model_is_refused_whatever_its_checksum(fault, trained, tmp_path):
    description, weights = parts_of(trained, tmp_path / "model")
    assert read_model(save_with_checksum(description, weights, tmp_path / "model")).kind == "gcn"
    FAULTS[fault](description, weights)
    with pytest.raises(gd.InputError, match="not a whole gnndask model"):
        read_model(save_with_checksum(description, weights, tmp_path / "model"))


NEWER_FAULTS = {
    "a column past the last": ("features", {"columns": [0, 1, 2, 3, 4, 6]}),
    "a column twice": ("features", {"columns": [0, 0, 1, 2, 3, 4]}),
    "features of an unknown type": ("features", {"rows": {"type": 2}}),
    "features of a negative type": ("features", {"rows": {"type": -1}}),
    "a type's rows as another's": ("take", {"rows": {"type": 1}}),
    "more heads": ("attend", {"heads": 3}),
    "no heads": ("attention_statistics", {"heads": 0}),
    "statistics of another slope": ("attention_statistics", {"slope": 0.5}),
    "two dropouts": ("attend", {"numbers": [1, 2]}),
    "a dropout past 32 bits": ("attend", {"numbers": [2**32]}),
    "attention on one type": ("attend", {"rows": {"type": 0}}),
    "a maximum on one type": ("maximum", {"rows": {"type": 0}}),
    "a selector with no run": ("selector", {"run": 0}),
    "a member that is not there": ("parameter", {"member": 2}),
    "a negative member": ("parameter", {"member": -1}),
    "a member for an ensemble": ("committee", {"inputs": [3]}),
}


@pytest.mark.parametrize("fault", NEWER_FAULTS)
def test_attention_types_and_ensembles_are_checked_too(fault, tmp_path):
    class Pooled(gd.GAT):
        def forward(self, x, classes):
            return gd.nn.aggregate(super().forward(x, classes), "max")

    model = gd.train(Pooled([6], heads=2), gd.from_arrays(**ARRAYS), epochs=0, members=2)._model
    description, weights = parts_of(model, tmp_path / "model")
    assert content(read_model(tmp_path / "model")) == content(model)
    op, changes = NEWER_FAULTS[fault]
    entry(description, op).update(changes)
    with pytest.raises(gd.InputError, match="not a whole gnndask model"):
        read_model(save_with_checksum(description, weights, tmp_path / "model"))


def test_other_files_are_named_for_what_they_are(trained, tmp_path):
    description, weights = parts_of(replace(trained, kind=None), tmp_path / "model")
    with pytest.raises(gd.InputError, match=r"version 99.*Upgrade"):
        read_model(save_with_checksum(description | {"version": 99}, weights, tmp_path / "model"))
    save_file(weights, tmp_path / "model")
    with pytest.raises(gd.InputError, match="no description"):
        read_model(tmp_path / "model")
    save_file(weights, tmp_path / "model", {"gnndask": "[" * 100_000})
    with pytest.raises(gd.InputError, match="not a whole gnndask model"):
        read_model(tmp_path / "model")
