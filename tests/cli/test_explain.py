import json

import numpy as np
import pytest

import gnndask as gd
from tests.cli.commands import gnndask

TELLER = "0\x1b1"  # the only in-neighbour of 000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A node's class is the sign of its one in-neighbour's rain."""
    folder, random = tmp_path_factory.mktemp("explained"), np.random.default_rng(0)
    ids = [f"{row:03}" for row in range(200)]
    ids[1], x = TELLER, random.standard_normal((200, 3))
    x[1, 1] = 2
    labels = np.where(np.roll(x[:, 1], -1) > 0, "wet", "dry")
    nodes = [",".join(map(str, row)) for row in zip(ids, *x.T, labels, strict=True)]
    edges = [f"{ids[(row + 1) % 200]},{name}" for row, name in enumerate(ids)]
    (folder / "nodes.csv").write_text("\n".join(["id,wind,rain,sun,label", *nodes]))
    (folder / "edges.csv").write_text("\n".join(["source,target", *edges]))
    gd.train(gd.GraphSAGE(hidden=[]), folder, epochs=60, lr=0.1, device="cpu", out=folder / "run")
    return folder


def test_it_names_the_neighbour_and_the_column_that_decide(folder):
    done = gnndask("explain", folder / "run", "--node=000", "--top=2", "--json")
    found = json.loads(done.stdout)
    assert found == gd.load_run(folder / "run").explain("000", top=2)
    assert (found["node"], found["output"], found["nodes_in_reach"]) == ("000", "wet", 2)
    first, feature = found["neighbours"][0], found["features"][0]
    assert (first["id"], first["hops"], first["feature"]) == (TELLER, 1, "rain")
    assert feature["name"] == "rain" and first["effect"] > 0 and len(found["features"]) == 2

    other = gnndask("explain", folder / "run", folder, "--node=000", "--output=dry").stdout
    assert "Node 000: dry" in other and "\x1b" not in other
    assert ["0\\x1b1", "1", f"{-first['effect']:+.3g}", "rain"] in map(
        str.split, other.splitlines()
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--node=0"], "no node '0'. Its first ids are '000'"),
        (["--node=000", "--output=wett"], "Did you mean wet?"),
        (["--node=000", "--top=0"], "at least 1"),
    ],
)
def test_mistakes_exit_with_two(folder, flags, words):
    done = gnndask("explain", folder / "run", *flags)
    assert done.returncode == 2 and words in done.stderr
