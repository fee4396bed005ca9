"""Names that are short and still tell things apart."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count
from os.path import commonprefix
from pathlib import PurePath


def run_names(places: Mapping[str, str]) -> dict[str, str]:
    """By each run's id, as few of the last parts of its path as tell the runs apart.

    Runs of one path, as on two machines or with no folder, get the start of their ids too.
    """
    paths = {run: PurePath(place).parts for run, place in places.items()}
    uses = Counter(paths.values())
    depths: dict[tuple[str, ...], int] = {}  # by parent, so that a folder's runs are named alike
    for parts in uses:
        depth = depths.get(parts[:-1], 1)
        while sum(other[-depth:] == parts[-depth:] for other in uses) > 1:
            depth += 1
        depths[parts[:-1]] = depth
    return {
        run: str(PurePath(*parts[-depths[parts[:-1]] :])) + f" #{run[:4]}" * (uses[parts] > 1)
        for run, parts in paths.items()
    }


def shortened(names: Sequence[str], width: int) -> list[str]:
    """Cut to `width` characters, or to as few more as keep different names different."""
    long = [name for name in names if len(name) > width]
    shared = len(commonprefix(long)) if len(set(long)) > 1 else 0  # noqa: RUF071

    def cut(name: str, room: int) -> str:
        if len(name) > room and shared > width // 2:  # keep a little of what leads up to the rest
            name = "…" + name[min(shared - width // 4, len(name) - room + 1) :]
        half = room // 2
        return name if len(name) <= room else f"{name[: room - half - 1]}…{name[-half:]}"

    tries = ([cut(name, room) for name in names] for room in count(width, 4))
    return next(short for short in tries if len(set(short)) == len(set(names)))
