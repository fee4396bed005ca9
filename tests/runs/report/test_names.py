import pytest

from gnndask.runs.report.names import run_names, shortened


def test_runs_get_as_much_of_their_paths_as_tells_them_apart():
    assert run_names({"1": "/a/x", "2": "/a/y"}) == {"1": "x", "2": "y"}
    places = ["/a/gcn/seed1", "/a/gcn/seed0", "/a/lowlr/seed0", "/a/base"]
    names = run_names(dict(zip("1234", places, strict=True)))
    assert [*names.values()] == ["gcn/seed1", "gcn/seed0", "lowlr/seed0", "base"]
    assert [*run_names({"3ab4f": "gcn", "4cd5e": "gcn"}).values()] == ["gcn #3ab4", "gcn #4cd5"]


@pytest.mark.parametrize(
    ("pattern", "longest"),
    [("{}" + "x" * 60, 20), ("x" * 60 + "{}", 20), ("x" * 40 + "{}" + "y" * 40, 20), ("{}", 2)],
)
def test_long_names_are_cut_where_they_are_alike(pattern, longest):
    short = shortened([pattern.format(at) for at in range(30)], 20)
    assert all(str(at) in name and len(name) <= longest for at, name in enumerate(short))


def test_names_stay_longer_where_they_would_be_the_same():
    names = [f"{first}{'x' * 30}{at}{'y' * 30}" for first in "ab" for at in range(2)]
    assert len(set(shortened([*names, names[0]], 20))) == 4
