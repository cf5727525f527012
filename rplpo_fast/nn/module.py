"""What the losses and the solver share: their options, coefficients and tensor layout."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from rplpo_fast import backends, runtime
from rplpo_fast.backends.launch import UnavailableError
from rplpo_fast.nn import arguments
from rplpo_fast.nn.coefficients import (
    Coefficient,
    as_coefficient,
    as_start_time,
    place_series,
    place_side,
    place_tensor,
)
from rplpo_fast.nn.options import LossOptions, complete
from rplpo_fast.pde.boundary import map_values
from rplpo_fast.pde.equation import Equation
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.held import Holder
from rplpo_fast.pde.schemes import OneStep, find_scheme
from rplpo_fast.pde.series import Series
from rplpo_fast.plans.discretise import Discretisation
from rplpo_fast.plans.rules import TracedValue
from rplpo_fast.plans.tasks import Kind, Step, Task
from rplpo_fast.runtime.request import Numbers, Request
from rplpo_fast.stencil.graph import Node, walk
from rplpo_fast.torch_internals import can_look_at

R = TypeVar("R")
Values = dict[str, Coefficient]  # the equation's coefficients, in its order
ABSENT, NUMBER = Kind.ABSENT, Kind.NUMBER  # an enum's members are slow to look up
PREFIX = "coefficient_"  # keeps a coefficient's name from hiding one of Module's
FIXED = {"grid", "boundary", "t0", "dt", "equation", "options", *LossOptions.__annotations__}


class EquationModule(Holder):
    """Kernels are built from the options, so they can be read as attributes but not assigned."""

    _record: ClassVar[Any]  # of the options that a subclass takes
    _main: Discretisation  # each subclass makes its own

    def __init__(self, equation: Equation, grid: Grid, dt: float, given: Mapping[str, Any]) -> None:
        super().__init__()
        _check_problem(equation, grid, dt)
        self._options = options = complete(given, self._record, type(self).__name__)
        equation = equation.on(grid.ndim)
        self._fields = tuple(options["fields"] or equation.fields)
        if sorted(self._fields) != sorted(equation.fields):
            raise ValueError(
                f"fields must be an ordering of {equation.fields}; got {options['fields']!r}"
            )
        self._traced = equation.trace(self._fields, grid.ndim)
        self._dt, self._sizes = float(dt), [len(self._fields), *grid.shape]
        self._backend, self._channels_last = options["backend"], options["channels_last"]
        self._interior_sides = tuple(
            (low == "interior", high == "interior") for low, high in grid.boundary
        )
        self._interior = any(map(any, self._interior_sides))
        self._choose_scheme(equation)
        self._per_field = self._units(equation)
        self._bind(equation)
        self._bind_boundary(grid)

    def _choose_scheme(self, equation: Equation) -> None:
        options, self._scheme, self._substeps = self._options, None, 1
        if "scheme" not in options:
            return
        upwind = any(node.op == "at_speed" for node in walk(self._traced))
        options["scheme"] = options["scheme"] or equation.scheme or ("ssprk3" if upwind else "rk4")
        self._scheme, substeps = find_scheme(options["scheme"]), options["substeps"]
        if isinstance(self._scheme, OneStep):
            self._substeps = 0 if substeps == "auto" else int(substeps)
        elif substeps not in ("auto", 1):
            raise ValueError(
                f"scheme={options['scheme']!r} has no substeps; got substeps={substeps}"
            )

    def _units(self, equation: Equation) -> dict[str, list[float]]:
        options, fields = self._options, self._fields
        scales = arguments.per_field(options.get("scale"), "scale", fields, 1)
        self._rates = [
            1 / self._dt if options.get("rate") and f not in equation.constraints else 1.0
            for f in fields
        ]
        named = {"gain": [rate / scale for rate, scale in zip(self._rates, scales, strict=True)]}
        if options["mean"] is not None or options["std"] is not None:
            named |= arguments.standardisation(options, fields)
        return named

    def _bind(self, equation: Equation) -> None:
        self._equation = equation()
        self._equation.coefficients = {}
        self._numbers: dict[str, float] = {}  # the bound numbers, in the equation's order
        for name, value in equation.coefficients.items():
            setattr(self, PREFIX + name, value)

    def _bind_boundary(self, grid: Grid) -> None:
        """Functions are traced now. Tensors and series are held, and their places noted."""
        held: dict[int, str] = {}

        def bind(value: Any) -> Any:
            if not isinstance(value, Tensor | Series):
                return TracedValue.of(value, grid.ndim) if callable(value) else value
            if id(value) not in held:
                held[id(value)] = f"boundary_{len(held)}"
                self.hold(held[id(value)], value)
            return _Held(held[id(value)])

        self._grid = replace(grid, boundary=map_values(grid.boundary, bind))
        self._holds_boundary = bool(held)

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        if name in own.get("_options", ()):
            return own["_options"][name]
        if name.startswith(PREFIX) and name.removeprefix(PREFIX) in own.get("_numbers", ()):
            return own["_numbers"][name.removeprefix(PREFIX)]
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        names = self._equation.coefficient_names if "_equation" in self.__dict__ else ()
        if name in FIXED:
            raise AttributeError(
                f"{name} is fixed when a {type(self).__name__} is made; make a new one"
            )
        if name in names and not hasattr(type(self), name) and name not in self.__dict__:
            raise AttributeError(f"to change the coefficient {name}, assign to {PREFIX + name}")
        if not name.startswith(PREFIX):
            return super().__setattr__(name, value)
        own = name.removeprefix(PREFIX)
        self._equation.check_names({own: value})
        value = as_coefficient(value, own)
        self._numbers.pop(own, None)
        if isinstance(value, float):
            if hasattr(self, name):
                delattr(self, name)
            numbers = self._numbers | {own: value}
            self._numbers = {own: numbers[own] for own in names if own in numbers}
        else:
            self.hold(name, value)

    @property
    def grid(self) -> Grid:
        """The grid, with the boundary values that the module holds now."""
        if not self._holds_boundary:
            return self._grid
        boundary = map_values(
            self._grid.boundary, lambda v: getattr(self, v.name) if isinstance(v, _Held) else v
        )
        return replace(self._grid, boundary=boundary)

    @property
    def dt(self) -> float:
        """The time between frames."""
        return self._dt

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields' names, in the order that tensors hold them."""
        return self._fields

    @property
    def driven(self) -> bool:
        """Whether results depend on `t0`: by a series, `rf.time()` or a boundary's function."""
        return self._main.problem.timed or any(isinstance(x, Series) for x in self.children())

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that make another module like this one."""
        return dict(self._options)

    @property
    def equation(self) -> Equation:
        """The equation as it was traced, bound to the coefficients that the module holds now."""
        names = (name for name in self._equation.coefficient_names if hasattr(self, PREFIX + name))
        return self._equation(**{name: getattr(self, PREFIX + name) for name in names})

    def boundary_values(self) -> dict[str, Tensor | Series]:
        """The boundary's tensors and series, by the names that the module holds them under."""
        return {name: getattr(self, name) for name in self._main.boundary_values}

    def stable_substeps(self, state: Tensor, /, **coefficients: Any) -> int:
        """The number of substeps that "auto" takes, found by taking the step.

        If the flow blows up within the frame, it is the number that the state itself asks for.

        Args:
            state: one state, or (batch, time, ...) frames for the most that any of them needs.
            coefficients: by name, and `t0`, as in any call.

        Raises:
            BlowUp: the state asks for more than 10,000.
        """
        timed = isinstance(state, Tensor) and state.dim() == self._grid.ndim + 3
        state = self._state(state, "state", timed)
        return self._count(state, *self._values(coefficients), or_first=True)

    def _count(self, state: Tensor, values: Values, t0: Any, or_first: bool = False) -> int:
        if not isinstance(self._scheme, OneStep):
            return 1
        run = partial(runtime.chosen_substeps, or_first=or_first)
        return self._run(Step(), [state], values, t0, substeps=0, run=run)

    def get_extra_state(self) -> Tensor:
        """Coefficients that are numbers, which `.float()` must not round. NaN marks the others."""
        values = [self._numbers.get(name, math.nan) for name in self._equation.coefficient_names]
        return torch.tensor(values, dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        values = zip(self._equation.coefficient_names, state.tolist(), strict=True)
        self._numbers = {name: value for name, value in values if not math.isnan(value)}

    def extra_repr(self) -> str:
        shown = (
            f"{name}={self._options[name]!r}"
            for name in ("scheme", "order", "substeps")
            if name in self._options
        )
        step = [f"dt={self._dt}"] if self._scheme else []
        return ", ".join([self._equation.name, f"shape={self._grid.shape}", *step, *shown])

    def _discretise(
        self, traced: Sequence[Node], silent: Sequence[int] = (), extra: Sequence[Node] = ()
    ) -> Discretisation:
        """`silent` fields add nothing to a loss."""
        constants = {"dt": self._dt}
        for name, values in self._per_field.items():
            constants |= {f"{name}{f}": value for f, value in enumerate(values)}
        constants |= {f"gain{f}": 0.0 for f in silent}
        options = self._options["order"], self._scheme, self._options["dealias"]
        return Discretisation(
            self._equation,
            self.grid,
            self._fields,
            traced,
            *options,
            constants,
            extra,
            self._name_of,
        )

    def _name_of(self, value: Tensor | Series) -> str:
        held = self._parameters | self._buffers | self._modules
        return next(
            name for name, own in held.items() if own is value and name.startswith("boundary_")
        )

    def _state(self, tensor: Tensor, name: str, timed: bool = False) -> Tensor:
        """A caller's state, checked, as (batch, [time,] field, *grid)."""
        usual = type(tensor) is Tensor and tensor.dtype is torch.float32
        state, lead = tensor if usual else arguments.computable(tensor, name), 1 + timed
        if self._channels_last and state.dim() > lead:
            state = state.movedim(-1, lead)
        if (shape := [*state.shape])[lead:] != self._sizes:
            axes = ("batch", "time")[:lead]
            raise arguments.shape_error(
                name, tensor.shape, axes, self._fields, self._grid.shape, self._channels_last
            )
        if 0 in shape:
            raise ValueError(f"{name} is empty: its shape is {tuple(tensor.shape)}")
        return state

    def _in_callers_layout(self, state: Tensor) -> Tensor:
        return state.movedim(-self._grid.ndim - 1, -1) if self._channels_last else state

    def _values(self, given: dict[str, Any]) -> tuple[Values, Any]:
        """Every coefficient's value, and the start time, for a call that gives some by name."""
        names, t0 = self._equation.coefficient_names, 0.0
        if given:
            t0 = t0 if "t0" in names else given.pop("t0", t0)
            self._equation.check_names(given)
        numbers = self._numbers
        if not given and len(numbers) == len(names):
            return numbers, t0  # type: ignore[return-value]
        values: Values = {}
        for name in names:
            if name in given:
                values[name] = as_coefficient(given[name], name)
            elif name in numbers:
                values[name] = numbers[name]
            elif (buffer := self._buffers.get(PREFIX + name)) is not None:  # getattr is slow
                values[name] = buffer
            elif (held := getattr(self, PREFIX + name, None)) is not None:
                values[name] = held
            else:
                raise ValueError(
                    f"coefficient {name} is missing: bind it, as in {self._equation.name}"
                    f"({name}=...), or pass {name}=... with each call"
                )
        return values, t0

    def _run(
        self,
        task: Task,
        states: Sequence[Tensor],
        values: Values,
        t0: Any,
        *,
        on: Discretisation | None = None,
        extra: Sequence[Tensor] = (),
        share: float = 1.0,
        substeps: int | None = None,
        steps: int = 1,
        strict: bool = False,
        run: Callable[[Request, Sequence[Tensor], Numbers], R] = runtime.evaluate,  # type: ignore[assignment]
    ) -> R:
        """`states` are the task's, and then its weight."""
        on, state = on or self._main, states[0]
        problem = on.problem.strict if strict else on.problem
        tensors, kinds, numbers = [*states], [], [*on.constants]
        if type(t0) is not float or t0:
            t0 = as_start_time(t0, state, problem.ndim, self._dt)
        given: Any = values.items()
        if on.boundary_values:  # several sides may share one
            given = [*given, *((name, getattr(self, name)) for name in on.boundary_values)]
        for name, value in given:
            if type(value) is float:
                kinds.append(NUMBER if value or name not in self._equation.optional else ABSENT)
                numbers.append(value)
                continue
            knots, axis = 0, problem.side_axes[len(kinds)]
            if isinstance(value, Series):
                label = name if axis is None else "the boundary"
                span = self._span(task, state, t0, steps)
                kind, value, times = place_series(value, label, state, problem, axis, span)
                tensors += value, times
                knots = value.shape[1]
            elif axis is None:
                kind, value = place_tensor(value, name, state, problem.shape, self._channels_last)
                tensors.append(value)
            else:
                kind, value = place_side(value, state, problem, axis)
                tensors.append(value)
            kinds.append(kind)
            numbers.append(float(knots))
        if extra:
            tensors += extra
            kinds += [Kind.FIELD] * len(extra)
            numbers += [0.0] * len(extra)
        if type(t0) is float or not isinstance(t0, Tensor):
            kinds.append(NUMBER)
            numbers += t0, share
        else:
            kinds.append(Kind.SCALAR)
            numbers += 0.0, share
            tensors.append(t0)
        substeps = (self._substeps if substeps is None else substeps) if task.steps else 1
        device = "cpu" if state.is_cpu else state.device.type
        request = Request(
            problem, task, tuple(kinds), backends.choose(self._backend, device), substeps, steps
        )
        try:
            return run(request, tensors, numbers)
        except UnavailableError as error:
            if self._backend != "auto":
                raise
            backends.give_up(device, str(error))
            return run(request._replace(backend="torch"), tensors, numbers)

    def _span(
        self, task: Task, state: Tensor, t0: float | Tensor, steps: int
    ) -> tuple[float, float] | None:
        """The first and last times that a call reads, if they can be looked at."""
        if torch.compiler.is_compiling() or (isinstance(t0, Tensor) and not can_look_at(t0)):
            return None
        if isinstance(t0, Tensor) and t0.is_cuda and torch.cuda.get_sync_debug_mode():
            return None  # training rehearses a capture in this mode, to find what would wait
        first, last = (t0, t0) if isinstance(t0, float) else map(float, t0.aminmax())
        return first, last + self._dt * task.duration(self._main.problem, state.shape, steps)


class _Held:
    """Stands in a grid for a boundary value that a module holds under a name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self) -> None:
        """Being callable, it passes for a boundary value."""


def _check_problem(equation: Any, grid: Any, dt: Any) -> None:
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
