"""The options of the losses and the solver: their names, defaults and checks."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from rplpo_fast import backends
from rplpo_fast.nn.arguments import PerField
from rplpo_fast.pde.schemes import Tableau
from rplpo_fast.pde.space import SPECTRAL
from rplpo_fast.runtime.step_rule import MAX_SUBSTEPS


class _Shared(TypedDict, total=False):
    order: int | str
    dealias: float | None
    backend: str
    fields: Sequence[str] | None
    channels_last: bool
    mean: PerField | None
    std: PerField | None


class SolverOptions(_Shared, total=False):
    scheme: str | Tableau | None
    substeps: int | str


class SteadyOptions(_Shared, total=False):
    scale: PerField | None
    reduction: str


class LossOptions(SolverOptions, SteadyOptions, total=False):
    rate: bool


# Each option's values, the default first. Any other option's default is None.
CHOICES: dict[str, tuple] = {
    "order": (4, 2, 6, SPECTRAL),
    "backend": backends.NAMES,
    "reduction": ("mean", "sum", "none"),
    "channels_last": (False, True),
    "rate": (False, True),
}
DEFAULTS = {name: values[0] for name, values in CHOICES.items()} | {"substeps": "auto"}


def complete(given: Mapping[str, Any], record: Any, owner: str) -> dict[str, Any]:
    """All the options of a record, checked."""
    names = record.__annotations__
    for name, value in given.items():
        if name not in names:
            raise TypeError(f"{owner} has no option {name!r}; its options are {', '.join(names)}")
        if name in CHOICES and (isinstance(value, float) or value not in CHOICES[name]):
            raise ValueError(f"{name} must be one of {CHOICES[name]}; got {value!r}")
    substeps, dealias = given.get("substeps", "auto"), given.get("dealias")
    if substeps != "auto" and not (
        isinstance(substeps, numbers.Integral) and 1 <= int(substeps) <= MAX_SUBSTEPS
    ):
        raise ValueError(
            f'substeps must be "auto" or an integer from 1 to {MAX_SUBSTEPS:,}; got {substeps!r}'
        )
    if dealias is not None and (
        isinstance(dealias, bool)
        or not (isinstance(dealias, numbers.Real) and 0 < float(dealias) <= 1)
    ):
        raise ValueError(
            f"dealias is the share of the modes to keep, such as 2 / 3; got {dealias!r}"
        )
    return {name: given.get(name, DEFAULTS.get(name)) for name in names}
