"""`flood` against exact solutions and a reference in plain PyTorch, and what it promises."""

import finite_volumes
import numpy as np
import pytest
import torch
from exact_flows import Bowl, Bump, dam_break
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import assert_close

import rplpo_fast as rf

flood = rf.equations.flood
# One shape serves many tests, so that they share their kernels.
POND = rf.Grid((20, 18), (10.0, 8.0), "wall")


def batch(*fields):
    return torch.tensor(np.array(fields))[None]


def error(computed, exact):
    return np.abs(computed.numpy() - exact).sum() / np.abs(exact).sum()


def rate(errors):
    """Of convergence, from the errors on grids that are each twice as fine."""
    return np.log2(errors[0] / errors[-1]) / (len(errors) - 1)


def puddles(grid, dtype=torch.float64, samples=2):
    """Rough water on a rough bed, with a third of the cells dry, and the bed."""
    h = (0.3 * torch.randn(samples, 1, *grid.shape, dtype=dtype) + 0.1).relu()
    q = h * torch.randn(samples, grid.ndim, *grid.shape, dtype=dtype)
    return torch.cat([h, q], 1), 0.2 * torch.randn(1, *grid.shape, dtype=dtype)


@pytest.mark.parametrize("downstream", [0.0, 0.1], ids=["Ritter", "Stoker"])
def test_dam_breaks_converge_without_new_extrema(downstream):
    errors = []
    for n in (100, 400):
        grid = rf.Grid(n, 10.0, "outflow", origin=-5.0)
        x = grid.coordinates()[0].numpy()
        start = batch(np.where(x < 0, 1, downstream), 0 * x)
        depths = rf.Solver(flood, grid, 0.06).rollout(start, 10)[0, :, 0]
        errors.append(error(depths[-1], dam_break(x, 0.6, 1, downstream)[0]))
        assert downstream <= depths.min() and depths.max() <= 1
        assert depths[-1].diff().abs().sum() < 1.015 * (1 - downstream)
    assert errors[1] < 0.002 and errors[0] / errors[1] > 4**0.9


def test_thackers_bowl_converges():
    bowl, errors = Bowl(), []
    for n in (50, 100):
        grid = rf.Grid((n, n), 4.0, "wall", origin=-2.0)
        x, y = np.meshgrid(*grid.coordinates(), indexing="ij")
        solver = rf.Solver(flood(bed=torch.tensor(bowl.bed(x, y))), grid, bowl.period / 20)
        end = solver.rollout(batch(*bowl.state(x, y, 0)), 15)[0, -1]
        errors.append(error(end[0], bowl.state(x, y, 0.75 * bowl.period)[0]))
    assert errors[1] < 0.02 and rate(errors) > 1.4


def test_a_jump_settles_behind_a_bump():
    bump, errors = Bump(), []
    inlet = {"qx": rf.Dirichlet(bump.discharge), "h": "outflow"}
    outlet = {"h": rf.Dirichlet(bump.tailwater), "qx": "outflow"}
    for n in (100, 400):
        grid = rf.Grid(n, 25.0, {"x": (inlet, outlet)})
        x = grid.coordinates()[0].numpy()
        solver = rf.Solver(flood(bed=batch(*bump.bed(x))), grid, 10.0)
        frames = solver.rollout(batch(bump.tailwater - bump.bed(x), 0 * x), 40)[0]
        errors.append(error(frames[-1, 0], bump.depth(x)))
        assert (frames[-1] - frames[-2]).abs().max() < 2e-3
        assert frames[-1, 0, x > 12].max() < 1.005 * bump.tailwater
    assert errors[1] < 1e-3 and errors[0] / errors[1] > 4**0.9


def test_smooth_waves_converge_at_second_order():
    errors = []
    for n in (64, 128):
        grid = rf.Grid(n, 1.0, "periodic")
        x = grid.coordinates()[0].numpy()
        wave = 1e-6 * np.sin(2 * np.pi * x)
        end = rf.Solver(flood(g=1.0), grid, 0.25, backend="torch")(batch(1 + wave, wave))
        errors.append(error(end[0, 1], -1e-6 * np.cos(2 * np.pi * x)))
    assert rate(errors) > 1.8


