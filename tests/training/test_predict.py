import json
import shutil

import numpy as np
import pytest
from scipy.special import softmax

import gnndask as gd
from gnndask.graph.graph import TEST
from gnndask.graph.store import write_store
from gnndask.runs.model_file import read_model
from tests.graph.content import EXAMPLE, by_row
from tests.readers import writers
from tests.readers.test_real_graphs import COUNTS
from tests.readers.test_table_files import FORMS, TABLES, save
from tests.reference import dense
from tests.samples import RandomModel, random_arrays, symmetric

TABLE_FILES = EXAMPLE / "edges.csv", EXAMPLE / "nodes.csv"


def saved(model, graph, out, **options):
    gd.train(model, graph, **{"epochs": 5} | options, out=out)
    return gd.load_run(out)


def dense_probabilities(run, arrays):
    model = read_model(run.path / "model.safetensors")
    return softmax(dense.forward(model.network, arrays, model.weights), axis=1)


def plain(predictions):
    return {name: column.tolist() for name, column in predictions.items()}


def scored_nodes(predictions, graph, split=0):
    """The test nodes' labels and probabilities, and whether each prediction is right."""
    rows = by_row(graph, graph.splits)[:, split] == TEST
    labels = by_row(graph, graph.labels)[rows]
    right = predictions["prediction"][rows].astype(str) == np.array(graph.class_names)[labels]
    return labels, predictions.probabilities[rows], right


def assert_gives_the_test_score(run, predictions, graph, split=0):
    labels, probabilities, right = scored_nodes(predictions, graph, split)
    assert right.mean() == run.summary["test"]["accuracy"]
    loss = -np.log(probabilities[np.arange(len(labels)), labels]).mean()
    assert loss == pytest.approx(run.summary["test"]["loss"], rel=2e-7)


@pytest.mark.parametrize("seed", range(12))
def test_any_model_predicts_as_the_dense_reference_on_a_new_graph(seed, tmp_path):
    kinds = {"weighted": seed % 2, "sparse": seed % 3 == 0}
    run = saved(RandomModel(seed), gd.from_arrays(**random_arrays(seed, **kinds)), tmp_path)
    other = random_arrays(100 + seed, nodes=90, classes=7, **kinds)
    ids = np.arange(90)[::-1] * 10**12
    for y in (other["y"], None):
        edges, weights = other["edge_index"], other.get("edge_weight")
        graph = gd.from_arrays(edges, other["x"], y, edge_weight=weights, ids=ids)
        predictions = run.predict(graph, partitions=1 + seed % 4)
        assert list(predictions) == ["id", "prediction", "p_0", "p_1", "p_2"]
        assert np.array_equal(predictions["id"], ids)
        expected = dense_probabilities(run, other)
        np.testing.assert_allclose(predictions.probabilities, expected, atol=2e-5)
        assert np.array_equal(predictions["prediction"], predictions.probabilities.argmax(1))


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (gd.GCN(), {}),
        (gd.GCN(hidden=[16, 64], dropout=0), {"normalize_features": True}),
        (gd.GraphSAGE(hidden=[64, 64], norm="batch"), {"eval_every": 2}),
    ],
)
def test_a_saved_model_gives_the_test_score_exactly(model, options, precision, tmp_path):
    run = saved(model, "demo", tmp_path, precision=precision, **options)
    predictions = run.predict(embeddings=True)
    assert_gives_the_test_score(run, predictions, gd.load("demo"))
    assert plain(run.predict("demo")) == plain(predictions)
    assert predictions.embeddings.shape == (4800, 64)


@pytest.mark.parametrize("metric", ["f1", "roc-auc"])
def test_the_best_weights_give_the_other_metrics_too(metric, tmp_path):
    arrays = random_arrays(0, nodes=300, classes=2)
    masks = {mask: np.stack([arrays[mask], arrays[mask][::-1]], 1) for mask in writers.MASKS}
    graph = gd.from_arrays(**arrays | masks)
    run = saved(gd.GCN(), graph, tmp_path, epochs=30, lr=0.1, metric=metric, split=1)
    assert run.summary["best_epoch"] < 30
    labels, probabilities, right = scored_nodes(run.predict(graph), graph, split=1)
    above = probabilities[labels == 1, 1][:, None] - probabilities[labels == 0, 1]
    f1s = [
        2 * sum(right[labels == c]) / (2 * sum(right[labels == c]) + sum(~right)) for c in (0, 1)
    ]
    score = np.mean(f1s) if metric == "f1" else np.mean(np.sign(above) + 1) / 2
    assert score == pytest.approx(run.summary["test"][metric.replace("-", "_")], rel=1e-14)


