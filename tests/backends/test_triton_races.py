"""Races and stray addresses, which the interpreter's values cannot show.

It runs a tile's threads in step, so a kernel without barriers still gives right values. Here every
address that it touches is recorded instead. That takes Triton's internals.
"""

# ruff: noqa: F811 (tests take imported fixtures as arguments)
import numpy as np
import pytest
from problems import BASIN, BURGERS, SHAPE, noise, outcome
from triton_forms import SMALL, STACKED, UNAIDED, in_strips, kernels, take_form  # noqa: F401

pytestmark = pytest.mark.interpreted


class Recorder:
    """Counts the addresses that one thread stores and another touches with nothing in between."""

    def __init__(self, interpreter, monkeypatch):
        self.builder = builder = interpreter.interpreter_builder
        self.races = self.strays = self.barriers = 0
        self.accesses = []
        # The blocks that have released their stores, and whether this one has acquired them all.
        self.counted, self.last = set(), False
        atomic = builder.create_atomic_rmw
        load, store = builder.create_masked_load, builder.create_masked_store
        launch = interpreter.GridExecutor.__call__

        def recorded_load(pointers, mask, *rest):
            self.note(pointers, mask, stores=0)
            return load(pointers, mask, *rest)

        def recorded_store(pointers, value, mask, *rest):
            self.note(pointers, mask, stores=1)
            return store(pointers, value, mask, *rest)

        def recorded_atomic(operation, pointer, value, mask, semantics, scope):
            if semantics.name == "ACQUIRE_RELEASE":
                self.counted.add(builder.grid_idx)
                self.last = len(self.counted) == np.prod(builder.grid_dim)
            return atomic(operation, pointer, value, mask, semantics, scope)

        def recorded_launch(executor, *arguments, **options):
            self.counted, self.last = set(), False
            launch(executor, *arguments, **options)
            self.judge([a.untyped_storage() for a in arguments if hasattr(a, "data_ptr")])

        monkeypatch.setattr(builder, "create_masked_load", recorded_load)
        monkeypatch.setattr(builder, "create_masked_store", recorded_store)
        monkeypatch.setattr(builder, "create_atomic_rmw", recorded_atomic)
        monkeypatch.setattr(builder, "create_barrier", self.barrier)
        monkeypatch.setattr(interpreter.GridExecutor, "__call__", recorded_launch)

    def barrier(self):
        self.barriers += 1

    def note(self, pointers, mask, stores):
        (threads,) = mask.data.nonzero()
        block = self.builder.grid_idx[0] * 2**16 + self.builder.grid_idx[1]
        columns = pointers.data[threads].astype(np.int64), self.barriers, block, threads, stores
        self.accesses.append(np.stack(np.broadcast_arrays(*columns, self.last)))

    def judge(self, storages):
        accesses, self.accesses = np.concatenate(self.accesses, 1), []
        starts = [(accesses[0] - storage.data_ptr(), storage.nbytes()) for storage in storages]
        self.strays += (~np.any([(at >= 0) & (at < size) for at, size in starts], 0)).sum()
        address, barrier, block, thread, stores, _ = accesses[:, accesses[-1] == 0]
        _, cell = np.unique(address, return_inverse=True)
        self.races += shared(cell, block, stores)  # no barrier orders two blocks
        self.races += shared(cell * (self.barriers + 1) + barrier, thread, stores)


def shared(places, owners, stores):
    """How many places are stored to, and have more than one owner."""
    owned = np.unique(places * (owners.max() + 1) + owners) // (owners.max() + 1)
    return np.isin(np.unique(owned[1:][owned[1:] == owned[:-1]]), places[stores == 1]).sum()


@pytest.fixture
def recorder(kernels, monkeypatch):
    if not kernels.compiler.INTERPRETED:
        pytest.skip("records the interpreter's accesses")
    return Recorder(pytest.importorskip("triton.runtime.interpreter"), monkeypatch)


def loss_with_substeps():
    problem = BURGERS.but(shape=(19, 29), boundary={"x": "periodic", "y": "outflow"}, substeps=2)
    outcome(problem.loss_fn("triton"), *problem.pair(2), nu=0.3 + noise(2))


def rollout():
    solver = BURGERS.but(boundary="wall", scheme="euler", substeps=2).solver("triton")
    state, nu = BURGERS.pair(2)[0], 0.3 + noise(*SHAPE)
    outcome(lambda state, nu: solver.rollout(state, 2, nu=nu), state, nu)


def crank_nicolson():
    outcome(BASIN.but(scheme="crank_nicolson").loss_fn("triton").trajectory, BASIN.frames(3, 2))


@pytest.mark.parametrize("form", [SMALL, UNAIDED])
@pytest.mark.parametrize("task", [loss_with_substeps, rollout, crank_nicolson])
def test_no_race_and_no_stray_address(form, task, take_form, recorder):
    take_form(form)
    task()
    assert (recorder.races, recorder.strays) == (0, 0)
    assert (recorder.barriers > 0) == (form == SMALL)


def test_no_race_between_stacks_of_rows(take_form, recorder):
    take_form(STACKED)
    loss_with_substeps()
    assert (recorder.races, recorder.strays) == (0, 0)


@pytest.mark.parametrize("boundary", ["periodic", "wall"])
def test_no_strip_leaves_its_tensors(boundary, in_strips, recorder):
    strips, problem = in_strips(20), BURGERS.but(shape=(41, 14), scheme="euler", boundary=boundary)
    outcome(problem.loss_fn("triton"), *problem.pair(1))
    assert (recorder.races, recorder.strays) == (0, 0) and len(strips[0]) > 1


def test_without_barriers_there_are_races(take_form, recorder, monkeypatch):
    take_form(SMALL)
    monkeypatch.setattr("rplpo_fast.backends.triton.codegen.BARRIER", "pass")
    outcome(BURGERS.loss_fn("triton"), *BURGERS.pair(1))
    assert recorder.races > 100
