#!/usr/bin/env bash
# Installs the last commit outside the checkout, from a wheel and from a git URL, and trains.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
export NUMBA_CACHE_DIR="$scratch/kernels"

train() {
    # Both installs hold the same commit. With the same dates, they share its compiled kernels.
    find venv/lib/*/site-packages/gnndask -name '*.py' -exec touch -r venv/pyvenv.cfg {} +
    venv/bin/gnndask "${@:2}" --out "$1"
    venv/bin/python - "$1" "$checkout" <<'PYTHON'
import sys
from pathlib import Path

import gnndask as gd

package = Path(gd.__file__).parent
assert package.is_relative_to(sys.prefix), package
kernels = Path("backends/cuda/kernels")
installed, written = (
    sorted(path.name for path in (root / kernels).iterdir())
    for root in (package, Path(sys.argv[2], "gnndask"))
)
assert installed == written, installed
summary = gd.load_run(sys.argv[1]).summary
assert summary["workers"] == 2 and summary["test"]["accuracy"] > 0.9, summary
PYTHON
}

"${PYTHON:-python3}" -m venv venv
git clone --quiet "$checkout" source
venv/bin/pip wheel --quiet --no-deps --wheel-dir dist ./source
rm -rf source
venv/bin/pip install --quiet --no-compile uv # which unpacks the dependencies much faster
venv/bin/uv pip install --quiet --python venv dist/gnndask-*.whl
train from-wheel train demo --workers 2 --epochs 40
venv/bin/gnndask submit "$checkout/launch/kubernetes.toml" demo --dry-run | grep 'kind: DaskCluster'
refusal=$(venv/bin/gnndask submit "$checkout/launch/slurm.toml" demo --dry-run 2>&1 || true)
grep -F "pip install '.[jobqueue]'" <<<"$refusal"

# The dependencies stay: the wheel has shown that those declared are enough.
venv/bin/pip uninstall --quiet --yes gnndask
venv/bin/pip install --quiet --no-compile "git+file://$checkout"
train from-git submit "$checkout/launch/local.toml" demo --epochs 40
