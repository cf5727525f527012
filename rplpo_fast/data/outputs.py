"""Output files that survive another process, a full disk and a request to stop."""

import glob
import json
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rplpo_fast.atomic import atomic_path

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Unwritten(OSError):
    pass


@contextmanager
def stopping_as_on_ctrl_c() -> Iterator[None]:
    """Let signals that would end the process at once raise `KeyboardInterrupt`, so it tidies up."""
    may_handle = threading.current_thread() is threading.main_thread()
    with ExitStack() as restore:
        for number in STOP_SIGNALS:
            if may_handle and signal.getsignal(number) == signal.SIG_DFL:
                restore.callback(signal.signal, number, signal.SIG_DFL)
                signal.signal(number, signal.default_int_handler)
        yield


@contextmanager
def claimed(*paths: Path, overwrite: bool = True) -> Iterator[None]:
    """Keep other processes from writing these files. A claim ends with its process."""
    import filelock  # slow to import, and the command's help needs this module

    with stopping_as_on_ctrl_c(), ExitStack() as claims:
        for path in paths:
            if path.is_dir():
                raise IsADirectoryError(f"{path} is a folder; name a file")
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = path.with_name(f".{path.name}.lock")
            try:
                claims.enter_context(filelock.FileLock(lock, timeout=0))
            except filelock.Timeout:
                raise FileExistsError(
                    f"another process is at work on {path}; wait for it, or write elsewhere"
                ) from None
            if os.name == "posix":  # elsewhere an open file cannot be removed
                claims.callback(lock.unlink, missing_ok=True)
            if path.exists() and not overwrite:
                raise FileExistsError(f"{path} exists; choose another name, or give --overwrite")
            drafts = f".{glob.escape(path.stem)}.{'[0-9a-f]' * 32}{glob.escape(path.suffix)}"
            for draft in path.parent.glob(drafts):  # of a process that was killed outright
                draft.unlink()
        yield


@contextmanager
def writing(path: str | Path) -> Iterator[Path]:
    """`atomic_path`, with any library's failure to write as an `OSError` that names the file."""
    try:
        with stopping_as_on_ctrl_c(), atomic_path(path) as draft:
            yield draft
    except _Unwritten:  # another file's, inside this one's block
        raise
    except (OSError, RuntimeError) as error:
        numbers = [getattr(link, "errno", None) or 0 for link in (error, error.__context__)]
        said = str(error).partition("\n")[0]
        cause = os.strerror(max(numbers)) if max(numbers) > 0 else f"is the disk full? ({said})"
        raise _Unwritten(f"{path} could not be written: {cause}") from error


def check_version(path: str | Path, found: int, known: int) -> None:
    if not 1 <= found <= known:
        raise ValueError(
            f"{path} has format version {found}, and this release reads up to version {known}; "
            "upgrade rplpo_fast"
        )


def write_json(path: str | Path, contents: Any) -> None:
    """Write strict JSON, in which a number that is not finite is null."""
    strict = json.loads(json.dumps(contents), parse_constant=lambda _: None)
    with writing(path) as draft:
        draft.write_text(json.dumps(strict, indent=1) + "\n", encoding="utf-8")
