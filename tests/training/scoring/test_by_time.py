"""Under a split by time, the test period moves nothing that is saved with the model."""

import numpy as np
import pytest

import gnndask as gd
from tests.training.scoring.rare import assert_same_scores, rare_arrays

pd = pytest.importorskip("pandas")


def graph_with_future(seed):
    now, future = rare_arrays(), rare_arrays(seed=seed)
    days, (sources, targets) = np.arange(900) % 10, now["edge_index"]
    later = days >= 8
    nodes = pd.DataFrame(
        np.where(later[:, None], seed * future["x"], now["x"]), columns=[*"abcdef"]
    )
    nodes = nodes.assign(id=range(900), day=days, label=np.where(later, future["y"], now["y"]))
    edges = [
        pd.DataFrame({"source": sources, "target": targets, "day": np.arange(len(sources)) % 8}),
        pd.DataFrame(future["edge_index"].T, columns=["source", "target"]).assign(day=9),
    ]
    when = {"time": "day", "val_from": 6, "test_from": 8}
    return gd.from_tables(pd.concat(edges), nodes, standardize=True, **when)


@pytest.mark.parametrize("options", [{}, {"node_embedding": 2}])
def test_the_model_and_the_validation_scores_stay_the_same(options, tmp_path):
    model, how = gd.GraphSAGE([8], **options), {"epochs": 9, "threshold": "f1", "metric": "pr-auc"}
    first, second = (
        gd.train(model, graph_with_future(seed), out=tmp_path / str(seed), **how) for seed in (1, 2)
    )
    saved = [(run.path / "model.safetensors").read_bytes() for run in (first, second)]
    assert saved[0] == saved[1] and first.summary["test"] != second.summary["test"]
    assert first.summary["val"] == second.summary["val"]
    for key in ("trivial", "curves", "per_class"):
        assert first.summary[key]["val"] == second.summary[key]["val"]
    assert_same_scores(first.evaluate(), first.summary)
    test = first.summary["curves"]["test"][0]["pr_auc"]
    assert test == pytest.approx(first.summary["test"]["pr_auc"])
