"""SQL that reads a cell as text or as a number, whatever type its column has."""

from __future__ import annotations

import re

TEXT = "TEXT"  # a text file's cells, which may be padded; VARCHAR is a typed table's exact text
_PADDING = "' ' || chr(9) || chr(160)"
BOOLEAN_WORDS = "('true', 'false', 'yes', 'no')"
DATE = r"^\d{4}[-/]\d\d?[-/]\d\d?($|[T ]\d)"  # with the year first, the one order that is sure
DAY_OR_MONTH_FIRST = r"\d\d?([-/.])\d\d?\1(\d\d|\d{4})\b"
TOO_LONG = "is longer than 2 MB, or has a quote left open. Save a table with such rows as Parquet."


def is_whole(kind: str) -> bool:
    """Whether the type is an integer that int64 holds."""
    return re.fullmatch(r"U?(TINYINT|SMALLINT|INTEGER)|BIGINT", kind) is not None


def is_numeric(kind: str) -> bool:
    return re.fullmatch(r"\w*INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)", kind) is not None


def is_date(kind: str) -> bool:
    return re.fullmatch(r"DATE|TIMESTAMP[\w ]*", kind) is not None


def is_list(kind: str) -> bool:
    item = re.fullmatch(r"(.*)\[\d*\]", kind)
    return item is not None and (is_numeric(item[1]) or item[1] == "BOOLEAN")


def text(cell: str, kind: str) -> str:
    """SQL for a cell as text, never NULL. A whole float loses the '.0' that pandas gives ints."""
    if kind == TEXT:
        # Trimming is slow, and few cells need it.
        padded = " OR ".join(f"suffix({cell}, chr({code}))" for code in (32, 9, 160))
        bare = f"{cell} >= '!' AND {cell} < '~' AND NOT ({padded})"
        return f"CASE WHEN {bare} THEN {cell} ELSE coalesce(trim({cell}, {_PADDING}), '') END"
    written = f"CAST({cell} AS VARCHAR)"
    if kind in ("FLOAT", "DOUBLE") or kind.startswith("DECIMAL"):
        written = rf"regexp_replace({written}, '\.0+$', '')"
    return f"coalesce({written}, '')"


def number(cell: str, kind: str, decimal_comma: bool) -> str:
    """SQL for a cell as a number, with true and false as 1 and 0; otherwise NULL."""
    if is_numeric(kind) or kind == "BOOLEAN":
        return f"CAST({cell} AS DOUBLE)"
    written = text(cell, kind)
    digits = f"translate({written}, ',.', '.,')" if decimal_comma else written
    return f"""coalesce(TRY_CAST({digits} AS DOUBLE), CASE WHEN lower({written}) IN {BOOLEAN_WORDS}
        THEN CAST(lower({written}) IN ('true', 'yes') AS DOUBLE) END)"""


def date(cell: str, kind: str) -> str:
    """SQL for a cell as a date or time; otherwise NULL. Text with no zone is in the database's."""
    if is_date(kind):
        return cell
    written = text(cell, kind)
    return (
        f"CASE WHEN regexp_matches({written}, '{DATE}') THEN TRY_CAST({written} AS TIMESTAMPTZ) END"
    )


def is_decimal_comma(written: str) -> str:
    """SQL that is true of 0,25 and 1,5, but not of 1,234, whose comma may mark thousands."""
    return rf"""(contains({written}, ',')
        AND regexp_full_match({written}, '[-+]?\d*,\d+([eE][-+]?\d+)?')
        AND NOT regexp_full_match({written}, '[-+]?[1-9]\d{{0,2}},\d{{3}}'))"""


def why_ragged(width: int, surplus: bool, last: bool) -> str:
    """Ends a sentence about a row that has a `surplus` of cells, or too few."""
    cause = "It has fewer: give it an empty cell for each value that it lacks."
    if surplus:
        cause = "It has more: a cell that holds the separator needs quotes."
    elif last:
        cause = "It has fewer, and is the last. Is the file cut off, or a quote left open?"
    return f"does not have the table's {width} cells. {cause}"


def why_not_a_number(written: str, decimal_comma: bool) -> str:
    if not written:
        return "is empty or NaN"
    found = f"holds {written[:60]!r}"
    if re.match(DAY_OR_MONTH_FIRST, written):
        return f"{found}, where the day or the month may come first: write dates as 2024-01-31"
    if re.fullmatch(r"[-+]?[\d.,]*\d", written):
        if decimal_comma and "." in written:
            return f"{found}, while other numbers in the table have a decimal comma"
        if "," in written:
            return f"{found}, where a comma may mark decimals or thousands: write 1234.5"
    return f"{found}, which is not a finite float32 number"
