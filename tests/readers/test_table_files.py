"""The example tables, saved as people and their programs save them."""

import csv
import gzip
import io
from contextlib import suppress

import duckdb
import pytest

from gnndask import from_tables
from gnndask.errors import InputError
from gnndask.readers.load import load
from tests.graph.content import EXAMPLE, content, damaged_copies, labels_of

TABLES = {
    name: list(csv.reader((EXAMPLE / f"{name}.csv").read_text().splitlines()))
    for name in ("edges", "nodes")
}


def save(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def each_cell(rows, change):
    return [[change(cell) for cell in row] for row in rows]


def decimal_commas(rows):
    return each_cell(rows, lambda cell: cell.replace(".", ","))


def filled(rows):
    return [[cell or ("None" if c == 7 else "-1") for c, cell in enumerate(row)] for row in rows]


FORMS = {
    "semicolons and decimal commas": lambda r: save(decimal_commas(r), delimiter=";"),
    "quoted decimal commas": lambda r: save(decimal_commas(r)),
    "tabs": lambda r: save(r, delimiter="\t"),
    "bars": lambda r: save(r, delimiter="|"),
    "aligned with spaces": lambda r: "\n".join(
        "".join(f"{c:>15}" for c in row) for row in filled(r)
    ),
    "spaces and quotes": lambda r: save(r, delimiter=" ", quoting=csv.QUOTE_ALL),
    "crlf": lambda r: save(r, lineterminator="\r\n"),
    "byte-order mark": lambda r: "\ufeff" + save(r, quoting=csv.QUOTE_ALL),
    "title": lambda r: "Club members, exported in May\n\n" + save(r),
    "title with a quote": lambda r: 'The 12" club\r\n\r\n\r\n' + save(r, lineterminator="\r\n"),
    "spreadsheet title": lambda r: save([["Club"] + [""] * (len(r[0]) - 1), [""] * len(r[0]), *r]),
    "excel's separator line": lambda r: "sep=;\n" + save(r, delimiter=";"),
    "comments": lambda r: "# one, two, three\n#\n" + save(r[:9]) + "# more\n" + save(r[9:]),
    "header as a comment": lambda r: "# " + save(r),
    "empty rows": lambda r: save([[], r[0], [], *r[1:220], [""] * len(r[0]), [" "], *r[220:], []]),
    "padded cells": lambda r: save(each_cell(r, " {}\u00a0 ".format)),
    "upper-case header": lambda r: save([[name.upper() for name in r[0]], *r[1:]]),
    "trailing separators": lambda r: save([[*row, "", ""] for row in r]),
    "pandas' index": lambda r: save([[n - 1 if n else "", *row] for n, row in enumerate(r)]),
}


@pytest.fixture(scope="module")
def expected():
    return content(load(EXAMPLE))


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_same_graph(form, expected, tmp_path):
    for name, rows in TABLES.items():
        (tmp_path / f"{name}.csv").write_bytes(FORMS[form](rows).encode())
    assert content(load(tmp_path)) == expected


@pytest.mark.parametrize("header", [True, False])
def test_a_glob_of_gzipped_parts(header, expected, tmp_path):
    for name, (names, *rows) in TABLES.items():
        size = len(rows) // 12 + 1
        for part in range(12):
            text = save([names] * header + rows[part * size : (part + 1) * size])
            (tmp_path / f"{name}-{part}.gz").write_bytes(gzip.compress(text.encode()))
    graph = from_tables(tmp_path / "edges-*", tmp_path / "nodes-*", label=-2, split_column=-1)
    assert content(graph) == expected


def test_parts_must_have_the_same_columns(tmp_path):
    (tmp_path / "1.csv").write_text("source,target\nm001,m002\n")
    (tmp_path / "2.csv").write_text("target,source\nm001,m002\n")
    with pytest.raises(InputError, match=r"2\.csv differs from .*1\.csv"):
        from_tables(tmp_path / "*.csv", EXAMPLE / "nodes.csv")


def test_quoted_cells_may_hold_separators_and_line_breaks(tmp_path):
    (tmp_path / "nodes.csv").write_text('id,label\n"a,1","two\nlines"\nb,"say ""x"";"\n')
    (tmp_path / "edges.csv").write_text('"a,1",b\n')
    graph = load(tmp_path)
    assert (graph.edges, labels_of(graph)) == (1, ["two\nlines", 'say "x";'])


EDGES = save(TABLES["edges"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (EDGES.encode("utf-16"), "not UTF-8"),
        ((EDGES * 9 + "é,m001\n").encode("latin-1"), "not UTF-8"),
        (b"PK\x03\x04rest", "workbook"),
        ((EDGES + 'm001,"m002\nm001,m002\n').encode(), "quote"),
        ((EDGES + "a,b,c,d,e\n").encode(), "too many cells"),
        (EDGES.replace("\n", "\r\n", 5).encode(), "line ending"),
    ],
    ids=range(7),
)
def test_unreadable_files_are_refused_with_the_cause(data, message, tmp_path):
    (tmp_path / "links.csv").write_bytes(data)
    with pytest.raises(InputError, match=rf"links\.csv.*{message}"):
        from_tables(tmp_path / "links.csv", EXAMPLE / "nodes.csv")


@pytest.mark.parametrize("kind", ["csv.gz", "parquet", "parquet.gz"])
def test_a_damaged_packed_file_is_read_rightly_or_refused(kind, tmp_path):
    path, nodes = tmp_path / "edges", tmp_path / "nodes.csv"
    nodes.write_text(save([row[:1] for row in TABLES["nodes"]]))
    duckdb.connect().read_csv(str(EXAMPLE / "edges.csv")).write_parquet(str(path))
    data = EDGES.encode() if kind == "csv.gz" else path.read_bytes()
    data = gzip.compress(data, mtime=0) if kind.endswith("gz") else data
    path.write_bytes(data)
    graph = from_tables(path, nodes)
    assert graph.edges == len(TABLES["edges"]) - 1
    for damaged in damaged_copies(data, 0, 15):
        path.write_bytes(damaged)
        with suppress(InputError):  # Parquet itself has no checksum that DuckDB tests
            assert from_tables(path, nodes).fingerprint == graph.fingerprint or kind == "parquet"
