from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gnndask.runtime.exchange import all_reduce
from tests.harness import Post, ThreadExchange


@pytest.mark.parametrize("workers", [2, 3, 5])
@pytest.mark.parametrize("size", [7, 100_003])
def test_every_worker_gets_the_sum_in_worker_order(workers, size):
    random, post = np.random.default_rng(0), Post()
    large, small = (
        random.standard_normal((workers, size), np.float32),
        random.random((workers, 1, 2)),
    )

    def add(worker):
        return all_reduce(ThreadExchange(post, worker, workers), large[worker], small[worker])

    with ThreadPoolExecutor(workers) as pool:
        for totals in pool.map(add, range(workers)):
            np.testing.assert_array_equal(totals[0], np.cumsum(large, axis=0)[-1])
            np.testing.assert_array_equal(totals[1], np.cumsum(small, axis=0)[-1])
    if size > 7:
        assert sum(shapes[0][0] for shapes in post.messages) <= 2 * (workers - 1) * size
