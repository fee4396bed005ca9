import sys

import pytest

from gnndask.backends.cuda.backend import CudaBackend
from gnndask.backends.cuda.devices import count_gpus, require_gpu
from gnndask.errors import InputError


def test_without_cupy_the_message_names_the_extras(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert count_gpus() == 0
    with pytest.raises(InputError, match=r"not installed.*\[cuda12\].*\[cuda13\].*--device cpu"):
        CudaBackend()


def test_a_broken_cupy_is_reported_in_one_line(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text(r"raise ImportError('====\nadvice\n  no libcudart\n====\n')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    assert count_gpus() == 0
    with pytest.raises(InputError, match=r"does not load \(no libcudart\)"):
        require_gpu()


def test_without_a_driver(emulation):
    def fail():
        raise RuntimeError("cudaErrorInsufficientDriver: CUDA driver version is insufficient")

    sys.modules["cupy"].cuda.runtime.getDeviceCount = fail
    assert count_gpus() == 0
    with pytest.raises(InputError, match=r"driver.*cudaErrorInsufficientDriver.*nvidia-smi"):
        require_gpu()


def test_without_a_gpu(emulation):
    sys.modules["cupy"].cuda.runtime.getDeviceCount = lambda: 0
    assert count_gpus() == 0
    with pytest.raises(InputError, match="finds no GPU"):
        CudaBackend()


def test_a_gpu_that_is_not_there(cuda_device):
    with pytest.raises(InputError, match=f"no GPU {count_gpus()}"):
        CudaBackend(count_gpus())


def test_names_tell_gpus_apart(cuda_device):
    names = [CudaBackend(device).name for device in (0, *range(count_gpus()))]
    assert names[0] == names[1]
    assert len(set(names)) == count_gpus()
