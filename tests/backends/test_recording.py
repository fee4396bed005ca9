"""A recording does what its work does, every time, whatever the backend merges."""

import numpy as np
import pytest

from gnndask.backends.dropout import pass_salt
from gnndask.backends.epilogue import Code, EpilogueOp, Spread
from gnndask.backends.protocol import BFLOAT16
from tests.backends.chains import Chain
from tests.backends.matrices import LAYOUTS, WIDTHS, Placed, assert_close, poisoned, writable
from tests.reference.dropout import keep_mask


@pytest.mark.parametrize("seed", range(3))
def test_maps_that_read_each_other_keep_their_order(backend, seed):
    """More than one launch can hold, with other work between some of them."""
    rng = np.random.default_rng(seed)
    model = rng.normal(size=(6, 700)).astype(np.float32)
    rows, steps = writable(backend, model), []
    for _ in range(60):
        source, operand, out = rng.permutation(6)[:3].tolist()
        first, repeats = int(rng.integers(300)), int(rng.choice([0, 1, 6]))
        stages = [
            EpilogueOp(Code.ADD, rows[operand : operand + 1, :400]),
            EpilogueOp(Code.SCALE, constant=0.5),
        ]
        steps.append((source, operand, out, first, repeats, backend.epilogue(stages * repeats)))

    def work():
        for source, _, out, first, _, epilogue in steps:
            backend.map(rows[None, source, first : first + 400], rows[None, out, :400], epilogue, 0)
            if first < 10:
                backend.zero(rows[out, :50])

    replay = backend.record(work)
    for _ in range(2):
        replay()
        for source, operand, out, first, repeats, _ in steps:
            model[out, :400] = model[source, first : first + 400]
            for _ in range(repeats):
                model[out, :400] = (model[out, :400] + model[operand, :400]) * 0.5
            model[out, : 50 * (first < 10)] = 0
        assert_close(backend.read(rows), model)


def test_each_replay_has_its_pass_and_makes_its_calls(backend):
    ones, out, calls = writable(backend, np.ones((9, 40), np.float32)), poisoned(backend, 9, 40), []
    rows = np.arange(9, dtype=np.int32)
    drop = backend.epilogue(
        [EpilogueOp(Code.DROPOUT, None, Spread.FULL, backend.upload(rows), 0.5, 3)]
    )

    def work():
        backend.map(ones, out.array, drop, 0)
        backend.enqueue(lambda: calls.append(out.read()))

    replay = backend.record(work)
    for number in range(3):
        backend.begin_pass(pass_salt(7, number))
        replay()
    np.testing.assert_array_equal(calls, [2 * keep_mask(7, n, 3, rows, 40, 0.5) for n in range(3)])


def test_recordings_outlive_scratch_that_grows(backend, rng):
    def summing(*widths):
        xs = [Placed(backend, rng.normal(size=(50, width))) for width in widths]
        sums = [writable(backend, np.zeros((1, width))) for width in widths]
        pairs = list(zip(xs, sums, strict=True))
        work = backend.record(lambda: [backend.add_column_sums(x.array, None, s) for x, s in pairs])
        return work, pairs

    recordings = [summing(3), summing(5, 400, 7, 3000)]
    for times in (1, 2):
        for replay, pairs in recordings:
            replay()
            for x, sums in pairs:
                assert_close(backend.read(sums)[0], times * x.values.sum(axis=0))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("other", ["none", "itself", "another"])
def test_a_map_sums_what_it_stores(backend, device, rng, other, layout):
    dtypes = [np.float32] if device == "cpu" else [np.float32, BFLOAT16]
    for number, width in enumerate(WIDTHS[:-1]):
        rows, dtype, clear = [37, 0, 300][number % 3], dtypes[number % len(dtypes)], number < 4
        x, y = (Placed(backend, rng.normal(size=(rows, width)), layout, dtype) for _ in range(2))
        chain = Chain(backend, rng, rows, width, 5, layout).hidden_layer()
        out = poisoned(backend, rows, width, layout, dtype)
        terms = 1 + (other != "none")
        sums = Placed(backend, np.full((terms, width), np.nan if clear else 3), dtype=np.float64)
        given = {"none": None, "itself": out.array, "another": y.array}[other]
        summed = given, sums.array, clear
        backend.map_and_sum(x.array, out.array, chain.build(), 5, None, *summed)
        assert_close(stored := out.read(), chain.expected(x.values), dtype, scale=10)
        products = stored * (stored if other == "itself" else y.values)
        expected = np.stack([stored.sum(axis=0), products.sum(axis=0)])[:terms] + 3 * (not clear)
        np.testing.assert_allclose(sums.read(), expected, 1e-12, 1e-12)
