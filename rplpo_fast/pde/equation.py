"""`@rf.equation`: a Python function as an equation, and tracing it to expressions."""

from __future__ import annotations

import copy
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypedDict, Unpack, overload

import cloudpickle

from rplpo_fast.pde.schemes import Tableau, find_scheme
from rplpo_fast.pde.vocabulary import axes, tracing
from rplpo_fast.stencil.graph import ZERO, Node, Operand, substitute, symbol, value


class TracingError(TypeError, ValueError):
    """An equation's or a boundary's function could not be traced. The message gives the line.

    Examples:
        >>> import rplpo_fast as rf
        >>> branching = rf.equation(lambda u: u if u > 0 else -u)
        >>> try:
        ...     rf.Solver(branching, rf.Grid(8, 1.0, "wall"), dt=0.1)
        ... except rf.TracingError as error:
        ...     print("rf.where" in str(error))
        True
    """


class Traits(TypedDict, total=False):
    """What an equation declares besides its terms. `equation` describes each."""

    vectors: Sequence[Sequence[str]]
    constraints: Sequence[str]
    incompressible: bool
    positive: Sequence[str]
    nonnegative: Sequence[str]
    scheme: str | Tableau | None
    any_axes: bool


def field_symbol(index: int) -> Node:
    return symbol(f"field{index}")


def coefficient_symbol(index: int) -> Node:
    return symbol(f"coefficient{index}")


def applied(
    trace: Sequence[Node], fields: Sequence[Operand], coefficients: Sequence[Operand]
) -> list[Node]:
    """Traced expressions, with these values in place of their fields and coefficients."""
    given = {field_symbol(i): value(x) for i, x in enumerate(fields)}
    given |= {coefficient_symbol(i): value(x) for i, x in enumerate(coefficients)}
    return substitute(trace, given)


