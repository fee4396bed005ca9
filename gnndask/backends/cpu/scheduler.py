"""The native loop that shares out steps among threads, and makes their calls with no GIL.

A **step** is a list of calls to make for each batch of each chunk of some rows. Each thread owns an
equal run of the chunks, so from step to step it meets the same rows, in its own cache and in the
memory that it touched first. When it has none left, it takes those of others.
"""

import platform
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from gnndask.backends.cpu.entries import MOST_WORDS
from gnndask.backends.cpu.jit import compiled, inlined, subroutine
from gnndask.backends.cpu.vector import intrinsic, keep_rolled, peek, poke, scratch

# A step's words. CODE is the address of its calls, and each thread's or chunk's lie a stride
# further on. CUTS is the address of the chunks' first rows and the last one's end.
CODE, THREAD_STRIDE, CHUNK_STRIDE, CUTS, CHUNKS, BATCH, THREADS, STEP_WORDS = range(8)
# The code is the calls that begin a chunk, a zero, the calls for each batch, and a zero. A call is
# its entry, the number of its words, the number of terms, the words and the terms. A term is the
# position of a word, and what it gains per first row, per row of the batch, per chunk and thread.
CALL_HEAD, TERM_WORDS = 3, 5

# The words that the threads share, each in cache lines of its own. LEFT is one for each thread: its
# chunks that nobody has taken, plus 2³² times the number of threads that may take them.
LINE = 128
STEP, ROUND, PENDING, SLEEPERS, STOP, LEFT = (LINE * line for line in range(6))
SPINS = 4000  # about a millisecond of giving way, after which a thread that waits goes to sleep
# Thread 0 first waits for about 0.2 ms without giving way, which on a busy machine costs far more.
PAUSES = 8000
NAP_MICROSECONDS = 50
WORDS_BYTES = 8 * MOST_WORDS

_WORD, _INT = ir.IntType(64), ir.IntType(32)


def _shared(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _WORD.as_pointer())


