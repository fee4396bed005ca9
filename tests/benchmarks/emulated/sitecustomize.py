"""With this folder on PYTHONPATH, every Python process has an emulated GPU in place of CuPy's."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[3]))

from tests.emulation import install

install(gpus=1)
