"""A Numba type for a row's worth of numbers held in vector registers.

It is an LLVM vector wider than any register. LLVM splits it over whatever the processor has:
64 floats are four AVX-512 registers, eight of AVX2 or sixteen of NEON. A vector that is carried
round a loop should be a power of two long, or LLVM takes it apart lane by lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

# An intrinsic is called without its first parameter, which type checkers cannot follow.
intrinsic: Any = extending.intrinsic

Vector = Any  # in the signatures of kernels

LANES = 64
SQUARE = 16
I32 = ir.IntType(32)


class VectorType(types.Type):
    """The Numba type of a fixed number of `lanes` of one element type."""

    def __init__(self, element: types.Number, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}, {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(I32, lanes)([0] * lanes))


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: VectorType) -> Any:
    """A vector as it is, or a scalar cast to the type of `vector`, in all its lanes."""
    if isinstance(kind, VectorType):
        return value
    return _broadcast(builder, context.cast(builder, value, kind, vector.element), vector.lanes)


def _suffix(vector: ir.VectorType) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    positions = ir.VectorType(I32, lanes)(list(range(lanes)))
    return builder.icmp_signed(
        "<", positions, _broadcast(builder, builder.trunc(count, I32), lanes)
    )


@intrinsic(prefer_literal=True)
def splat(_: Any, scalar: Any, lanes: Any) -> Any:
    """A vector with a scalar in each of its `lanes`, a constant."""
    element = types.unliteral(scalar)
    result = VectorType(element, lanes.literal_value)
    return result(element, lanes), lambda _, b, __, args: _broadcast(b, args[0], result.lanes)


@intrinsic
def zeros_like(_: Any, vector: Any) -> Any:
    return vector(vector), lambda _, __, ___, args: args[0].type(None)


@intrinsic
def lane_numbers(_: Any) -> Any:
    numbers = ir.VectorType(I32, LANES)(list(range(LANES)))
    return VectorType(types.uint32, LANES)(), lambda *_: numbers


@intrinsic
def load(_: Any, like: Any, address: Any) -> Any:
    """Load a whole vector of the type of `like`."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[1], args[0].type.as_pointer()), align=2)

    return like(like, types.int64), emit


