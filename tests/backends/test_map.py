import numpy as np
import pytest

from gnndask.backends.dropout import pass_salt
from gnndask.backends.epilogue import Code, EpilogueOp, Spread
from gnndask.backends.protocol import BFLOAT16
from gnndask.plan.kernel_ops import MAX_EPILOGUE_OPS
from gnndask.plan.layout import slab_shape
from tests.backends.chains import COMBINE, Chain
from tests.backends.matrices import (
    LAYOUTS,
    STORED,
    WIDTHS,
    Placed,
    as_slabs,
    assert_close,
    from_stored,
    poisoned,
    to_stored,
    writable,
)
from tests.reference.dropout import keep_mask

ROWS, START = 37, 6


def mapped(backend, values, chain, start=START):
    source, out = Placed(backend, values), poisoned(backend, *np.shape(values))
    backend.map(source.array, out.array, chain.build(), start)
    return out.read(), chain.expected(source.values)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("width", WIDTHS)
def test_every_width_layout_and_type(backend, rng, width, layout):
    chain = Chain(backend, rng, ROWS, width, START, layout).hidden_layer()
    for source_type in STORED:
        for out_type in STORED:
            source = Placed(backend, rng.normal(size=(ROWS, width)), layout, source_type)
            out = poisoned(backend, ROWS, width, layout, out_type)
            backend.map(source.array, out.array, chain.build(), START)
            assert_close(out.read(), chain.expected(source.values), out_type)


@pytest.mark.parametrize("spread", Spread)
@pytest.mark.parametrize("code", COMBINE)
def test_operands(backend, rng, code, spread):
    for dtype in STORED:
        for layout in LAYOUTS:
            chain = Chain(backend, rng, ROWS, 41, START, layout).combine(code, spread, dtype)
            assert_close(*mapped(backend, rng.normal(size=(ROWS, 41)), chain))


@pytest.mark.parametrize("code", COMBINE)
def test_an_indexed_operand_reads_zeros_for_a_negative_row(backend, rng, code):
    for dtype in STORED:
        chain = Chain(backend, rng, ROWS, 100, START).combine(code, dtype=dtype, indexed=True)
        assert_close(*mapped(backend, rng.normal(size=(ROWS, 100)), chain))


@pytest.mark.parametrize("code", [Code.SCALE, Code.SHIFT, Code.RELU, Code.SIGMOID, Code.RSQRT])
def test_transforms(backend, rng, code):
    values = 5 * rng.normal(size=(ROWS, 41))
    values[0, :4] = 10_000, -10_000, 100, -100
    values = np.abs(values) if code == Code.RSQRT else values
    chain = Chain(backend, rng, ROWS, 41, START).transform(code, -1.5)
    assert_close(*mapped(backend, values, chain))


def test_nan_passes_through_relu_and_not_through_a_shut_gate(backend, rng):
    values = [[np.nan, -1, 2, np.nan, np.nan]]
    relu, _ = mapped(backend, values, Chain(backend, rng, 1, 5).transform(Code.RELU), start=0)
    np.testing.assert_array_equal(relu, [[np.nan, 0, 2, np.nan, np.nan]])

    gate = EpilogueOp(Code.RELU_GRADIENT, Placed(backend, [[0, np.nan, 1, -1, 1]]).array)
    gated, _ = mapped(backend, values, Chain(backend, rng, 1, 5).then(gate, np.copy), start=0)
    np.testing.assert_array_equal(gated, [[0, 0, 2, 0, np.nan]])


@pytest.mark.parametrize(("rate", "number"), [(0.0, 3), (0.1, 3), (0.5, 2**31), (0.9, 2**32 - 1)])
def test_dropout_keeps_exactly_what_the_hash_says(backend, rate, number):
    input_rows = np.array([5, 0, 2**31 - 1, 77, 78, 12345], np.int32)
    stage = EpilogueOp(Code.DROPOUT, index=backend.upload(input_rows), constant=rate, number=number)
    epilogue = backend.epilogue([stage])
    for seed, passes in [(0, 0), (0, 1), (1, 0), (2**40, 1000)]:
        backend.begin_pass(pass_salt(seed, passes))
        ones = Placed(backend, np.ones((4, 1433)))
        backend.map(ones.array, ones.array, epilogue, 2)
        kept = keep_mask(seed, passes, number, input_rows[2:], 1433, rate)
        assert_close(ones.read(), kept / (1 - rate))
        assert abs(kept.mean() - (1 - rate)) < 0.03


