"""`--module`: a model from a file of the user's."""

import runpy
import sys
from pathlib import Path

from gnndask.errors import InputError
from gnndask.nn.network import Model
from gnndask.options import no_such


def load_model(module: str) -> Model:
    """Load FILE.py:NAME, which is a `gd.nn.Model` or a subclass that takes no arguments."""
    file, _, name = module.rpartition(":")
    if not (file and name):
        raise InputError(f"--module is a file and a name, as in models.py:Mine, not {module!r}.")
    path = Path(file).expanduser()
    if not path.is_file():
        raise InputError(f"--module names {path}, which is not a file.")
    sys.path.insert(0, str(path.resolve().parent))  # as `python FILE` would, for its own imports
    try:
        names = runpy.run_path(str(path), run_name=path.stem)
        found = names.get(name)
        found = found() if isinstance(found, type) and issubclass(found, Model) else found
    except Exception as error:
        raise InputError(f"Cannot make {module}: {type(error).__name__}: {error}") from None
    if not isinstance(found, Model):
        models = [
            key
            for key, each in names.items()
            if issubclass(each if isinstance(each, type) else type(each), Model)
        ]
        raise InputError(no_such("--module", "model", name, models))
    return found
