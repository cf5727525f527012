"""What the Triton kernels ask of an H100, counted from their machine code. It needs no GPU."""

import pytest
import torch

import rplpo_fast as rf
from rplpo_fast.equations import BUILT_IN
from rplpo_fast.studies.workloads import SYSTEMS, with_gradients

pytest.importorskip("triton")

from gpu_counts import instructions_in_all, rehearsal, resources, torch_launches

from rplpo_fast.backends.triton.compiler import H100

L2_MIB = 50


def headline(size, batch=32):
    """The shallow-water loss with its gradients, on memory that is never touched."""
    system = SYSTEMS["nswe"]
    grid = system.grid((size, size))
    loss_fn = rf.PDELoss(system.bind(grid), grid, system.dt, substeps=1, backend="triton")
    pair = (torch.empty(batch, 3, size, size, requires_grad=True) for _ in range(2))
    return with_gradients(loss_fn, *pair)


@pytest.mark.parametrize("size", [32, 64, 256, 1024])
def test_counts(record, size):
    call = headline(size)
    with rehearsal() as launches:
        call()
        launches.clear()
        others = torch_launches(call)
    record("instructions a cell", instructions_in_all(launches) / (32 * size**2), at_most=1300)
    count = len(launches) + len(others)
    record("launches, torch's included", count, at_most=3 if size == 32 else None)
    record("MiB of scratch", max(launch.scratch for launch in launches) / 2**20, at_most=L2_MIB)


@pytest.mark.parametrize(("batch", "share"), [(1, 10), (8, 90), (32, 90), (128, 90)])
def test_multiprocessors_at_64x64(record, batch, share):
    """Those that have a block, on average over the instructions."""
    with rehearsal() as launches:
        headline(64, batch)()
    busy = sum(min(x.blocks / H100.multiprocessors, 1) * instructions_in_all([x]) for x in launches)
    record("% of the multiprocessors", 100 * busy / instructions_in_all(launches), at_least=share)


LINES = ("kdv", "kuramoto_sivashinsky")
STIFF = (*LINES, "flame_front", "cahn_hilliard", "swift_hohenberg", "vorticity")
FIELDS = ("bed", "bottom", "forcing", "permeability")
WALLED = ("shallow_water", "flood", "euler")


def built_in_loss(name, size, batch):
    """With its gradients, the default substeps, and every coefficient in use."""
    equation, shape = BUILT_IN[name], (size**2,) if name in LINES else (size, size)
    given = {
        key: torch.ones(shape) if key in FIELDS else 0.5
        for key in equation.coefficient_names
        if not key.endswith("z")
    }
    grid = rf.Grid(shape, float(shape[0]), "wall" if name in WALLED else "periodic")
    if name == "darcy":
        loss_fn = rf.SteadyLoss(equation(**given), grid, backend="triton")
    else:
        options = {"order": "spectral", "scheme": "etdrk4"} if name in STIFF else {}
        loss_fn = rf.PDELoss(equation(**given), grid, 1e-3, backend="triton", **options)
    states = [torch.ones(batch, len(loss_fn.fields), *shape) for _ in range(2 - (name == "darcy"))]
    return with_gradients(loss_fn, *(state.requires_grad_() for state in states))


@pytest.mark.usefixtures("only_on_request")
@pytest.mark.parametrize("architecture", [80, 90], ids="sm_{}".format)
@pytest.mark.parametrize("name", BUILT_IN)
def test_registers(record, name, architecture):
    with rehearsal(architecture) as launches:
        for size, batch in (32, 1), (128, 8):  # in each form, if the equation has both
            built_in_loss(name, size, batch)()
    used = [resources(launch.kernel) for launch in launches]
    record("most registers", max(x.registers for x in used))
    record("bytes spilled", max(x.spilled for x in used), at_most=0)
