"""NVRTC compiles the kernels as CuPy would, with no device."""

import re
from collections import defaultdict
from dataclasses import fields, replace
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import pytest

from benchmarks.gpu_kernels import CHOICES
from gnndask.backends.cuda import (
    aggregation,
    backend,
    gpu,
    link,
    losses,
    maps,
    neighbourhoods,
    pairs,
    relation_rows,
    scores,
    sums,
)
from gnndask.backends.cuda.aggregation import choose_variant
from gnndask.backends.cuda.sources import OPTIONS, Kernel, read_source
from gnndask.backends.cuda.sparse_rows import EdgeKind
from gnndask.backends.cuda.structs import struct
from gnndask.backends.cuda.tuning import MAP_COLUMNS, Tuning
from gnndask.backends.cuda.vectors import (
    BFLOAT16_VECTOR,
    FLOAT32_VECTOR,
    RAGGED_VECTOR,
)
from gnndask.backends.epilogue import Code, Spread
from gnndask.nn.ops import RowWise
from gnndask.nn.optimizers import AdamScalars, SgdScalars
from gnndask.plan.kernel_ops import MAX_EPILOGUE_OPS

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="needs NVRTC")

FILES = sorted(
    path.name
    for path in (files("gnndask.backends.cuda") / "kernels").iterdir()
    if path.name.endswith(".cu")
)
INPUTS = [
    *((vector, EdgeKind.UNWEIGHTED) for vector in (FLOAT32_VECTOR, BFLOAT16_VECTOR, RAGGED_VECTOR)),
    *((vector, EdgeKind.WEIGHTED) for vector in (FLOAT32_VECTOR, BFLOAT16_VECTOR, RAGGED_VECTOR)),
    *((vector, EdgeKind.FEATURES) for vector in (FLOAT32_VECTOR, RAGGED_VECTOR)),
]
REDUCTIONS = [
    r for r in vars(neighbourhoods).values() if isinstance(r, neighbourhoods.EdgeReduction)
] + [*neighbourhoods.VALUED.values()]


class Compiled(NamedTuple):
    report: str
    ptx: str
    cubin_bytes: int


