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

from gnndask.backends.cpu.processor import REGISTER_BYTES

# An intrinsic is called without its first parameter, which type checkers cannot follow.
intrinsic: Any = extending.intrinsic

Vector = Any  # in the signatures of kernels

LANES = 64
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


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(I32, lanes)([0] * lanes))


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: VectorType) -> Any:
    """A vector as it is, or a scalar cast to the type of `vector`, in all its lanes."""
    if isinstance(kind, VectorType):
        return value
    return broadcast(builder, context.cast(builder, value, kind, vector.element), vector.lanes)


def _suffix(vector: ir.VectorType) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    positions = ir.VectorType(I32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", positions, broadcast(builder, builder.trunc(count, I32), lanes))


def _part(builder: Any, vector: Any, first: int, lanes: int) -> Any:
    picks = ir.VectorType(I32, lanes)(list(range(first, first + lanes)))
    return builder.shuffle_vector(vector, vector, picks)


def fused_multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.{_suffix(left.type)}", left.type, left, right, addend)


@intrinsic(prefer_literal=True)
def splat(_: Any, scalar: Any, lanes: Any) -> Any:
    """A vector with a scalar in each of its `lanes`, a constant."""
    element = types.unliteral(scalar)
    result = VectorType(element, lanes.literal_value)
    return result(element, lanes), lambda _, b, __, args: broadcast(b, args[0], result.lanes)


@intrinsic
def register_of(_: Any, scalar: Any) -> Any:
    """A vector that fills one register, with a scalar in each lane."""
    result = VectorType(scalar, 8 * REGISTER_BYTES // scalar.bitwidth)
    return result(scalar), lambda _, b, __, args: broadcast(b, args[0], result.lanes)


@intrinsic
def zeros_like(_: Any, vector: Any) -> Any:
    return vector(vector), lambda _, __, ___, args: args[0].type(None)


@intrinsic(prefer_literal=True)
def lane_numbers(_: Any, lanes: Any) -> Any:
    count = lanes.literal_value
    numbers = ir.VectorType(I32, count)(list(range(count)))
    return VectorType(types.uint32, count)(lanes), lambda *_: numbers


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
    """Write at most `count` lanes.

    Only with AVX-512 is a masked store quick. Elsewhere whole registers are stored, and then a
    half, a quarter and so on.
    """
    size = value.element.bitwidth // 8

    def masked(_: Any, builder: Any, __: Any, args: Any) -> None:
        kind = args[0].type
        pointer = builder.inttoptr(args[1], kind.as_pointer())
        mask = _first_lanes(builder, args[2], kind.count)
        name = f"llvm.masked.store.{_suffix(kind)}.p0"
        _call(builder, name, ir.VoidType(), args[0], pointer, I32(2), mask)

    def in_pieces(_: Any, builder: Any, __: Any, args: Any) -> None:
        vector, at, count = args
        lanes, word = min(value.lanes, REGISTER_BYTES // size), count.type

        def put(piece: Any, position: Any) -> None:
            place = builder.add(at, builder.mul(position, word(size)))
            builder.store(piece, builder.inttoptr(place, piece.type.as_pointer()), align=2)

        tail, done = builder.append_basic_block(), builder.append_basic_block()
        with builder.goto_block(tail):
            rest = builder.phi(ir.VectorType(vector.type.element, lanes))
        for first in range(0, value.lanes, lanes):
            piece, whole = _part(builder, vector, first, lanes), builder.append_basic_block()
            rest.add_incoming(piece, builder.block)
            builder.cbranch(builder.icmp_signed("<", count, word(first + lanes)), tail, whole)
            builder.position_at_end(whole)
            put(piece, word(first))
        builder.branch(done)
        builder.position_at_end(tail)
        while lanes := lanes // 2:
            low, high = _halves(builder, rest)
            taken = builder.icmp_signed("!=", builder.and_(count, word(lanes)), word(0))
            with builder.if_then(taken):
                put(low, builder.and_(count, word(-2 * lanes)))
            rest = builder.select(taken, high, low)
        builder.branch(done)
        builder.position_at_end(done)

    emit = masked if REGISTER_BYTES == 64 else in_pieces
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


@intrinsic
def keep_apart(_: Any) -> Any:
    """Keeps LLVM from inlining the function that calls it, and so from compiling it many times."""
    return types.void(), lambda _, builder, *__: builder.function.attributes.add("noinline")


@intrinsic(prefer_literal=True)
def opaque(_: Any, number: Any, tag: Any) -> Any:
    """The same number, which LLVM cannot match with that of another constant `tag`.

    It would load a vector, or make its masks, once for several branches, and run out of registers.
    """

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type, I32])
        return builder.asm(kind, "", "=r,0,i", [args[0], I32(tag.literal_value)], side_effect=True)

    return types.int64(types.int64, tag), emit


@intrinsic
def rarely(_: Any, condition: Any) -> Any:
    """The condition, with a hint that its branch should not be the one that gets the registers."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return _call(builder, "llvm.expect.i1", args[0].type, args[0], cgutils.false_bit)

    return types.boolean(types.boolean), emit


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Ask for a cache line. Any address is harmless.

    It goes to the second-level cache, which can have many more requests under way than the first.
    """

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))

    return types.void(types.int64), emit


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