@pytest.mark.parametrize("name", COUNTS)
def test_every_real_graph_trains_and_predicts(name, real_data, tmp_path):
    run = saved(gd.GCN(hidden=[16]), real_data / name, tmp_path, epochs=10)
    assert run.history[-1]["train"]["loss"] < run.history[0]["train"]["loss"]
    assert_gives_the_test_score(run, run.predict(), gd.load(real_data / name))


def test_tables_arrays_and_roc_files_give_the_same_losses_and_predictions(tmp_path):
    arrays, found = random_arrays(3, nodes=200), []
    for write in (writers.tables, writers.array_folder, writers.npz, writers.roc):
        (tmp_path / write.__name__).mkdir()
        run = gd.train(gd.GraphSAGE(), write(tmp_path / write.__name__, arrays), epochs=8)
        losses = [record["loss"] for record in run.history]
        found.append((losses, run.predict().probabilities.tolist()))
    assert all(each == found[0] for each in found)


@pytest.fixture(scope="module")
def club(tmp_path_factory):
    graph = gd.from_tables(*TABLE_FILES, categorical="region", standardize=True, undirected=True)
    folder = tmp_path_factory.mktemp("club")
    return saved(gd.GCN(), write_store(graph, folder / "store"), folder / "run")


LISTED_FORMS = ["semicolons and decimal commas", "tabs", "crlf", "byte-order mark", "title"]
LISTED_FORMS += ["empty rows", "padded cells", "upper-case header"]


@pytest.mark.parametrize("form", LISTED_FORMS)
def test_the_example_saved_in_another_way_gives_the_same_predictions(form, club, tmp_path):
    for name, rows in TABLES.items():
        (tmp_path / f"{name}.csv").write_bytes(FORMS[form](rows).encode())
    assert plain(club.predict(tmp_path)) == plain(club.predict())
    trained = [gd.train(gd.GCN(), data, epochs=3).predict() for data in (tmp_path, EXAMPLE)]
    assert plain(trained[0]) == plain(trained[1])


def test_new_tables_get_the_models_scaling_categories_and_edges(club, tmp_path, caplog):
    """Far-off strangers would move any statistic that was fitted again."""
    strangers = [[f"s{n}", 900, 900, 900, "true", "abroad"] for n in range(30)]
    header, *members = (row[:6] for row in TABLES["nodes"])
    rows = [row[::-1] for row in (header, *strangers, *members[::-1])]
    (tmp_path / "nodes.csv").write_text(save(rows))
    shutil.copy(TABLE_FILES[0], tmp_path)
    with caplog.at_level("INFO", "gnndask"):
        found, expected = club.predict(tmp_path), club.predict()
    assert found["id"].tolist() == [row[-1] for row in rows[1:]]
    np.testing.assert_allclose(found.probabilities[:29:-1], expected.probabilities, atol=1e-6)
    assert "new to the model, taken as empty: 'abroad'" in caplog.text

    files = tmp_path / "edges.csv", tmp_path / "nodes.csv"
    assert plain(club.predict(gd.from_tables(*files, recipe=club.feature_recipe))) == plain(found)


def test_a_graph_whose_features_were_made_otherwise_is_refused(club):
    with pytest.raises(gd.InputError, match=r"other features.*recipe=run.feature_recipe"):
        club.predict(gd.from_tables(*TABLE_FILES, categorical="region"))
    with pytest.raises(gd.InputError, match="come from an array"):
        club.predict(gd.from_arrays(**random_arrays(0, features=8)))
    with pytest.raises(gd.InputError, match="not dict"):
        club.predict(random_arrays(0))


def test_another_feature_width_is_refused_even_if_a_store_claims_the_right_one(tmp_path):
    run = gd.train(gd.GCN(), gd.from_arrays(**random_arrays(0)), epochs=0)
    narrow = write_store(gd.from_arrays(**random_arrays(0, features=4)), tmp_path)
    manifest = json.loads((tmp_path / "gnndask-store.json").read_text())
    manifest["feature_recipe"]["width"] = 6
    (tmp_path / "gnndask-store.json").write_text(json.dumps(manifest))
    for graph in (narrow, "demo", tmp_path):
        with pytest.raises(gd.InputError, match=r"has (4|32) features, but .* trained on 6"):
            run.predict(graph)


@pytest.mark.parametrize("prepare", [dict, symmetric])
def test_a_run_that_asked_for_undirected_edges_gives_them_to_a_new_graph(prepare, tmp_path):
    graph = gd.from_arrays(**prepare(random_arrays(0)))
    run, other = saved(gd.GCN(), graph, tmp_path, undirected=True), random_arrays(1)
    found = run.predict(gd.from_arrays(**other)).probabilities
    np.testing.assert_allclose(found, dense_probabilities(run, symmetric(other)), atol=1e-6)


