"""What the paper's networks cost to run and to train on NSWE, beside plain PyTorch.

These are the paper's Tables 6 and 10. Every batch is three trajectories of ten pairs each.
"""

import gc
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.generate import generate
from rplpo_fast.models import FNO
from rplpo_fast.profiling.memory import peak_memory
from rplpo_fast.profiling.plain import PlainSolver
from rplpo_fast.profiling.plain_models import PlainFNO, PlainStandardisedLoss, plain_unet
from rplpo_fast.profiling.timing import Call, Timing, seconds_per_call, time_together
from rplpo_fast.sensors import Sensors
from rplpo_fast.solver import Solver
from rplpo_fast.training.methods import make_task
from rplpo_fast.training.step import Stepper

TRAJECTORIES, PAIRS = 3, 30
SENSORS_A_SIDE = 7
ROUNDS = 3
METHODS = {"FNO*": "fno-star", "RPLPO": "rplpo"}
SIZES = range(8, 129)  # plain RPLPO needs 12 GB at the top

# The paper's seconds and MiB on a V100, at 32², 48² and 64²; printed as context only.
PAPER_SIZES = (32, 48, 64)
PAPER = {
    "inference": ((0.0764, 3479), (0.1398, 3955), (0.2374, 5445)),
    "FNO* training": ((0.4555, 4311), (1.5786, 5731), (2.8061, 8457)),
    "RPLPO training": ((0.8007, 4383), (2.5895, 5851), (3.8649, 8615)),
    "transition": ((0.0030, None), (0.0032, None), (0.0032, None)),
    "solver": ((0.0159, None), (0.0168, None), (0.0175, None)),
}

Row = dict[str, str | float | None]


@dataclass(frozen=True)
class Work:
    """A call, and the bytes of weights and optimiser state that outlive it."""

    call: Call
    resident: int = 0


@dataclass(frozen=True)
class Comparison:
    """The seconds and peak bytes of some work, and of its plain PyTorch version."""

    seconds: Timing
    plain_seconds: Timing
    peak: int
    plain_peak: int

    @property
    def speed_up(self) -> float:
        return self.plain_seconds.median / self.seconds.median

    @property
    def memory_ratio(self) -> float:
        return self.peak / self.plain_peak


def tables(sizes: Sequence[int], device: torch.device) -> dict[str, list[Row]]:
    """Measure everything on each square grid, and return the tables by title."""
    if not all(size in SIZES for size in sizes):
        raise ValueError(f"the training tables take sizes from {SIZES[0]} to {SIZES[-1]}")
    measures = {
        f"Table 6: {PAIRS} pairs. FNO* and RPLPO infer alike": measure_methods,
        f"Table 10: one step of {PAIRS} states": measure_steps,
        f"The FNO, forward and backward on {PAIRS} states": measure_fno,
    }
    return {
        title: [row for size in sizes for row in _rows(size, measure(size, device))]
        for title, measure in measures.items()
    }


def measure_methods(size: int, device: torch.device) -> dict[str, Comparison]:
    """One-step inference, and a training step of FNO* and of RPLPO as the loop takes it."""
    dataset = nswe(size)
    work = {}
    for name, method in METHODS.items():
        tasks = twin_tasks(dataset, method, device)
        work[f"{name} training"] = [_training(task) for task in tasks]
    # Models of their own: training needs dropout on, and inference off.
    inference = [_inference(task) for task in twin_tasks(dataset, "fno-star", device)]
    return _compare({"inference": inference, **work}, device, slow=device.type == "cpu")


def measure_steps(size: int, device: torch.device) -> dict[str, Comparison]:
    """The transition module and the solver, each taking states one frame on."""
    dataset = nswe(size)
    states = dataset.states("train").flatten(0, 1)[:PAIRS].to(device)
    given = dataset.solver.to(device)
    problem = (given.equation, given.grid, given.dt)
    substeps = given.stable_substeps(states)
    solvers = Solver(*problem, substeps=substeps), PlainSolver(*problem, substeps)
    fno = FNO(3, 3, (size, size)).to(device)
    work = {
        "transition": [
            _without_gradients(net, states, _bytes(net)) for net in (fno, PlainFNO(fno))
        ],
        "solver": [_without_gradients(solver, states) for solver in solvers],
    }
    return _compare(work, device)


def measure_fno(size: int, device: torch.device) -> dict[str, Comparison]:
    """The FNO against the FFT version, as a periodic grid needs it and as the authors pad it."""
    states = torch.randn(PAIRS, 3, size, size, device=device, requires_grad=True)

    def both_ways(network: nn.Module) -> None:
        torch.autograd.grad(network(states).square().mean(), [states, *network.parameters()])

    work = {}
    for name, padding in {"unpadded": 0, "padded by 9": 9}.items():
        fno = FNO(3, 3, (size, size), padding=padding).to(device)
        work[name] = [Work(partial(both_ways, net), _bytes(net)) for net in (fno, PlainFNO(fno))]
    return _compare(work, device)