def test_the_longest_chain(backend, rng):
    chain = Chain(backend, rng, ROWS, 41, START).hidden_layer().dropout(0.2, number=2)
    for _ in range((MAX_EPILOGUE_OPS - 6) // 2):
        chain.transform(Code.SHIFT, 0.25).combine(Code.MULTIPLY, Spread.BATCH)
    assert_close(*mapped(backend, rng.normal(size=(ROWS, 41)), chain))


@pytest.mark.parametrize("width", [1, 41, 256])
def test_gathers_rows_and_zeros(backend, rng, width):
    index = rng.integers(-3, 9, ROWS).astype(np.int32)
    source = Placed(backend, rng.normal(size=(9, width)), "strided")
    gathered = np.where(index[:, None] >= 0, source.values[index], 0)
    plain = Chain(backend, rng, ROWS, width, START)
    for chain in (plain, Chain(backend, rng, ROWS, width, START).hidden_layer()):
        out = poisoned(backend, ROWS, width)
        backend.map(source.array, out.array, chain.build(), START, backend.upload(index))
        assert_close(out.read(), chain.expected(gathered))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_out_may_be_the_source_or_an_operand(backend, rng, layout):
    chain = Chain(backend, rng, ROWS, 300, START).hidden_layer()
    both = Placed(backend, rng.normal(size=(ROWS, 300)), layout)
    backend.map(both.array, both.array, chain.build(), START)
    assert_close(both.read(), chain.expected(both.values))

    source = Placed(backend, rng.normal(size=(ROWS, 300)))
    whole = Placed(backend, rng.normal(size=(START + ROWS, 300)), layout)
    epilogue = backend.epilogue([EpilogueOp(Code.RELU), EpilogueOp(Code.ADD, whole.array)])
    backend.map(source.array, whole.array[START:], epilogue, START)
    whole.values[START:] += np.maximum(source.values, 0)
    assert_close(whole.read(), whole.values)


@pytest.mark.parametrize("width", WIDTHS)
def test_writes_some_rows_of_slabs_and_zeros_their_padding(backend, device, rng, width):
    count, slab_width = slab_shape(device, width)
    source = Placed(backend, rng.normal(size=(ROWS, width)), "misaligned")
    chain = Chain(backend, rng, ROWS, width, START).transform(Code.SHIFT, 1.0)
    for dtype in STORED:
        expected = np.full((count, START + ROWS + 2, slab_width), np.nan)
        slabs = writable(backend, to_stored(expected, dtype))
        backend.map(source.array, slabs[:, START : START + ROWS], chain.build(), START)
        expected[:, START : START + ROWS] = as_slabs(device, source.values + 1)
        assert_close(from_stored(backend.read(slabs)), expected, dtype)


def test_bfloat16_rounds_to_nearest_even(backend, rng):
    ties = 1 + np.arange(1, 16, 2) / 256
    extremes = [0, np.inf, -np.inf, np.nan, 3.4e38, -3.4e38, 1e-30, 1.998]
    all_ones = np.full(4, 0xFFFFFFFF, np.uint32).view(np.float32)  # NaN that a carry would lose
    values = np.concatenate([ties, -ties, extremes, rng.normal(size=999)]).astype(np.float32)
    values = np.concatenate([all_ones, values])[None]
    out = Placed(backend, np.zeros(values.shape), dtype=BFLOAT16)
    backend.map(backend.upload(values), out.array, backend.epilogue([]), 0)
    np.testing.assert_array_equal(out.read(), from_stored(to_stored(values, BFLOAT16)))


def test_many_narrow_rows(backend, rng):
    chain = Chain(backend, rng, 3001, 3, START).hidden_layer()
    assert_close(*mapped(backend, rng.normal(size=(3001, 3)), chain))


def test_no_rows(backend, rng):
    chain = Chain(backend, rng, 0, 41, START).hidden_layer()
    assert_close(*mapped(backend, np.zeros((0, 41)), chain))
