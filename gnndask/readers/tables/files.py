"""Finds a table's files, with the columns that their folders' names hold."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from gnndask.errors import InputError
from gnndask.graph.raw import listed

_NO_VALUE = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_AS_TABLES = "Save its edges and nodes as two CSV or Parquet tables."
_RESAVE = "Save the table as CSV or Parquet."
_UNPACK = "Unpack it, or pack it with gzip."
# What a file is, by how it starts.
_OTHER_FORMATS = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a workbook or a zip archive. Save the table as CSV.",
    rb"(ARROW1|FEA1)\x00": f"an Arrow or Feather file. {_RESAVE}",
    rb"ORC[\x00-\x1f]|Obj\x01": f"an ORC or Avro file. {_RESAVE}",
    rb"RD[ABX][23]\n|X\n\x00\x00": f"R's own data. {_RESAVE}",
    rb"\x80[\x02-\x05]": f"a pickle, which is never loaded because that can run code. {_RESAVE}",
    rb"\x93NUMPY": "a NumPy array. Name its folder as DATA, or use gd.from_arrays.",
    rb"BZh\d1AY": f"packed with bzip2. {_UNPACK}",
    rb"\xfd7zXZ": f"packed with xz. {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"packed with Zstandard. {_UNPACK}",
    rb"(?i)%+ ?MatrixMarket": "a Matrix Market file. Name it alone, as DATA or in --edges.",
    rb"MATLAB \d": "a MATLAB file. Name it as DATA, ending in .mat.",
    rb"\s*<(\?xml|graphml|gexf)": "XML. Name a .graphml or .gexf file as DATA.",
    rb'\s*(\[\s*)?\{\s*"|\s*\[\s*\[': f"JSON. {_RESAVE}",
    rb"(#.*\n)*\S+ \d+\r?\n\S+ \{": f"NetworkX's adjacency list in several lines. {_AS_TABLES}",
    rb"(?i)\s*\*(vertices|network)\s": f"a Pajek file. {_AS_TABLES}",
    rb"(Creator .*\s+)?(Version .*\s+)?graph\s*\[": f"a GML file. {_AS_TABLES}",
    rb"\s*(strict )?(di)?graph\b.*\{\s": f"a Graphviz file. {_AS_TABLES}",
}


def table_files(source: str | os.PathLike[str]) -> dict[Path, dict[str, str]]:
    """The files of a path, a folder or a glob in order, each with its Hive partition's values.

    Only folders below what `source` spells out count, so `/runs/seed=1/nodes` has no `seed`.
    """
    path = Path(source)
    if path.is_file():
        return {path: {}}
    if path.is_dir():
        depth, files = len(path.parts), list(_parts_in(path))
        if not files:
            folders = sorted(each.name for each in path.iterdir() if each.is_dir())
            hint = f" Its subfolders are {listed(folders)}: name a glob such as '{path}/*/*'."
            raise InputError(f"The folder {source} holds no table.{hint * bool(folders)}")
    else:
        depth = len(list(takewhile(lambda name: not glob.has_magic(name), path.parts)))
        found = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        files = [file for file in found if file.is_file()]
        if not files:
            raise InputError(f"{source} does not exist, or matches no file.")
    # Spark leaves an empty file for an empty partition.
    files = [file for file in files if file.stat().st_size] or files

    def natural(file: Path) -> list[str]:  # part-2 before part-10
        return [piece.zfill(20) for piece in re.split(r"(\d+)", str(file))]

    return {file: _partition(file.parts[depth:-1]) for file in sorted(files, key=natural)}


def refuse_other_formats(start: bytes, path: Path) -> None:
    """Refuse a file whose first bytes show that it is no table, saying what it is."""
    for signature, what in _OTHER_FORMATS.items():
        if re.match(signature, start.removeprefix(b"\xef\xbb\xbf")):
            raise InputError(f"{path} is {what}")


def _parts_in(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.is_dir() and "=" in path.name and not path.name.startswith("."):
            yield from _parts_in(path)
        elif path.is_file() and not path.name.startswith(("_", ".")):
            yield path


def _partition(folders: tuple[str, ...]) -> dict[str, str]:
    pairs = (name.split("=", 1) for name in folders if "=" in name)
    return {unquote(key): "" if value in _NO_VALUE else unquote(value) for key, value in pairs}
