"""Where generated kernels are kept between runs."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import platformdirs


def cache_directory() -> Path:
    """$RPLPO_FAST_CACHE or the user's cache; if that cannot be written, one for this process."""
    path = Path(os.environ.get("RPLPO_FAST_CACHE") or platformdirs.user_cache_dir("rplpo_fast"))
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError:
        return _temporary_directory()
    return path.absolute()


@cache
def _temporary_directory() -> Path:
    path = tempfile.mkdtemp(prefix="rplpo_fast-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return Path(path)
