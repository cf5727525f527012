"""Small problems that the package and the reference can both solve.

Each new equation, grid, option or task compiles a kernel, so tests share these where they can.
"""

import inspect
from dataclasses import dataclass, replace

import reference
import torch

import rplpo_fast as rf

ROUNDING = {torch.float64: 1e-11, torch.float32: 1e-5}
SHAPE, EXTENT = (9, 14), (0.9, 1.1)


@dataclass(frozen=True)
class Problem(reference.Reference):
    """A reference solver that also builds its twin in the package."""

    def but(self, **changes):
        return replace(self, **changes)

    def equation(self):
        """The built-in equation of this name, or else the function traced as a user's."""
        if self.function.__module__ == "reference":
            return getattr(rf.equations, self.function.__name__)(**self.coefficients)

        def traced(*fields, **coefficients):
            return tuple(self.function(rf, *fields, **coefficients))

        _, *parameters = inspect.signature(self.function).parameters.values()
        traced.__signature__ = inspect.Signature(parameters)
        traced.__name__ = self.function.__name__
        return rf.equation(vectors=self.vectors)(traced)(**self.coefficients)

    def grid(self):
        return rf.Grid(self.shape, extent=self.extent, boundary=self.boundary)

    def loss_fn(self, backend, device="cpu", **options):
        return self._build(rf.PDELoss, backend=backend, **options).to(device)

    def solver(self, backend, device="cpu", **options):
        return self._build(rf.Solver, backend=backend, **options).to(device)

    def frames(self, count, batch=3):
        """Rough frames, so that no weight or ghost cell can be wrong unseen. Depth is near 1."""
        rest = torch.tensor([name == "h" for name in self.fields]).view(-1, *[1] * len(self.shape))
        return rest + noise(batch, count, len(self.fields), *self.shape)

    def pair(self, batch=3):
        return tuple(state.contiguous() for state in self.frames(2, batch).unbind(1))

    def _build(self, module, **options):
        scheme = self.scheme if isinstance(self.scheme, str) else rf.Tableau(*self.scheme)
        usual = {"scheme": scheme, "order": self.order, "substeps": self.substeps}
        return module(self.equation(), self.grid(), self.dt, **usual | options)


def noise(*shape, seed=None):
    """Uniform on ±0.2, in float64; from a generator of its own if there is a seed."""
    generator = None if seed is None else torch.Generator().manual_seed(seed)
    return 0.4 * (torch.rand(shape, dtype=torch.float64, generator=generator) - 0.5)


def outcome(function, *inputs, device="cpu", dtype=torch.float64, **named):
    """A function's value and its gradients by every input, for a fixed cotangent."""
    leaves = [x.detach().to(device, dtype).requires_grad_() for x in (*inputs, *named.values())]
    value = function(*leaves[: len(inputs)], **dict(zip(named, leaves[len(inputs) :], strict=True)))
    cotangent = (1 + 10 * noise(*value.shape, seed=1)).to(value)
    return value, *torch.autograd.grad(value, leaves, cotangent, materialize_grads=True)


def assert_close(actual, expected, tolerance=ROUNDING[torch.float64]):
    """Each tensor agrees to `tolerance` of the expected one's largest entry."""
    if torch.is_tensor(expected):
        actual, expected = [actual], [expected]
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert ours.shape == theirs.shape, f"result {index}"
        ours, theirs = (tensor.detach().cpu().double() for tensor in (ours, theirs))
        error, size = (ours - theirs).abs().max().item(), theirs.abs().max().item()
        assert error <= tolerance * size, f"result {index} of size {size:.3g} is off by {error:.3g}"


def assert_agrees(fused, expected, *inputs, device, dtype=torch.float64, **named):
    """The package's function has the reference's value and gradients, to rounding in `dtype`."""
    inputs = [x.to(dtype) for x in inputs]
    results = outcome(fused, *inputs, device=device, dtype=dtype, **named)
    assert all(result.dtype == dtype and result.device.type == device.type for result in results)
    assert_close(results, outcome(expected, *inputs, **named), ROUNDING[dtype])


def assert_loss_agrees(problem, backend, device, batch=3, **given):
    loss_fn = problem.loss_fn(backend, device)
    assert_agrees(loss_fn, problem.loss, *problem.pair(batch), device=device, **given)


def built_in(function, **coefficients):
    return Problem(function, SHAPE, EXTENT, coefficients=coefficients)


TERRAIN = noise(*SHAPE, seed=7)
ROTATING = {"g": 1.3, "nu": 0.02, "f": 0.4, "bottom": TERRAIN}
BURGERS = built_in(reference.burgers, nu=0.03)
NSWE = built_in(reference.rplpo_shallow_water, **ROTATING)
BASIN = built_in(reference.shallow_water, g=9.81, bed=TERRAIN).but(boundary="wall", order=2)
FLOW = built_in(reference.navier_stokes, nu=0.02, fx=TERRAIN, fy=-0.3)
LINE = BURGERS.but(shape=(11,), extent=(1.3,))
BUILT_IN = {
    problem.function.__name__: problem
    for problem in [
        BURGERS,
        built_in(reference.wave, c=1.7),
        built_in(reference.artificial_compressibility, nu=0.02, beta=1.4, fx=0.2, fy=TERRAIN),
        built_in(reference.linear_shallow_water, g=0.7, depth=2.1, f=0.5),
        NSWE,
        built_in(reference.nonlinear_shallow_water, **ROTATING),
        BASIN,
        FLOW,
    ]
}
