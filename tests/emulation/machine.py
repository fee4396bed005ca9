"""Stand-ins for CuPy's devices, streams and events, and the counts that tests assert on.

Kernels run at once. A copy to or from pinned memory is made at the last moment: when the host, or
a kernel's stream, waits for it. So code that forgets a wait, or reuses either end too soon, gets
wrong values. A copy that could start too early, beside earlier kernels, is refused, unless it is
to memory that none of their arguments points into.
"""

import os
import threading
import time
import weakref
from collections import deque
from dataclasses import dataclass
from functools import partial

import numpy as np

DEVICE_BYTES = 16 * 2**30
PAGE = 2 * 2**20
CUDA_R_32F, CUDA_R_16BF = 0, 14
REMEMBERED_WORK = 1000


class CUDARuntimeError(RuntimeError):
    pass


def taken_by(size):
    """As a driver rounds: to 512 bytes, and above half a page to whole pages."""
    unit = PAGE if 2 * size > PAGE else 512
    return -(-size // unit) * unit


@dataclass
class Counts:
    synchronisations: int = 0  # waits by a thread that is launching work
    background_waits: int = 0  # waits by any other thread
    allocated_bytes: int = 0  # on the device, ever
    live_bytes: int = 0  # with the driver's rounding, and cuBLAS's workspace
    cap: int = DEVICE_BYTES  # tests may lower it: an allocation fails if `live_bytes` would pass it
    pinned_bytes: int = 0
    launches: int = 0  # kernels and cuBLAS calls
    timing_events: int = 0
    communicators: int = 0  # NCCL's, that have not been aborted
    sent_bytes: int = 0  # through NCCL


class _Current(threading.local):
    def __init__(self):
        self.devices = [0]
        self.streams = []


class Machine:
    def __init__(self, gpus):
        self.gpus = gpus
        self.counts = Counts()
        self.current = _Current()
        self.lock = threading.Condition(threading.RLock())  # let go while a stream waits for a peer
        self.streams = weakref.WeakValueDictionary()  # by handle
        self._allocations = weakref.WeakSet()
        self._pinned = weakref.WeakValueDictionary()

    def current_device(self):
        return self.current.devices[-1]

    def bus_id(self, device):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[device:]
        bus = int(visible[0]) if visible and visible[0].isdigit() else device
        return f"0000:{bus:02X}:00.0"

    def current_stream(self):
        if not self.current.streams:
            raise RuntimeError("work on the default stream: is this outside backend.active()?")
        return self.current.streams[-1]

    def note_launch(self, arguments=None):
        self.current_stream().note_work(arguments)
        with self.lock:
            self.counts.launches += 1

    def note_wait(self):
        with self.lock:
            if self.current.streams:
                self.counts.synchronisations += 1
            else:
                self.counts.background_waits += 1

    def note_allocation(self, memory):
        self.current_stream()
        with self.lock:
            self.take(memory.size)
            self.counts.allocated_bytes += memory.size
            self._allocations.add(memory)

    def take(self, size):
        with self.lock:
            if (live := self.counts.live_bytes + taken_by(size)) > self.counts.cap:
                raise CUDARuntimeError(f"cudaErrorMemoryAllocation: {live} of {self.counts.cap}")
            self.counts.live_bytes = live

    def note_release(self, size):
        with self.lock:
            self.counts.live_bytes -= taken_by(size)

    def note_pinning(self, host):
        with self.lock:
            self.counts.pinned_bytes += host.nbytes
            self._pinned[id(host)] = host

    def is_pinned(self, host):
        with self.lock:
            return any(np.may_share_memory(host, pinned) for pinned in self._pinned.values())

    def device_bytes(self, address, nbytes):
        with self.lock:
            for memory in self._allocations:
                if memory.ptr <= address and address + nbytes <= memory.ptr + memory.size:
                    return memory.bytes[address - memory.ptr :][:nbytes]
        raise RuntimeError(f"{nbytes} bytes at {address:#x} are not in one device allocation")


class Device:
    def __init__(self, machine, device):
        if not 0 <= device < machine.gpus:
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        self._machine = machine
        self.id = device

    def __enter__(self):
        self._machine.current.devices.append(self.id)
        return self

    def __exit__(self, *error):
        self._machine.current.devices.pop()

    @property
    def mem_info(self):
        return DEVICE_BYTES - self._machine.counts.live_bytes, DEVICE_BYTES

    @property
    def pci_bus_id(self):
        return self._machine.bus_id(self.id)


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.timed = not disable_timing
        self.stream = self.time = self.work = self.follows = None

    def synchronize(self):
        if not self.stream.has_passed(self):
            self.stream.wait_for(self.work)


def get_elapsed_time(start_event, end_event):
    if not (start_event.timed and end_event.timed):
        raise RuntimeError("cudaErrorInvalidResourceHandle: an event has no timing")
    return 1000 * (end_event.time - start_event.time)


class Stream:
    def __init__(self, machine, *, non_blocking=False, priority=None):
        self._machine, self.ptr = machine, id(self)
        machine.streams[self.ptr] = self
        self._device = machine.current_device()
        self._work = self._awaited = 0
        self._follows = {}  # how much of each other stream's work this one has waited for
        self._deferred = deque()
        self._arguments = deque(maxlen=REMEMBERED_WORK)  # the bytes of recent launches', by work

    def __enter__(self):
        if self._machine.current_device() != self._device:
            raise RuntimeError(f"This stream was not created on the current device {self._device}")
        self._machine.current.streams.append(self)
        return self

    def __exit__(self, *error):
        self._machine.current.streams.pop()

    def record(self, event):
        self._machine.counts.timing_events += event.timed
        event.stream, event.time, event.work = self, time.perf_counter(), self._work
        event.follows = self._follows | {self: self._work}
        return event

    def wait_event(self, event):
        for stream, work in event.follows.items():
            if stream is not self:
                self._follows[stream] = max(work, self._follows.get(stream, 0))
        self.defer(partial(event.stream.run_until, event.work))

    def synchronize(self):
        self.wait_for(self._work)

    def wait_for(self, work):
        self._machine.note_wait()
        self.run_until(work)
        self._awaited = max(self._awaited, work)

    def has_passed(self, event):
        """Whether an earlier wait already covered the event, so that another costs nothing."""
        return event.work <= self._awaited

    def note_work(self, arguments=None):
        """Of something that is about to be done at once, with no known addresses by default."""
        self.run_until(self._work)
        self._work += 1
        self._arguments.append((self._work, arguments))

    def may_touch(self, device, since):
        """Whether any later work than that was given an address in the array."""
        first, end = np.lib.array_utils.byte_bounds(device)
        recent = [arguments for work, arguments in self._arguments if work > since]
        if len(recent) == REMEMBERED_WORK or None in recent:
            return True
        given = [bytes(value) for arguments in recent for value in arguments]
        words = np.frombuffer(b"".join(each[: len(each) // 8 * 8] for each in given), np.uint64)
        return bool(((first <= words) & (words < end)).any())

    def run_until(self, work):
        with self._machine.lock:
            while self._deferred and self._deferred[0][0] <= work:
                first = self._deferred[0]
                try:
                    first[1]()  # while it waits for a peer, another thread may run it too
                finally:
                    if self._deferred and self._deferred[0] is first:
                        self._deferred.popleft()

    def begin_beside(self):
        """Of something that starts now, beside the kernels: finish what it follows of theirs."""
        self._check_order()
        working = self._machine.current_stream()
        working.run_until(self._follows.get(working, 0))

    def copy_to_device(self, device, host):
        self._check_order(device)
        if self._machine.is_pinned(host):
            self.defer(partial(np.copyto, device, host))
        else:
            self.note_work([np.uint64(device.ctypes.data).tobytes()])
            device[...] = host

    def copy_to_host(self, host, device, blocking):
        self._check_order()
        self.defer(partial(np.copyto, host, device))
        if blocking or not self._machine.is_pinned(host):
            self.synchronize()

    def defer(self, action):
        with self._machine.lock:
            self._work += 1
            self._deferred.append((self._work, action))

    def _check_order(self, target=None):
        working = self._machine.current_stream()
        followed = max(self._follows.get(working, 0), working._awaited)
        beside = working is not self and followed < working._work
        if beside and (target is None or working.may_touch(target, followed)):
            raise RuntimeError("a copy races with earlier work on another stream")
