import pytest

from gnndask.errors import InputError
from gnndask.sizes import parse_bandwidth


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
