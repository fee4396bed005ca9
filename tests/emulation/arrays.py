"""Stand-ins for CuPy's memory and arrays. They offer views and copies, and no arithmetic."""

import ctypes
import math
import mmap
import weakref
from typing import NamedTuple

import numpy as np

ALIGNMENT = 256
POISON_LIMIT = 2**28  # larger allocations stay untouched, and so take no memory until written


class Memory:
    """Full of NaN, and between two pages that may not be touched."""

    def __init__(self, machine, size):
        self.size = size
        self.device_id = machine.current_device()
        padded = -(-size // ALIGNMENT) * ALIGNMENT
        pages = -(-padded // mmap.PAGESIZE)
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
        mapped = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE, flags), np.uint8)
        end = (pages + 1) * mmap.PAGESIZE
        for guard in (0, end):
            address = ctypes.c_void_p(mapped.ctypes.data + guard)
            if ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0):
                raise MemoryError("cannot protect a guard page")
        if size <= POISON_LIMIT:
            mapped[mmap.PAGESIZE : end] = 0xFF
        self.bytes = mapped[end - padded :][:size]
        self.ptr = self.bytes.ctypes.data
        machine.note_allocation(self)
        weakref.finalize(self, machine.note_release, size)


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem = mem
        self.ptr = mem.ptr + offset

    def memset_async(self, value, size, stream):
        offset = self.ptr - self.mem.ptr
        if size:
            assert offset + size <= self.mem.size, "a memset past the end of an allocation"
            stream.note_work([np.uint64(self.ptr).tobytes()])
            self.mem.bytes[offset : offset + size] = value

    def copy_from_device_async(self, src, size, stream):
        target, source = (each.mem.bytes[each.ptr - each.mem.ptr :][:size] for each in (self, src))
        assert len(target) == len(source) == size, "a copy past the end of an allocation"
        stream.note_work([np.array([self.ptr, src.ptr], np.uint64)])
        target[...] = source


class PinnedMemory:
    def __init__(self, machine, size):
        self.bytes = np.full(size, 0xFF, np.uint8)
        machine.note_pinning(self.bytes)


def pinned_memory_pointer(mem, offset):
    return memoryview(mem.bytes)[offset:]


class Flags(NamedTuple):
    c_contiguous: bool


class DeviceArray:
    __array_ufunc__ = None

    def __init__(self, shape, dtype, memptr):
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        self._memory = memptr.mem
        offset = memptr.ptr - memptr.mem.ptr
        self._values = memptr.mem.bytes[offset : offset + nbytes].view(dtype).reshape(shape)

    def _view(self, values):
        if values.dtype.kind not in "biuf":
            raise TypeError(f"CuPy has no arrays of {values.dtype}")
        view = object.__new__(DeviceArray)
        view._memory, view._values = self._memory, values
        return view

    shape = property(lambda self: self._values.shape)
    strides = property(lambda self: self._values.strides)
    dtype = property(lambda self: self._values.dtype)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)
    itemsize = property(lambda self: self._values.itemsize)
    nbytes = property(lambda self: self._values.nbytes)
    flags = property(lambda self: Flags(self._values.flags.c_contiguous))

    @property
    def data(self):
        return MemoryPointer(self._memory, self._values.ctypes.data - self._memory.ptr)

    def __len__(self):
        return len(self._values)

    def __repr__(self):
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __bool__(self):
        raise TypeError("the truth of a device array would wait for the device")

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        basic = (int, np.integer, slice, type(None), type(Ellipsis))
        if not all(isinstance(part, basic) for part in parts):
            raise TypeError("indexing with an array would allocate on the device")
        # With an ellipsis, a single element is a view too, as in CuPy.
        return self._view(self._values[parts if Ellipsis in parts else (*parts, ...)])

    def view(self, dtype):
        return self._view(self._values.view(dtype))

    def reshape(self, *shape):
        values = self._values.reshape(*shape)
        if values.size and not np.may_share_memory(values, self._values):
            raise ValueError("this reshape would copy on the device")
        return self._view(values)

    def set(self, arr, stream):
        self._check_copy(arr)
        stream.copy_to_device(self._values, arr)

    def get(self, stream, order="C", out=None, blocking=True):
        out = np.empty(self.shape, self.dtype, order) if out is None else out
        self._check_copy(out)
        if not out.flags.c_contiguous:
            raise RuntimeError("`out` cannot be specified when copying to non-contiguous ndarray")
        stream.copy_to_host(out, self._values, blocking)
        return out

    def _check_copy(self, host):
        if not isinstance(host, np.ndarray) or host.dtype != self.dtype:
            raise TypeError(f"a copy needs a NumPy array of {self.dtype}")
        if host.shape != self.shape:
            raise ValueError(f"Shape mismatch: {self.shape} and {host.shape}")
        if not self.flags.c_contiguous:
            raise RuntimeError("a copy of a strided array would allocate on the device")
