"""A kernel's call as plain words, which native code can make without knowing the kernel.

The words are the kernel's address and its arguments, with tuples laid flat and floats as the bits
of a float64. An **entry** is a function of a few instructions that unpacks them and makes the call.
"""

import struct
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import typeof, types
from numba.core.compiler_lock import global_compiler_lock

from gnndask.backends.cpu.jit import Call, Kernel

MOST_WORDS = 64

_WORD = ir.IntType(64)
_addresses: dict[tuple[Any, ...], tuple[int, int]] = {}


def as_words(call: Call) -> list[int] | None:
    """The entry's address and then the words, or None for a call that needs Python."""
    values = _flat(call.arguments)
    numbers = int, float, np.integer, np.floating, np.bool_
    if not isinstance(call.function, Kernel) or not all(isinstance(v, numbers) for v in values):
        return None
    assert len(values) < MOST_WORDS
    key = call.function, *map(type, values)
    if key not in _addresses:
        _addresses[key] = _compile(call)
    return [*_addresses[key], *map(_word, values)]


def _flat(values: tuple[Any, ...]) -> list[Any]:
    flat = []
    for value in values:
        flat += _flat(value) if isinstance(value, tuple) else [value]
    return flat


def _word(value: Any) -> int:
    if isinstance(value, float | np.floating):
        return int(struct.unpack("q", struct.pack("d", value))[0])
    return int(value)


def _compile(call: Call) -> tuple[int, int]:
    """The addresses of a call's entry and of its kernel."""
    kernel: Any = call.function
    signature = tuple(map(typeof, call.arguments))
    with global_compiler_lock:
        kernel.compile(signature)
        result = kernel.overloads[signature]
        if result.signature.return_type != types.none:
            raise TypeError(f"{kernel.__name__} gives a result, so it cannot be recorded.")
        function = result.target_context.call_conv.get_function_type(types.none, signature)
        engine = _entry(tuple(function.args[2:]))  # after the places for a result and an error
        own = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
        return engine.get_function_address("entry"), own


@cache
def _entry(parameters: tuple[ir.Type, ...]) -> Any:
    """The engine that holds the entry for kernels with these parameters."""
    module, pointer = ir.Module(), _WORD.as_pointer()
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [pointer]), "entry")
    builder = ir.IRBuilder(entry.append_basic_block())

    def argument(position: int, kind: ir.Type) -> Any:
        word = builder.load(builder.gep(entry.args[0], [_WORD(position)]))
        if isinstance(kind, ir.IntType):
            return builder.trunc(word, kind)
        return builder.fptrunc(builder.bitcast(word, ir.DoubleType()), kind)

    unread = [builder.alloca(_WORD), builder.alloca(_WORD)]
    signature = ir.FunctionType(ir.IntType(32), [pointer, pointer, *parameters])
    kernel = builder.inttoptr(argument(0, _WORD), signature.as_pointer())
    builder.call(kernel, [*unread, *(argument(*each) for each in enumerate(parameters, 1))])
    builder.ret_void()
    machine = binding.Target.from_default_triple().create_target_machine(opt=1, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    return engine
