import pytest

from gnndask import from_tables


@pytest.fixture
def read(tmp_path):
    """A graph from the text of its tables."""

    def read(nodes, edges="source,target\na,b\n", **options):
        (tmp_path / "nodes.csv").write_text(nodes, "utf-8")
        (tmp_path / "edges.csv").write_text(edges, "utf-8")
        return from_tables(tmp_path / "edges.csv", tmp_path / "nodes.csv", **options)

    return read
