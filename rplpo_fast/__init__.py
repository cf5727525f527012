"""Fused PDE losses and solvers for PyTorch, and the models built on them."""

import importlib
from typing import Any

from rplpo_fast import equations
from rplpo_fast.nn.loss import PDELoss, SteadyLoss
from rplpo_fast.nn.solver import Solver
from rplpo_fast.pde.boundary import Dirichlet
from rplpo_fast.pde.equation import Equation, TracingError, equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.schemes import Tableau
from rplpo_fast.pde.vocabulary import (
    abs,
    coordinates,
    cos,
    diffusion,
    dx,
    dxx,
    dy,
    dyy,
    dz,
    dzz,
    exp,
    laplacian,
    log,
    maximum,
    minimum,
    sin,
    sqrt,
    tanh,
    where,
)

# Imported on first use, so that a script that wants only the loss does not wait for them.
_LAZY = {
    "Dataset": "rplpo_fast.data.dataset",
    "Diverged": "rplpo_fast.training.loop",
    "Experiment": "rplpo_fast.methods.experiment",
    "Observed": "rplpo_fast.data.observed",
    "Sensors": "rplpo_fast.sensing.sensors",
    "check": "rplpo_fast.diagnosis",
    "evaluate": "rplpo_fast.evaluation.scores",
    "fit": "rplpo_fast.methods.catalogue",
    "generate": "rplpo_fast.data.generate",
    "load": "rplpo_fast.methods.catalogue",
    "read": "rplpo_fast.readers",
    "wall_loss": "rplpo_fast.nn.wall_loss",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_LAZY]
