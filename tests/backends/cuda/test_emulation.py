"""Emulation has to catch the mistakes that a GPU would punish."""

import sys

import numpy as np
import pytest

from gnndask.backends.cuda.backend import CudaBackend
from gnndask.backends.cuda.devices import count_gpus
from tests.backends.matrices import writable
from tests.emulation import emulated_cupy

SOURCE = """
enum Action { SHUFFLE, DIVERGE, SKIP_BARRIER, MISALIGN, RACE };
__global__ void probe(int* out, int action) {
    const int thread = threadIdx.x;
    __shared__ int shared[64];
    if (action == SHUFFLE) {
        shared[thread] = __shfl_sync(0xffffffffu, thread, 9, 8);
        __syncthreads();
        out[thread] = 100 * shared[63 - thread] + __shfl_xor_sync(0xffffffffu, thread, 4);
    }
    if (action == DIVERGE && thread != 5) __shfl_xor_sync(0xffffffffu, thread, 1);
    if (action == SKIP_BARRIER && thread < 32) __syncthreads();
    if (action == MISALIGN) out[0] = reinterpret_cast<uint4*>(out + 1)->x;
    if (action == RACE) out[0] = thread;
}
"""
SHUFFLE, DIVERGE, SKIP_BARRIER, MISALIGN, RACE = np.arange(5, dtype=np.int32)


@pytest.fixture
def gpu(emulation):
    backend = CudaBackend()
    with backend.active():
        yield backend


@pytest.fixture
def out(gpu):
    return writable(gpu, np.zeros(64, np.int32))


@pytest.fixture
def probe(gpu):
    module = sys.modules["cupy"].RawModule(code=SOURCE, options=(), name_expressions=("probe",))
    kernel = module.get_function("probe")
    return lambda *arguments: kernel((1,), (64,), arguments)


@pytest.mark.parametrize(
    ("action", "message"),
    [(DIVERGE, "not every thread"), (SKIP_BARRIER, "not every thread"), (MISALIGN, "misaligned")],
)
def test_a_faulty_kernel_fails_and_the_next_one_runs(gpu, probe, out, action, message):
    with pytest.raises(RuntimeError, match=message):
        probe(out, action)
    probe(out, SHUFFLE)
    threads = np.arange(64)
    np.testing.assert_array_equal(gpu.read(out), 100 * (threads[::-1] // 8 * 8 + 1) + (threads ^ 4))


def test_a_race_does_not_repeat(gpu, probe, out):
    winners = set()
    for _ in range(2):
        probe(out, RACE)
        winners.add(gpu.read(out)[0])
    assert winners == {0, 63}


def test_arguments_are_checked_against_the_signature(probe, out):
    for arguments in [
        (out,),
        (out, 0),
        (out, np.int64(0)),
        (out, np.float32(0)),
        (out.view(np.float32), SHUFFLE),
        (np.zeros(64, np.int32), SHUFFLE),
    ]:
        with pytest.raises(TypeError, match="argument"):
            probe(*arguments)


def test_device_arrays_do_not_mix_with_host_arrays(out):
    host = np.zeros(64, np.int32)
    for mix in (np.asarray, host.__iadd__, lambda array: array + host, lambda array: array[host]):
        with pytest.raises(TypeError):
            mix(out)
    with pytest.raises(TypeError):
        host[...] = out


def test_new_memory_is_poisoned(gpu):
    assert np.isnan(gpu.read(gpu.allocate(64).view(np.float32))).all()


def test_pinned_copies_land_only_when_awaited(gpu, out):
    cuda, staging = sys.modules["cupy"].cuda, gpu.staging(out)
    stream = cuda.Stream()
    with pytest.raises(RuntimeError, match="races"):
        out.get(stream, out=staging, blocking=False)
    stream.wait_event(gpu.mark())
    out.get(stream, out=staging, blocking=False)
    assert staging.all()
    stream.synchronize()
    assert not staging.any()


def test_a_copy_sees_what_a_kernel_that_did_not_wait_has_written(gpu, out, probe):
    staging = gpu.staging(out)
    copied = gpu.copy_out(out, staging)
    probe(out, SHUFFLE)
    copied.synchronize()
    assert staging.any()


def test_the_allocator_fails_past_its_cap(gpu, emulation):
    emulation.cap = emulation.live_bytes + 2**21
    held = gpu.allocate(2**20 + 1)
    with pytest.raises(RuntimeError, match="cudaErrorMemoryAllocation"):
        gpu.allocate(1)
    del held
    gpu.allocate(2**21)


def test_work_outside_active_is_refused(emulation):
    with pytest.raises(RuntimeError, match="active"):
        CudaBackend().allocate(8)


def test_emulation_ends_with_its_block(emulation):
    outer = sys.modules["cupy"]
    with emulated_cupy(gpus=3):
        assert count_gpus() == 3
    assert sys.modules["cupy"] is outer


def test_a_dask_worker_can_preload_it(emulation):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            preload=["tests.emulation.preload"],
        ) as cluster,
        Client(cluster) as client,
    ):
        assert client.submit(count_gpus).result() == count_gpus()


def test_a_halo_arrives_beside_local_work_but_not_under_it(gpu):
    sent, halo, local = (writable(gpu, np.ones((4, 8), np.float32)) for _ in range(3))
    staged, plain = gpu.staging(halo), gpu.epilogue([])
    staged[...] = 5
    copied = gpu.stage_out([(sent, gpu.staging(sent))]).result()
    gpu.map(sent, local, plain, 0)
    summed = gpu.mark()
    gpu.stage_in([(halo, staged)], copied)
    assert not summed.stream.has_passed(summed)
    gpu.map(halo, local, plain, 0)
    with pytest.raises(RuntimeError, match="races"):
        gpu.stage_in([(halo, staged)], copied)
    assert (gpu.read(local) == 5).all()
