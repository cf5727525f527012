"""A slow float64 solver that shares no code, weight or tableau with the package.

An equation here is a function of `(ops, *fields, **coefficients)`. `ops` has the names of the
package's vocabulary, so a test can hand one function to both.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import torch

TABLEAUX = {
    "euler": ([[]], [1]),
    "rk2": ([[], [1 / 2]], [0, 1]),
    "rk3": ([[], [1 / 2], [-1, 2]], [1 / 6, 2 / 3, 1 / 6]),
    "rk4": ([[], [1 / 2], [0, 1 / 2], [0, 0, 1]], [1 / 6, 1 / 3, 1 / 3, 1 / 6]),
    "rk5": (
        [
            [],
            [1 / 4],
            [1 / 8, 1 / 8],
            [0, -1 / 2, 1],
            [3 / 16, 0, 0, 9 / 16],
            [-3 / 7, 2 / 7, 12 / 7, -12 / 7, 8 / 7],
        ],
        [7 / 90, 0, 32 / 90, 12 / 90, 32 / 90, 7 / 90],
    ),
}


def weights(derivative, order):
    """Offset to weight, from the closed form for central differences."""
    r, f = order // 2, math.factorial
    ring = {
        k: derivative * (-1) ** (k + 1) * f(r) ** 2 / (k**derivative * f(r - k) * f(r + k))
        for k in range(1, r + 1)
    }
    return ring | {-k: (-1) ** derivative * weight for k, weight in ring.items()}


class Ops:
    """The vocabulary on (batch, *space) tensors. Differences wrap around their array."""

    abs, sqrt, exp, log = torch.abs, torch.sqrt, torch.exp, torch.log
    sin, cos, tanh, where = torch.sin, torch.cos, torch.tanh, torch.where

    def __init__(self, spacing, order, points=None):
        self.spacing, self.order, self.points = spacing, order, points
        self.axes, self.blind = range(len(spacing)), ()

    def derivative(self, f, axis, degree):
        if axis in self.blind:
            return 0 * f
        ring = weights(degree, self.order).items()
        total = sum(weight * (f.roll(-k, 1 + axis) - f) for k, weight in ring)
        return total / self.spacing[axis] ** degree

    def dx(self, f):
        return self.derivative(f, 0, 1)

    def dy(self, f):
        return self.derivative(f, 1, 1)

    def dz(self, f):
        return self.derivative(f, 2, 1)

    def dxx(self, f):
        return self.derivative(f, 0, 2)

    def dyy(self, f):
        return self.derivative(f, 1, 2)

    def dzz(self, f):
        return self.derivative(f, 2, 2)

    def laplacian(self, f):
        return sum(self.derivative(f, axis, 2) for axis in self.axes)

    def diffusion(self, a, u):
        return sum(
            weight * (a + a.roll(-k, 1 + axis)) / 2 * (u.roll(-k, 1 + axis) - u) / h**2
            for axis, h in enumerate(self.spacing)
            for k, weight in weights(2, self.order).items()
        )

    def maximum(self, a, b):
        return torch.maximum(a, torch.as_tensor(b, dtype=a.dtype))

    def minimum(self, a, b):
        return torch.minimum(a, torch.as_tensor(b, dtype=a.dtype))

    def coordinates(self):
        return self.points


class Degree:
    """Stands in for both `Ops` and a value, to find the highest derivative of one field."""

    def __init__(self, axis, degree=-math.inf, ndim=3):
        self.axis, self.degree, self.axes = axis, degree, range(ndim)

    def _largest(self, *values):
        return Degree(self.axis, max(getattr(x, "degree", -math.inf) for x in (self, *values)))

    def __getattr__(self, name):
        if name[0] == "d" and name[1] in "xyz":
            return lambda f: self.derivative(f, "xyz".index(name[1]), len(name) - 1)
        return self._largest

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _largest
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __lt__ = __gt__ = __le__ = __ge__ = _largest
    __and__ = __or__ = __invert__ = __ne__ = __abs__ = _largest

    def derivative(self, f, axis, degree):
        return Degree(self.axis, self._largest(f).degree + degree * (axis == self.axis))

    def laplacian(self, f):
        return self.derivative(f, self.axis, 2)

    def diffusion(self, a, u):
        return self.derivative(a, self.axis, 1) + self.laplacian(u)

    def coordinates(self):
        return [Degree(self.axis) for _ in self.axes]


class Names(Degree):
    """Likewise, to find which names are differentiated `together` along an axis."""

    def __init__(self, axis, ndim, together=None, names=()):
        self.axis, self.axes, self.together, self.names = axis, range(ndim), together, set(names)

    def _largest(self, *values):
        names = (x.names for x in (self, *values) if isinstance(x, Names))
        return Names(self.axis, 0, names=set().union(*names))

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _largest
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __lt__ = __gt__ = __le__ = __ge__ = _largest
    __and__ = __or__ = __invert__ = __ne__ = __abs__ = _largest

    def derivative(self, f, axis, degree):
        self.together += [self._largest(f).names] * (axis == self.axis)
        return self._largest(f)

    def diffusion(self, a, u):
        return self.laplacian(self._largest(a, u))

    def coordinates(self):
        return [self._largest() for _ in self.axes]


def through(points, values, x):
    """Lagrange's polynomial."""
    return sum(
        value * math.prod((x - q) / (p - q) for q in points if q != p)
        for p, value in zip(points, values, strict=True)
    )