@intrinsic
def store(_: Any, value: Any, address: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        builder.store(args[0], builder.inttoptr(args[1], args[0].type.as_pointer()), align=2)

    return types.void(value, types.int64), emit


@intrinsic
def load_first(_: Any, fill: Any, address: Any, count: Any) -> Any:
    """Read `count` lanes and touch no memory beyond them. The other lanes come from `fill`."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        kind = args[0].type
        pointer = builder.inttoptr(args[1], kind.as_pointer())
        mask = _first_lanes(builder, args[2], kind.count)
        name = f"llvm.masked.load.{_suffix(kind)}.p0"
        return _call(builder, name, kind, pointer, I32(2), mask, args[0])

    return fill(fill, types.int64, types.int64), emit


@intrinsic
def store_first(_: Any, value: Any, address: Any, count: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        kind = args[0].type
        pointer = builder.inttoptr(args[1], kind.as_pointer())
        mask = _first_lanes(builder, args[2], kind.count)
        name = f"llvm.masked.store.{_suffix(kind)}.p0"
        _call(builder, name, ir.VoidType(), args[0], pointer, I32(2), mask)

    return types.void(value, types.int64, types.int64), emit


@intrinsic
def keep_first(_: Any, value: Any, count: Any, fill: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(_first_lanes(builder, args[1], value.lanes), args[0], args[2])

    return value(value, types.int64, value), emit


@intrinsic
def peek(_: Any, kind: Any, address: Any, position: Any) -> Any:
    """Element `position` of an array of `kind`: a NumPy scalar type, or a scalar of that type."""
    element = getattr(kind, "instance_type", kind)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[1], context.get_value_type(element).as_pointer())
        return builder.load(builder.gep(pointer, [args[2]]))

    return element(kind, types.int64, types.int64), emit


@intrinsic
def poke(_: Any, value: Any, address: Any, position: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[1], args[0].type.as_pointer())
        builder.store(args[0], builder.gep(pointer, [args[2]]))

    return types.void(value, types.int64, types.int64), emit


@intrinsic(prefer_literal=True)
def scratch(_: Any, nbytes: Any) -> Any:
    """The address of a constant number of uninitialised bytes on the calling kernel's stack."""

    def emit(_: Any, builder: Any, __: Any, ___: Any) -> Any:
        with builder.goto_entry_block():
            memory = builder.alloca(ir.ArrayType(ir.IntType(8), nbytes.literal_value))
        memory.align = 64
        return builder.ptrtoint(memory, ir.IntType(64))

    return types.int64(nbytes), emit


@intrinsic
def keep_rolled(_: Any) -> Any:
    """Keeps LLVM from unrolling the loops around it, by an empty piece of assembly.

    LLVM unrolls up to 64 times, and for a loop of a few turns the preparation costs the most.
    """
    nothing = ir.FunctionType(ir.VoidType(), [])

    def emit(_: Any, builder: Any, __: Any, ___: Any) -> None:
        builder.asm(nothing, "", "", [], side_effect=True)

    return types.void(), emit


def _prefetch(locality: int) -> Any:
    @intrinsic
    def ask(_: Any, address: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
            pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
            hints = I32(0), I32(locality), I32(1)
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *hints)

        return types.void(types.int64), emit

    return ask


# Each asks for a cache line, and any address is harmless. The second-level cache can have many
# more requests under way than the first, which makes aggregation a third faster.
prefetch = _prefetch(locality=2)
prefetch_once = _prefetch(locality=0)  # for a line that should not push others out


@intrinsic
def cast(_: Any, scalar: Any, like: Any) -> Any:
    """Cast a scalar to the type of `like`. Numba would widen mixed arithmetic to 64 bits."""
    return like(scalar, like), lambda context, b, _, args: context.cast(b, args[0], scalar, like)


@intrinsic
def vector_bytes(_: Any, vector: Any) -> Any:
    size = vector.lanes * vector.element.bitwidth // 8
    return types.int64(vector), lambda *_: ir.IntType(64)(size)


def _as_floats(builder: Any, value: Any, element: Any) -> Any:
    kind = ir.VectorType(element, value.type.count)
    if value.type == kind:
        return value
    widen = isinstance(element, ir.DoubleType)
    return builder.fpext(value, kind) if widen else builder.fptrunc(value, kind)


@intrinsic
def convert(_: Any, value: Any, zero: Any) -> Any:
    """Convert floats, or bfloat16 held as uint16, to the type of `zero`."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        floats = args[0]
        if value.element == types.uint16:
            words = ir.VectorType(I32, value.lanes)
            high = builder.shl(builder.zext(floats, words), words([16] * value.lanes))
            floats = builder.bitcast(high, ir.VectorType(ir.FloatType(), value.lanes))
        return _as_floats(builder, floats, args[1].type)

    return VectorType(zero, value.lanes)(value, zero), emit


@intrinsic
def resize_integers(_: Any, value: Any, like: Any) -> Any:
    """Unsigned integers, extended or cut to the type of `like`."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        resize = builder.zext if like.bitwidth > value.element.bitwidth else builder.trunc
        return resize(args[0], ir.VectorType(args[1].type, value.lanes))

    return VectorType(like, value.lanes)(value, like), emit


@intrinsic
def to_bfloat16(_: Any, value: Any) -> Any:
    """Round to nearest, ties to even. NaN stays NaN."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        floats = _as_floats(builder, args[0], ir.FloatType())
        words = ir.VectorType(I32, value.lanes)
        one, sixteen, half, nan = (words([n] * value.lanes) for n in (1, 16, 0x7FFF, 0x7FC0))
        bits = builder.bitcast(floats, words)
        odd = builder.and_(builder.lshr(bits, sixteen), one)
        rounded = builder.lshr(builder.add(bits, builder.add(half, odd)), sixteen)
        rounded = builder.select(builder.fcmp_unordered("uno", floats, floats), nan, rounded)
        return builder.trunc(rounded, ir.VectorType(ir.IntType(16), value.lanes))

    return VectorType(types.uint16, value.lanes)(value), emit


@intrinsic(prefer_literal=True)
def widen(_: Any, value: Any, lanes: Any) -> Any:
    """Pad a vector with zeros to `lanes`, a constant."""
    count = lanes.literal_value

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        picks = [min(lane, value.lanes) for lane in range(count)]
        return builder.shuffle_vector(args[0], args[0].type(None), ir.VectorType(I32, count)(picks))

    return VectorType(value.element, count)(value, lanes), emit


@intrinsic
def join(_: Any, low: Any, high: Any) -> Any:
    """Two vectors of one type, side by side."""
    picks = ir.VectorType(I32, 2 * low.lanes)(list(range(2 * low.lanes)))

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.shuffle_vector(*args, picks)

    return VectorType(low.element, 2 * low.lanes)(low, low), emit


def _halves(builder: Any, vector: Any) -> list[Any]:
    half = vector.type.count // 2
    picks = (ir.VectorType(I32, half)(list(range(first, first + half))) for first in (0, half))
    return [builder.shuffle_vector(vector, vector, lanes) for lanes in picks]


@intrinsic(prefer_literal=True)
def swap_lanes(_: Any, value: Any, distance: Any) -> Any:
    """Lane i gets lane i xor `distance`, which is a constant."""
    picks = [lane ^ distance.literal_value for lane in range(value.lanes)]

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.shuffle_vector(args[0], args[0], ir.VectorType(I32, value.lanes)(picks))

    return value(value, distance), emit


def _choice(comparison: str) -> Any:
    @intrinsic
    def where(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            floats = isinstance(left.element, types.Float)
            compare = builder.fcmp_ordered if floats else builder.icmp_unsigned
            return builder.select(compare(comparison, args[0], args[1]), args[2], args[3])

        return then(left, right, then, otherwise), emit

    return where


# `then` in the lanes where the comparison holds, which it never does for NaN.
where_less, where_equal = _choice("<"), _choice("==")


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left · right + addend, where `right` may be a scalar."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind, factor = args[0].type, _spread(context, builder, args[1], right, left)
        return _call(builder, f"llvm.fmuladd.{_suffix(kind)}", kind, args[0], factor, args[2])

    return left(left, right, addend), emit


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return _call(builder, f"llvm.sqrt.{_suffix(args[0].type)}", args[0].type, *args)

    return value(value), emit


@intrinsic
def power_of_two(_: Any, exponent: Any) -> Any:
    """2ⁿ, for whole numbers n in the normal range, held as floats."""
    bits = exponent.element.bitwidth
    bias, mantissa = {32: (127, 23), 64: (1023, 52)}[bits]

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        words = ir.VectorType(ir.IntType(bits), exponent.lanes)
        biased = builder.add(builder.fptosi(args[0], words), words([bias] * exponent.lanes))
        field = builder.shl(biased, words([mantissa] * exponent.lanes))
        return builder.bitcast(field, args[0].type)

    return exponent(exponent), emit


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def reduce(_: Any, value: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            vector = args[0]
            while vector.type.count > 1:
                vector = combine(builder, *_halves(builder, vector))
            return builder.extract_element(vector, I32(0))

        return value.element(value), emit

    return reduce


lane_sum = _reduction(lambda builder, a, b: builder.fadd(a, b))
lane_max = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _define_operator(function: Any, for_floats: str | None, for_integers: str | None) -> None:
    """Overload an operator for vectors. A scalar on the right is cast to the element type."""

    # Lowered in place: an overload would compile a function for every pair of types.
    @type_callable(function)
    def _(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, VectorType) else None

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    def _(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = signature.args
        name = for_floats if isinstance(left.element, types.Float) else for_integers
        return getattr(builder, str(name))(args[0], _spread(context, builder, args[1], right, left))


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.truediv, "fdiv", None)
_define_operator(operator.xor, None, "xor")
_define_operator(operator.rshift, None, "lshr")


@intrinsic
def nonzero_lanes(_: Any, value: Any) -> Any:
    """Bit i is set where lane i of a full vector is not zero."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        flags = builder.fcmp_unordered("!=", args[0], args[0].type(None))
        return builder.bitcast(flags, ir.IntType(LANES))

    return types.int64(value), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return bits(bits), lambda _, builder, __, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return bits(bits), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def transpose_square(
    _: Any, zero: Any, source: Any, source_stride: Any, target: Any, target_stride: Any
) -> Any:
    """Copy SQUARE × SQUARE elements, transposed, by interleaving rows in registers."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        def row(base: Any, stride: Any, number: int) -> Any:
            at = builder.add(base, builder.mul(stride, stride.type(number)))
            return builder.inttoptr(at, ir.VectorType(args[0].type, SQUARE).as_pointer())

        half = SQUARE // 2
        zips = [
            ir.VectorType(I32, SQUARE)([first + n // 2 + SQUARE * (n % 2) for n in range(SQUARE)])
            for first in (0, half)
        ]
        rows = [builder.load(row(args[1], args[2], n), align=4) for n in range(SQUARE)]
        for _round in range(SQUARE.bit_length() - 1):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(*pair, picks) for pair in pairs for picks in zips]
        for number, value in enumerate(rows):
            builder.store(value, row(args[3], args[4], number), align=4)

    return types.void(zero, *[types.int64] * 4), emit