def test_a_model_of_degrees_takes_degrees_from_a_graph_that_has_features():
    arrays = random_arrays(0)
    run = gd.train(gd.GCN(), gd.from_arrays(**arrays | {"x": None}), epochs=3)
    assert plain(run.predict(gd.from_arrays(**arrays))) == plain(run.predict())


def test_missing_edge_weights_are_warned_of(tmp_path, caplog):
    header, *edges = TABLES["edges"]
    (tmp_path / "e.csv").write_text(save([[*header, "weight"], *([*row, 2] for row in edges)]))
    run = gd.train(gd.GCN(), gd.from_tables(tmp_path / "e.csv", TABLE_FILES[1]), epochs=0)
    run.predict(EXAMPLE)
    assert "learned with the edge weights 'weight'" in caplog.text


def test_embeddings_are_the_last_hidden_layer(tmp_path):
    arrays = random_arrays(0)
    run = saved(gd.GCN(hidden=[5, 7]), graph := gd.from_arrays(**arrays), tmp_path)
    weights, hidden = read_model(tmp_path / "model.safetensors").weights, arrays["x"]
    for layer in ("convs.0", "convs.1"):
        hidden = dense.aggregation_matrix(arrays, "gcn") @ hidden @ weights[f"{layer}.lin.weight"]
        hidden = np.maximum(hidden + weights[f"{layer}.bias"], 0)
    np.testing.assert_allclose(run.predict(graph, embeddings=True).embeddings, hidden, atol=1e-6)
    with pytest.raises(gd.InputError, match="no hidden layer"):
        gd.train(gd.GCN(hidden=[]), graph, epochs=0).predict(embeddings=True)


def test_a_training_graph_that_changed_or_went_is_not_guessed_at(tmp_path):
    data = shutil.copytree(EXAMPLE, tmp_path / "tables")
    run = saved(gd.GCN(), data, tmp_path / "run")
    (data / "edges.csv").write_text(save(TABLES["edges"][:-1]))
    with pytest.raises(gd.InputError, match="tables has changed since"):
        run.predict()
    assert len(run.predict(data)["id"]) == 240
    shutil.rmtree(data)
    with pytest.raises(gd.InputError, match=r"can no longer be read.*tables"):
        run.predict()
    with pytest.raises(gd.InputError, match="only in memory"):
        saved(gd.GCN(), gd.load(EXAMPLE), tmp_path / "other").predict()
    (run.path / "summary.json").write_text('{"version": 1}')
    with pytest.raises(gd.InputError, match=r"summary.json is damaged"):
        gd.load_run(run.path).predict(EXAMPLE)


def test_an_output_that_overflows_is_refused():
    arrays = random_arrays(0)
    run = gd.train(gd.GraphSAGE(), gd.from_arrays(**arrays), epochs=3, lr=10)
    with pytest.raises(gd.InputError, match="NaN or infinite for node"):
        run.predict(gd.from_arrays(**arrays | {"x": np.sign(arrays["x"]) * 3e38}))


def test_a_single_node_with_no_edges(tmp_path):
    run = saved(gd.GraphSAGE(norm="batch"), gd.from_arrays(**random_arrays(0)), tmp_path)
    lone = {"edge_index": np.empty((2, 0), int), "x": np.ones((1, 6)), "y": [0]}
    found = run.predict(gd.from_arrays(**lone), partitions=3).probabilities
    np.testing.assert_allclose(found, dense_probabilities(run, lone), atol=1e-6)


def test_on_each_device(device, tmp_path):
    arrays = random_arrays(0)
    graph = gd.from_arrays(**arrays)
    run = saved(gd.GraphSAGE(hidden=[8], norm="batch"), graph, tmp_path, device=device)
    predictions = run.predict(graph, embeddings=True, device=device, partitions=2)
    np.testing.assert_allclose(predictions.probabilities, dense_probabilities(run, arrays), 0, 1e-5)


def test_on_a_cluster(club):
    from distributed import Client

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with Client(n_workers=2, threads_per_worker=1, processes=False, **loopback) as client:
        for data, precision in ((None, "float32"), (EXAMPLE, "float32"), (None, "bfloat16")):
            options = {"embeddings": True, "precision": precision}
            found = club.predict(data, client=client, partitions=3, **options)
            expected, tolerance = club.predict(**options), 1e-6 if precision == "float32" else 2e-2
            np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=tolerance)
            np.testing.assert_allclose(found.embeddings, expected.embeddings, atol=tolerance)
