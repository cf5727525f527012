"""The built-in equations. Call one to bind its coefficients, and add to it with `+`."""

from rplpo_fast.equations.flows import (
    advection_diffusion,
    artificial_compressibility,
    burgers,
    darcy,
    kdv,
    navier_stokes,
    vorticity,
    wave,
)
from rplpo_fast.equations.patterns import (
    allen_cahn,
    cahn_hilliard,
    flame_front,
    gray_scott,
    kuramoto_sivashinsky,
    swift_hohenberg,
)
from rplpo_fast.equations.shallow import (
    linear_shallow_water,
    nonlinear_shallow_water,
    rplpo_shallow_water,
    shallow_water,
)
from rplpo_fast.equations.shocks import euler, flood, shock_burgers
from rplpo_fast.pde.equation import Equation

__all__ = [
    "advection_diffusion",
    "allen_cahn",
    "artificial_compressibility",
    "burgers",
    "cahn_hilliard",
    "darcy",
    "euler",
    "flame_front",
    "flood",
    "gray_scott",
    "kdv",
    "kuramoto_sivashinsky",
    "linear_shallow_water",
    "navier_stokes",
    "nonlinear_shallow_water",
    "rplpo_shallow_water",
    "shallow_water",
    "shock_burgers",
    "swift_hohenberg",
    "vorticity",
    "wave",
]

BUILT_IN: dict[str, Equation] = {name: globals()[name] for name in __all__}
