"""Differentiation: the table's partial derivatives, walked backwards."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from rplpo_fast.stencil.differences import symmetry
from rplpo_fast.stencil.fourier import WEIGHT, Complex, Transformed
from rplpo_fast.stencil.graph import (
    ONE,
    ZERO,
    Node,
    add_all,
    dependents,
    split_factor,
    split_sign,
    stencil,
    value,
    walk,
    where,
)
from rplpo_fast.stencil.operations import OPERATIONS

MODERATE = 1e4  # a few constants within this of 1 can be merged in float32


def partials(node: Node, active: Collection[Node]) -> list[tuple[Node, Node]]:
    """Each active argument of a pointwise node, with the derivative by it."""
    rule = OPERATIONS[node.op].partials if node.op in OPERATIONS else None
    pairs = zip(node.args, map(value, rule(node, *node.args)), strict=True) if rule else ()
    return [(arg, partial) for arg, partial in pairs if arg in active]


def can_fail(node: Node) -> bool:
    """Whether finite arguments can make `node`, or its derivative, infinite or NaN."""
    if node.op in ("div", "sqrt") or (node.op == "pow" and node.args[1].op == "const"):
        return not _is_positive(node.args[node.op == "div"])
    return node.op in OPERATIONS and OPERATIONS[node.op].fragile


def _is_positive(node: Node, or_zero: bool = False) -> bool:
    """Whether a floor or a constant keeps `node` above 0. A coefficient counts as a floor."""
    match node.op, node.args:
        case "const", _:
            return node.data > 0
        case "add", (a, b):
            kept = or_zero or _is_positive(a) or _is_positive(b)
            return kept and _is_positive(a, True) and _is_positive(b, True)
        case "mul", (a, b) if a is b:
            return or_zero or _is_positive(a)
        case "mul", (a, b):
            return _is_floor(a) and _is_positive(b, or_zero)
        case "sqrt", (a,):
            return _is_positive(a, or_zero)
        case "maximum", options:
            return any(map(_is_floor, options))
        case "where", (test, a, b) if test is (b < a):  # the larger
            return _is_floor(a) or _is_floor(b) or (or_zero and b is ZERO)
    return False


def _is_floor(node: Node) -> bool:
    unknown = node.uniform and node.op not in ("const", "neg")
    return unknown or _is_positive(node)


class _Sum:
    """A cotangent's terms, gathered by their uniform factor so that each is applied once.

    A cell's own terms are summed apart from its neighbours', so that one store can carry them.
    """

    def __init__(self) -> None:
        self.terms: dict[Node, list[Node]] = {}

    def add(self, term: Node) -> None:
        factor, rest = split_factor(term)
        sign, size = split_sign(factor)
        if term is not ZERO:
            self.terms.setdefault(size, [ZERO, ZERO])[rest.op == "stencil"] += sign * rest

    def total(self) -> Node:
        return add_all(factor * add_all(parts) for factor, parts in self.terms.items())


def _is_choice(partial: Node) -> bool:
    """Whether `partial` only chooses among constants, as that of a branch does."""
    return partial.op == "where" and all(a.op == "const" or _is_choice(a) for a in partial.args[1:])


def _chosen(cotangent: Node, partial: Node) -> Node:
    """Not a product, for the cotangent may be infinite where its branch is not taken."""
    if partial.op == "const":
        return partial * cotangent
    return where(partial.args[0], *(_chosen(cotangent, arg) for arg in partial.args[1:]))


def _is_moderate(factor: Node) -> bool:
    """A fenced coefficient may be what keeps a huge or tiny field in range, so it stays with it."""
    return all(
        1 / MODERATE < abs(node.data) < MODERATE if node.op == "const" else node.op != "fence"
        for node in walk([factor])
    )


def _times(cotangent: Node, partial: Node, fragile: bool) -> Node:
    (a, cotangent), (b, rest) = split_factor(cotangent), split_factor(partial)
    b, partial = (b, rest) if partial.uniform or _is_moderate(b) else (ONE, partial)
    if _is_choice(partial):
        return a * b * _chosen(cotangent, partial)
    product = cotangent * partial
    # The cotangent is 0 in cells that the loss never used: ghost cells, masked ones, and those of
    # a branch that is not taken. There a fragile equation may be undefined.
    guarded = fragile and partial.op != "const"
    return a * b * (where(cotangent != 0, product, 0) if guarded else product)


def _by_parts(cotangent: Node, partial: Node, fragile: bool) -> Node:
    """Something with the same sum over the grid as `cotangent * partial`.

    Second differences move onto the cotangent, where the fields' gradients have them already.
    Moving first differences would cost digits.
    """
    factor, rest = split_factor(partial)
    if rest.op in ("add", "sub") and all(
        split_factor(a)[1].op in ("add", "stencil") for a in rest.args
    ):
        a, b = (_by_parts(cotangent, arg, fragile) for arg in rest.args)
        return factor * (a + b if rest.op == "add" else a - b)
    if rest.op == "stencil" and symmetry(rest.data[1]) > 0:
        return factor * _times(stencil(cotangent, *rest.data), rest.args[0], fragile)
    return _times(cotangent, partial, fragile)


class Pullback:
    """The cotangents of some inputs, in gather form: each stencil becomes its transpose.

    That of a uniform input is to be summed: `cells` over the grid, and `modes` over the spectrum.
    `by_parts` says that ghost cells are linear in the fields, so that such a sum has no boundary
    terms.
    """

    def __init__(
        self,
        outputs: Sequence[Node],
        cotangents: Sequence[Node],
        inputs: Sequence[Node],
        by_parts: bool = False,
    ) -> None:
        self._active, self._by_parts = dependents(outputs, inputs), by_parts
        nodes = walk(outputs)
        # What holds a field's spectrum, unlike a table of multipliers.
        self._spectra = dependents(outputs, (n for n in nodes if n.op in ("fft", "amplitude")))
        tables = any(node.op == "mode" for node in nodes) and not self._spectra
        self._fragile = any(
            can_fail(n) and (tables or not (n.uniform or n.spectral)) for n in nodes
        )
        self._sums: defaultdict[Node, _Sum] = defaultdict(_Sum)
        self.modes = {leaf: ZERO for leaf in inputs if leaf.uniform}
        for output, cotangent in zip(outputs, cotangents, strict=True):
            self._sums[output].add(cotangent)
        # Both parts of a transform must be complete, so its operand takes them in its own turn.
        self._transforms: defaultdict[Node, dict[Transformed, None]] = defaultdict(dict)
        for node in reversed(nodes):
            if node in self._active:
                self._visit(node)
        self.cells = {leaf: self._sums[leaf].total() for leaf in inputs}

    def _visit(self, node: Node) -> None:
        sums = self._sums
        for kind in self._transforms.pop(node, ()):
            parts = Complex(*(sums[part].total() for part in kind.forward(node).parts))
            sums[node].add(kind.forward_transposed(parts))
        cotangent = sums[node].total()
        if cotangent is ZERO:
            return
        if node.op == "stencil":
            axis, taps = node.data
            sums[node.args[0]].add(stencil(cotangent, axis, [(-k, w) for k, w in taps]))
        elif node.op == "fft":
            self._transforms[node.args[0]][node.data[0]] = None
        elif node.op == "ifft":
            for arg, part in zip(
                node.args, node.data.inverse_transposed(cotangent).parts, strict=True
            ):
                sums[arg].add(part)
        else:
            for arg, partial in partials(node, self._active):
                if node.spectral and node in self._spectra and arg not in self._spectra:
                    self._take_table(arg, cotangent * partial)
                    continue
                summed = self._by_parts and arg.uniform and not node.uniform
                fragile = self._fragile and not (partial.uniform and not can_fail(node))
                sums[arg].add((_by_parts if summed else _times)(cotangent, partial, fragile))

    def _take_table(self, table: Node, cotangent: Node) -> None:
        """A table's own derivative does not change from step to step, so it is taken apart."""
        for leaf, slope in Pullback([table], [ONE], list(self.modes)).cells.items():
            self.modes[leaf] += (WEIGHT * slope) * cotangent


def derivative(expression: Node, by: Node) -> Node:
    """That of a pointwise expression."""
    return Pullback([expression], [ONE], [by]).cells.get(by, ZERO)
