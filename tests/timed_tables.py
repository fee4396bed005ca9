"""Tables with times, and the same tables with another future."""

import numpy as np
import pytest

import gnndask as gd

pd = pytest.importorskip("pandas")

VAL_FROM, TEST_FROM = 50, 75
SPLIT = {"time": "day", "val_from": VAL_FROM, "test_from": TEST_FROM}
OPTIONS = {"categorical": ["channel"], "quantile": ["amount"], "standardize": True}


def timed_tables(seed=0, nodes=240):
    """Edges and nodes in no order of time. The class follows from a feature."""
    random = np.random.default_rng(seed)
    signal = random.normal(size=nodes)
    members = pd.DataFrame(
        {
            "id": [f"n{row}" for row in range(nodes)],
            "day": random.integers(0, 100, nodes),
            "signal": signal,
            "amount": random.lognormal(size=nodes),
            "age": np.where(random.random(nodes) < 0.1, np.nan, random.integers(18, 80, nodes)),
            "channel": random.choice(["irc", "pos", "web"], nodes),
            "label": np.where(signal + random.normal(0, 0.5, nodes) > 0.5, "fraud", "ok"),
        }
    )
    ends = random.integers(0, nodes, (2, 8 * nodes))
    edges = pd.DataFrame(
        {
            "source": members.id.to_numpy()[ends[0]],
            "target": members.id.to_numpy()[ends[1]],
            "weight": 1.0,
            "day": members.day.to_numpy()[ends].max(axis=0) + random.integers(0, 9, 8 * nodes),
        }
    )
    return edges, members


def with_another_future(edges, nodes, start, seed=1):
    """All rows from `start` on are replaced by others, which lie anywhere in the tables."""
    random = np.random.default_rng(seed)
    _, new = timed_tables(seed, len(nodes) // 2)
    new = new.assign(id="new " + new.id, day=start + new.day % 60, signal=new.signal * 1000 + 7)
    new.loc[::3, ["channel", "label"]] = "zelle", "abuse"
    new.loc[::5, ["signal", "amount"]] = np.nan
    past, early = edges[edges.day < start], nodes[nodes.day < start]
    ids = np.concatenate([early.id, new.id])
    fresh = pd.DataFrame(random.choice(ids, (len(edges), 2)), columns=["source", "target"])
    reverse = past.rename(columns={"source": "target", "target": "source"})
    added = pd.concat([fresh, past[::2], reverse])
    added = added.assign(weight=random.random(len(added)), day=start + np.arange(len(added)) % 60)
    return _interleaved(past, added, random), _interleaved(early, new, random)


def _interleaved(first, second, random):
    places = np.r_[np.sort(random.random(len(first))), random.random(len(second))]
    return pd.concat([first, second]).iloc[np.argsort(places)].reset_index(drop=True)


def timed_graph(edges, nodes, **options):
    return gd.from_tables(edges, nodes, **SPLIT | OPTIONS | options)


def typed_graph(edges, users, **options):
    """The same tables with items, which have no time, and with relations and edge features."""
    items = pd.DataFrame({"id": ["pen", "n1", "ink"], "price": [1, 5, 2]})
    key = edges.source.str[-1].astype(int)
    edges = edges.assign(rating=key * edges.weight - 4, how=np.where(key % 2, "app", "web"))
    follows = edges.assign(how=edges.how.where(edges.weight == 1, "new"))
    orders = edges.assign(target=items.id.to_numpy()[key % 3]).drop(columns="how")
    return timed_graph(
        {("user", "follows", "user"): follows, ("user", "buys", "item"): orders},
        {"user": users, "item": items},
        edge_features=["rating", "how"],
        **options,
    )
