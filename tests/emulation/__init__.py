"""Emulation: the CUDA backend's own kernels and launch code, run on the CPU.

It checks logic, addresses and argument types. It says nothing of speed, and it is not a GPU.
"""

import sys
from contextlib import contextmanager
from functools import partial
from types import ModuleType, SimpleNamespace

from tests.emulation import arrays, cusparse, kernels, machine, nccl
from tests.emulation.build import missing_requirement

__all__ = ["emulated_cupy", "install", "missing_requirement"]

GPUS = 8


def install(gpus=GPUS):
    """Makes `import cupy` give the stand-in from now on, and returns its live `Counts`."""
    host = machine.Machine(gpus)
    cupy = ModuleType("cupy")
    cupy.counts = host.counts
    cupy.ndarray = arrays.DeviceArray
    cupy.RawModule = partial(kernels.RawModule, host)
    cupy.cuda = SimpleNamespace(
        Device=partial(machine.Device, host),
        Stream=partial(machine.Stream, host),
        Event=machine.Event,
        get_elapsed_time=machine.get_elapsed_time,
        Memory=partial(arrays.Memory, host),
        MemoryPointer=arrays.MemoryPointer,
        PinnedMemory=partial(arrays.PinnedMemory, host),
        PinnedMemoryPointer=arrays.pinned_memory_pointer,
        cublas=kernels.Cublas(host),
        cusparse=cusparse.Cusparse(host),
        nccl=nccl.module(host),
        runtime=SimpleNamespace(
            CUDARuntimeError=machine.CUDARuntimeError,
            CUDA_R_32F=machine.CUDA_R_32F,
            CUDA_R_16BF=machine.CUDA_R_16BF,
            getDeviceCount=lambda: gpus,
            getDeviceProperties=lambda device: {"name": b"Emulated GPU"},
        ),
    )
    sys.modules.update({"cupy": cupy, "cupy.cuda.nccl": cupy.cuda.nccl})
    return host.counts


@contextmanager
def emulated_cupy(gpus=GPUS):
    """Inside this, every thread's `CudaBackend()` and `count_gpus()` use emulation."""
    names = "cupy", "cupy.cuda.nccl"
    before = {name: sys.modules[name] for name in names if name in sys.modules}
    try:
        yield install(gpus)
    finally:
        for name in names:
            del sys.modules[name]
        sys.modules.update(before)
