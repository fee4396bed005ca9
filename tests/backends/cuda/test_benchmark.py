"""That the benchmark runs and checks its results. No time is asserted on."""

import sys

import numpy as np
import pytest

from benchmarks import gpu_kernels
from gnndask.backends.cuda.backend import CudaBackend


@pytest.fixture
def folder(tmp_path, rng):
    np.save(tmp_path / "edge_index.npy", rng.integers(0, 30, (2, 150)))
    np.save(tmp_path / "x.npy", rng.normal(size=(30, 4)).astype(np.float32))
    np.save(tmp_path / "y.npy", np.arange(30) % 3)
    return tmp_path


def test_compares_each_width_and_sweeps_each_field(cuda_device, folder, capsys, monkeypatch):
    # No mix of winners, each of which would be one more kernel to compile.
    monkeypatch.setattr(gpu_kernels, "NOISE", 1.0)
    gpu_kernels.main([str(folder), "--repeats", "1"])
    printed = capsys.readouterr().out
    assert all(f"| {folder.name} | {width} |" in printed for width in (64, 128, 256))
    assert all(f"| {folder.name} | 4 × {width} | 0.5 |" in printed for width in (40, 64))
    assert all(f"| {field} |" in printed for field in gpu_kernels.CHOICES)
    assert "Best: Tuning(" in printed


@pytest.mark.parametrize("kernel", ["aggregate", "attention_statistics", "attend_source_gradient"])
def test_a_wrong_result_stops_it(cuda_device, folder, monkeypatch, kernel):
    monkeypatch.setattr(CudaBackend, kernel, lambda *arguments: None)
    with pytest.raises(SystemExit, match="results differ"):
        gpu_kernels.main([str(folder), "--repeats", "1", "--no-sweep"])


def test_without_cupy_it_says_so(folder, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(SystemExit, match="2"):
        gpu_kernels.main([str(folder)])
    assert "needs CuPy" in capsys.readouterr().err