@cache
def compile_source(source, names=(), architecture="sm_90"):
    def checked(status, *results):
        assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS
        return results[0] if results else None

    def text(size_of, fill):
        buffer = bytearray(checked(*size_of(program)))
        checked(*fill(program, buffer))
        return buffer.decode().rstrip("\0")

    program = checked(*nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    for name in names:
        checked(*nvrtc.nvrtcAddNameExpression(program, name.encode()))
    # CuPy adds -ftz.
    options = [*OPTIONS, "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    report = text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, report
    for name in names:
        assert checked(*nvrtc.nvrtcGetLoweredName(program, name.encode()))
    ptx = text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    cubin_bytes = checked(*nvrtc.nvrtcGetCUBINSize(program))
    checked(*nvrtc.nvrtcDestroyProgram(program))
    return Compiled(report, ptx, cubin_bytes)


@cache
def names_by_file():
    """Every kernel that the backend can launch with the default tuning."""
    kernels = {
        choose_variant(vector, kind, width, Tuning()).kernel
        for vector, kind in INPUTS
        for width in range(1, 600)
    }
    kernels.update(r.kernel(v) for r in REDUCTIONS for v in (FLOAT32_VECTOR, RAGGED_VECTOR))
    row_wise = (op(*[0.0] * len(fields(op))) for op in RowWise.__subclasses__())
    kernels.update(Kernel("row_wise.cu", op.title) for op in row_wise)
    modules = (
        aggregation,
        backend,
        gpu,
        link,
        losses,
        maps,
        neighbourhoods,
        pairs,
        relation_rows,
        scores,
        sums,
    )
    for value in (value for module in modules for value in vars(module).values()):
        members = value.values() if isinstance(value, dict) else [value]
        kernels.update(member for member in members if isinstance(member, Kernel))
    names = defaultdict(tuple)
    for kernel in sorted(kernels):
        names[kernel.file] += (kernel.name,)
    return names


def assert_clean(compiled):
    assert compiled.cubin_bytes > 0
    assert "warning" not in compiled.report
    assert ".local" not in compiled.ptx
    local = re.findall(r"(\d+) bytes (?:stack frame|spill)", compiled.report)
    assert set(local) <= {"0"}, compiled.report


@pytest.mark.parametrize("file", FILES)
def test_every_instantiation_compiles_without_local_memory(file):
    source, names = read_source(file), names_by_file()[file]
    defined = re.findall(r"__global__ void __launch_bounds__\(.*\)\s(\w+)\(", source)
    assert set(defined) == {name.partition("<")[0] for name in names}
    compiled = compile_source(source, names)
    assert compiled.ptx.count(".entry ") == len(names)
    assert_clean(compiled)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_120"])
@pytest.mark.parametrize("file", FILES)
def test_older_and_newer_gpus(file, architecture):
    assert compile_source(read_source(file), names_by_file()[file][:1], architecture).cubin_bytes


def test_the_shapes_that_the_benchmark_tries_compile():
    tunings = [replace(Tuning(), **{field: v}) for field, vs in CHOICES.items() for v in vs]
    kernels = {choose_variant(FLOAT32_VECTOR, EdgeKind.WEIGHTED, 256, t).kernel for t in tunings}
    names = {kernel.name for kernel in kernels} - set(names_by_file()["aggregate.cu"])
    assert_clean(compile_source(read_source("aggregate.cu"), tuple(sorted(names))))


@pytest.mark.parametrize("vector", [FLOAT32_VECTOR, BFLOAT16_VECTOR])
def test_aggregation_loads_sixteen_bytes_at_a_time(vector):
    file, name = choose_variant(vector, EdgeKind.UNWEIGHTED, 128, Tuning()).kernel
    ptx = compile_source(read_source(file), (name,)).ptx
    (body,) = [entry for entry in ptx.split(".entry ") if re.match(r"_Z9aggregate", entry)]
    assert len(re.findall(r"ld\.global\.nc\.v4\.[a-z]32", body)) == Tuning().rows_in_flight


@pytest.mark.parametrize("reduction", [r for r in REDUCTIONS if r.vectors], ids=lambda r: r.name)
def test_reductions_load_sixteen_bytes_at_a_time_and_use_no_atomics(reduction):
    ptx = compile_source(read_source(reduction.file), names_by_file()[reduction.file]).ptx
    name = f"{len(reduction.name)}{reduction.name}13Float32Vector"
    (body,) = [entry for entry in ptx.split(".entry ")[1:] if name in entry.partition("(")[0]]
    assert len(re.findall(r"ld\.global\.nc\.v4\.[a-z]32", body)) >= 4 * reduction.vectors
    assert not re.search(r"\b(atom|red)\.", body)


def test_python_and_cuda_agree_on_structs_and_codes():
    names = "Matrix Dropout EpilogueOp Epilogue Map MapList Scalars Edges Floats LossBatch Gathered"
    names += " Side Columns Attention Neighbourhoods RowTask"
    structs = {name: struct(name) for name in names.split()} | {
        each.__name__: np.dtype([(name, np.float32) for name in each._fields])
        for each in (AdamScalars, SgdScalars)
    }
    facts = [
        f"{member.name} == {member.value}"
        for member in (*Code, *Spread, *neighbourhoods.RowTaskKind)
    ]
    facts.append(f"4 * MAP_QUADS == {MAP_COLUMNS}")
    facts.append(f"MAX_EPILOGUE_OPS == {MAX_EPILOGUE_OPS}")
    for reduction in REDUCTIONS:
        facts.append(f"sizeof({reduction.name}::State) == {4 * reduction.state}")
        facts.append(f"{reduction.name}::VECTORS == {reduction.vectors}")
    for name, dtype in structs.items():
        facts.append(f"sizeof({name}) == {dtype.itemsize}")
        for field, (field_type, offset) in dtype.fields.items():
            facts.append(f"__INTADDR__(&(({name}*)0)->{field}) == {offset}")
            facts.append(f"sizeof({name}::{field}) == {field_type.itemsize}")
    checks = "".join(f'static_assert({fact}, "{fact}");\n' for fact in facts)
    assert compile_source(read_source(*FILES) + checks).cubin_bytes