@intrinsic(prefer_literal=True)
def lanes_of(_: Any, value: Any, first: Any, count: Any) -> Any:
    """A constant range of a vector's lanes."""
    span = first.literal_value, count.literal_value
    result = VectorType(value.element, span[1])
    return result(value, first, count), lambda _, b, __, args: _part(b, args[0], *span)


@intrinsic
def join(_: Any, low: Any, high: Any) -> Any:
    """Two vectors of one type, side by side."""
    picks = ir.VectorType(I32, 2 * low.lanes)(list(range(2 * low.lanes)))

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.shuffle_vector(*args, picks)

    return VectorType(low.element, 2 * low.lanes)(low, low), emit


def _halves(builder: Any, vector: Any) -> list[Any]:
    half = vector.type.count // 2
    return [_part(builder, vector, first, half) for first in (0, half)]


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
def mask_at_least(_: Any, left: Any, right: Any, zero: Any) -> Any:
    """Floats like `zero`, with every bit set where the unsigned left ≥ right, and else none."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        words = ir.VectorType(ir.IntType(zero.bitwidth), left.lanes)
        bits = builder.sext(builder.icmp_unsigned(">=", args[0], args[1]), words)
        return builder.bitcast(bits, ir.VectorType(args[2].type, left.lanes))

    return VectorType(zero, left.lanes)(left, right, zero), emit


@intrinsic
def keep_masked(_: Any, value: Any, mask: Any) -> Any:
    """Zero in the lanes that `mask_at_least` has not set."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        words = ir.VectorType(ir.IntType(value.element.bitwidth), value.lanes)
        bits, kept = (builder.bitcast(each, words) for each in args)
        return builder.bitcast(builder.and_(bits, kept), args[0].type)

    return value(value, mask), emit


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left · right + addend, where `right` may be a scalar."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        factor = _spread(context, builder, args[1], right, left)
        return fused_multiply_add(builder, args[0], factor, args[2])

    return left(left, right, addend), emit


@intrinsic
def add_products(_: Any, left: Any, right: Any, sums: Any) -> Any:
    """Add left · right into the lanes of a narrower vector."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        pairs = [
            [_part(builder, factor, first, sums.lanes) for factor in args[:2]]
            for first in range(0, left.lanes, sums.lanes)
        ]
        total, other = args[2], builder.fmul(*pairs.pop())  # two chains, to wait half as long
        for pair in pairs:
            total, other = other, fused_multiply_add(builder, pair[0], pair[1], total)
        return builder.fadd(total, other)

    return sums(left, right, sums), emit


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
    """Bit i is set where lane i is not zero."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        flags = builder.fcmp_unordered("!=", args[0], args[0].type(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(value.lanes)), ir.IntType(64))

    return types.int64(value), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return bits(bits), lambda _, builder, __, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return bits(bits), lambda _, builder, __, args: builder.ctpop(args[0])
