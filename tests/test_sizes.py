import pytest

from gnndask.errors import InputError
from gnndask.sizes import parse_bandwidth, size_bytes


@pytest.mark.parametrize(
    "text",
    ["10Gbit", "10gbit", "10 Gbit/s", "10Gbps", "10 Gb/s", "10GbE", "10000Mbit", " 1.25GB/s "],
)
def test_ways_to_write_ten_gigabits(text):
    assert parse_bandwidth(text, "--bandwidth") == 1.25e9


def test_a_binary_prefix():
    assert parse_bandwidth("100MiB/s", "--bandwidth") == 100 * 2**20


@pytest.mark.parametrize("text", ["10", "10G", "10Gb", "10GB", "0Gbit", "-1Gbit", "fast", "1ibit"])
def test_an_unclear_bandwidth_is_refused(text):
    with pytest.raises(InputError, match="--bandwidth is a rate such as 10Gbit"):
        parse_bandwidth(text, "--bandwidth")


@pytest.mark.parametrize(
    ("text", "as_in_dask", "as_in_slurm"),
    [
        ("32GB", 32_000_000_000, 34_359_738_368),
        (" 32 g", 32_000_000_000, 34_359_738_368),
        ("32GiB", 34_359_738_368, 34_359_738_368),
        ("1.5M", 1_500_000, 1_572_864),
        ("100B", 100, 100),
        ("32", None, None),
        ("-1GB", None, None),
        ("", None, None),
    ],
)
def test_both_readings_of_a_size(text, as_in_dask, as_in_slurm):
    assert (size_bytes(text), size_bytes(text, binary=True)) == (as_in_dask, as_in_slurm)
