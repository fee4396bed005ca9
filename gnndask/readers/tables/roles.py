"""Which column is the id, the label, the source and so on."""

from __future__ import annotations

import operator
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Annotated, cast

from msgspec import Meta

from gnndask.errors import InputError
from gnndask.graph.graph import TRAIN
from gnndask.graph.kinds import MAX_CATEGORIES, Missing
from gnndask.graph.raw import listed
from gnndask.validation import Rule

Column = str | int  # a name, or a number from 0 with -1 the last

NODE_ROLES = ("id", "type_column", "label", "split_column")
EDGE_ROLES = ("source", "target", "weight", "edge_type_column", "edge_label")

# Each role's usual names as `plain` spells them. A later group counts only if no earlier one does.
USUAL_NAMES = {
    "id": ("id nodeid vertexid", "node nodes vertex"),
    "type_column": (),  # a column named "type" is as often a label or a category
    "label": ("label labels class classlabel classname nodelabel", "target y", "category"),
    "split_column": ("split splits", "mask subset set"),
    "source": (
        "source src from sourceid srcid fromid fromnode fromnodeid sourcenode node1 u",
        "startid startnode startnodeid",
    ),
    "target": (
        "target dst dest to targetid dstid toid tonode tonodeid targetnode node2 v",
        "destination endid endnode endnodeid",
    ),
    "weight": ("weight weights edgeweight",),
    "edge_type_column": (),
    "edge_label": (),
}
MASK_NAMES = (
    "train trainmask istrain",
    "val valid validation valmask validmask isval isvalid",
    "test testmask istest",
)
# As `plain` spells what pandas, Dask, R, Polars and Spark call the index that they save.
_ROW_NUMBER = r"|index|unnamed0\d?|indexlevel\d|nulldaskindex|row(id|nr|num|number|index|names?)"
# The ends of Neo4j's column names: `age:int`, `userId:ID(User)`.
_NEO4J_TYPE = r":(int|long|float|double|boolean|byte|short|char|string|date|datetime)(\[\])?$"
_NEO4J_ID = r":(ID|START_ID|END_ID)(?:\((.*)\))?(\{.*\})?$"


@dataclass(frozen=True)
class TableOptions:
    """The user's choices. A column left as None is found by its name."""

    id: Column | None = None
    label: Column | Sequence[Column] | None = None
    unlabelled: Sequence[str] | None = None
    type_column: Column | None = None
    split_column: Column | None = None
    features: Sequence[Column] | None = None
    categorical: Sequence[Column] = ()
    max_categories: int = MAX_CATEGORIES
    quantile: Sequence[Column] = ()
    missing: Missing = "median"
    standardize: bool = False
    source: Column | None = None
    target: Column | None = None
    weight: Column | None = None
    drop_unknown_edges: bool = False
    time: Column | Sequence[Column] | None = None
    val_from: object = None
    test_from: object = None
    edge_type_column: Column | None = None
    edge_features: Sequence[Column] = ()
    edge_label: Column | None = None
    reverse_relations: bool = field(default=False, compare=False)  # other formats take it too
    bipartite: bool = False
    labelled: bool = True  # False for the tables beside the one that has the labels
    links: bool = False  # whether the split is of the edges, and not of the nodes

    def __post_init__(self) -> None:
        Rule("median or refuse", Missing).read(self.missing, "--missing")
        at_least_one = Rule("a whole number from 1", Annotated[int, Meta(ge=1)], operator.index)
        at_least_one.read(self.max_categories, "--max-categories")

    @property
    def named_features(self) -> list[Column]:
        return [*(self.features or ()), *self.categorical, *self.quantile]


def plain(name: str) -> str:
    """A column's name without case or punctuation: 'Node ID', 'node_id' and 'nodeId' are one."""
    return re.sub(r"[\W_]", "", name.lower())


def is_row_number(name: str) -> bool:
    """Whether a library gives this name to the index that it saves with a table."""
    return name in ("...1", "level_0") or re.fullmatch(_ROW_NUMBER, plain(name)) is not None


def usual(name: str) -> str:
    """A name as `USUAL_NAMES` would have it: `plain`, or what Neo4j's suffix makes of it."""
    role = re.search(_NEO4J_ID, name)
    return plain(role[1] if role else re.sub(_NEO4J_TYPE, "", name))


def id_space(name: str) -> str | None:
    """The kind of node that a Neo4j column such as `:START_ID(User)` names."""
    role = re.search(_NEO4J_ID, name)
    return role[2] if role else None


def header_words(
    roles: Sequence[str], options: TableOptions, earlier: Mapping[str, str]
) -> set[str]:
    """Words that mark a row as the header."""
    words = {word for role in roles for group in USUAL_NAMES[role] for word in group.split()}
    words -= {"u", "v", "y", "set", "subset", "mask"}  # as likely to be values
    chosen = [*(getattr(options, role) for role in roles), *(earlier.get(role) for role in roles)]
    chosen += time_columns(options)
    if "id" in roles:
        chosen += [*options.named_features, *_labels_asked(options)]
    else:
        chosen += options.edge_features
    words |= {usual(name) for name in chosen if isinstance(name, str)}
    return {word for word in words if word and not word.isdecimal()}


def find_column(names: Sequence[str], column: Column, by_position: bool = True) -> int | None:
    """A column's index, by exact name, else position, else name in another case or spacing."""
    if column in names:
        return names.index(column)
    if is_position(column):
        inside = by_position and -len(names) <= int(column) < len(names)
        return int(column) % len(names) if inside else None
    bare = [re.sub(f"{_NEO4J_TYPE}|{_NEO4J_ID}", "", name) or name for name in names]
    matches = [index for index, name in enumerate(names) if plain(name) == plain(str(column))]
    matches = matches or [i for i, name in enumerate(bare) if plain(name) == plain(str(column))]
    return matches[0] if len(matches) == 1 else None


