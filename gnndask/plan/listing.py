"""Networks and plans as text, one op to a line."""

import re

from gnndask.nn import ops
from gnndask.nn.edge_ops import OverEdges
from gnndask.nn.value import Op, Value
from gnndask.plan.kernel_ops import DegreeScale, Fused, Gather, Map, Visit
from gnndask.plan.plan import Buffer, Plan


def op_name(op: Op) -> str:
    match op:
        case ops.Parameter(name):
            return name
        case ops.Aggregate(kind):
            name = f"aggregate_{kind}"
        case Gather():
            name = "aggregate_halo" if op.from_halo else "aggregate"
            name += "_transposed" * op.edges.transposed
        case Visit():
            return op_name(op.op)
        case OverEdges():
            return op.kernel
        case DegreeScale():
            return "degree_scale"
        case _:
            name = re.sub(
                r"(?<=[a-z])(?=[A-Z])", "_", type(op).__name__.replace("MatMul", "Matmul")
            )
    name = name.lower() + "_transposed" * getattr(op, "transposed", False)
    if isinstance(op, Fused):
        chain = [name, *map(op_name, op.stages), *["pack"] * (isinstance(op, Map) and op.packs)]
        return "+".join(chain[1:] if isinstance(op, Map) and len(chain) > 1 else chain)
    return name


def list_values(values: list[Value]) -> list[str]:
    names: dict[Value, str] = {}
    lines: list[str] = []
    for value in values:
        names[value] = f"v{len(lines)}" if value.inputs else op_name(value.op)
        if value.inputs:
            lines.append(_line(names[value], value, [names[source] for source in value.inputs]))
    return lines


def buffer_names(plan: Plan) -> dict[Buffer, str]:
    names = {step.output: f"b{number}" for number, step in enumerate(plan.steps)}
    given = {source for step in plan.steps for source in step.inputs} - names.keys()
    return names | {buffer: op_name(buffer.op) for buffer in given}


def list_stages(plan: Plan) -> list[list[str]]:
    names = buffer_names(plan)
    return [
        [
            _line(names[step.output], step.output, [names[source] for source in step.inputs])
            + f" per {step.output.place}" * step.output.is_partial
            for step in stage.steps
        ]
        for stage in plan.stages
    ]


def _line(name: str, result: Value | Buffer, inputs: list[str]) -> str:
    return f"{name} = {op_name(result.op)}({', '.join(inputs)})  [{result.rows} × {result.width}]"
