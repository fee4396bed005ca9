"""PyG's edge types and `edge_attr`."""

import numpy as np
import pytest

import gnndask as gd
from gnndask.graph.build import without_multigraph
from tests.graph.content import edges_of, multi_edges_of

torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric")

BUYS, FOLLOWS, RETURNS = (
    ("user", "buys", "item"),
    ("user", "follows", "user"),
    ("user", "r", "item"),
)


def shop(kinds=(BUYS, FOLLOWS, RETURNS), widths=(2, 2, 2)):
    torch.manual_seed(0)
    data = pyg.data.HeteroData()
    data["user"].x, data["user"].y = torch.randn(9, 2), torch.arange(9) % 2
    data["item"].x = torch.randn(4, 2)
    for kind, width in zip(kinds, widths, strict=False):
        count = 0 if kind == RETURNS else 30
        ends = [torch.randint(data[end].num_nodes, (count,)) for end in kind[::2]]
        data[kind].edge_index = torch.stack(ends)
        if width:
            data[kind].edge_attr = torch.randn(count, width)
    return data


def flattened(data):
    flat = data.to_homogeneous()
    names = [":".join(data.edge_types[number]) for number in flat.edge_type]
    columns = *flat.edge_index.tolist(), names, [1] * len(names), *flat.edge_attr.T.tolist()
    return sorted(zip(*columns, strict=True))


def test_relations_and_features_are_those_of_pygs_flattening():
    graph = gd.from_pyg(data := shop())
    assert graph.relations == ("user:buys:item", "user:follows:user", "user:r:item")
    assert multi_edges_of(graph) == flattened(data)
    assert multi_edges_of(gd.from_pyg(data.to_homogeneous())) == flattened(data)


def test_undirected_reverses_a_relation_between_two_types_as_pyg_does():
    both = pyg.transforms.ToUndirected()(shop([BUYS]))
    for data in (shop([BUYS]), both):
        for option in ("undirected", "reverse_relations"):
            assert multi_edges_of(gd.from_pyg(data, **{option: True})) == flattened(both)


def test_features_of_other_widths_lie_side_by_side_also_where_a_relation_is_absent():
    graph = gd.from_pyg(data := shop(widths=(2, 1, 0)))
    del data[BUYS]
    later = gd.from_pyg(data, recipe=graph.feature_recipe)
    follows = [edge for edge in multi_edges_of(graph) if edge[2] == "user:follows:user"]
    assert multi_edges_of(later) == follows and later.relations == graph.relations
    assert sorted(edge[4:] for edge in follows) == sorted(
        (value, 0, 0) for value in data[FOLLOWS].edge_attr[:, 0].tolist()
    )


@pytest.mark.parametrize(
    "unusable",
    [{"edge_attr": [np.nan, 1]}, {"edge_attr": np.ones((2, 2, 2))}, {"edge_type": [0, -1]}],
)
def test_unusable_arrays_are_left_out_with_a_note(unusable):
    arrays = {name: torch.tensor(value) for name, value in unusable.items()}
    graph = gd.from_pyg(pyg.data.Data(edge_index=torch.tensor([[0, 1], [1, 2]]), **arrays))
    assert graph.multigraph is None and edges_of(graph) == {(0, 1): 1, (1, 2): 1}
    assert "Left that array out" in graph.notes[0]


def test_a_model_that_reads_merged_edges_takes_other_relations_and_features(tmp_path):
    other = shop([BUYS, ("item", "like", "item")], widths=(3, 0))
    run = gd.train(gd.GAT(), gd.from_pyg(shop()), epochs=1, out=tmp_path)
    recipe = gd.load_run(tmp_path).feature_recipe
    merged = run.predict(without_multigraph(gd.from_pyg(other))).mean
    for graph in (gd.from_pyg(other), gd.from_pyg(other, recipe=recipe)):
        assert np.array_equal(run.predict(graph).mean, merged)
    with pytest.raises(gd.InputError, match="not trained on: 'item:like:item'"):
        gd.train(gd.RGCN(), gd.from_pyg(shop()), epochs=1).predict(gd.from_pyg(other))