def burgers(o, u, *, nu):
    return [nu * o.laplacian(u) - sum(o.derivative(u**2 / 2, axis, 1) for axis in o.axes)]


def wave(o, phi, psi, *, c):
    return psi, c**2 * o.laplacian(phi)


def navier_stokes(o, u, v, *, nu, fx=0, fy=0):
    return [nu * o.laplacian(w) - u * o.dx(w) - v * o.dy(w) + f for w, f in [(u, fx), (v, fy)]]


def artificial_compressibility(o, u, v, p, *, beta, **flow):
    du, dv = navier_stokes(o, u, v, **flow)
    return du - o.dx(p), dv - o.dy(p), -beta * (o.dx(u) + o.dy(v))


def linear_shallow_water(o, u, v, h, *, g, depth, f):
    return f * v - g * o.dx(h), -f * u - g * o.dy(h), -depth * (o.dx(u) + o.dy(v))


def rplpo_shallow_water(o, u, v, h, *, g, nu, f, bottom):
    mx = -o.dx(h * u**2 + g * h**2 / 2) - o.dy(h * u * v) + g * h * o.dx(bottom)
    my = -o.dx(h * u * v) - o.dy(h * v**2 + g * h**2 / 2) + g * h * o.dy(bottom)
    mass = -o.dx(h * u) - o.dy(h * v)
    return mx - f * v + nu * o.laplacian(u), my + f * u + nu * o.laplacian(v), mass


def nonlinear_shallow_water(o, hu, hv, h, **coefficients):
    """For wet cells only."""
    return rplpo_shallow_water(o, hu / h, hv / h, h, **coefficients)


def shallow_water(o, h, qx, qy, *, g, bed, min_depth=1e-3):
    depth = o.maximum(h, min_depth)
    return (
        -o.dx(qx) - o.dy(qy),
        -o.dx(qx**2 / depth) - o.dy(qx * qy / depth) - g * h * o.dx(h + bed),
        -o.dx(qx * qy / depth) - o.dy(qy**2 / depth) - g * h * o.dy(h + bed),
    )


VECTORS = {
    artificial_compressibility: [("u", "v")],
    linear_shallow_water: [("u", "v")],
    rplpo_shallow_water: [("u", "v")],
    nonlinear_shallow_water: [("hu", "hv")],
    shallow_water: [("qx", "qy")],
}


