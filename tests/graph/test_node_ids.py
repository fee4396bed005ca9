"""Finding a graph's nodes in another."""

import numpy as np
import pytest

from gnndask.graph.node_ids import NodeIds
from gnndask.graph.texts import Texts


def nodes(ids, types="", names="ab"):
    codes = np.array([names.index(each) for each in types] or [0] * len(ids), np.uint8)
    if ids is not None:
        ids = Texts.of(ids) if isinstance(ids[0], str) else np.array(ids)
    return NodeIds(ids, codes, tuple(names) if types else ())


@pytest.mark.parametrize(
    ("known", "others", "expected"),
    [
        (nodes([7, 3, 5]), nodes([5, 4, 7]), [2, -1, 0]),
        (nodes([7, 3]), nodes(["3", "x", "07"]), [1, -1, -1]),
        (nodes([1, 1, 2], "abb"), nodes([1, 2, 2, 1], "abac", "cba"), [0, 2, -1, -1]),
        (nodes(["x", "y"]), nodes(["y", "x"], "ab"), [1, 0]),
        (nodes(None, "abb"), nodes(None, "aabb"), [0, -1, 1, 2]),
        (nodes(None, "abb"), nodes([2, 1], "bb"), [2, 1]),
    ],
    ids=["numbers", "text", "by type", "types on one side", "no ids", "ids on one side"],
)
def test_a_node_is_found_by_its_type_and_id(known, others, expected):
    assert known.find(others).tolist() == expected
