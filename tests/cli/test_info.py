import json

import numpy as np

from gnndask.cli.info import info


def write_graph(tmp_path, y=("[red]a", "b\x1b[2J", "[red]a", "")):
    edge_index = [[0, 0, 1, 2], [1, 1, 1, 1]]
    np.savez(
        tmp_path / "g.npz", edge_index=edge_index, x=np.ones((4, 3)), y=y, train_mask=[1, 1, 0, 0]
    )
    return str(tmp_path / "g.npz")


def test_json(tmp_path, capsys):
    info(write_graph(tmp_path), as_json=True)
    found = json.loads(capsys.readouterr().out)
    expected = {
        "nodes": 4,
        "edges": 2,
        "features": 3,
        "classes": 2,
        "self_loops": 1,
        "isolated_nodes": 1,
        "unlabelled_nodes": 1,
        "in_degree": {"min": 0, "median": 0, "mean": 0.5, "max": 2},
        "out_degree": {"min": 0, "median": 0.5, "mean": 0.5, "max": 1},
        "class_sizes": {"[red]a": 2, "b\x1b[2J": 1},
        "splits": [{"train": 2, "val": 0, "test": 0}],
    }
    assert {key: found[key] for key in expected} == expected


def test_text_shows_names_as_text_and_says_what_was_merged(tmp_path, capsys):
    info(write_graph(tmp_path))
    text = capsys.readouterr().out
    assert "66.7%  [red]a" in text and "\x1b" not in text
    assert "Merged 1 repeated edge." in text and "--undirected" in text


def test_a_graph_with_no_labels(tmp_path, capsys):
    info(write_graph(tmp_path, y=[-1] * 4), undirected=True)
    text = capsys.readouterr().out
    assert "4 (symmetric)" in text and "There are no labels" in text
