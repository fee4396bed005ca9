"""Users, items and what passes between them, as tables. Users and items share some ids."""

import numpy as np
import pytest

pd = pytest.importorskip("pandas")

BUYS, FOLLOWS = ("user", "buys", "item"), ("user", "follows", "user")
OPTIONS = {"label": "user.fraud", "edge_features": ["amount", "channel", "trust"]}


def shop_tables(seed=0, users=40, items=12, orders=150):
    """The edge tables by relation, and the node tables by type."""
    random = np.random.default_rng(seed)
    nodes = {
        "user": {
            "id": np.arange(users),
            "age": random.integers(18, 80, users),
            "fraud": random.permutation(np.arange(users) % 2),
        },
        "item": {
            "sku": np.arange(items) + 3,
            "age": random.integers(5, size=items),
            "category": random.choice(["toy", "book"], items),
        },
    }
    edges = {
        BUYS: {
            "order": np.arange(orders) % users,
            "sku": random.integers(items, size=orders) + 3,
            "user_id": random.integers(users, size=orders),
            "amount": random.integers(-40, 40, orders) / 4,
            "channel": random.choice(["app", "web"], orders),
        },
        FOLLOWS: {
            "who": random.integers(users, size=60),
            "whom": random.integers(users, size=60),
            "trust": random.integers(-3, 4, 60),
        },
    }
    return tuple({key: pd.DataFrame(t) for key, t in each.items()} for each in (edges, nodes))


def saved(folder, edges, nodes):
    """The flags that name the tables, once they are CSV files."""
    flags = []
    for flag, tables in {"--edges": edges, "--nodes": nodes}.items():
        for key, table in tables.items():
            name = key if isinstance(key, str) else ":".join(key)
            table.to_csv(path := folder / f"{name.replace(':', '-')}.csv", index=False)
            flags += [flag, f"{name}={path}"]
    return flags
