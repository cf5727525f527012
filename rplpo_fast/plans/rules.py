"""A grid's boundary rules for one equation: reflections where they serve, and else closures."""

import numbers
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

from torch import Tensor

from rplpo_fast.pde.boundary import (
    AXES,
    Dirichlet,
    FieldRule,
    Incoming,
    Neumann,
    Robin,
    Rule,
    rule_for,
)
from rplpo_fast.pde.closures import CUBIC_GAIN, TIDAL_GAINS, Cells, End
from rplpo_fast.pde.equation import Equation, field_symbol, traced
from rplpo_fast.pde.grid import Grid
from rplpo_fast.pde.series import Series
from rplpo_fast.pde.space import Space
from rplpo_fast.pde.vocabulary import coordinates
from rplpo_fast.pde.waves import (
    LongWaves,
    Radiating,
    Waves,
    first_order,
    noted,
    second_order,
    with_section,
)
from rplpo_fast.plans.problem import Closure
from rplpo_fast.stencil.differences import around, margins
from rplpo_fast.stencil.ghosts import Side, Sides
from rplpo_fast.stencil.graph import (
    ONE,
    TIME,
    ZERO,
    Node,
    Operand,
    dependents,
    index,
    number,
    substitute,
    symbol,
    value,
    walk,
    where,
)
from rplpo_fast.stencil.linearity import is_affine, separate, transport
from rplpo_fast.stencil.operations import OPERATIONS, maximum

UPWIND, UNKNOWN = 100, 10  # in place of the degree of a derivative
MAX_PECLET = 2  # of a cell, up to which central differences do not ring at a side
CLOSED = Side("mirror", 0)  # under a closure, so that ghosts which it leaves out are finite


def normal_axes(equation: Equation, field: str) -> list[int]:
    """The axes along which `field` is a vector's component."""
    vectors = equation.vectors or [equation.fields] * equation.incompressible
    return [axis for vector in vectors for axis, name in enumerate(vector) if name == field]


@dataclass(frozen=True, eq=False)
class TracedValue:
    """A boundary's function of (t, x, ...), fixed as the expression that it gave."""

    expression: Node

    @staticmethod
    def of(function: Callable[..., Any], ndim: int) -> "TracedValue":
        with traced(function, f"a boundary's function of (t, {', '.join(AXES[:ndim])})", ndim):
            result = value(function(TIME, *coordinates()))
            if any(node.args and node.op not in OPERATIONS for node in walk([result])):
                raise ValueError("it may use pointwise functions only")
        return TracedValue(result)

    def __call__(self, t: Operand, *position: Operand) -> Node:
        given = {symbol(f"coordinate{axis}"): value(x) for axis, x in enumerate(position)}
        return substitute([self.expression], given | {TIME: value(t)})[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TracedValue) and other.expression is self.expression

    def __repr__(self) -> str:
        return "<function of time and place>"


