"""What the GPU and its libraries can do, apart from gnndask: trials {products,ipc,nccl}."""

import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

# A forked process cannot use CUDA.
Processes = partial(ProcessPoolExecutor, mp_context=multiprocessing.get_context("spawn"))


def seconds(work, synchronize, repeats):
    """The mean, after a first call."""
    work()
    synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    synchronize()
    return (time.perf_counter() - start) / repeats


def products(rows=2**20, device="cuda"):
    import torch

    def ms(function, *operands):
        synchronize = getattr(torch, device).synchronize
        return f"{1e3 * seconds(partial(function, *operands), synchronize, 10):.2f}"

    x, w = torch.randn(rows, 256, device=device), torch.randn(256, 256, device=device)
    exact, found = x[:4096].double() @ w.double(), []
    for name in ("float32", "tf32", "bfloat16"):
        torch.backends.cuda.matmul.allow_tf32 = name == "tf32"
        a, b = (each.bfloat16() if name == "bfloat16" else each for each in (x, w))
        error = ((a @ b)[:4096] - exact).norm() / exact.norm()
        times = ms(torch.mm, a, b), ms(torch.mm, a.T, a)
        found.append(f"{' and '.join(times)} ms in {name} (relative error {error:.0e})")
    return (
        f"With x of {rows:,} × 256 and w of 256 × 256, x·w and xᵀ·x take {', '.join(found)}. "
        f"Copying x takes {ms(torch.clone, x)} ms."
    )


def ipc(size=2**28):
    import cupy

    memory = cupy.cuda.Memory(4 * size)
    cupy.ndarray(size, "f", cupy.cuda.MemoryPointer(memory, 0)).fill(7)
    cupy.cuda.Device().synchronize()
    with Processes(1) as other:
        rate = other.submit(_read, cupy.cuda.runtime.ipcGetMemHandle(memory.ptr), size).result()
    return f"One process copies from another's memory at {rate / 1e9:.0f} GB/s."


def _read(handle, size):
    import cupy

    memory = cupy.cuda.UnownedMemory(cupy.cuda.runtime.ipcOpenMemHandle(handle), 4 * size, None)
    theirs, own = cupy.ndarray(size, "f", cupy.cuda.MemoryPointer(memory, 0)), cupy.zeros(size, "f")
    taken = seconds(partial(cupy.copyto, own, theirs), cupy.cuda.Device().synchronize, 1)
    if not (own == 7).all():
        raise RuntimeError("the wrong values were read")
    return own.nbytes / taken


def nccl(size=2**24):
    with Processes(2) as ranks:
        (version, rate), _ = ranks.map(_exchange, (0, 1), multiprocessing.Pipe(), (size, size))
    return (
        f"NCCL {version} sends {rate / 1e9:.1f} GB/s each way between two processes on one GPU, "
        "over loopback. That tests the logic, not NVLink."
    )


def _exchange(rank, pipe, size):
    # NCCL refuses two ranks on one GPU, unless they seem to be on different hosts.
    os.environ |= {"NCCL_HOSTID": f"host{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    import cupy
    from cupy.cuda import nccl

    if rank == 0:
        pipe.send(key := nccl.get_unique_id())
    else:
        key = pipe.recv()
    group = nccl.NcclCommunicator(2, key, rank)
    sent, received = cupy.full(size, rank + 1, "f"), cupy.zeros(size, "f")

    def exchange():
        nccl.groupStart()
        group.send(sent.data.ptr, size, nccl.NCCL_FLOAT32, 1 - rank, 0)
        group.recv(received.data.ptr, size, nccl.NCCL_FLOAT32, 1 - rank, 0)
        nccl.groupEnd()

    taken = seconds(exchange, cupy.cuda.Device().synchronize, 1)
    if not (received == 2 - rank).all():
        raise RuntimeError("the wrong values were received")
    return nccl.get_version(), sent.nbytes / taken


if __name__ == "__main__":
    trial = {"products": products, "ipc": ipc, "nccl": nccl}[sys.argv[1]]
    print(json.dumps({"found": trial()}))