@dataclass(frozen=True)
class Reference:
    """An equation on a grid, with a scheme. States are (batch, field, *space), on the CPU."""

    function: object
    shape: tuple
    extent: tuple
    boundary: object = "periodic"
    dt: float = 0.01
    scheme: object = "rk4"  # a name, or (a, b)
    order: int = 4
    substeps: int = 1
    coefficients: dict = field(default_factory=dict)
    nesting: int = 1  # how deep the equation's derivatives go
    vectors: tuple = ()

    @property
    def fields(self):
        code = self.function.__code__
        return code.co_varnames[1 : code.co_argcount]

    @property
    def spacing(self):
        return [length / cells for length, cells in zip(self.extent, self.shape, strict=True)]

    @property
    def radius(self):
        return self.nesting * self.order // 2

    def rules(self, axis):
        rule = self.boundary["xyz"[axis]] if isinstance(self.boundary, dict) else self.boundary
        return rule if isinstance(rule, tuple) else (rule, rule)

    def points(self, ghosts=0):
        """The coordinates of every cell, a tensor of the grid's shape for each axis."""
        lines = [
            (np.arange(-ghosts, cells + ghosts) + 0.5 * (self.rules(axis)[0] != "periodic")) * h
            for axis, (cells, h) in enumerate(zip(self.shape, self.spacing, strict=True))
        ]
        return [torch.tensor(points) for points in np.meshgrid(*lines, indexing="ij")]

    def tendency(self, state, **given):
        given = self.coefficients | given
        values = dict(zip(self.fields, state.unbind(1), strict=True))
        values |= {name: self._spread(value, len(state)) for name, value in given.items()}
        for axis in range(len(self.shape)):
            values = {name: self._pad(values, name, axis) for name in values}
        padded = [values[name] for name in self.fields]
        coefficients = {name: values[name] for name in given}
        ops = Ops(self.spacing, self.order, self.points(self.radius))
        rates = self.function(ops, *padded, **coefficients)
        rates = torch.stack([rate + torch.zeros_like(padded[0]) for rate in rates], 1)
        inside = (..., *[slice(self.radius, self.radius + n) for n in self.shape])
        rates = rates[inside]
        for blind, cells in self._mouths():
            ops.blind, given = blind, coefficients | {"f": 0} if "f" in given else coefficients
            across = torch.stack(list(self.function(ops, *padded, **given)), 1)[inside]
            rates = torch.where(cells, across, rates)
        return self._project(rates) if self.function is navier_stokes else rates

    def step(self, state, **given):
        rows, ends = TABLEAUX[self.scheme] if isinstance(self.scheme, str) else self.scheme
        h = self.dt / self.substeps
        for _ in range(self.substeps):
            slopes = []
            for row in rows:
                stage = state + h * sum(a * k for a, k in zip(row, slopes, strict=True))
                slopes.append(self.tendency(stage, **given))
            state = state + h * sum(b * k for b, k in zip(ends, slopes, strict=True))
        return state

    def rollout(self, state, steps, **given):
        frames = [state]
        for _ in range(steps):
            frames.append(self.step(frames[-1], **given))
        return torch.stack(frames, 1)

    def residual(self, before, after, **given):
        if self.scheme == "crank_nicolson":
            rates = self.tendency(before, **given) + self.tendency(after, **given)
            return (after - before - self.dt / 2 * rates) * self.valid()
        return (after - self.step(before, **given)) * self.valid()

    def loss(self, before, after, **given):
        return self.residual(before, after, **given)[..., self.valid()].square().mean()

    def trajectory(self, frames, **given):
        pairs = zip(frames.unbind(1)[:-1], frames.unbind(1)[1:], strict=True)
        return torch.stack([self.loss(*pair, **given) for pair in pairs]).mean()

    def valid(self):
        """The cells that no stage's stencil joins to an "interior" side."""
        tableau = TABLEAUX.get(self.scheme) if isinstance(self.scheme, str) else self.scheme
        margin = self.radius * (len(tableau[1]) * self.substeps if tableau else 1)
        inside = [
            slice(margin * (low == "interior"), cells - margin * (high == "interior"))
            for cells, (low, high) in zip(self.shape, map(self.rules, range(3)), strict=False)
        ]
        valid = torch.zeros(self.shape, dtype=torch.bool)
        valid[tuple(inside)] = True
        return valid

    def _spread(self, value, batch):
        value = torch.as_tensor(value, dtype=torch.float64)
        if value.ndim == 1:
            value = value.view(-1, *[1] * len(self.shape))
        return value.expand(batch, *self.shape)

    def _mouths(self):
        """Where a basin is open: the axes that some cells do not see, and those cells."""
        if self.function not in VECTORS or "h" not in self.fields:
            return []
        x, y = (torch.zeros(cells, dtype=torch.bool) for cells in self.shape)
        for axis, ends in enumerate([x, y]):
            ends[0], ends[-1] = (rule == "outflow" for rule in self.rules(axis))
        mouths = [((1,), x[:, None]), ((0,), y), ((0, 1), x[:, None] & y)]
        return mouths if 0 < x.sum() + y.sum() <= 2 else []

    def _pad(self, values, name, axis):
        below = [self._ghost(values, name, axis, 0, k) for k in range(self.radius, 0, -1)]
        above = [self._ghost(values, name, axis, 1, k) for k in range(1, self.radius + 1)]
        return torch.cat([*below, values[name], *above], 1 + axis)

    def _ghost(self, values, name, axis, high, k):
        """The k-th layer of cells outside one side of the grid."""
        cells, rule = self.shape[axis], self.rules(axis)[high]

        def inside(j, of=name):
            return values[of].narrow(1 + axis, cells - 1 - j if high else j, 1)

        if rule == "periodic":
            return inside(-k % cells)
        if name not in self.fields:
            if not self._is_continued(values, name, axis, rule):
                return inside(k - 1)
            near, far = inside(0) - inside(1), inside(1) - inside(2)
            return inside(0) + k * (near * far > 0) * torch.where(near.abs() < far.abs(), near, far)
        if rule == "outflow":
            return self._open(inside, set(values), axis, 1 if high else -1, k).get(name, inside(0))
        face = getattr(rule, "value", None)
        face = face.get(name) if isinstance(face, dict) else face
        if face is not None and self._is_extrapolated(values, name, axis):
            cubic = through([0, 0.5, 1.5, 2.5], [face, *map(inside, range(3))], 0.5 - k)
            if self._is_linear(values):
                return cubic
            room = (k - 0.5) * (k + 3.5) * sum((inside(j + 1) - inside(j)).abs() for j in (1, 2))
            return cubic.clamp(face - room, face + room)
        if face is not None:
            return 2 * face - inside(k - 1)
        vectors = VECTORS.get(self.function, self.vectors)
        return -inside(k - 1) if any(vector[axis] == name for vector in vectors) else inside(k - 1)

    def _is_extrapolated(self, values, name, axis):
        fields = [Degree(axis, 0) if own == name else Degree(axis) for own in self.fields]
        coefficients = {own: Degree(axis) for own in values if own not in self.fields}
        rates = self.function(Degree(axis, ndim=len(self.shape)), *fields, **coefficients)
        degree = Degree(axis)._largest(*rates).degree
        return self.order > 2 and (degree == 2 or degree == len(self.fields) == 1)

    def _is_continued(self, values, name, axis, rule):
        """Whether a side holds all the fields that are differentiated with a coefficient."""
        face = getattr(rule, "value", None)
        held = face if isinstance(face, dict) else self.fields * (face is not None)
        together = []
        self.function(
            Names(axis, len(self.shape), together),
            *(Names(axis, 0, names={f}) for f in self.fields),
            **{own: Names(axis, 0, names={own}) for own in values if own not in self.fields},
        )
        beside = {f for names in together if name in names for f in names if f in self.fields}
        vectors = {f for vector in VECTORS.get(self.function, self.vectors) for f in vector}
        beside = beside or set(self.fields) - vectors or set(self.fields)
        return self.order > 2 and beside <= set(held)

    def _is_linear(self, names):
        generator, ops = torch.Generator(), Ops(self.spacing, self.order, self.points())
        a, b = torch.randn(2, len(names), 1, *self.shape, generator=generator).double()
        given = {
            name: 1 + x**2 for name, x in zip(names, a, strict=True) if name not in self.fields
        }
        rates = (self.function(ops, *u[: len(self.fields)], **given) for u in (a, b, (a + b) / 2))
        bends = (torch.as_tensor(x + y - 2 * z) for x, y, z in zip(*rates, strict=True))
        return all(bend.abs().max() < 1e-7 for bend in bends)

    def _open(self, inside, names, axis, outward, k):
        """The ghosts that let the built-in equations' waves out."""

        def parabola(of, x):
            return through(range(3), [of(j) for j in range(3)], x)

        if self.function is wave:
            slope = -parabola(lambda j: inside(j, "psi"), -0.5) / inside(0, "c")
            return {"phi": inside(k - 1, "phi") + (2 * k - 1) * self.spacing[axis] * slope}
        if self.function not in VECTORS or "h" not in self.fields:
            return {}
        normal, g, h = VECTORS[self.function][0][axis], inside(0, "g"), inside(0, "h")
        sign, name = (
            (1, "bed") if "bed" in names else (-1, "bottom") if "bottom" in names else (0, "g")
        )
        speed, drift = (g * h).sqrt(), outward * inside(0, normal) / h
        if self.function in (linear_shallow_water, rplpo_shallow_water):
            speed, drift = (g / inside(0, "depth") if "depth" in names else g).sqrt(), 0

        def deeper(j):
            """Where the flow is a velocity, it is the discharge that goes on smoothly."""
            still = h + inside(j, "bottom") - inside(0, "bottom") if "bottom" in names else h
            return (still / h).clamp(0.5, 2) if self.function is rplpo_shallow_water else 1

        def part(direction):
            level = lambda j: inside(j, "h") + sign * inside(j, name)  # noqa: E731
            flow = lambda j: outward * inside(j, normal) * deeper(j)  # noqa: E731
            return lambda j: flow(j) - (drift - direction * speed) * level(j)

        first = range(self.radius + 1)
        leaving, entering = through(first, map(part(1), first), -k), part(-1)(k)
        level = (leaving - entering) / (2 * speed)
        flow = outward * (leaving + (drift - speed) * level) / deeper(k - 1)
        if self.function not in (shallow_water, nonlinear_shallow_water):
            return {"h": level - sign * inside(k - 1, name), normal: flow}
        depth = torch.maximum(level, h / 2 + sign * inside(0, name)) - sign * inside(k - 1, name)
        along = VECTORS[self.function][0][1 - axis]
        carried = inside(k, along) + inside(0, along) / h * (depth - inside(k, "h"))
        return {"h": depth, normal: flow, along: torch.where(drift < 0, carried, inside(0, along))}

    def _project(self, rates):
        """Remove the least-squares fit of a discrete gradient, with dense matrices and no FFT."""
        ops = Ops(self.spacing, self.order)
        spikes = torch.eye(math.prod(self.shape), dtype=torch.float64).view(-1, *self.shape)
        gradients = torch.stack([ops.dx(spikes), ops.dy(spikes)], 1).flatten(1)
        fit = rates.flatten(1) @ torch.linalg.pinv(gradients, rtol=1e-10) @ gradients
        return rates - fit.view_as(rates)
