"""What the losses and the solver share: their options, coefficients and tensor layout."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rplpo_fast import backends
from rplpo_fast.backends.launch import UnavailableError
from rplpo_fast.nn import arguments
from rplpo_fast.nn.arguments import PerField
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.schemes import Tableau, find_tableau
from rplpo_fast.plans.discretise import Discretisation
from rplpo_fast.plans.problem import Call
from rplpo_fast.runtime import autograd
from rplpo_fast.runtime.shortcut import Shortcuts
from rplpo_fast.runtime.substeps import MAX_SUBSTEPS
from rplpo_fast.stencil.graph import Node

R = TypeVar("R")
Coefficients = dict[str, Any]  # floats and tensors, in the equation's order
PREFIX = "coefficient_"  # keeps a coefficient's name from hiding one of Module's


class EquationModule(nn.Module):
    _main: Discretisation  # each subclass makes its own
    _numbers: dict[str, float]  # the bound coefficients that are not tensors

    def __init__(
        self,
        equation: Equation,
        grid: Grid,
        dt: float,
        *,
        scheme: str | Tableau,
        order: int,
        substeps: int | str,
        backend: str,
        fields: Sequence[str] | None,
        channels_last: bool,
        mean: PerField | None,
        std: PerField | None,
        scale: PerField | None = None,
    ) -> None:
        super().__init__()
        _check_options(equation, grid, dt, order, substeps, backend, fields)
        self._options: dict[str, Any] = dict(
            scheme=scheme,
            order=order,
            substeps=substeps,
            backend=backend,
            fields=fields,
            channels_last=channels_last,
            mean=mean,
            std=std,
        )
        self._grid, self._dt, self._tableau = grid, float(dt), find_tableau(scheme)
        self._fields = tuple(fields or equation.fields)
        self._substeps = (0 if substeps == "auto" else int(substeps)) if self._tableau else 1
        if not self._tableau and substeps not in ("auto", 1):
            raise ValueError(f"Crank–Nicolson has no substeps; got substeps={substeps}")
        self._backend, self._channels_last = backend, channels_last
        self._interior = any("interior" in pair for pair in grid.boundary)
        self._sizes = (len(self._fields), *grid.shape)
        divisors = arguments.per_field(scale, "scale", self._fields, 1)
        named = {"importance": [1 / divisor**2 for divisor in divisors]}
        if mean is not None or std is not None:
            named["mean"] = arguments.per_field(mean, "mean", self._fields, 0, positive=False)
            named["std"] = arguments.per_field(std, "std", self._fields, 1)
        self._per_field = named
        self._shortcuts = Shortcuts()
        self._bind(equation)
        self._traced = equation.trace(self._fields, grid.ndim, order)

    # Kernels are built from these, so they cannot be assigned: make a new module instead.
    grid = property(lambda self: self._grid)
    dt = property(lambda self: self._dt)
    fields = property(lambda self: self._fields)
    options = property(lambda self: dict(self._options))
    scheme = property(lambda self: self._options["scheme"])
    order = property(lambda self: self._options["order"])
    substeps = property(lambda self: self._options["substeps"])
    backend = property(lambda self: self._backend)

    @property
    def equation(self) -> Equation:
        """The equation, bound to the coefficients that the module holds now."""
        held = {name: getattr(self, PREFIX + name) for name in self._tensor_names}
        return self._equation(**self._numbers, **held)

    def stable_substeps(self, state: Tensor, /, **coefficients: Any) -> int:
        """The number of substeps that "auto" takes from a state, or from any of some frames."""
        timed = isinstance(state, Tensor) and state.dim() == self._grid.ndim + 3
        state = self._state(state, "state", timed)
        if not self._tableau:
            return 1
        values = self._coefficients(coefficients)
        return self._run(autograd.stable_substeps, self._main, "instant", "field", [state], values)

    def get_extra_state(self) -> Tensor:
        """Coefficients that are numbers, which `.float()` must not round. NaN marks the others."""
        values = [self._numbers.get(name, math.nan) for name in self._equation.coefficient_names]
        return torch.tensor(values, dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        values = zip(self._equation.coefficient_names, state.tolist(), strict=True)
        self._numbers = {name: value for name, value in values if not math.isnan(value)}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_shortcuts": None}  # they hold native code

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_shortcuts": Shortcuts()})

    def extra_repr(self) -> str:
        options = f"scheme={self.scheme!r}, order={self.order}, substeps={self.substeps!r}"
        return f"{self._equation.name}, shape={self._grid.shape}, dt={self._dt}, {options}"

    def _bind(self, equation: Equation) -> None:
        self._equation = equation()
        self._equation.coefficients = {}
        self._numbers = {}
        self._tensor_names: list[str] = []
        for name, given in equation.coefficients.items():
            value = arguments.as_coefficient(given, name)
            if isinstance(value, float):
                self._numbers[name] = value
                continue
            self._tensor_names.append(name)
            if isinstance(value, nn.Parameter):
                self.register_parameter(PREFIX + name, value)
            else:
                self.register_buffer(PREFIX + name, value)

    def _discretise(
        self, tendencies: Sequence[Node], silent: Sequence[int] = (), extra: Sequence[Node] = ()
    ) -> Discretisation:
        """`silent` fields add nothing to a loss."""
        constants = {"dt": self._dt}
        for name, values in self._per_field.items():
            constants |= {f"{name}{f}": value for f, value in enumerate(values)}
        constants |= {f"importance{f}": 0.0 for f in silent}
        parts = self._fields, tendencies, self.order, self._tableau, constants, extra
        return Discretisation(self._equation, self._grid, *parts)

    def _state(self, tensor: Tensor, name: str, timed: bool = False) -> Tensor:
        """A caller's state, checked, as (batch, [time,] field, *grid)."""
        state, lead = arguments.computable(tensor, name), 1 + timed
        if self._channels_last and state.dim() > lead:
            state = state.movedim(-1, lead)
        if state.shape[lead:] != self._sizes:
            axes = ("batch", "time")[:lead]
            raise arguments.shape_error(
                name, tensor.shape, axes, self._fields, self._grid.shape, self._channels_last
            )
        if not state.numel():
            raise ValueError(f"{name} is empty: its shape is {tuple(tensor.shape)}")
        return state

    def _in_callers_layout(self, state: Tensor) -> Tensor:
        return state.movedim(-self._grid.ndim - 1, -1) if self._channels_last else state

    def _coefficients(self, given: Mapping[str, Any]) -> Coefficients:
        """Every coefficient's value for a call that gives some by name."""
        if given:
            self._equation.check_names(given)
        values: Coefficients = {}
        numbers = self._numbers
        for name in self._equation.coefficient_names:
            if name in given:
                values[name] = arguments.as_coefficient(given[name], name)
            elif name in numbers:
                values[name] = numbers[name]
            elif (buffer := self._buffers.get(PREFIX + name)) is not None:  # getattr is slow
                values[name] = buffer
            elif name in self._tensor_names:
                values[name] = getattr(self, PREFIX + name)
            else:
                raise ValueError(
                    f"coefficient {name} is missing: bind it, as in {self._equation.name}"
                    f"({name}=...), or pass {name}=... with each call"
                )
        return values

    def _run(
        self,
        operator: Callable[[Call, Sequence[Tensor]], R],
        on: Discretisation,
        form: str,
        head: str,
        states: Sequence[Tensor],
        coefficients: Coefficients,
        *,
        weight: Tensor | None = None,
        extra: Sequence[Tensor] = (),
        share: float = 1.0,
        substeps: int = 0,
        steps: int = 1,
        strict: bool = False,
    ) -> R:
        state, shape = states[0], on.problem.shape
        tensors = [*states] if weight is None else [*states, weight]
        kinds, numbers = "", [*on.constants]
        for name, value in coefficients.items():
            kind = "n"
            if type(value) is not float:
                kind, tensor = arguments.place_coefficient(value, name, state, shape)
                tensors.append(tensor)
                value = 0.0
            kinds += kind
            numbers.append(value)
        if on.axes or extra:
            implied = [*(self._coordinate(axis, state) for axis in on.axes), *extra]
            tensors += implied
            kinds += "f" * len(implied)
            numbers += [0.0] * len(implied)
        numbers.append(share)
        substeps = 1 if form == "instant" else substeps or self._substeps
        device = "cpu" if state.is_cpu else state.device.type
        backend, weighted = backends.choose(self._backend, device), weight is not None
        problem = on.problem.strict if strict else on.problem
        call = Call(problem, backend, form, head, kinds, weighted, numbers, substeps, steps)
        try:
            return operator(call, tensors)
        except UnavailableError as error:
            if self._backend != "auto":
                raise
            backends.give_up(device, str(error))
            return operator(call._replace(backend="torch"), tensors)

    def _coordinate(self, axis: int, like: Tensor) -> Tensor:
        points = self._grid.points(axis, like.device).to(like.dtype)
        return points.view([-1 if a == axis else 1 for a in range(self._grid.ndim)])


