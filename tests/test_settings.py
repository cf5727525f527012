"""Settings take their values as Python, TOML and flags spell them, and check them."""

from pathlib import Path
from typing import Literal

import numpy as np
import pytest

from rplpo_fast.settings import Settings, setting


class Sample(Settings):
    count: int = setting(1, "", at_least=1)
    share: float | None = setting(None, "", at_most=1)
    on: bool = setting(True, "")
    kind: Literal["a", "b"] = setting("a", "")
    steps: int | str = setting("auto", "")
    path: Path | None = setting(None, "")
    sizes: tuple[int, ...] = setting((), "")
    names: list[str] | None = setting(None, "")
    ranges: dict[str, tuple[float, ...]] | None = setting(None, "")


@pytest.mark.parametrize(
    ("name", "expected", "spellings"),
    [
        ("count", 3, [3, np.int64(3), "3"]),
        ("share", 1.0, [1, np.float32(1), "1e0"]),
        ("steps", 2, [2, "2"]),
        ("path", Path("a"), ["a", Path("a")]),
        ("sizes", (4, 3), [[4, 3], "4,3", "4, 3", "4x3", ["4", "3"]]),
        ("sizes", (4,), [4, "4"]),
        ("names", ["depth, m"], ["depth, m", ("depth, m",)]),
        ("ranges", {"h": (-1, 2), "u": (0, 1)}, ["h=-1,2,u=0,1", ["h=-1,2", "u=0,1"]]),
    ],
)
def test_every_spelling_gives_the_plain_value(name, expected, spellings):
    for spelling in spellings:
        value = getattr(Sample(**{name: spelling}), name)
        assert value == expected and type(value) is type(expected)


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("count", [0, 1.5, True, None, "many"]),
        ("share", [-0.1, 1.1, float("nan"), "inf"]),
        ("on", [1, "false", None]),
        ("kind", ["c", 1]),
        ("sizes", ["4,a", [4, -1], {"a": 1}]),
        ("ranges", ["h", 3, {"h": "a"}]),
    ],
)
def test_a_wrong_value_is_refused_by_name(name, wrong):
    for value in wrong:
        with pytest.raises(ValueError, match=f"^{name} must be"):
            Sample(**{name: value})
