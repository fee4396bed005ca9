"""The examples in the manual's pages."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)


def run_example(page, containing):
    """The names that the page's one block of Python with this text defines."""
    (example,) = (block for block in code_blocks(page, "python") if containing in block)
    names = {"__name__": "__main__"}
    exec(example, names)
    return names