def _check_options(
    equation: Any, grid: Any, dt: Any, order: Any, substeps: Any, backend: Any, fields: Any
) -> None:
    if not isinstance(equation, Equation):
        raise TypeError(
            f"equation must be one of rf.equations, or a function decorated with @rf.equation; "
            f"got {equation!r}"
        )
    if not isinstance(grid, Grid):
        raise TypeError(f"grid must be an rf.Grid(shape, extent, boundary); got {grid!r}")
    number = isinstance(dt, numbers.Real) or (isinstance(dt, Tensor) and dt.numel() == 1)
    if not (number and 0 < dt < math.inf) or getattr(dt, "requires_grad", False):
        raise ValueError(f"dt, the time between frames, must be a fixed number above 0; got {dt!r}")
    if not isinstance(order, int) or order not in (2, 4, 6):
        raise ValueError(f"order must be 2, 4 or 6; got {order!r}")
    if substeps != "auto" and not (
        isinstance(substeps, numbers.Integral) and 1 <= int(substeps) <= MAX_SUBSTEPS
    ):
        raise ValueError(
            f'substeps must be "auto" or an integer from 1 to {MAX_SUBSTEPS:,}; got {substeps!r}'
        )
    if backend not in backends.NAMES:
        raise ValueError(f"backend must be one of {backends.NAMES}; got {backend!r}")
    if fields is not None and sorted(fields) != sorted(equation.fields):
        raise ValueError(f"fields must be an ordering of {equation.fields}; got {fields!r}")