@pytest.mark.parametrize("slope", [1e-3, 5e-2], ids=["tranquil", "rapid"])
def test_a_dry_river_takes_its_discharge_and_settles_at_its_normal_depth(slope):
    hydrograph = rf.Series([0, 200, 1e5], [0.0, 1.0, 1.0])
    grid = rf.Grid(50, 1000.0, {"x": (rf.Dirichlet({"qx": hydrograph}), "outflow")})
    bed = -slope * grid.coordinates()[0][None]
    solver = rf.Solver(flood(bed=bed, manning=0.03), grid, 200.0)
    h, q = solver.rollout(torch.zeros(1, 2, 50, dtype=torch.float64), 40)[0].unbind(1)
    assert float(20 * h[1].sum()) == pytest.approx(100, rel=1e-9)
    assert h[1, 1] > 0.3 * h[1, 0]  # it has spread within the first frame
    assert_close(h[-1, 10:], torch.full_like(h[-1, 10:], (0.03 / slope**0.5) ** 0.6), 1e-3)
    assert_close(q[-1, 10:], torch.ones_like(q[-1, 10:]), 1e-3)


def test_a_tide_rises_over_dry_land_within_one_long_frame():
    sea = {"h": rf.Dirichlet(rf.Series([0, 60], [0.0, 1.0])), "qx": "outflow"}
    grid = rf.Grid(10, 100.0, {"x": (sea, "wall")})
    short, long = (
        rf.Solver(flood(manning=0.03), grid, 60 / steps, backend="torch").rollout(
            torch.zeros(1, 2, 10), steps
        )[0, -1, 0]
        for steps in (30, 1)
    )
    assert_close(long, short, 0.02)


def test_a_channel_two_cells_wide_is_the_line_and_a_gap_in_its_bed_shows():
    line, bed = puddles(rf.Grid(12, 6.0, "wall"))
    end = rf.Solver(flood(bed=bed), rf.Grid(12, 6.0, "wall"), 0.01, backend="torch")(line)
    channel = rf.Solver(flood, rf.Grid((12, 2), (6.0, 100.0), "wall"), 0.01, backend="torch")
    wide = torch.cat([line, 0 * line[:, :1]], 1)[..., None].expand(-1, -1, -1, 2)
    bed = bed.T.repeat(1, 2)
    assert_close(channel(wide, bed=bed)[:, :2, :, 0], end)
    bed[5, 0] = torch.nan
    assert channel(wide, bed=bed).isnan().any()


def test_friction_slows_a_current_as_mannings_law_says():
    solver = rf.Solver(flood(manning=0.05), rf.Grid(8, 8.0, "periodic"), 20.0, backend="torch")
    end = solver(batch([0.5] * 8, [0.4] * 8))
    exact = 0.4 / (1 + 20 * 9.81 * 0.05**2 * 0.4 / 0.5 ** (7 / 3))
    assert float(end[0, 1, 0]) == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize("boundary", ["wall", "outflow", rf.Incoming(0.0, still=0.25)], ids=str)
def test_a_lake_stays_at_rest_round_islands(boundary):
    grid = rf.Grid(POND.shape, POND.extent, boundary)
    bed = 0.4 * torch.randn(grid.shape, dtype=torch.float64)
    h = (0.25 - bed).relu()
    start = torch.stack([h, 0 * h, 0 * h])[None]
    solver = rf.Solver(flood(bed=bed, manning=0.02), grid, 0.1, backend="torch")
    assert (solver.rollout(start, 5) - start).abs().max() < 1e-13


def test_a_lake_stays_at_rest_in_float32_high_above_the_datum(device, backend):
    bed = 1500 + 0.4 * torch.randn(POND.shape, device=device)
    h = (1500.25 - bed).relu()
    start = torch.stack([h, 0 * h, 0 * h])[None]
    solver = rf.Solver(flood(bed=bed, manning=0.02), POND, 0.1, backend=backend)
    assert (solver.rollout(start, 50 if device.type == "cpu" else 2) - start).abs().max() < 1e-5


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**16), st.sampled_from([1e-6, 1e-3, 1.0, 30.0]), st.floats(1e-3, 0.2))
def test_depth_stays_nonnegative_and_mass_is_conserved(seed, size, manning):
    torch.manual_seed(seed)
    state, bed = puddles(POND, torch.float32)
    frames = rf.Solver(flood(bed=bed[0], manning=manning), POND, 0.1).rollout(size * state, 10)
    masses = frames[:, :, 0].double().sum((2, 3))
    assert frames.isfinite().all() and frames[:, :, 0].min() >= 0
    assert (masses / masses[:, :1] - 1).abs().max() < 1e-6


