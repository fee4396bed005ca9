"""One GPU's memory, streams and launches: all that the backend asks of CuPy, but for cuBLAS."""

import math
import socket
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from gnndask.backends.cuda.arguments import as_argument, contiguous
from gnndask.backends.cuda.devices import require_gpu
from gnndask.backends.cuda.recording import Call, Recording
from gnndask.backends.cuda.sources import OPTIONS, Kernel, read_source
from gnndask.backends.cuda.structs import pack
from gnndask.backends.cuda.tuning import Tuning, blocks_for
from gnndask.backends.protocol import Array, Link, Mark, RunBatch, Staged
from gnndask.errors import InputError

Event = Any

STORE_SCALARS = Kernel("map.cu", "store_scalars")
SCALAR_WORDS = len(pack("Scalars")["words"])


def bytes_in(array: Array) -> Array:
    return contiguous(array).reshape(-1).view(np.uint8)


class Gpu:
    """The memory, scheduling and staging parts of `Backend`, and what all launches share."""

    link: Link | None = None

    def __init__(self, device: int, tuning: Tuning) -> None:
        gpus = require_gpu()
        if not 0 <= device < gpus:
            raise InputError(f"There is no GPU {device}: this process sees {gpus}, counted from 0.")
        import cupy

        self.device, self.tuning = device, tuning
        self._cupy = cupy
        self._cuda = cupy.cuda
        self.runtime_error: type[Exception] = cupy.cuda.runtime.CUDARuntimeError
        self._device = self._cuda.Device(device)
        with self._device:
            self._work = self._cuda.Stream(non_blocking=True)
            self._copies = self._cuda.Stream(non_blocking=True)
            # On the stream of copies, what arrives would queue behind what later transfers send.
            self._arrivals = self._cuda.Stream(non_blocking=True)
        model = self._cuda.runtime.getDeviceProperties(device)["name"].decode()
        # Unlike the device's number, its bus address does not depend on CUDA_VISIBLE_DEVICES.
        self.name = f"{model} at {self._device.pci_bus_id} on {socket.gethostname()}"
        self._copy_watcher = ThreadPoolExecutor(1, thread_name_prefix="gnndask-cuda-copies")
        self._kernels: dict[Kernel, Any] = {}
        self._scratch: Array | None = None
        self._tables: dict[tuple[int, ...], Array] = {}
        self._recordings: weakref.WeakSet[Recording] = weakref.WeakSet()
        self._captured: list[Call] | None = None
        with self.active():
            self.salt = self.upload(np.zeros(1, np.uint64))

    @contextmanager
    def active(self) -> Iterator[None]:
        with self._device, self._work:
            yield

    def free_bytes(self) -> int:
        return int(self._device.mem_info[0])

    def allocate(self, nbytes: int) -> Array:
        # Not from CuPy's pool, which would keep a finished run's memory from the next run's
        # stream, and from `free_bytes`. Nothing is allocated often enough to need a pool.
        memory = self._cuda.Memory(max(nbytes, 1))
        return self._cupy.ndarray((nbytes,), np.uint8, self._cuda.MemoryPointer(memory, 0))

    def upload(self, host: np.ndarray) -> Array:
        array = self.allocate(host.nbytes).view(host.dtype).reshape(host.shape)
        self.write(array, host)
        return array

    def write(self, array: Array, host: np.ndarray) -> None:
        # The driver has finished reading pageable memory by the time this returns.
        if array.size:
            contiguous(array).set(np.asarray(host, array.dtype).reshape(array.shape), self._work)

    def write_scalars(self, array: Array, host: np.ndarray) -> None:
        words = np.asarray(host, array.dtype).reshape(array.size).view(np.uint32)
        out = contiguous(array).reshape(-1).view(np.uint32)
        for first in range(0, len(words), SCALAR_WORDS):
            part, scalars = words[first : first + SCALAR_WORDS], pack("Scalars")
            scalars["words"][: len(part)] = part
            given = scalars, np.int32(len(part)), out[first:]
            self.launch(STORE_SCALARS, (1,), SCALAR_WORDS, *given)

    def read(self, array: Array) -> np.ndarray:
        return contiguous(array).get(self._work)

    def zero(self, array: Array) -> None:
        self.enqueue(contiguous(array).data.memset_async, 0, array.nbytes, self._work)

    def record(self, work: Callable[[], object]) -> Recording:
        recording = Recording(work, self._capture)
        self._recordings.add(recording)
        return recording

    def _capture(self, work: Callable[[], object]) -> list[Call]:
        while True:
            calls: list[Call] = []
            self._captured = calls
            try:
                work()
            finally:
                self._flush()
                current, self._captured = self._captured is calls, None
            if current:  # or the scratch has moved, and they are out of date
                return calls

    def _flush(self) -> None:
        """Enqueues any launches that are being held back to be merged."""

    def enqueue(self, function: Callable[..., object], *arguments: Any) -> None:
        self._flush()
        if self._captured is None:
            function(*arguments)
        else:
            self._captured.append(partial(function, *arguments))

    def run_chunks(self, run: Callable[[int, int], None], chunks: int) -> None:
        for chunk in range(chunks):
            run(chunk, 0)

    def run_batches(
        self, run: RunBatch, cuts: Sequence[int], batch: int, begin: Callable[[int], None]
    ) -> None:
        for chunk, (start, stop) in enumerate(pairwise(cuts)):
            begin(chunk)
            for first in range(start, stop, batch):
                run(first, min(first + batch, stop), chunk, 0)

    def mark(self) -> Mark:
        return self._work.record(self._cuda.Event())

    def seconds(self, first: Mark, second: Mark) -> float:
        second.synchronize()
        return float(self._cuda.get_elapsed_time(first, second)) / 1000

    def pin(self, nbytes: int) -> np.ndarray:
        # Not from CuPy's pinned pool, which rounds sizes up to a power of two and keeps them.
        memory = self._cuda.PinnedMemory(max(nbytes, 1))
        pinned: Any = self._cuda.PinnedMemoryPointer(memory, 0)
        return np.frombuffer(pinned, np.uint8, nbytes)

    def staging(self, array: Array) -> np.ndarray:
        return self.pin(array.nbytes).view(array.dtype).reshape(array.shape)

    def copy_out(self, array: Array, pinned: np.ndarray) -> Event:
        """Start a copy to the host. It follows the work so far, and overlaps later work."""
        with self.beside(self._copies) as copied:
            if array.size:
                contiguous(array).get(self._copies, out=pinned, blocking=False)
        return copied

    def copy_in(self, array: Array, pinned: np.ndarray) -> Event:
        """Start a copy to the device. It follows the work so far, and overlaps later work."""
        with self.beside(self._copies) as copied:
            contiguous(array).set(pinned, self._copies)
        return copied

    @contextmanager
    def beside(self, stream: Any) -> Iterator[Event]:
        """What the block puts on the stream follows the work so far. The event marks its end."""
        stream.wait_event(self._work.record(self._cuda.Event(disable_timing=True)))
        done = self._cuda.Event(block=True, disable_timing=True)
        yield done
        stream.record(done)

    def copy_within(self, target: Array, source: Array) -> None:
        """Copy one device array's bytes to another, in order with the kernels."""
        pointer = contiguous(source).data
        contiguous(target).data.copy_from_device_async(pointer, target.nbytes, self._work)

    def work_after(self, event: Event) -> None:
        """Make later kernels wait for an event. The host does not wait."""
        self._work.wait_event(event)

    def call_after(self, event: Event, function: Callable[..., Any], *given: Any) -> Future[Any]:
        """Call a function on another thread after an event. Calls keep their order."""

        def wait_and_call() -> Any:
            with device:  # or this thread would open a context on GPU 0
                event.synchronize()
            return function(*given)

        device = self._cuda.Device(self._device.id)
        return self._copy_watcher.submit(wait_and_call)

    def synchronize(self) -> None:
        self._work.synchronize()
        self._copies.synchronize()

    def stage_out(self, staged: Staged) -> Future[Event]:
        with self.beside(self._copies) as copied:
            for array, staging in staged:
                if array.size:
                    contiguous(array).get(self._copies, out=staging, blocking=False)
        # Holding both ends of the copies keeps them from being freed under them.
        return self.call_after(copied, lambda _: copied, staged)

    def stage_in(self, staged: Staged, after: Event) -> None:
        if staged := [(array, staging) for array, staging in staged if array.size]:
            self._arrivals.wait_event(after)
            for array, staging in staged:
                contiguous(array).set(staging, self._arrivals)
            self._arrivals.synchronize()

    def begin_pass(self, salt: int) -> None:
        self.write_scalars(self.salt, np.array([salt], np.uint64))

    def scratch(self, shape: tuple[int, ...], dtype: type) -> Array:
        """Memory for one call's partial sums. It grows in the first epoch, and then stays."""
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        if self._scratch is None or self._scratch.nbytes < nbytes:
            if self._scratch is not None:
                self._release_scratch()
            self._scratch = self.allocate(nbytes)
        return self._scratch[:nbytes].view(dtype).reshape(shape)

    def _release_scratch(self) -> None:
        self._work.synchronize()  # earlier kernels may still be using it
        self._scratch = None
        for recording in self._recordings:
            recording.forget()
        if self._captured:
            self._captured.clear()
            self._captured = []

    def table(self, numbers: tuple[int, ...]) -> Array:
        """Constants as uint32, uploaded when they are first asked for."""
        if numbers not in self._tables:
            self._tables[numbers] = self.upload(np.array(numbers, np.uint32))
        return self._tables[numbers]

    def launch(self, kernel: Kernel, grid: tuple[int, ...], threads: int, *arguments: Any) -> None:
        """Enqueue a kernel, compiling it on first use. An empty grid does nothing."""
        if 0 in grid:
            return
        function = self._kernels.get(kernel)
        if function is None:
            module = self._cupy.RawModule(
                code=read_source(kernel.file), options=OPTIONS, name_expressions=(kernel.name,)
            )
            function = self._kernels[kernel] = module.get_function(kernel.name)
        self.enqueue(function, grid, (threads,), tuple(map(as_argument, arguments)))

    def launch_rows(self, kernel: Kernel, rows: int, *arguments: Any, lanes: int = 1) -> None:
        """Enqueue a kernel with so many threads for each row."""
        threads = self.tuning.threads
        self.launch(kernel, (blocks_for(rows, threads // lanes),), threads, *arguments)
