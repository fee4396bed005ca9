"""A program is a set of named results. Rewrites map programs to programs."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from gnndask.nn.ops import Features
from gnndask.nn.value import Op, Value, in_order


class Result(NamedTuple):
    """Names one of a program's results. The kinds are:

    loss, metrics     of a member, in the training pass and in evaluation
    forward           a member's logits in the training pass, for a loss of the caller's own
    gradient, update  of a named parameter; an update is a running statistic's next value
    feature_gradient  of some `features`
    output            named rows of the evaluation
    """

    kind: Literal["loss", "forward", "gradient", "update", "feature_gradient", "metrics", "output"]
    name: str = ""
    member: int = 0
    features: Features | None = None

    @property
    def training(self) -> bool:
        return self.kind not in ("metrics", "output")


Program = dict[Result, Value]

# Takes a value and the same op on its rewritten inputs. Gives a replacement, or None for no other.
Rule = Callable[[Value, Value], Value | None]


def with_inputs(value: Value, inputs: Iterable[Value]) -> Value:
    inputs = tuple(inputs)
    return value if inputs == value.inputs else value.op(*inputs)


def rewrite(program: Program, rule: Rule) -> Program:
    """Apply a rule to every value, inputs first. What no result needs any more is dropped."""
    new: dict[Value, Value] = {}
    for old in in_order(program.values()):
        value = with_inputs(old, (new[source] for source in old.inputs))
        new[old] = rule(old, value) or value
    return {result: new[value] for result, value in program.items()}


def results_of(program: Program, kind: str) -> list[Value]:
    return [value for result, value in program.items() if result.kind == kind]


def count_uses(program: Program) -> Counter[Value]:
    uses = Counter(program.values())
    uses.update(source for value in in_order(program.values()) for source in value.inputs)
    return uses


def descendants(program: Program, is_origin: Callable[[Value], bool]) -> set[Value]:
    """The origins, and all that depends on one."""
    found: set[Value] = set()
    for value in in_order(program.values()):
        if is_origin(value) or not found.isdisjoint(value.inputs):
            found.add(value)
    return found


def merge_repeats(program: Program, among: set[Value] | None = None) -> Program:
    """Compute once each op that is applied twice to the same inputs."""
    seen: dict[tuple[Op, tuple[Value, ...]], Value] = {}

    def rule(old: Value, value: Value) -> Value | None:
        if among is None or old in among or not value.inputs:
            return seen.setdefault((value.op, value.inputs), value)
        return None

    return rewrite(program, rule)