class Rules:
    """Numbers are added to `constants`, so that changing one compiles nothing."""

    def __init__(
        self,
        equation: Equation,
        grid: Grid,
        space: Space,
        fields: Sequence[str],
        constants: dict[str, float],
        high_order: bool,
    ) -> None:
        self.equation, self.grid, self.space, self.fields = equation, grid, space, fields
        self.constants, self.high_order = constants, high_order
        self.unknowns = {field_symbol(f): f for f in range(len(fields))}
        self.values: list[tuple[Tensor | Series, int]] = []  # each with its side's axis
        self.symbols: list[Node] = []
        self.closures: list[Closure] = []
        self.gains = [ONE] * grid.ndim
        self.sides: list[Sides] = []
        self.free: list[tuple[End, Node, Sequence[Node]]] = []  # open sides, depth and flow

    def close(self, rates: Sequence[Node], terms: Sequence[Node]) -> list[Node]:
        """`terms`, the traced `rates` as they are on the grid, with what open sides change."""
        self.rates, self.terms = rates, terms
        fourier = any(node.op == "fourier" for node in walk(terms))
        self.transformed = fourier or self.equation.incompressible
        self.needed = margins(terms, around((0,) * self.grid.ndim))
        self.nonlinear = not is_affine(terms, [*self.unknowns])
        by_axis = []
        for axis in self.space.axes:
            self.cells: defaultdict[int, Cells] = defaultdict(dict)
            by_axis.append(
                zip(
                    *(self._side(End(self.space, axis, high)) for high in (False, True)),
                    strict=True,
                )
            )
            cells = {(f, cell): x for f, own in self.cells.items() for cell, x in own.items()}
            if cells:
                self.closures.append(Closure(axis, tuple(cells), tuple(cells.values())))
        self.sides = list(zip(*by_axis, strict=True))
        return self._across_open_sides(list(terms))

    def _across_open_sides(self, terms: list[Node]) -> list[Node]:
        """The cells at the mouth of a basin of shallow water see only what happens across it.

        The wave that enters then never changes. If it did, waves that a slope or rotation holds in
        the basin would grow. On an open coast they run out, and others must pass along the sides.
        """
        opened = [sum(_is_open(rule, self.fields) for rule in pair) for pair in self.grid.boundary]
        if self.grid.ndim != 2 or sum(opened) > 2:
            return terms
        for axis in {end.axis for end, *_ in self.free}:
            ends = [end.number(0) for end, *_ in self.free if end.axis == axis]
            cells, (_, h, flow) = reduce(or_, (index(axis) == i for i in ends)), self.free[0]
            for u, turned in [(h, ()), (flow[0], flow[1:]), (flow[1], flow[:1])]:
                f = self.unknowns[u]
                terms[f] = _without_along(terms[f], cells, 1 - axis, turned)
        return terms

    def continuation(self, coefficient: Node, terms: Sequence[Node]) -> tuple[Closure, ...]:
        """The closures of a coefficient field, which stands in them as the first field.

        It goes on smoothly where the fields beside it do. A mirror would put a kink in the fluxes.
        """
        closures, margin = [], self.needed.get(coefficient)
        for axis in self.space.axes if margin and self.high_order else ():
            beside = self._beside(coefficient, axis, terms)
            cells: Cells = {}
            for high, depth in enumerate(margin[axis] if margin else ()):
                rule = self.grid.boundary[axis][high]
                if all(self._goes_on(rule_for(rule, self.fields[f]), f, axis) for f in beside):
                    cells |= End(self.space, axis, bool(high)).continued(field_symbol(0), depth)
            if cells:
                closures.append(Closure(axis, tuple((0, i) for i in cells), tuple(cells.values())))
        return tuple(closures)

    def _beside(self, coefficient: Node, axis: int, terms: Sequence[Node]) -> list[int]:
        """The fields that share a stencil with a coefficient, or failing those, the scalars."""
        sharing = dependents(terms, [coefficient])
        under = set(walk(n for n in sharing if n.op == "stencil" and n.data[0] == axis))
        fields = range(len(self.fields))
        scalars = [f for f in fields if not normal_axes(self.equation, self.fields[f])]
        return [f for f in fields if field_symbol(f) in under] or scalars or list(fields)

    def _goes_on(self, rule: FieldRule, f: int, axis: int) -> bool:
        valued = isinstance(rule, Dirichlet | Neumann | Robin) and rule != Neumann(0)
        return valued and self._degree(f, axis) < UNKNOWN

    def _side(self, end: End) -> list[Side]:
        """Each field's reflection at one side. Closures go to `cells`."""
        rule = self.grid.boundary[end.axis][end.high]
        own = [rule_for(rule, name) for name in self.fields]
        if _is_open(rule, self.fields):
            opened = self._opened(end, rule if isinstance(rule, Incoming) else None)
            for f, cells in opened.items():
                self.cells[f] |= cells
            return [CLOSED if f in opened else Side("edge") for f in range(len(own))]
        sides = [self._field(end, f, rule) for f, rule in enumerate(own)]
        for f, cells in self._under_held_level(end, own).items():
            self.cells[f] |= cells
            sides[f] = CLOSED
        return sides

    def _under_held_level(self, end: End, own: Sequence[FieldRule]) -> dict[int, Cells]:
        """The ghosts of an "outflow" across a side that holds its waves' height.

        Copies of the edge cell serve on nodes and under an upwind flux, and viscosity needs them.
        """
        mixed = "outflow" in own and any(isinstance(rule, Dirichlet) for rule in own)
        waves = self._waves(end.axis) if mixed and not self.space.nodes else None
        if not isinstance(waves, LongWaves):
            return {}
        h, f = self.unknowns[waves.field], self.unknowns[waves.flow[end.axis]]
        level, degrees = own[h], {self._degree(g, end.axis) for g in (h, f)}
        if not isinstance(level, Dirichlet) or own[f] != "outflow" or degrees != {1}:
            return {}
        self._check_size(end, depth := self._depth(end, f))
        self.gains[end.axis] = maximum(self.gains[end.axis], TIDAL_GAINS[int(self.space.order)])
        cells = end.tidal_flow(waves, self._value(end, level.value), depth)
        return self._where_waves_travel(end, waves, {field_symbol(f): cells})

    def _field(self, end: End, f: int, rule: FieldRule) -> Side:
        mirror = "node" if self.space.nodes else "mirror"
        if rule == "periodic":
            return Side("wrap")
        if rule in ("outflow", "interior"):
            return Side("edge", interior=rule == "interior")
        if rule == "wall" and end.axis not in normal_axes(self.equation, self.fields[f]):
            return Side(mirror)
        if rule == "wall" and not self.space.nodes:
            return Side(mirror, -1)
        u, depth, degree = field_symbol(f), self._depth(end, f), self._degree(f, end.axis)
        if isinstance(rule, str):  # a node on the wall is held at rest
            self.cells[f] |= end.mirrored(u, ONE, ZERO, ZERO, depth)
            return CLOSED
        assert not isinstance(rule, Incoming)
        a, b = (
            (rule.a, rule.b)
            if isinstance(rule, Robin)
            else (0, 1)
            if isinstance(rule, Neumann)
            else (1, 0)
        )
        self._check_inflow(end, f, rule)
        # A higher degree needs a second condition, which mirroring supplies. And without diffusion,
        # extrapolation lets waves between two fields grow.
        advected = degree == 1 and len(self.fields) == 1 and not self.space.nodes
        cubic = self.high_order and (degree == 2 or advected)
        given = rule.value if isinstance(rule.value, numbers.Real) else None
        swept = self._swept_out(end, f) if b and self.space.nodes and degree < UNKNOWN else None
        if given == 0 and not a:
            if swept is None or not self.high_order or self.transformed:
                return Side(mirror)
            cubic = False
        if given is not None and not (b or cubic or degree >= UPWIND or self.space.nodes):
            return Side(mirror, -1, self._number(2 * float(given) / a).data if given else None)
        weights = [self._number(w) if w and isinstance(rule, Robin) else value(w) for w in (a, b)]
        held = self._value(end, rule.value)
        condition = u, weights[0], weights[1], held, depth
        if degree >= UPWIND and not b:
            cells = end.inflow(u, held / weights[0], depth)
        elif cubic:
            cells = end.cubic(*condition, limited=self.nonlinear and bool(a))
        else:
            cells = end.mirrored(*condition)
        if swept is not None:
            cells = {i: where(swept, end.at(u, 0), ghost) for i, ghost in cells.items()}
        self.cells[f] |= cells
        gain = value(CUBIC_GAIN if cubic else 1)
        if a and b and self.space.nodes:  # the boundary's node then relaxes at its own rate
            gain *= 1 + abs(weights[0] / weights[1]) * self.space.spacing(end.axis)
        self.gains[end.axis] = maximum(self.gains[end.axis], gain)
        return CLOSED

    def _swept_out(self, end: End, f: int) -> Node | None:
        """Whether a flow leaves so fast that the side's layer is thinner than half a cell.

        The rule then has no say in the flow, and imposing its slope on a node would make that grow.
        """
        speed, diffusivity = transport(self.terms[f], field_symbol(f), end.axis)
        excess = end.outward * speed - MAX_PECLET * diffusivity
        return None if speed is ZERO else end.at(excess, 0) > 0

    def _opened(self, end: End, incoming: Incoming | None) -> dict[int, Cells]:
        """The ghosts that let waves out, if the equation's waves are known."""
        waves = self._waves(end.axis)
        if not waves and incoming:
            raise ValueError(
                f"rf.Incoming needs waves between one pair of fields, as in `wave` or in shallow "
                f"water without viscosity, and {self.equation.name} has no such pair; drive it "
                f"with rf.Dirichlet, rf.Neumann or rf.Robin"
            )
        if not waves:
            return {}
        f = self.unknowns[waves.field]
        upwind = self._degree(f, end.axis) >= UPWIND
        if upwind and not incoming:  # an upwind flux takes nothing from copied ghosts
            return {}
        depth = max(self._depth(end, g) for g in range(len(self.fields)))
        self._check_size(end, depth)
        wave = self._value(end, incoming.value) if incoming else ZERO
        if isinstance(waves, Radiating):
            self.gains[end.axis] = maximum(self.gains[end.axis], CUBIC_GAIN)
            ghosts = end.radiation(waves, wave, depth)
        else:
            waves = waves if upwind else with_section(waves, self.terms[f], end.axis)
            given = (wave, self._still(incoming, waves)) if incoming else None
            wet = self.fields[f] in self.equation.positive
            ghosts = end.characteristics(waves, given, depth, upwind, wet)
            if not incoming:
                self.free.append((end, waves.field, waves.flow))
        return self._where_waves_travel(end, waves, ghosts)

    def _where_waves_travel(
        self, end: End, waves: Waves, ghosts: dict[Node, Cells]
    ) -> dict[int, Cells]:
        """Elsewhere the edge cell is repeated."""
        real = value(1) if waves.only_if is None else end.at(waves.only_if, 0)
        return {
            self.unknowns[u]: {i: where(real, x, end.at(u, 0)) for i, x in cells.items()}
            for u, cells in ghosts.items()
        }

    def _waves(self, axis: int) -> Waves | None:
        """Viscosity, dispersion or a user's own stencil needs other conditions than a wave does."""
        waves = noted(self.rates, [*self.unknowns], self.space, axis)
        if waves or self.transformed:
            return waves
        terms = dict(zip(self.unknowns, self.terms, strict=True))
        degrees = {u: self._degree(f, axis) for u, f in self.unknowns.items()}
        if max(degrees.values()) > 2:
            return None
        if waves := first_order(terms, self.space, axis):
            return waves if degrees[waves.field] == degrees[waves.flow[axis]] == 1 else None
        waves = second_order(terms, self.space, axis)
        damped = waves and any(degrees.get(node) for node in walk([waves.rate]))
        return None if damped else waves

    def _still(self, incoming: Incoming, waves: LongWaves) -> Node:
        if incoming.still is None and waves.field in set(walk([waves.speed, waves.section])):
            raise ValueError(
                f"for {self.equation.name}, rf.Incoming needs the level of the still surface, as "
                f"in rf.Incoming(wave, still=1.0)"
            )
        return self._number(incoming.still or 0.0)

    def _check_size(self, end: End, depth: int) -> None:
        if (size := self.grid.shape[end.axis]) < (least := max(3, depth + 1)):
            raise ValueError(f"an open side needs {least} cells along {AXES[end.axis]}; got {size}")

    def _check_inflow(self, end: End, f: int, rule: Dirichlet | Neumann | Robin) -> None:
        across = self.equation.incompressible and end.axis in normal_axes(
            self.equation, self.fields[f]
        )
        given = rule.value
        timed = isinstance(given, Series) or (
            isinstance(given, TracedValue) and TIME in set(walk([given.expression]))
        )
        if across and timed:
            raise ValueError(
                f"the projection of {self.equation.name} keeps the flow across a side as it is, so "
                f"{self.fields[f]} cannot change in time there; use artificial_compressibility"
            )

    def _depth(self, end: End, f: int) -> int:
        """How many ghost cells of a field are read."""
        margin = self.needed.get(field_symbol(f))
        return max(margin[end.axis][end.high], 0) if margin else 0

    def _degree(self, f: int, axis: int) -> int:
        """That of the highest derivative of a field along an axis."""
        degrees = {field_symbol(f): 0}
        for node in walk(self.rates):
            args = (
                node.args[:1] if node.op in ("at_speed", "long_waves", "radiating") else node.args
            )
            inner = [
                degrees[arg] + _adds(node, i, axis) for i, arg in enumerate(args) if arg in degrees
            ]
            if inner and node.op not in ("inverse_laplacian", "mean"):
                degrees[node] = max(inner)
        return max(degrees.values())

    def _number(self, given: float) -> Node:
        name = f"constant{len(self.constants)}"
        self.constants[name] = float(given)
        return number(name)

    def _value(self, end: End, given: Any) -> Node:
        if isinstance(given, numbers.Real):
            return self._number(float(given))
        if isinstance(given, Tensor | Series):
            for (known, axis), own in zip(self.values, self.symbols, strict=True):
                if known is given and axis == end.axis:
                    return own
            self.values.append((given, end.axis))
            self.symbols.append(symbol(f"boundary{len(self.symbols)}"))
            return self.symbols[-1]
        far = self.grid.shape[end.axis] - self.space.nodes
        side = {symbol(f"coordinate{end.axis}"): self.space.position(end.axis, far * end.high)}
        return substitute([given.expression], self.space.leaves() | side)[0]


