"""Fused PDE losses and solvers for PyTorch, and the models built on them."""

import ast
import importlib
from pathlib import Path

__version__ = "0.3.0"

# The public names are listed once, as the imports of __init__.pyi, which type checkers read.
# Each is imported on first use, so `rplpo-fast --help` does not wait for torch.
_stub = ast.parse(Path(__file__).with_suffix(".pyi").read_text("utf-8"))
_HOMES = {
    alias.name: statement.module
    for statement in _stub.body
    if isinstance(statement, ast.ImportFrom)
    for alias in statement.names
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _HOMES[name] == __name__:
        return importlib.import_module(f"{__name__}.{name}")
    globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
