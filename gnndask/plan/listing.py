"""Networks and plans as text, one op to a line."""

from gnndask.nn.value import Value
from gnndask.plan.plan import Buffer, Plan


def list_values(values: list[Value]) -> list[str]:
    names: dict[Value, str] = {}
    lines: list[str] = []
    for value in values:
        names[value] = f"v{len(lines)}" if value.inputs else value.op.title
        if value.inputs:
            lines.append(_line(names[value], value, [names[source] for source in value.inputs]))
    return lines


def buffer_names(plan: Plan) -> dict[Buffer, str]:
    names = {step.output: f"b{number}" for number, step in enumerate(plan.steps)}
    given = {source for step in plan.steps for source in step.inputs} - names.keys()
    return names | {buffer: buffer.op.title for buffer in given}


def list_stages(plan: Plan) -> list[list[str]]:
    names = buffer_names(plan)
    return [
        [
            _line(names[step.output], step.output, [names[source] for source in step.inputs])
            + f" per {step.output.storage}" * step.output.is_partial
            for step in stage.steps
        ]
        for stage in plan.stages
    ]


def _line(name: str, result: Value | Buffer, inputs: list[str]) -> str:
    return f"{name} = {result.op.title}({', '.join(inputs)})  [{result.rows} × {result.width}]"
