"""What boundary rules and time cost: the loss and both its gradients at 64², batch 32."""

import numpy as np
import pytest
import torch
from cases import COMPILED

import rplpo_fast as rf
from rplpo_fast.studies.loss_cost import compile_afresh
from rplpo_fast.studies.plain import PlainLoss
from rplpo_fast.studies.plain_tendencies import burgers
from rplpo_fast.studies.workloads import SYSTEMS, difference, with_gradients

SHAPE, BATCH = (64, 64), 32
TIMES = np.linspace(0, 10, 201)
RECORD = rf.Series(TIMES, 0.05 * np.sin(TIMES))
PROFILE = 0.1 * torch.linspace(0, 3, 64).sin()
RULES = {  # each from a function that gives a value to all fields but a depth, and `sin`
    "wall": lambda each, sin: "wall",
    "outflow": lambda each, sin: "outflow",
    "dirichlet": lambda each, sin: rf.Dirichlet(each(0.1)),
    "neumann": lambda each, sin: rf.Neumann(each(0.1)),
    "robin": lambda each, sin: rf.Robin(1, 0.1, each(0.1)),
    "tensor": lambda each, sin: rf.Dirichlet(each(PROFILE)),
    "series": lambda each, sin: rf.Dirichlet(each(RECORD)),
    "function": lambda each, sin: rf.Dirichlet(each(lambda t, x, y: 0.1 * sin(t + x + y))),
    "incoming": lambda each, sin: {"x": (rf.Incoming(RECORD, still=2.0), "outflow"), "y": "wall"},
}
CASES = [
    (system, rule)
    for system in ("burgers", "wave", "nswe", "basin")
    for rule in RULES
    if (system, rule) != ("burgers", "incoming")
]


def problem(name, rule=None, sin=rf.sin, points="cells"):
    system = SYSTEMS[name]
    held = [field for field in system.equation.fields if field != "h"]
    boundary = RULES[rule](lambda x: dict.fromkeys(held, x), sin) if rule else "periodic"
    grid = rf.Grid(SHAPE, 64 * system.spacing, boundary, points=points)
    return system.bind(system.grid(SHAPE)), grid, system.dt


def loss_call(name, loss_fn, device):
    system = SYSTEMS[name]
    loss_fn = loss_fn.to(device) if isinstance(loss_fn, torch.nn.Module) else loss_fn
    return with_gradients(loss_fn, *system.pair(system.grid(SHAPE), BATCH, device=device))


def fused(name, arguments, device):
    return loss_call(name, rf.PDELoss(*arguments, substeps=1), device)


def compiled(name, plain, ours, device, pytestconfig):
    """The peers: none, or `plain` compiled, once it is seen to compute the same thing."""
    if pytestconfig.option.no_compile or device.type != "cpu":
        return {}
    peer = loss_call(name, compile_afresh(plain), device)
    assert difference(ours(), peer()) < 1e-3
    return {COMPILED: peer}


@pytest.mark.parametrize(("system", "rule"), CASES)
def test_rule(compare, device, pytestconfig, system, rule):
    ours = fused(system, problem(system, rule), device)
    peers = {"periodic": fused(system, problem(system), device)}
    if pytestconfig.option.compile_all or (system, rule) == ("wave", "outflow"):
        plain = PlainLoss(*problem(system, rule, torch.sin))
        peers |= compiled(system, plain, ours, device, pytestconfig)
    compare(ours, peers, {COMPILED: 5}, limits={"periodic": 1.25})


@pytest.mark.parametrize("rule", ["wall", "dirichlet", "neumann"])
@pytest.mark.parametrize("system", ["burgers", "nswe"])
def test_nodes(compare, device, system, rule):
    ours = fused(system, problem(system, rule, points="nodes"), device)
    compare(ours, {"periodic": fused(system, problem(system), device)}, limits={"periodic": 1.25})


FORCED = rf.equation(lambda u, *, f: f)
PULSED = rf.equation(lambda u, *, f: f * rf.sin(3 * rf.time()))
FIELDS = 0.1 * torch.randn(len(TIMES), *SHAPE, generator=torch.Generator().manual_seed(0))
TIMED = {  # an equation's added term, and the same held still
    "time": (PULSED(f=FIELDS[0]), FORCED(f=FIELDS[0])),
    "series": (FORCED(f=RECORD), FORCED(f=0.05)),
    "series_of_fields": (FORCED(f=rf.Series(TIMES, FIELDS)), FORCED(f=FIELDS[0])),
}


@pytest.mark.parametrize("term", TIMED)
@pytest.mark.parametrize("system", ["burgers", "nswe"])
def test_time(compare, device, pytestconfig, system, term):
    equation, *rest = problem(system)
    ours, steady = (fused(system, (equation + x, *rest), device) for x in TIMED[term])
    peers = {"steady": steady}
    if pytestconfig.option.compile_all and system == "burgers" and term != "time":

        def tendency(d, u, *, nu, f):
            return (burgers(d, u, nu=nu)[0] + f,)

        plain = PlainLoss(equation + TIMED[term][0], *rest, tendency=tendency)
        peers |= compiled(system, plain, ours, device, pytestconfig)
    compare(ours, peers, {COMPILED: 5}, limits={"steady": 1.1})


@pytest.mark.parametrize("substeps", [1, "auto"])
def test_driven_rollout(compare, device, substeps):
    def rollout(rule):
        solver = rf.Solver(*problem("basin", rule), substeps=substeps).to(device)
        return lambda: solver.rollout(state, 1000)

    bed = problem("basin")[0].coefficients["bed"]
    state = torch.stack([2 - bed, 0 * bed, 0 * bed])[None].to(device)
    compare(
        rollout("incoming"), {"walls, undriven": rollout("wall")}, limits={"walls, undriven": None}
    )