class Equation:
    """The time derivatives of some fields. `rf.equation` makes one from a function's signature.

    Calling an equation returns a copy with coefficients bound. Adding two adds their tendencies by
    field name, so a forcing or a tracer can be written apart and added to a built-in equation.

    Args:
        function: takes the fields in order and the coefficients by keyword, and returns each
            field's tendency.
        fields: the fields' names, if the function's signature does not give them.
        coefficients: the coefficients' names, to go with `fields`.
        name: the function's, by default.
        traits: as for `rf.equation`.

    Attributes:
        fields: the names of the fields, in order.
        coefficient_names: the names of all coefficients.
        coefficients: the values of those that are bound, or have a default.

    Examples:
        >>> import rplpo_fast as rf
        >>> drag = rf.equation(lambda u, *, rate: -rate * u)
        >>> damped = rf.equations.burgers(nu=0.01) + drag(rate=0.5)
        >>> damped.coefficients
        {'rate': 0.5, 'nu': 0.01}
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        fields: Sequence[str] | None = None,
        coefficients: Sequence[str] = (),
        name: str | None = None,
        **traits: Unpack[Traits],
    ) -> None:
        self.function, self.__doc__ = function, function.__doc__
        self.name: str = name or getattr(function, "__name__", "equation")
        self.coefficients: dict[str, Any] = {}
        if fields is None:
            fields, coefficients, self.coefficients = _parameters(function, self.name)
        self.fields, self.coefficient_names = tuple(fields), tuple(coefficients)
        self.optional = {
            name for name, x in self.coefficients.items() if type(x) in (int, float) and not x
        }
        if unknown := set(traits) - set(Traits.__annotations__):
            raise TypeError(f"an equation takes {(*Traits.__annotations__,)}; got {unknown.pop()}=")
        self.vectors = tuple(self._known("vectors", vector) for vector in traits.get("vectors", ()))
        self.constraints = self._known("constraints", traits.get("constraints", ()))
        self.positive = self._known("positive", traits.get("positive", ()))
        self.nonnegative = self._known("nonnegative", traits.get("nonnegative", ()))
        self.incompressible = traits.get("incompressible", False)
        self.any_axes, self.scheme = traits.get("any_axes", False), traits.get("scheme")
        find_scheme(self.scheme or "rk4")
        self._declared = self.fields  # which `on` may narrow
        self._traces: dict[int, list[Node]] = {}  # by number of axes

    @property
    def traits(self) -> Traits:
        """The keywords that give another equation this one's vectors, constraints and scheme."""
        return {name: getattr(self, name) for name in Traits.__annotations__}  # type: ignore[return-value]

    def _known(self, option: str, names: Sequence[str]) -> tuple[str, ...]:
        if isinstance(names, str) or not set(names) <= set(self.fields):
            raise ValueError(
                f"{option} of {self.name} must list its fields {self.fields}, as in "
                f"vectors=[('u', 'v')] or constraints=['p']; got {names!r}"
            )
        return tuple(names)

    def __call__(self, /, *fields: Any, **coefficients: Any) -> Equation:
        """A copy with these coefficients bound: numbers, tensors or `rf.Series`."""
        if fields:
            raise TypeError(
                f"calling {self.name} binds its coefficients {self.coefficient_names}, by keyword; "
                f"to use its terms in another equation, add the two or call {self.name}.function"
            )
        self.check_names(coefficients)
        bound = copy.copy(self)
        bound.coefficients = self.coefficients | coefficients
        return bound

    def __add__(self, other: Equation) -> Equation:
        """The sum of two equations' tendencies. Fields and coefficients of one name are shared."""
        if not isinstance(other, Equation):
            return NotImplemented
        names = tuple(dict.fromkeys(self.fields + other.fields))

        def total(*fields: Node, **coefficients: Node) -> list[Node]:
            given, rates = dict(zip(names, fields, strict=True)), dict.fromkeys(names, ZERO)
            for part in self, other:
                own = {name: coefficients[name] for name in part.coefficient_names}
                terms = part.terms(*(given[name] for name in part.fields), **own)
                rates |= {name: rates[name] + k for name, k in zip(part.fields, terms, strict=True)}
            return list(rates.values())

        ours: dict[str, Any] = dict(self.traits)
        traits: dict[str, Any] = {
            key: tuple(dict.fromkeys(ours[key] + x))
            if isinstance(ours[key], tuple)
            else ours[key] or x
            for key, x in other.traits.items()
        }
        coefficients = tuple(dict.fromkeys(self.coefficient_names + other.coefficient_names))
        name = f"{self.name}+{other.name}"
        summed = Equation(total, fields=names, coefficients=coefficients, name=name, **traits)
        summed.optional = self.optional | other.optional
        return summed(**other.coefficients | self.coefficients)

    def __repr__(self) -> str:
        return f"<equation {self.name} of {', '.join(self.fields)}>"

    def __copy__(self) -> Equation:
        twin = object.__new__(Equation)
        twin.__dict__.update(self.__dict__)
        return twin

    # The decorator takes the function's name, so pickle cannot find the function by it.
    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"function": cloudpickle.dumps(self.function)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, function=cloudpickle.loads(state["function"]))

    def __deepcopy__(self, memo: dict[int, Any]) -> Equation:
        return self(**copy.deepcopy(self.coefficients, memo))

    def check_names(self, coefficients: Mapping[str, Any]) -> None:
        for name in coefficients:
            if name not in self.coefficient_names:
                raise ValueError(
                    f"{self.name} has no coefficient {name!r}; it has {self.coefficient_names}"
                )

    def fields_on(self, ndim: int) -> tuple[str, ...]:
        """The fields on grids of `ndim` axes, where a vector may have fewer components."""
        spare = [name for vector in self.vectors for name in vector[ndim:] if self.any_axes]
        return tuple(name for name in self.fields if name not in spare)

    def on(self, ndim: int) -> Equation:
        """The equation for grids of `ndim` axes, with its terms fixed as they are now.

        A Python variable that the function reads can then change without changing the equation.
        """
        fixed = copy.copy(self)
        fixed.fields = self.fields_on(ndim)
        spare = set(self.fields) - set(fixed.fields)
        fixed.vectors = tuple(tuple(n for n in vector if n not in spare) for vector in self.vectors)
        fixed._traces = (
            {ndim: fixed.trace(fixed.fields, ndim)}
            if spare or ndim not in self._traces
            else self._traces
        )
        return fixed

    def terms(self, *fields: Operand, **coefficients: Operand) -> list[Node]:
        """Inside another equation, this one's tendencies for those fields and all coefficients."""
        if (known := self._traces.get(len(axes()))) is not None:
            return applied(known, fields, [coefficients[n] for n in self.coefficient_names])
        by_name = dict(zip(self.fields, fields, strict=True))
        result = self.function(
            *(by_name.get(name, ZERO) for name in self._declared), **coefficients
        )
        results = list(result) if isinstance(result, tuple | list) else [result]
        if result is None or len(results) != len(self._declared):
            count = 0 if result is None else len(results)
            raise TypeError(f"it must return one value for each of {self._declared}, not {count}")
        return [value(results[self._declared.index(name)]) for name in self.fields]

    def trace(self, fields: Sequence[str], ndim: int) -> list[Node]:
        """One expression for each of `fields`, an ordering of the equation's own."""
        arguments = [field_symbol(fields.index(name)) for name in self.fields]
        keywords = {name: coefficient_symbol(i) for i, name in enumerate(self.coefficient_names)}
        with traced(self.function, self.name, ndim):
            results = self.terms(*arguments, **keywords)
        return [results[self.fields.index(name)] for name in fields]