@intrinsic
def _load(_: Any, address: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.load_atomic(_shared(builder, args[0]), "seq_cst", 8)

    return types.int64(types.int64), emit


def _update(operation: str) -> Any:
    @intrinsic
    def update(_: Any, address: Any, value: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            return builder.atomic_rmw(operation, _shared(builder, args[0]), args[1], "seq_cst")

        return types.int64(types.int64, types.int64), emit

    return update


_add, _exchange = _update("add"), _update("xchg")  # both give the value before


@intrinsic
def _replace(_: Any, address: Any, old: Any, new: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        outcome = builder.cmpxchg(_shared(builder, args[0]), args[1], args[2], "seq_cst")
        return builder.extract_value(outcome, 1)

    return types.boolean(types.int64, types.int64, types.int64), emit


@intrinsic
def _enter(_: Any, entry: Any, words: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        function = ir.FunctionType(ir.VoidType(), [_WORD.as_pointer()]).as_pointer()
        builder.call(builder.inttoptr(args[0], function), [_shared(builder, args[1])])

    return types.void(types.int64, types.int64), emit


@intrinsic
def _pause(_: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, ___: Any) -> None:
        if platform.machine() == "x86_64":
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(builder.module.declare_intrinsic("llvm.x86.sse2.pause", (), kind), [])

    return types.void(), emit


_external: Any = types.ExternalFunction
_sched_yield = _external("sched_yield", types.int32())
_usleep = _external("usleep", types.int32(types.int32))
_read, _write = (
    _external(name, types.int64(types.int32, types.int64, types.int64))
    for name in ("read", "write")
)


@inlined
def _make_calls(code: int, first: int, rows: int, chunk: int, thread: int) -> int:
    """Make the calls up to the next zero, and give the address after it."""
    words = scratch(WORDS_BYTES)
    while peek(np.int64, code, 0):
        entry, count = peek(np.int64, code, 0), peek(np.int64, code, 1)
        terms = peek(np.int64, code, 2)
        for at in range(count):
            poke(peek(np.int64, code, CALL_HEAD + at), words, at)
        code += 8 * (CALL_HEAD + count)
        for _ in range(terms):
            keep_rolled()
            at = peek(np.int64, code, 0)
            gain = first * peek(np.int64, code, 1) + rows * peek(np.int64, code, 2)
            gain += chunk * peek(np.int64, code, 3) + thread * peek(np.int64, code, 4)
            poke(peek(np.int64, words, at) + gain, words, at)
            code += 8 * TERM_WORDS
        _enter(entry, words)
    return code + 8


@subroutine
def _run_chunk(step: int, chunk: int, thread: int) -> None:
    code = peek(np.int64, step, CODE) + thread * peek(np.int64, step, THREAD_STRIDE)
    code += chunk * peek(np.int64, step, CHUNK_STRIDE)
    cuts, batch = peek(np.int64, step, CUTS), peek(np.int64, step, BATCH)
    first, stop = peek(np.int64, cuts, chunk), peek(np.int64, cuts, chunk + 1)
    code = _make_calls(code, first, 0, chunk, thread)
    while first < stop:
        _make_calls(code, first, batch if first + batch < stop else stop - first, chunk, thread)
        first += batch


@subroutine
def _take_chunks(board: int, thread: int) -> None:
    """Run the thread's own chunks, and then any others, until none is left to take."""
    owner, visited = thread, 0
    while True:
        word = _load(board + LEFT + LINE * owner)
        threads, left = word >> 32, word & 0xFFFFFFFF
        if thread >= threads or visited >= threads:
            return
        if not left:
            owner, visited = (owner + 1) % threads, visited + 1
        elif _replace(board + LEFT + LINE * owner, word, word - 1):
            step = _load(board + STEP)  # it cannot end before this chunk has
            _run_chunk(step, peek(np.int64, step, CHUNKS) * (owner + 1) // threads - left, thread)
            _add(board + PENDING, -1)


@compiled
def take_part(board: int, thread: int, pipe: int, steps: int, count: int) -> None:
    """Thread 0 runs `count` steps in turn. Another helps with all that come, until STOP is set.

    A helper with nothing to do sleeps in reading the pipe, and thread 0 wakes it by writing.
    """
    byte = scratch(8)
    poke(0, byte, 0)
    seen = spins = 0
    counted = False  # among the sleepers
    while thread and not _load(board + STOP):
        latest = _load(board + ROUND)
        if latest != seen:
            seen, spins = latest, 0
            _take_chunks(board, thread)
        elif spins < SPINS:
            spins += 1
            _sched_yield()
        elif _load(board + PENDING):  # the next step is likely to follow at once
            _usleep(np.int32(NAP_MICROSECONDS))
            spins = SPINS if _load(board + PENDING) else 0
        elif not counted:  # and look once more, or a step that began just now would be missed
            _add(board + SLEEPERS, 1)
            counted = True
        elif _read(np.int32(pipe), byte, 1) >= 0:
            counted, spins = False, 0

    for number in range(count):
        step = steps + 8 * STEP_WORDS * number
        chunks, threads = peek(np.int64, step, CHUNKS), peek(np.int64, step, THREADS)
        if threads == 1:
            for chunk in range(chunks):
                _run_chunk(step, chunk, thread)
            continue
        _exchange(board + STEP, step)
        _exchange(board + PENDING, chunks)
        for owner in range(threads):
            own = chunks * (owner + 1) // threads - chunks * owner // threads
            _exchange(board + LEFT + LINE * owner, threads << 32 | own)
        _add(board + ROUND, 1)
        for _ in range(_exchange(board + SLEEPERS, 0)):
            _write(np.int32(pipe), byte, 1)
        _take_chunks(board, thread)
        spins = 0
        while _load(board + PENDING):
            spins += 1
            if spins < PAUSES:
                _pause()
            elif spins < PAUSES + SPINS:
                _sched_yield()
            else:
                _usleep(np.int32(NAP_MICROSECONDS))
