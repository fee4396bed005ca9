import pytest

import gnndask as gd
from tests.cluster.processes import running_cluster
from tests.samples import random_arrays


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Workers a and b, which the tests of a module share."""
    with running_cluster(tmp_path_factory.mktemp("cluster"), "a", "b") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def graph():
    """Directed and weighted, and large enough that halos of width 64 fill many TLS records."""
    return gd.from_arrays(**random_arrays(0, nodes=3000, degree=6, features=64, weighted=True))
