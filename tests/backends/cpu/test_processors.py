"""The kernels are one source for every processor. These tests build them for others than this."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cases import further_after

HERE = Path(__file__).parent
# Without masked loads and stores, as on Arm, LLVM splits them into single lanes.
AVX2 = "+avx2,+fma,+bmi,+popcnt"
# The last has the tiles and masks of AVX-512, which LLVM is then told to split for AVX2.
PROCESSORS = {"haswell": AVX2, "x86-64": "", "broadwell": f"{AVX2},+avx512f,-avx512f"}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="builds for other x86 processors")
@pytest.mark.parametrize("processor", further_after(1, PROCESSORS))
def test_the_kernels_meet_their_contract_on_a_lesser_processor(processor):
    environment = os.environ | {
        "NUMBA_CPU_NAME": processor,
        "NUMBA_CPU_FEATURES": PROCESSORS[processor],
    }
    command = [sys.executable, "-m", "pytest", "-q", "-k", "cpu", "-p", "no:cacheprovider"]
    files = [HERE.parent / f"test_{name}.py" for name in ("aggregate", "loss", "norms", "products")]
    files += [
        HERE / "test_compressed.py",
        HERE.parent / "test_attention.py::test_every_number_of_heads_and_width",
        HERE.parent / "test_maxima.py::test_every_width",
    ]
    done = subprocess.run([*command, *files], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]
