"""What is asked of a file, and how a failure to give it is told."""

import importlib
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

MAX_VALUES = 2**31


class Unsuitable(ValueError):
    """The file opened, but does not hold what is needed. `naming` adds the file's name."""


@dataclass(frozen=True)
class Request:
    """The arguments of `read`, which describes them."""

    variables: Sequence[str]
    axes: Sequence[str] | None
    columns: Mapping[str, str]
    fields: Sequence[str]
    expect: Sequence[str]
    trajectories: slice
    frames: slice
    dt: float | None
    missing: float | None
    sample: int | None
    resample: float | None
    dates: str | None
    converts: bool

    def select(self, trajectories: int, frames: int, frame_size: int) -> tuple[range, range]:
        """Choose the trajectories and frames to read, out of so many."""
        chosen = _nonempty(self.trajectories, trajectories, "trajectories")
        span = _nonempty(self.frames, frames, "frames")
        if self.sample is not None:
            budget = max(2, self.sample // frame_size)
            span = span[:budget]
            chosen = chosen[:: math.ceil(len(chosen) / (budget // len(span)))]
        if (size := len(chosen) * len(span) * frame_size) > MAX_VALUES:
            raise Unsuitable(
                f"{size:,} values are more than the {MAX_VALUES:,} that are read at once; "
                "take a part with --trajectories or --frames"
            )
        return chosen, span


def _nonempty(part: slice, count: int, noun: str) -> range:
    chosen = range(count)[part]
    if not chosen or chosen.step < 0:
        raise Unsuitable(f"it holds {count} {noun}, and --{noun} selects none, or runs backwards")
    return chosen


def as_slice(indices: range) -> slice:
    return slice(indices.start, indices.stop, indices.step)


def optional_library(name: str) -> ModuleType:
    """Import a library of the `files` extra, or say how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"this format needs {name}; install it with: pip install 'rplpo_fast[files]'"
        ) from error


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name before the cause of a refusal."""
    try:
        yield
    except Unsuitable as error:
        raise ValueError(f"{path}: {error}") from None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any failure to read a file into one line that names it."""
    if not path.is_file():
        raise FileNotFoundError(f"{path}: there is no such file")
    with naming(path):
        if not path.stat().st_size:
            raise Unsuitable("the file is empty")
        try:
            yield
        except (Unsuitable, PermissionError):
            raise
        except ImportError as error:
            raise ImportError(f"{path}: {error}") from error
        except UnicodeDecodeError as error:
            raise Unsuitable("it is not UTF-8 text; save a table as CSV UTF-8") from error
        except MemoryError as error:
            raise Unsuitable("too large for memory; try --trajectories or --frames") from error
        except Exception as error:  # each library has its own many ways to meet a damaged file
            reason = " ".join(str(error).split())[:200] or type(error).__name__
            raise ValueError(
                f"{path}: truncated, damaged or not a {path.suffix} file ({reason})"
            ) from error