def nswe(size: int) -> Dataset:
    """One batch's worth of trajectories."""
    counts = {"train": TRAJECTORIES, "unlabelled": 0, "validation": 0, "test": 0}
    dataset = generate("nswe", counts=counts, resolution=size)
    solver = dataset.solver
    # A float64 bottom would drag all of plain PyTorch's arithmetic into float64.
    equation = solver.equation(
        bottom=torch.as_tensor(solver.equation.coefficients["bottom"]).float()
    )
    return Dataset(Solver(equation, solver.grid, solver.dt), dataset.splits)


def twin_tasks(dataset: Dataset, method: str, device: torch.device, **settings: Any) -> list[Any]:
    """A method's task, and a plain one with the same weights that batches each pair by itself.

    The plain one keeps our single backward pass through the encoder, and the fused optimiser.
    """
    solver = dataset.solver
    sensors = Sensors.regular(solver.grid, math.ceil(solver.grid.shape[0] / SENSORS_A_SIDE))
    readings = sensors(dataset.states("train"))
    make: Any = partial(
        make_task, readings, sensors, solver, method, validation=None, batch_size=PAIRS, **settings
    )
    ours, plain = make().to(device), make(run_length=1, cuda_graph=False).to(device)
    model = plain.model
    model.encoder, model.transition = plain_unet(model.encoder), PlainFNO(model.transition)
    if method == "rplpo":
        scale = model.std * model.change
        plain.pde = PlainStandardisedLoss(plain.pde, model.mean, model.std, scale)
    return [ours, plain]


def _training(task: Any) -> Work:
    step, stage = Stepper(task), task.stage(0)
    step.begin(stage)
    everything = torch.arange(stage.samples, device=step.device)
    return Work(partial(step, everything), 3 * _bytes(task))  # with Adam's two moments


def _inference(task: Any) -> Work:
    histories = task.histories(task.readings[:, :-1])
    return _without_gradients(partial(task.model.eval().predict, steps=1), histories, _bytes(task))


def _without_gradients(function: Any, inputs: Tensor, resident: int = 0) -> Work:
    return Work(torch.no_grad()(lambda: function(inputs)), resident)


def _bytes(module: nn.Module) -> int:
    return sum(weight.nbytes for weight in module.parameters())


def _compare(
    pairs: Mapping[str, Sequence[Work]], device: torch.device, slow: bool = False
) -> dict[str, Comparison]:
    """Measure pairs of our work and plain work, all in the same turns."""
    works = {}
    for name, (ours, plain) in pairs.items():
        works.update({name: ours, f"plain {name}": plain})
    gc.collect()  # or earlier tasks are freed in the middle of a measurement
    # Memory comes first: once a step is replayed as a CUDA graph, it allocates nothing.
    peaks = {name: work.resident + peak_memory(work.call, device) for name, work in works.items()}
    calls = {name: work.call for name, work in works.items()}
    times = _time_warm(calls, device) if slow else time_together(calls, device, rounds=ROUNDS)
    return {
        name: Comparison(times[name], times[f"plain {name}"], peaks[name], peaks[f"plain {name}"])
        for name in pairs
    }


def _time_warm(calls: Mapping[str, Call], device: torch.device) -> dict[str, Timing]:
    """Time calls that take seconds, in turns. Measuring their memory has warmed them up."""
    turns = [[seconds_per_call(call, device) for call in calls.values()] for _ in range(ROUNDS)]
    quantiles = np.quantile(turns, [0.5, 0.25, 0.75], axis=0).T.tolist()
    return {
        name: Timing(median, low, high, ROUNDS)
        for name, (median, low, high) in zip(calls, quantiles, strict=True)
    }


def _rows(size: int, comparisons: Mapping[str, Comparison]) -> list[Row]:
    rows = []
    for name, comparison in comparisons.items():
        row: Row = {
            "grid": f"{size}²",
            "work": name,
            "ms": 1e3 * comparison.seconds.median,
            "plain ms": 1e3 * comparison.plain_seconds.median,
            "speed-up": comparison.speed_up,
            "MiB": comparison.peak / 2**20,
            "plain MiB": comparison.plain_peak / 2**20,
            "memory ratio": comparison.memory_ratio,
        }
        if name in PAPER and size in PAPER_SIZES:
            seconds, mebibytes = PAPER[name][PAPER_SIZES.index(size)]
            row["context: paper's V100"] = f"{1e3 * seconds:g} ms" + (
                f", {mebibytes} MiB" if mebibytes else ""
            )
        rows.append(row)
    return rows
