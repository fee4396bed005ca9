"""Whether this process can use a GPU."""

from gnndask.errors import InputError

INSTALL_HINT = (
    "Install the extra for the CUDA version that nvidia-smi shows: "
    "in gnndask's folder, pip install '.[cuda12]' or pip install '.[cuda13]'."
)
CPU_HINT = "Or run without a GPU: --device cpu."


def count_gpus() -> int:
    """The GPUs that this process can see: 0 without CuPy or a driver. Opens no CUDA context."""
    try:
        return require_gpu()
    except InputError:
        return 0


def require_gpu() -> int:
    """The number of GPUs, or an InputError that says why there is none."""
    try:
        import cupy
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            problem = "is not installed"
        else:
            problem = f"does not load ({_last_line(error)})"
        raise InputError(
            f"A GPU run needs CuPy, which {problem}. {INSTALL_HINT} {CPU_HINT}"
        ) from error

    advice = "Check that nvidia-smi lists a GPU and that CUDA_VISIBLE_DEVICES does not hide it."
    try:
        count = int(cupy.cuda.runtime.getDeviceCount())
    except RuntimeError as error:
        raise InputError(
            f"CuPy finds no usable NVIDIA driver or GPU ({_last_line(error)}). "
            f"{advice} {INSTALL_HINT} {CPU_HINT}"
        ) from error
    if count == 0:
        raise InputError(f"CuPy finds no GPU. {advice} {CPU_HINT}")
    return count


def _last_line(error: Exception) -> str:
    """CuPy wraps the cause of a failed import in a page of advice between two rules."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip("= ")]
    return lines[-1] if lines else type(error).__name__
