"""From Fourier multipliers to as few transforms as a person would take by hand.

A value is kept as a part in space plus multiples of some spectra for as long as only linear
operations meet it. It is transformed back when a product, a stencil or the caller needs it.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rplpo_fast.stencil.fourier import Basis, Complex, analysed, synthesised
from rplpo_fast.stencil.graph import ONE, ZERO, Node, add_all, rebuild, split_factor, walk

Spectra = Mapping[Node, tuple[Complex, Basis]]  # of fields that are not held in space


class _Wave(NamedTuple):
    """`source`, taken in one basis, and multiplied into another."""

    source: Node
    basis: Basis
    result: Basis


class _Form(NamedTuple):
    spatial: Node
    waves: dict[_Wave, Complex]

    def times(self, factor: Node) -> "_Form":
        return _Form(factor * self.spatial, {w: m * factor for w, m in self.waves.items()})

    def plus(self, other: "_Form") -> "_Form":
        waves = {w: m + self.waves.get(w, 0) for w, m in other.waves.items()}
        return _Form(self.spatial + other.spatial, self.waves | waves)


def _scaling(node: Node) -> tuple[Node, Node] | None:
    factor, rest = split_factor(node)
    return None if node.uniform or rest is node else (factor, rest)


class Transforms:
    """Gives `in_space` nodes as fields, and `in_modes` nodes as spectra, sharing what it can."""

    def __init__(
        self, in_space: Sequence[Node], in_modes: Sequence[Node] = (), held: Spectra | None = None
    ) -> None:
        self.held = held or {}
        self.forms: dict[Node, _Form] = {}
        self.fields: dict[Node, Node] = {}
        nodes = [node for node in walk([*in_space, *in_modes]) if not node.spectral]
        users = (n for n in nodes if n.op not in ("add", "sub", "fourier") and not _scaling(n))
        needed = [*in_space, *(arg for node in users for arg in node.args)]
        self.needed = {split_factor(node)[1] for node in needed}  # in space, whatever else is
        for node in nodes:
            self.forms[node] = self._form(node)

    def field(self, node: Node) -> Node:
        if node not in self.fields:
            self.fields[node] = self._field(node)
        return self.fields[node]

    def spectrum(self, node: Node, basis: Basis) -> Complex:
        return self._sum(self._waves(node, basis))

    def _form(self, node: Node) -> _Form:
        if node in self.held:
            basis = self.held[node][1]
            return _Form(ZERO, {_Wave(node, basis, basis): Complex(ONE)})
        if node.op == "fourier":
            (basis, result), symbol = node.data, Complex(*node.args[1:])
            waves = self._waves(node.args[0], basis)
            return _Form(ZERO, {w._replace(result=result): m * symbol for w, m in waves.items()})
        if any(self.forms[arg].waves for arg in node.args):
            if scaling := _scaling(node):
                return self.forms[scaling[1]].times(scaling[0])
            if node.op in ("add", "sub"):
                a, b = (self.forms[arg] for arg in node.args)
                return a.plus(b if node.op == "add" else b.times(-ONE))
        return _Form(rebuild(node, [self.field(arg) for arg in node.args]), {})

    def _waves(self, node: Node, basis: Basis) -> dict[_Wave, Complex]:
        form = self.forms[node]
        if any(wave.result != basis for wave in form.waves):
            form = _Form(self.field(node), {})
        if form.spatial is ZERO:
            return form.waves
        factor, rest = split_factor(form.spatial)
        return form.plus(_Form(ZERO, {_Wave(rest, basis, basis): Complex(factor)})).waves

    def _is_free(self, node: Node) -> bool:
        """Whether `node` takes no transform of its own in space."""
        node = split_factor(node)[1]
        if node in self.needed or node not in self.forms or not self.forms[node].waves:
            return True
        return node.op in ("add", "sub") and all(map(self._is_free, node.args))

    def _field(self, node: Node) -> Node:
        form = self.forms[node]
        if not form.waves:
            return form.spatial
        if _scaling(node) or (node.op in ("add", "sub") and all(map(self._is_free, node.args))):
            return rebuild(node, [self.field(arg) for arg in node.args])
        by_result: defaultdict[Basis, dict[_Wave, Complex]] = defaultdict(dict)
        for wave, multiplier in form.waves.items():
            by_result[wave.result][wave] = multiplier * (1 / math.prod(wave.result.period))
        return form.spatial + add_all(synthesised(self._sum(w), b) for b, w in by_result.items())

    def _sum(self, waves: dict[_Wave, Complex]) -> Complex:
        """Products with one multiplier are added before they are transformed.

        Fields are not, as others are likely to want their spectra.
        """
        total = Complex(ZERO)
        alike: defaultdict[tuple, Node] = defaultdict(lambda: ZERO)
        for (source, basis, _), multiplier in waves.items():
            if source in self.held:
                total += multiplier * self.held[source][0]
                continue
            factor, shape = _split(multiplier)
            alike[shape, basis, None if source.args else id(source)] += factor * source
        for ((real, imag), basis, _), source in alike.items():
            factor, rest = split_factor(source)
            total += (Complex(real, imag) * factor) * analysed(rest, basis)
        return total


def _split(multiplier: Complex) -> tuple[Node, tuple[Node, Node]]:
    """A real or an imaginary multiplier as a uniform factor and the rest."""
    real, imag = multiplier.parts
    if imag is not ZERO and real is not ZERO:
        return ONE, (real, imag)
    factor, rest = split_factor(real if imag is ZERO else imag)
    return factor, (rest, ZERO) if imag is ZERO else (ZERO, rest)


def with_transforms(roots: Sequence[Node]) -> list[Node]:
    """`roots`, with transforms in place of their multipliers."""
    if not any(node.op == "fourier" for node in walk(roots)):
        return list(roots)
    return list(map(Transforms(roots).field, roots))
