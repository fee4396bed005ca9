"""The user's cache folder."""

import os
from pathlib import Path

CACHE_VARIABLE = "GNNDASK_CACHE"


def cache_folder() -> Path:
    import pooch  # slow to import

    return Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("gnndask")).expanduser()
