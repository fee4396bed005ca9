"""The examples in the manual's pages."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run_example(page, containing):
    """The names that the page's one block of Python with this text defines."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    (example,) = (block for block in blocks if containing in block)
    names = {"__name__": "__main__"}
    exec(example, names)
    return names
