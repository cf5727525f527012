"""`@rf.equation`: a Python function as an equation, and tracing it to expressions."""

from __future__ import annotations

import copy
import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, overload

import cloudpickle

from rplpo_fast.pde.vocabulary import tracing
from rplpo_fast.stencil.graph import Node, symbol, value


class TracingError(TypeError, ValueError):
    """An equation's function could not be traced. The message gives the line."""


def field_symbol(index: int) -> Node:
    return symbol(f"field{index}")


def coefficient_symbol(index: int) -> Node:
    return symbol(f"coefficient{index}")


class Equation:
    """The time derivatives of some fields. Calling it returns a copy with coefficients bound."""

    def __init__(
        self,
        function: Callable[..., Any],
        vectors: Sequence[Sequence[str]] = (),
        constraints: Sequence[str] = (),
        incompressible: bool = False,
    ) -> None:
        self.function = function
        self.name: str = getattr(function, "__name__", "equation")
        self.__doc__ = function.__doc__
        parameters = inspect.signature(function).parameters.values()
        fields = [p for p in parameters if p.kind is not p.KEYWORD_ONLY]
        if not fields or any(
            p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) or p.default is not p.empty for p in fields
        ):
            raise TypeError(
                f"{self.name} must name its fields, without defaults, and then its coefficients "
                f"after a `*`, as in `def heat(u, *, kappa=1.0)`; got {inspect.signature(function)}"
            )
        keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        self.fields = tuple(p.name for p in fields)
        self.coefficient_names = tuple(p.name for p in keywords)
        self.coefficients = {p.name: p.default for p in keywords if p.default is not p.empty}
        self.vectors = tuple(self._known_fields("vectors", vector) for vector in vectors)
        self.constraints = self._known_fields("constraints", constraints)
        self.incompressible = incompressible

    def _known_fields(self, option: str, names: Sequence[str]) -> tuple[str, ...]:
        if isinstance(names, str) or not set(names) <= set(self.fields):
            raise ValueError(
                f"{option} of {self.name} must list its fields {self.fields}, as in "
                f"vectors=[('u', 'v')] or constraints=['p']; got {names!r}"
            )
        return tuple(names)

    def __call__(self, /, *fields: Any, **coefficients: Any) -> Equation:
        if fields:
            raise TypeError(
                f"calling {self.name} binds its coefficients {self.coefficient_names}, by keyword; "
                f"to use its terms in another equation, call {self.name}.function"
            )
        self.check_names(coefficients)
        bound = copy.copy(self)
        bound.coefficients = self.coefficients | coefficients
        return bound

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

    def trace(self, fields: Sequence[str], ndim: int, order: int) -> list[Node]:
        """One expression for each of `fields`, an ordering of the equation's own."""
        arguments = [field_symbol(fields.index(name)) for name in self.fields]
        keywords = {name: coefficient_symbol(i) for i, name in enumerate(self.coefficient_names)}
        try:
            with tracing(ndim, order):
                result = self.function(*arguments, **keywords)
            results = list(result) if isinstance(result, tuple | list) else [result]
            if result is None or len(results) != len(fields):
                count = 0 if result is None else len(results)
                raise TypeError(f"it must return one value for each of {self.fields}, not {count}")
            return [value(results[self.fields.index(name)]) for name in fields]
        except (TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
            raise TracingError(self._locate(error)) from error

    def _locate(self, error: Exception) -> str:
        code = inspect.unwrap(getattr(self.function, "func", self.function)).__code__
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename == code.co_filename]
        line, text = (own[-1].lineno, own[-1].line) if own else (code.co_firstlineno, "")
        hint = "; on traced values use rf's functions, such as rf.sin" * ("Node" in str(error))
        quoted = f", in `{text}`" if text else ""
        return f"{self.name} ({code.co_filename}, line {line}{quoted}): {error}{hint}"


@overload
def equation(function: Callable[..., Any], /) -> Equation: ...
@overload
def equation(
    *,
    vectors: Sequence[Sequence[str]] = (),
    constraints: Sequence[str] = (),
    incompressible: bool = False,
) -> Callable[[Callable[..., Any]], Equation]: ...
def equation(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Turn a function into an equation.

    Its positional parameters are the fields, its keyword-only ones the coefficients, and it
    returns each field's time derivative.

    Args:
        vectors: fields that are the (x, y, z) components of a vector, which a wall reflects.
        constraints: fields with no time derivative, such as a pressure. What the function returns
            for them must vanish.
        incompressible: the fields are a velocity, whose tendency is projected to zero divergence.
    """
    return Equation(function, **options) if function else partial(Equation, **options)