def _parameters(
    function: Callable[..., Any], name: str
) -> tuple[list[str], list[str], dict[str, Any]]:
    """The fields, the coefficients, and the coefficients' defaults."""
    parameters = inspect.signature(function).parameters.values()
    fields = [p for p in parameters if p.kind is not p.KEYWORD_ONLY]
    if not fields or any(
        p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) or p.default is not p.empty for p in fields
    ):
        raise TypeError(
            f"{name} must name its fields, without defaults, and then its coefficients "
            f"after a `*`, as in `def heat(u, *, kappa=1.0)`; got {inspect.signature(function)}"
        )
    keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
    defaults = {p.name: p.default for p in keywords if p.default is not p.empty}
    return [p.name for p in fields], [p.name for p in keywords], defaults


@contextmanager
def traced(function: Callable[..., Any], name: str, ndim: int) -> Iterator[None]:
    """Trace for a grid of `ndim` axes, with any error pointing at the user's own line."""
    try:
        with tracing(ndim):
            yield
    except (TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        hint = "; on traced values use rf's functions, such as rf.sin" * ("Node" in str(error))
        raise TracingError(f"{name}{_locate(function, error)}: {error}{hint}") from error


def _locate(function: Callable[..., Any], error: Exception) -> str:
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    if code is None:
        return ""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename == code.co_filename]
    line, text = (own[-1].lineno, own[-1].line) if own else (code.co_firstlineno, "")
    return f" ({code.co_filename}, line {line}{f', in `{text}`' if text else ''})"


@overload
def equation(function: Callable[..., Any], /, **traits: Unpack[Traits]) -> Equation: ...
@overload
def equation(**traits: Unpack[Traits]) -> Callable[[Callable[..., Any]], Equation]: ...
def equation(function: Callable[..., Any] | None = None, /, **traits: Any) -> Any:
    """Turn a function into an equation, as a decorator with or without keywords.

    The function's positional parameters are the fields, its keyword-only ones the coefficients, and
    it returns each field's time derivative. It is traced when a loss or a solver is made from it.

    Keyword Args:
        vectors: fields that are the (x, y, z) components of a vector, which a wall reflects.
        constraints: fields with no time derivative, such as a pressure. What the function returns
            for them must vanish.
        incompressible: the first vector, or else all the fields, are a velocity whose tendency is
            projected to zero divergence.
        positive: fields, such as a depth, at whose 0 the equation stops holding. The default
            solver raises `rf.BlowUp` there.
        nonnegative: fields that the equation keeps at 0 or more. The solver removes the rounding
            that would take them below.
        scheme: the default of a loss or a solver for this equation.
        any_axes: vectors have as many components as the grid has axes. The function gets 0 for the
            others, and what it returns for them is dropped.

    Returns:
        An `rf.Equation`. Call it to bind coefficients.

    Raises:
        TypeError: the signature does not name the fields first and the coefficients after a `*`.

    Examples:
        >>> import rplpo_fast as rf
        >>> @rf.equation
        ... def fisher(u, *, nu, rate=1.0):
        ...     return nu * rf.laplacian(u) + rate * u * (1 - u)
        >>> fisher(nu=0.01).coefficients
        {'rate': 1.0, 'nu': 0.01}
    """
    return Equation(function, **traits) if function else partial(Equation, **traits)
