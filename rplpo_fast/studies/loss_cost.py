"""The cost of the loss and both its gradients, fused and in plain PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from rplpo_fast.nn.loss import PDELoss
from rplpo_fast.studies.memory import peak_memory_with_scratch
from rplpo_fast.studies.plain import PlainLoss
from rplpo_fast.studies.settings import Profile
from rplpo_fast.studies.timing import Timing, time_together
from rplpo_fast.studies.workloads import SYSTEMS, difference, with_gradients

FUSED, EAGER, COMPILED = "fused", "plain PyTorch", "torch.compile"


@dataclass(frozen=True)
class Cost:
    """One implementation's cost on one grid."""

    shape: tuple[int, ...]
    implementation: str
    seconds: Timing
    peak_bytes: int
    peak_states: float  # the same, in units of one batch of states
    error: float  # of the loss or a gradient, relative to plain PyTorch in float64


def measure_loss(shape: tuple[int, ...], options: Profile, device: torch.device) -> list[Cost]:
    """Measure every implementation on the same inputs, with one step a frame."""
    system, dtype = SYSTEMS[options.system], getattr(torch, options.dtype)
    grid = system.grid(shape)
    equation = system.bind(grid, device=device, dtype=dtype)
    before, after = system.pair(grid, options.batch, device=device, dtype=dtype)
    plain = PlainLoss(equation, grid, system.dt)
    losses: dict[str, Callable[..., Any]] = {
        FUSED: PDELoss(equation, grid, system.dt, substeps=1, backend=options.backend).to(device),
        EAGER: plain,
    }
    if options.compile:
        losses[COMPILED] = compile_afresh(plain)
    calls = {name: with_gradients(loss, before, after) for name, loss in losses.items()}
    timings = time_together(calls, device, options.seconds, rounds=3)
    precise = PlainLoss(system.bind(grid, device=device, dtype=torch.float64), grid, system.dt)
    expected = with_gradients(precise, before.double(), after.double())()

    def cost(name: str) -> Cost:
        peak = peak_memory_with_scratch(calls[name], device)
        error = difference(calls[name](), expected)
        return Cost(shape, name, timings[name], peak, peak / before.nbytes, error)

    return [cost(name) for name in calls]


def compile_afresh(function: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.compile` at its best: specialised to its shapes, with no earlier function's guards."""
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)
