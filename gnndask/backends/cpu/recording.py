"""Work that is captured once, and from then on replayed by `scheduler.py` with no Python."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from gnndask.backends.cpu import scheduler
from gnndask.backends.cpu.entries import as_words
from gnndask.backends.cpu.jit import Call, Captured, address, capture, enqueue
from gnndask.backends.cpu.threads import ThreadPool
from gnndask.backends.protocol import RunBatch

Words = list[list[int]]  # of some calls


class Steps:
    """Steps that run one after the other, in one native call."""

    def __init__(self, pool: ThreadPool, table: Sequence[Sequence[int]], owned: object) -> None:
        """`owned` keeps alive what the table points to."""
        self.table, self._owned = np.array(table, np.int64), owned
        shared = bool((self.table[:, scheduler.THREADS] > 1).any())
        self._run = partial(pool.run_steps, self.table.ctypes.data, len(table), shared)

    def __call__(self) -> None:
        self._run()


class Recording:
    """Captures the calls that `work` makes when first called, and replays them from then on."""

    def __init__(self, pool: ThreadPool, work: Callable[[], object]) -> None:
        self._pool, self._work = pool, work
        self._calls: list[Call] | None = None

    def __call__(self) -> None:
        if self._calls is None:
            self._captured = capture(self._work)
            self._calls = _merged(self._pool, self._captured.calls)
        for function, arguments in self._calls:
            enqueue(function, *arguments)


def _merged(pool: ThreadPool, calls: list[Call]) -> list[Call]:
    """The same work, with each run of kernels and steps made into one call."""
    listed: list[Call] = []
    encoded = ((call, as_words(call)) for call in calls)
    for is_kernel, run in groupby(encoded, lambda pair: pair[1] is not None):
        if is_kernel:
            code = _code([words for _, words in run if words]) + _code([])
            listed.append(Call(_step(pool, [code], [0, 0], 1, 1, None), ()))
        else:
            listed += [call for call, _ in run]
    merged: list[Call] = []
    for native, group in groupby(listed, lambda call: isinstance(call.function, Steps)):
        if native:
            parts = [call.function for call in group if isinstance(call.function, Steps)]
            merged.append(Call(Steps(pool, [r for each in parts for r in each.table], parts), ()))
        else:
            merged += group
    return merged


def run_kernels(pool: ThreadPool, run: Callable[[int], None], chunks: int) -> None:
    """Share out the chunks, for each of which `run` calls some kernels and does nothing else."""
    captured = [capture(run, chunk) for chunk in range(chunks)]
    codes = []
    for each in captured:
        words = _words(each)
        assert words is not None
        codes.append(_code(words) + _code([]))
    if codes:
        cuts = [0] * (chunks + 1)
        enqueue(_step(pool, codes, cuts, 1, pool.count, captured, scheduler.CHUNK_STRIDE))


def run_batches(
    pool: ThreadPool,
    run: RunBatch,
    cuts: Sequence[int],
    batch: int,
    begin: Callable[[int], None] = lambda _: None,
    python_batch: int | None = None,
    threads_alike: bool = True,
) -> None:
    """Share out the chunks between `cuts`. Each is begun, and then `run` a batch at a time.

    `run` is captured for a few batches only. It must always call the same kernels, with arguments
    that are linear in its own; unless `threads_alike`, the thread may enter in any way. Where it
    enqueues a function, every batch goes through Python, and has `python_batch` rows if given.
    """
    chunks, start, stop = len(cuts) - 1, int(cuts[0]), int(cuts[-1])
    threads = min(pool.count, chunks)
    kept: list[list[np.ndarray]] = []

    def words_at(first: int, rows: int, chunk: int, thread: int) -> tuple[Words, Words] | None:
        parts = capture(begin, chunk), capture(run, first, first + rows, chunk, thread)
        kept.extend(each.arrays for each in parts)
        head, body = map(_words, parts)
        return None if head is None or body is None else (head, body)

    def run_chunk(chunk: int, thread: int) -> None:
        begin(chunk)
        rows = python_batch or batch
        for first in range(cuts[chunk], cuts[chunk + 1], rows):
            run(first, min(first + rows, cuts[chunk + 1]), chunk, thread)

    if stop == start:
        return run_kernels(pool, begin, chunks)
    if chunks == 1 and stop - start <= batch:
        return run_chunk(0, 0)
    if (calls := words_at(start, 1, 0, 0)) is None:
        return pool.run(run_chunk, chunks)

    def flat_at(*point: int) -> np.ndarray:
        found = words_at(*point)
        assert found is not None
        return np.array([word for part in found for call in part for word in call], np.int64)

    origin, most = np.array([start, 1, 0, 0]), min(batch, stop - start)
    furthest = np.array([stop - most, most, chunks - 1, (threads - 1) * threads_alike])
    base = np.array([word for part in calls for call in part for word in call], np.int64)
    gains = np.zeros((4, len(base)), np.int64)
    for axis, varies in enumerate((stop - start > 1, *(furthest > origin)[1:])):
        if varies:
            gains[axis] = flat_at(*(origin + np.eye(4, dtype=int)[axis]).tolist()) - base
    if (base + (furthest - origin) @ gains != flat_at(*furthest.tolist())).any():
        raise ValueError("A kernel's arguments do not follow the batch linearly.")
    bases = [base, *(flat_at(start, 1, 0, t) for t in range(1, 1 if threads_alike else threads))]
    codes = [_linear_code(calls, (each - origin @ gains).tolist(), gains) for each in bases]
    return enqueue(_step(pool, codes, cuts, batch, threads, (kept, run, begin)))


def _words(captured: Captured) -> Words | None:
    words = [found for call in captured.calls if (found := as_words(call))]
    return words if len(words) == len(captured.calls) else None


def _code(calls: Words) -> list[int]:
    return [word for entry, *words in calls for word in (entry, len(words), 0, *words)] + [0]


def _linear_code(calls: tuple[Words, Words], base: list[int], gains: np.ndarray) -> list[int]:
    """Code for calls of these lengths, whose words are all in `base` and gain by `gains`."""
    code, at, columns = [], 0, gains.T.tolist()
    for part in calls:
        for call in part:
            entry, *words = base[at : at + len(call)]
            own = enumerate(columns[at + 1 : at + len(call)])
            terms = [(position, *gain) for position, gain in own if any(gain)]
            code += [entry, len(words), len(terms), *words, *(n for term in terms for n in term)]
            at += len(call)
        code.append(0)
    return code


def _step(
    pool: ThreadPool,
    codes: list[list[int]],
    cuts: Sequence[int],
    batch: int,
    threads: int,
    owned: object,
    stride: int = scheduler.THREAD_STRIDE,
) -> Steps:
    """One step. Several `codes` are one for each thread or each chunk, as `stride` says."""
    code = np.zeros((len(codes), max(map(len, codes))), np.int64)
    for row, words in zip(code, codes, strict=True):
        row[: len(words)] = words
    bounds, step = np.array(cuts, np.int64), [0] * scheduler.STEP_WORDS
    step[scheduler.CODE], step[scheduler.CUTS] = address(code), address(bounds)
    step[scheduler.CHUNKS], step[scheduler.BATCH] = len(cuts) - 1, batch
    step[scheduler.THREADS] = min(threads, len(cuts) - 1)
    step[stride] = code.strides[0] * (len(codes) > 1)
    return Steps(pool, [step], (code, bounds, owned))
