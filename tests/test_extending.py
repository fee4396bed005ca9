"""The changes that docs/extending.md describes work, in a copy of the package."""

import os
import shutil
import subprocess
import sys

from tests.manual import ROOT, code_blocks


def apply(diff, root):
    name, changes = diff.removeprefix("--- ").split("\n", 1)
    path = root / name
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    for hunk in changes.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        assert not old or text.count(old) == 1, f"{name} should have this once:\n{old}"
        text = text.replace(old, new) if old else f"{text}\n\n{new}"
    path.write_text(text, encoding="utf-8")
    if (ROOT / name).exists():  # so that only the kernels which changed are compiled again
        dated = (ROOT / name).stat()
        os.utime(path, ns=(dated.st_atime_ns, dated.st_mtime_ns))


def test_the_examples_work(tmp_path):
    shutil.copytree(ROOT / "gnndask", tmp_path / "gnndask")
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    for diff in code_blocks("docs/extending.md", "diff"):
        apply(diff, tmp_path)
    done = subprocess.run(
        [sys.executable, "-m", "tests.extended_package"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