def _is_open(rule: Rule, fields: Sequence[str]) -> bool:
    return isinstance(rule, Incoming) or all(rule_for(rule, name) == "outflow" for name in fields)


def _without_along(rate: Node, cells: Node, axis: int, turned: Sequence[Node]) -> Node:
    """In some cells, without differences along an axis, or a `turned` field that rotation adds."""
    stencils = (node for node in walk([rate]) if node.op == "stencil")
    hidden = {node: symbol(f"stencil{i}") for i, node in enumerate(stencils)}
    (rate,) = substitute([rate], hidden)

    def linear_in(rate: Node, chosen: set[Node], others: Iterable[Node] = ()) -> tuple[Node, Node]:
        active = dependents([rate], [*chosen, *others])
        return separate(rate, chosen.__contains__, lambda node: node not in active)

    along, rest = linear_in(rate, {x for node, x in hidden.items() if node.data[0] == axis})
    rotation, rest = linear_in(rest, set(turned), hidden.values())  # u dx(v) is none
    along += rotation
    return substitute([rest + where(cells, 0, along)], {x: node for node, x in hidden.items()})[0]


def _adds(node: Node, argument: int, axis: int) -> int:
    """How many times `node` differentiates one of its arguments along an axis."""
    match node.op, node.data:
        case "derivative", (along, degree):
            return degree * (along == axis)
        case "diffusion", _:
            return 1 + argument
        case "divergence", along:
            return along == axis
        case "between_faces", along:
            return UPWIND * (along == axis)
        case "stencil", (along, _):
            return UNKNOWN * (along == axis)
    return 0