def test_a_film_on_a_curved_slope_falls_no_faster_than_a_stone():
    grid = rf.Grid(100, 10.0, "wall")
    x = grid.coordinates()[0]
    bed = (1 + torch.cos(x * np.pi / 10) + 0.05 * torch.cos(3 * x))[None]
    start = torch.stack([torch.full_like(x, 1e-3), 0 * x])[None]
    h, q = rf.Solver(flood(bed=bed), grid, 0.2).rollout(start, 100)[0].unbind(1)
    assert (q.abs() / h.clamp(min=1e-6)).max() < (2 * 9.81 * (bed.max() - bed.min())) ** 0.5
    assert h[-1, (x > 2.5) & (x < 7)].sum() < 0.01 * h[0].sum()


def test_water_runs_down_dry_stairs():
    grid = rf.Grid(100, 10.0, "wall")
    x = grid.coordinates()[0].numpy()
    solver = rf.Solver(flood(bed=batch(*(np.arange(100) // 2 * -0.1))), grid, 0.2)
    h, q = solver.rollout(batch(np.where(x < 1, 0.02, 0), 0 * x), 100)[0].unbind(1)
    assert (q.abs() / h.clamp(min=1e-6)).max() < (2 * 9.81 * 5) ** 0.5
    assert h[-1, x > 8].sum() > 0.9 * h[0].sum()


def test_waves_leave_through_an_outflow():
    grid = rf.Grid(100, 10.0, "outflow", origin=-5.0)
    x = grid.coordinates()[0].numpy()
    end = rf.Solver(flood, grid, 3.0)(batch(1 + 0.05 * np.exp(-4 * x**2), 0 * x))
    assert (end[0, 0] - 1).abs().max() < 0.01 * 0.05


def test_a_wave_comes_in_through_an_open_side():
    swell = rf.Incoming(lambda t, x: 1e-3 * rf.sin(np.pi * t) ** 2, still=1.0)
    grid = rf.Grid(100, 2.0, {"x": (swell, "outflow")})
    x = grid.coordinates()[0].numpy()
    end = rf.Solver(flood(g=1.0), grid, 1.5)(batch(1 + 0 * x, 0 * x))
    assert error(end[0, 0] - 1, 1e-3 * np.sin(np.pi * np.maximum(1.5 - x, 0)) ** 2) < 0.03


@pytest.mark.parametrize(
    "grid", [POND, rf.Grid(37, 10.0, "periodic")], ids=["2-D between walls", "1-D periodic"]
)
def test_the_loss_and_its_gradients_are_the_references(grid, device, every_backend):
    state, bed = puddles(grid)
    state += 0.002 * torch.rand_like(state)  # off the kinks at 0
    inputs = [x.to(device).requires_grad_() for x in (state, bed, 0.05 * torch.rand_like(bed))]
    before, bed, manning = inputs
    after, boundary = torch.rand_like(before), grid.boundary[0][0]
    loss_fn = rf.PDELoss(flood, grid, 0.02, substeps=2, backend=every_backend)
    loss = loss_fn(before, after, bed=bed, manning=manning)

    def tendency(u):
        return finite_volumes.flood(u, grid.spacing, boundary, bed, 0.01, manning)

    end = finite_volumes.ssprk2(tendency, finite_volumes.ssprk2(tendency, before, 0.01), 0.01)
    expected = (after - end).square().mean()
    assert_close(loss, expected)
    for got, right in zip(*(torch.autograd.grad(x, inputs) for x in (loss, expected)), strict=True):
        assert_close(got, right, 1e-8)


def test_gradients_reach_the_start_bed_friction_and_inflow(device, backend):
    def gauges(start, bed, manning, inflow):
        inlet = rf.Dirichlet({"qx": rf.Series([0.0, 0.1, 0.3], inflow)})
        grid = rf.Grid((9, 7), (4.5, 3.5), {"x": (inlet, "outflow"), "y": "wall"})
        solver = rf.Solver(flood(bed=bed, manning=manning), grid, 0.1, substeps=3, backend=backend)
        return solver.rollout(start, 2)[0, -1]

    start = 0.1 * torch.rand(1, 3, 9, 7) + torch.tensor([0.3, 0.2, 0])[:, None, None]
    bed = 0.02 * torch.rand(9, 7) - 0.03 * torch.arange(9)[:, None]
    bed[4, 3], start[0, :, 4, 3] = 1, 1e-4  # an island
    inputs = start, bed, 0.05 + 0.1 * torch.rand(9, 7), torch.tensor([0.2, 0.4, 0.3])
    inputs = [x.to(device, torch.float64).requires_grad_() for x in inputs]
    assert torch.autograd.gradcheck(gauges, inputs, eps=1e-8, atol=1e-6, fast_mode=True)
    assert all(g.abs().max() > 1e-4 for g in torch.autograd.grad(gauges(*inputs).sum(), inputs))


def test_a_flat_bed_has_a_gradient():
    grid = rf.Grid(128, 2 * np.pi, "periodic")
    x = grid.coordinates()[0][None]
    state = torch.stack([1 + 0.2 * x.sin(), 0.3 * x.cos()], 1)
    solver = rf.Solver(flood, grid, 0.01, backend="torch")
    _, change = torch.autograd.functional.jvp(
        lambda b: solver.tendency(state, bed=b), 0 * x, x.sin()
    )
    assert_close(change[:, 1], -9.81 * state[:, 0] * x.cos(), 0.05)


@pytest.mark.parametrize("size", [0.0, 1e-20, 1e-6, 0.1, 3.0])
def test_an_untrained_networks_output_has_a_finite_loss_and_gradients(size, device, backend):
    frames = size * torch.randn(2, 2, 3, *POND.shape, device=device)
    frames[:, :, 0].relu_()
    bed = 0.1 * torch.randn(POND.shape, device=device)
    inputs = [x.requires_grad_() for x in (frames, bed, torch.full_like(bed, 0.03))]
    loss_fn = rf.PDELoss(flood, POND, 0.01, backend=backend)
    loss = loss_fn.trajectory(frames, bed=bed, manning=inputs[2])
    assert all(x.isfinite().all() for x in (loss, *torch.autograd.grad(loss, inputs)))


def test_smooth_shallow_water_runs_in_one_dimension_and_points_to_flood():
    grid = rf.Grid(100, 10.0, "wall")
    x = grid.coordinates()[0].numpy()
    smooth = rf.Solver(rf.equations.shallow_water, grid, 0.1)
    hump = batch(1 + 0.01 * np.exp(-((x - 5) ** 2)), 0 * x)
    upwind = rf.Solver(flood, grid, 0.1, backend="torch")
    assert (smooth.rollout(hump, 5) - upwind.rollout(hump, 5)).abs().max() < 3e-4
    for downstream in (0.0, 0.01):
        with pytest.raises(rf.BlowUp, match=r"rf\.equations\.flood"):
            smooth.rollout(batch(np.where(x < 5, 2, downstream), 0 * x), 20)


@pytest.mark.parametrize("speed", [0.0, 0.05, 0.1, 0.3])
def test_a_film_that_deep_water_has_left_is_not_stiff(speed):
    """If it were, it would tremble, and a long run's gradient would grow without bound."""
    h = torch.tensor([0, 0, 0, 2e-5, 0.05, 0.05, 0.05, 0.05], dtype=torch.float64)
    state = torch.stack([h, h * torch.where(h > 0.01, 1.0, speed)])[None]
    solver = rf.Solver(rf.equations.flood, rf.Grid(8, 8.0, "outflow"), 0.1, backend="torch")
    jacobian = torch.autograd.functional.jacobian(solver.tendency, state).view(16, 16)
    assert torch.linalg.eigvals(jacobian).abs().max() < 2 * (1 + (9.81 * 0.05) ** 0.5)