def is_position(column: Column) -> bool:
    return re.fullmatch(r"-?\d+", str(column)) is not None


def require_column(names: Sequence[str], column: Column, option: str, origin: str) -> int:
    index = find_column(names, column)
    if index is None:
        raise InputError(
            f"{origin} has no column {column!r} for {flag(option)}. Its columns are "
            f"{listed(names)}."
        )
    return index


def assign_roles(
    names: Sequence[str],
    roles: Sequence[str],
    options: TableOptions,
    earlier: Mapping[str, str],
    origin: str,
    optional: Collection[str] = (),
) -> dict[str, int]:
    """Each role's column, by the options, else `earlier` (as in training), else usual names.

    Of several label columns this gives the first. An `optional` role is left out if in doubt.
    """
    labels = label_columns(names, options, origin) if "label" in roles else []
    found: dict[str, int] = {}
    taken: dict[int, str] = {}
    for role in roles:
        column = getattr(options, role)
        asked = labels
        if role != "label":
            asked = [] if column is None else [require_column(names, column, role, origin)]
        for index in asked:
            if index in taken:
                raise InputError(
                    f"{origin}: {flag(taken[index])} and {flag(role)} both name column "
                    f"{names[index]!r}."
                )
            taken[index] = role
            found.setdefault(role, index)
    features = asked_features(names, options) if "id" in roles else set()
    if leaks := [names[column] for column in labels if column in features]:
        raise InputError(f"{origin}: {listed(leaks)} cannot be both a label and a feature.")
    for role in [role for role in roles if role not in found]:
        groups = [group.split() for group in USUAL_NAMES[role]]
        if role in earlier:
            groups.insert(0, [usual(earlier[role])])
        # A type may be a model's feature too, and only its name in that model's table finds it.
        used = {*taken, *found.values(), *(() if role == "type_column" else features)}
        if role == "weight" and role not in earlier:
            others = [*options.edge_features, *filter(None, [earlier.get("edge_label")])]
            used |= {find_column(names, column) for column in others}
        free = [i for i in range(len(names)) if i not in used]
        for group in groups:
            matches = [i for i in free if usual(names[i]) in group]
            # Neo4j's own :ID outranks a property named id, and a property outranks its :LABEL.
            matches = [i for i in matches if re.search(_NEO4J_ID, names[i])] or matches
            matches = [i for i in matches if names[i] != ":LABEL"] or matches
            if len(matches) > 1 and role in optional:
                break
            if len(matches) > 1:
                raise InputError(
                    f"{origin}: any of the columns {listed([names[i] for i in matches])} could be "
                    f"the {role.removesuffix('_column')}. Choose one with {flag(role)}."
                )
            if matches:
                found[role] = matches[0]
                break
    return found


def label_columns(names: Sequence[str], options: TableOptions, origin: str) -> list[int]:
    """The label columns that the options name. A name may itself hold a comma."""
    asked = _labels_asked(options)
    if isinstance(options.label, str) and len(asked) > 1 and options.label.strip() in names:
        asked = [options.label.strip()]
    return list(dict.fromkeys(require_column(names, column, "label", origin) for column in asked))


def split_listing(listing: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in listing.split(",") if name.strip())


def time_columns(options: TableOptions) -> Sequence[str]:
    if isinstance(options.time, str | Integral):
        return split_listing(str(options.time))
    return [*map(str, cast("Sequence[Column]", options.time or ()))]


def _labels_asked(options: TableOptions) -> Sequence[Column]:
    if isinstance(options.label, str):
        return split_listing(options.label) or [options.label]
    if isinstance(options.label, Integral):
        return [int(options.label)]
    return [] if options.label is None else list(cast("Sequence[Column]", options.label))


def mask_columns(
    names: Sequence[str], used: Collection[int], options: TableOptions
) -> dict[int, int]:
    """The column of each split, where the table has masks in place of a split column."""
    taken = {*used, *asked_features(names, options)}
    masks = {
        split: column
        for split, group in enumerate(MASK_NAMES)
        for column, name in enumerate(names)
        if usual(name) in group.split() and column not in taken
    }
    return masks if TRAIN in masks else {}


def reserved_columns(names: Sequence[str]) -> set[int]:
    """Columns that are never features by default, in case they give the answer away."""
    groups = (*USUAL_NAMES["id"], *USUAL_NAMES["label"][:2], *USUAL_NAMES["split_column"][:1])
    words = {word for group in groups for word in group.split()} | {"fold"}
    words |= {word for group in MASK_NAMES for word in group.split() if word.endswith("mask")}
    if "x" in map(plain, names):
        words.remove("y")  # a coordinate
    return {
        column
        for column, name in enumerate(names)
        if usual(name) in words or is_row_number(name) or name.endswith(":IGNORE")
    }


def asked_features(names: Sequence[str], options: TableOptions) -> set[int | None]:
    return {find_column(names, c) for c in options.named_features}


def describe_roles(names: Sequence[str], found: Mapping[str, int], has_header: bool) -> str:
    return ("" if has_header else "no header; ") + ", ".join(
        f"{role.removesuffix('_column')} from column {names[found[role]]!r}"
        for role in (*NODE_ROLES, *EDGE_ROLES, "time")
        if role in found
    )


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")
