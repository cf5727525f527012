"""A benchmark case: one line that names a system, a grid and a task, and yields the rival calls."""

import contextlib
from dataclasses import dataclass, fields
from functools import partial

import torch
from user_systems import PLAIN_TENDENCIES, USER_SYSTEMS

import rplpo_fast as rf
from rplpo_fast.studies.loss_cost import compile_afresh
from rplpo_fast.studies.plain import PlainLoss
from rplpo_fast.studies.workloads import SYSTEMS, difference, with_gradients

ALL_SYSTEMS = SYSTEMS | USER_SYSTEMS
BOUNDARIES = {"dirichlet": rf.Dirichlet(0.0), "channel": {"x": "periodic", "y": "wall"}}
SOLVER_TASKS = ("tendency", "step", "rollout")
OURS, PREPARED, EAGER, COMPILED = "ours", "value_and_grad", "eager", "torch.compile"


@dataclass(frozen=True)
class Case:
    """What to time. Every task includes its gradients unless `gradients` is false."""

    system: str
    shape: tuple[int, ...]
    task: str = "loss"  # loss, residual, trajectory, tendency, step or rollout
    batch: int = 32
    steps: int = 10  # of a trajectory or a rollout
    boundary: str = "periodic"
    scheme: str = "rk4"
    order: int = 4
    substeps: int = 1
    dtype: str = "float32"
    scale: tuple[float, ...] | None = None
    terrain_per_sample: bool = False
    learned: bool = False  # every number among the coefficients is a parameter
    gradients: bool = True
    threads: int | None = None

    def __str__(self):
        changed = [
            f"{field.name}_{value}" if type(value) in (int, bool) else str(value)
            for field in fields(self)[2:]
            if (value := getattr(self, field.name)) != field.default and field.name != "scale"
        ]
        return "-".join([self.system, "x".join(map(str, self.shape)), *changed])

    @contextlib.contextmanager
    def using_threads(self):
        """Run with this case's number of threads."""
        usual = torch.get_num_threads()
        torch.set_num_threads(self.threads or usual)
        yield
        torch.set_num_threads(usual)


class Workload:
    """A case's inputs on a device, and the calls that compute its task from them."""

    def __init__(self, case, device):
        self.case, system = case, ALL_SYSTEMS[case.system]
        like = {"device": device, "dtype": getattr(torch, case.dtype)}
        grid = system.grid(case.shape, BOUNDARIES.get(case.boundary, case.boundary))
        equation = system.bind(grid, *[case.batch] * case.terrain_per_sample, **like)
        learned = {
            name: torch.nn.Parameter(torch.tensor(value, **like))
            for name, value in equation.coefficients.items()
            if case.learned and isinstance(value, float) and name != "min_depth"
        }
        self.parameters = [learned[name] for name in equation.coefficient_names if name in learned]
        self.problem = (equation(**learned), grid, system.dt)
        self.options = {"scheme": case.scheme, "order": case.order, "substeps": case.substeps}
        if case.task == "trajectory":
            self.inputs = (system.frames(grid, case.batch, case.steps + 1, **like),)
        else:
            pair = system.pair(grid, case.batch, **like)
            self.inputs = pair[:1] if case.task in SOLVER_TASKS else pair
        for tensor in self.inputs:
            tensor.requires_grad_(case.gradients)

    def fused(self, **options):
        """The call through rplpo_fast, with any further options of the loss or the solver."""
        options = self.options | options
        if self.case.task in SOLVER_TASKS:
            return self._call(self._task(rf.Solver(*self.problem, **options)))
        return self._call(self._task(rf.PDELoss(*self.problem, scale=self.case.scale, **options)))

    def prepared(self):
        """The call through `value_and_grad`, if the task has one."""
        solving, inputs = self.case.task in ("step", "rollout"), self.inputs
        if not (self.case.gradients and (solving or self.case.task in ("loss", "trajectory"))):
            return None
        if solving:
            module, inputs = rf.Solver(*self.problem, **self.options), (*inputs, self._cotangent())
        else:
            module = rf.PDELoss(*self.problem, scale=self.case.scale, **self.options)
        return partial(module.value_and_grad, *inputs)

    def plain(self, compiled=False):
        """The call in plain PyTorch. Compiled, a task of several steps loops over one step."""
        tendency = PLAIN_TENDENCIES.get(self.case.system)
        loss = PlainLoss(*self.problem, scale=self.case.scale, tendency=tendency, **self.options)
        task = self._task(loss.solver if self.case.task in SOLVER_TASKS else loss)
        if compiled and (self.case.task == "rollout" or self.case.substeps > 1):
            loss.solver.substep = compile_afresh(loss.solver.substep)
        elif compiled:
            task = compile_afresh(task)
        return self._call(task)

    def _task(self, module):
        if self.case.task == "rollout":
            return lambda state: module.rollout(state, self.case.steps)
        return module if self.case.task in ("loss", "step") else getattr(module, self.case.task)

    def _call(self, task):
        if not self.case.gradients:
            return lambda: (task(*self.inputs),)
        if self.case.task in ("loss", "trajectory"):
            return with_gradients(task, *self.inputs, parameters=self.parameters)
        return self._with_cotangent(task)

    def _cotangent(self):
        cotangent, rollout = self.inputs[0].detach().cos(), self.case.task == "rollout"
        return torch.stack([cotangent] * (self.case.steps + 1), 1) if rollout else cotangent

    def _with_cotangent(self, task):
        """Gradients of a tensor-valued task, without the cost of reducing it to a scalar."""
        cotangent = self._cotangent()

        def call():
            value = task(*self.inputs)
            leaves = (*self.inputs, *self.parameters)
            return value.detach(), *torch.autograd.grad(value, leaves, cotangent)

        return call


def rivals(case, device, compiled=True):
    """The fused call and its peers by name, once they are seen to compute the same thing."""
    workload = Workload(case, device)
    fused, peers = workload.fused(), {EAGER: workload.plain()}
    if compiled:
        peers[COMPILED] = workload.plain(compiled=True)
    # This catches a peer that does other work; the tests hold the kernels to rounding.
    results = fused()
    assert all(difference(results, peer()) < 1e-2 for peer in peers.values())
    return fused, peers


def interfaces(case, device, fused):
    """A case's `fused` call and, if it has one, the same through `value_and_grad`."""
    if not (prepared := Workload(case, device).prepared()):
        return {OURS: fused}
    value, gradients = prepared()
    assert difference([value, *gradients.values()], fused()) < 1e-4
    return {OURS: fused, PREPARED: prepared}
