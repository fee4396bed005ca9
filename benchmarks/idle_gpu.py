"""A stand-in for `cupy` whose device does nothing, so that only the host's time is left.

It counts what it is asked for. Kernel arguments are inspected as CuPy's `_pointer` inspects them.
The driver's own time for a launch, a few microseconds, is left out.
"""

import mmap
import sys
from collections import Counter
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

import numpy as np

DEVICE_BYTES = 140 * 2**30
counts = Counter()


class Memory:
    """Never written, so it takes no room."""

    def __init__(self, size):
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
        self.bytes = np.frombuffer(mmap.mmap(-1, size, flags), np.uint8)


class Pointer:
    def __init__(self, address):
        self.ptr = address

    def memset_async(self, *arguments):
        counts["launches"] += 1

    copy_from_device_async = memset_async


class Array(np.ndarray):
    @property
    def data(self):
        return Pointer(self.ctypes.data)

    def set(self, host, stream):
        counts["bytes in"] += self.nbytes

    def get(self, stream, out=None, blocking=True):
        counts["bytes out"] += self.nbytes
        counts["waits"] += blocking
        stream.busy = None if blocking else stream.busy
        # Metric sums of ones give finite scores, so the run goes on as a real one would.
        return np.full(self.shape, self.dtype == np.float64, self.dtype) if out is None else out


class Event:
    def __init__(self, block=False, disable_timing=False):
        counts["timing events"] += not disable_timing

    def synchronize(self):
        counts["waits"] += self.after is self.stream.busy is not None


class Stream(nullcontext):
    """`busy` stands for the work since the last wait."""

    busy = None

    def record(self, event):
        event.stream = self
        event.after = self.busy = self.busy or object()
        return event

    def wait_event(self, event):
        pass

    def synchronize(self):
        counts["waits"] += 1
        self.busy = None


class Device(nullcontext):
    id, pci_bus_id, mem_info = 0, "0000:00:00.0", (DEVICE_BYTES, DEVICE_BYTES)


def launch(grid, block, arguments):
    counts["launches"] += 1
    for argument in arguments:
        if type(argument) is np.ndarray:
            argument.__array_interface__["data"]


class Cublas:
    def __getattr__(self, name):
        setattr(self, name, 0 if name.isupper() else self._multiply if "gemm" in name else _ignore)
        return getattr(self, name)

    @staticmethod
    def _multiply(*arguments):
        counts["launches"] += 1


def _ignore(*arguments):
    return 0


def install():
    cupy = sys.modules["cupy"] = ModuleType("cupy")
    cupy.ndarray = lambda shape, dtype, memory: memory.view(dtype)[: shape[0]].view(Array)
    cupy.RawModule = lambda **_: SimpleNamespace(get_function=lambda name: launch)
    cupy.cuda = SimpleNamespace(
        Device=Device,
        Stream=lambda non_blocking: Stream(),
        Event=Event,
        get_elapsed_time=_ignore,
        Memory=Memory,
        MemoryPointer=lambda memory, offset: memory.bytes,
        PinnedMemory=Memory,
        PinnedMemoryPointer=lambda memory, offset: memory.bytes,
        cublas=Cublas(),
        runtime=SimpleNamespace(
            CUDARuntimeError=RuntimeError,
            CUDA_R_32F=0,
            CUDA_R_16BF=14,
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda device: {"name": b"Idle GPU"},
        ),
    )
