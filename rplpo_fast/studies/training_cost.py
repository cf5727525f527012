"""What the RPLPO paper's networks cost to run and to train on NSWE, beside plain PyTorch.

These are the paper's Tables 6 and 10. Every batch is three trajectories of ten pairs each.
"""

import gc
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rplpo_fast.data.dataset import Dataset
from rplpo_fast.data.derived_solvers import changed
from rplpo_fast.data.generate import generate
from rplpo_fast.methods.catalogue import make_task
from rplpo_fast.methods.settings import SETTINGS
from rplpo_fast.models import FNO
from rplpo_fast.nn.solver import Solver
from rplpo_fast.sensing.sensors import Sensors
from rplpo_fast.studies.memory import peak_memory
from rplpo_fast.studies.plain import PlainSolver
from rplpo_fast.studies.plain_models import PlainFNO, PlainStandardisedLoss, plain_unet
from rplpo_fast.studies.timing import Call, Timing, time_together
from rplpo_fast.training.step import Stepper

TRAJECTORIES, PAIRS = 3, 30
SENSORS_A_SIDE = 7
ROUNDS, SLOW_ROUNDS = 9, 3
METHODS = {"FNO*": "fno-star", "RPLPO": "rplpo"}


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
    # A float64 bottom would drag all of plain PyTorch's arithmetic into float64.
    return Dataset(changed(dataset.solver.float(), substeps="auto"), dataset.splits)


def twin_tasks(dataset: Dataset, method: str, device: torch.device, **settings: Any) -> list[Any]:
    """A method's task, and a plain one with the same weights that batches each pair by itself.

    The plain one keeps our single backward pass through the encoder, and the fused optimiser.
    """
    solver = dataset.solver
    sensors = Sensors.regular(solver.grid, math.ceil(solver.grid.shape[0] / SENSORS_A_SIDE))
    readings = sensors(dataset.states("train"))
    settings = {"validation": None, "batch_size": PAIRS} | SETTINGS[method].PUBLISHED | settings
    make: Any = partial(make_task, readings, sensors, solver, method, **settings)
    ours, plain = make().to(device), make(run_length=1, cuda_graph=False).to(device)
    model = plain.model
    model.transition = PlainFNO(model.transition)
    if hasattr(model, "encoder"):
        model.encoder = plain_unet(model.encoder)
    if plain.pde is not None:
        scale = plain.residual_scale()
        plain.add_module("pde", PlainStandardisedLoss(plain.pde, model.mean, model.std, scale))
    return [ours, plain]


def training_step(task: Any) -> Call:
    """A step of the optimiser on the task's first batch."""
    step, stage = Stepper(task), task.stage(0)
    step.begin(stage)
    return partial(step, torch.arange(min(stage.samples, stage.batch_size), device=step.device))


def _training(task: Any) -> Work:
    return Work(training_step(task), 3 * _bytes(task))  # with Adam's two moments


def _inference(task: Any) -> Work:
    pairs = task.pairs[0]
    histories = pairs(torch.arange(len(pairs.runs), device=task.model.mean.device)).inputs
    return _without_gradients(
        partial(task.model.eval().predict, steps=1, t0=0.0), histories, _bytes(task)
    )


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
    times = time_together(calls, device, rounds=SLOW_ROUNDS if slow else ROUNDS, warm=slow)
    return {
        name: Comparison(times[name], times[f"plain {name}"], peaks[name], peaks[f"plain {name}"])
        for name in pairs
    }
