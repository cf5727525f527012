"""Every boundary rule, forward and backward, and the physics that walls must keep."""

import pytest
import torch
from problems import (
    BASIN,
    BUILT_IN,
    BURGERS,
    LINE,
    NSWE,
    SHAPE,
    TERRAIN,
    assert_agrees,
    assert_close,
    assert_loss_agrees,
    noise,
)

import rplpo_fast as rf

NO_SLIP = rf.Dirichlet({"u": 0, "v": 0})
RULES = {
    "wall": NSWE.but(boundary="wall"),
    "outflow": BURGERS.but(boundary="outflow", order=6),
    "dirichlet": BURGERS.but(boundary=rf.Dirichlet(0.3)),
    "channel": BUILT_IN["artificial_compressibility"].but(boundary={"x": "periodic", "y": NO_SLIP}),
    "crosswise_channel": BURGERS.but(boundary={"x": "wall", "y": "periodic"}, scheme="rk2"),
    "four_corners": NSWE.but(
        boundary={
            "x": (rf.Dirichlet({"u": 0.1, "v": 0, "h": 1.1}), "outflow"),
            "y": ("wall", NO_SLIP),
        }
    ),
    "interior": BURGERS.but(boundary="interior", scheme="rk2", order=2),
    "one_open_side": BURGERS.but(boundary={"x": "wall", "y": ("interior", "outflow")}),
    "1-D": LINE.but(boundary={"x": (rf.Dirichlet(-0.2), "outflow")}),
    "3-D": BURGERS.but(
        shape=(5, 6, 7),
        extent=(0.6, 0.7, 0.9),
        boundary={"x": rf.Dirichlet(0.1), "y": "periodic", "z": ("wall", "outflow")},
    ),
}


@pytest.mark.interpreted
@pytest.mark.parametrize("rule", RULES)
def test_rules_agree_with_the_reference(rule, every_backend, device):
    assert_loss_agrees(RULES[rule], every_backend, device)


@pytest.mark.parametrize("rule", RULES)
def test_every_cell_passes_a_gradient_check(rule, backend, device):
    loss_fn, (before, after) = RULES[rule].loss_fn(backend, device), RULES[rule].pair(batch=1)
    after = after.to(device).requires_grad_()

    def total(before):
        return before.numel() * loss_fn(before, after)

    assert torch.autograd.gradcheck(total, before.to(device).requires_grad_(), atol=1e-7, rtol=0)


def test_an_interior_residual_is_zero_outside_the_valid_cells(every_backend, device):
    problem = RULES["interior"]
    loss_fn = problem.loss_fn(every_backend, device)
    assert_agrees(loss_fn.residual, problem.residual, *problem.pair(), device=device)


def test_a_wall_does_not_wrap(backend, device):
    loss_fn = BASIN.loss_fn(backend, device)
    before, after = (state.to(device) for state in BASIN.pair())
    changed = before.clone()
    changed[..., 0] += 0.1
    usual, disturbed = loss_fn.residual(before, after), loss_fn.residual(changed, after)
    assert torch.equal(usual[..., -1], disturbed[..., -1])
    assert not torch.equal(usual[..., 1], disturbed[..., 1])


def test_a_lake_at_rest_stays_at_rest(every_backend, device):
    bed = torch.round(TERRAIN * 2**20) / 2**20  # so that depth + bed is exactly level
    lake = torch.stack([2 - bed, 0 * bed, 0 * bed])[None].to(device)
    solver = BASIN.but(coefficients={"g": 9.81, "bed": bed}).solver(every_backend, device)
    assert solver.tendency(lake).abs().max() == 0
    assert torch.equal(solver(lake), lake)


def test_mass_is_conserved_between_walls(every_backend, device):
    state, _ = BASIN.pair()
    frames = BASIN.but(dt=0.002).solver(every_backend, device).rollout(state.to(device), 20)
    mass = frames[:, :, 0].sum((2, 3))
    assert (frames[:, -1] - frames[:, 0]).abs().max() > 0.1
    assert_close(mass, mass[:, :1].expand_as(mass), 1e-14)


def test_walls_equal_the_mirrored_periodic_double(backend, device):
    def doubled(values, x_signs=1, y_signs=1):
        values = torch.cat([values, x_signs * values.flip(-2)], -2)
        return torch.cat([values, y_signs * values.flip(-1)], -1)

    double = BASIN.but(
        shape=tuple(2 * cells for cells in BASIN.shape),
        extent=tuple(2 * length for length in BASIN.extent),
        boundary="periodic",
        coefficients={"g": 9.81, "bed": doubled(TERRAIN)},
    )
    signs = torch.tensor([[1, -1, 1], [1, 1, -1]], device=device).view(2, 3, 1, 1)
    state = BASIN.pair()[0].to(device)
    walled = BASIN.solver(backend, device, substeps=3)(state)
    periodic = double.solver(backend, device, substeps=3)(doubled(state, *signs))
    assert_close(doubled(walled, *signs), periodic, 1e-13)


@pytest.mark.parametrize("name", ["shallow_water", "nonlinear_shallow_water"])
def test_a_dry_cell_gives_a_finite_loss(name, every_backend, device):
    problem = BUILT_IN[name]
    before, after = problem.pair()
    before[0, :, 4, 5] = 0
    pair = [state.to(device).requires_grad_() for state in (before, after)]
    loss = problem.loss_fn(every_backend, device)(*pair)
    assert all(tensor.isfinite().all() for tensor in (loss, *torch.autograd.grad(loss, pair)))


@pytest.mark.interpreted
def test_the_basin_loss_over_whole_trajectories(every_backend, device):
    """Crank–Nicolson with walls, a bed for each sample and a scale for each field."""
    problem, scale = BASIN.but(scheme="crank_nicolson"), [0.02, 0.3, 0.5]

    def expected(frames, bed):
        residuals = [problem.residual(frames[:, t], frames[:, t + 1], bed=bed) for t in range(3)]
        return (torch.stack(residuals) / frames.new_tensor(scale).view(3, 1, 1)).square().mean()

    loss_fn = problem.loss_fn(every_backend, device, scale=scale)
    frames, beds = problem.frames(4, batch=2), noise(2, *SHAPE)
    assert_agrees(loss_fn.trajectory, expected, frames, device=device, bed=beds)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_wall_loss_is_the_mean_square_discharge(dtype, device):
    def expected(frames):
        qx, qy = frames[:, :, 1], frames[:, :, 2].mT
        walls = [
            1.5 * q[:, :, i] - 0.5 * q[:, :, j] for q in (qx, qy) for i, j in [(0, 1), (-1, -2)]
        ]
        return torch.cat(walls, -1).square().mean() / 0.3**2

    def fused(frames):
        return rf.wall_loss(frames, BASIN.equation(), BASIN.grid(), 0.3)

    assert_agrees(fused, expected, BASIN.frames(4), device=device, dtype=dtype)


def test_wall_loss_counts_only_walls(device):
    grid = BASIN.but(boundary={"x": "periodic", "y": ("outflow", "wall")}).grid()

    def expected(frames):
        return (1.5 * frames[:, :, 2, :, -1] - 0.5 * frames[:, :, 2, :, -2]).square().mean()

    def fused(frames):
        return rf.wall_loss(frames, BASIN.equation(), grid, 1.0)

    assert_agrees(fused, expected, BASIN.frames(2), device=device)


def test_points_lie_on_nodes_if_periodic_and_at_centres_if_not():
    grid = rf.Grid(
        (4, 5), extent=(2.0, 1.0), boundary={"x": "periodic", "y": "wall"}, origin=(-1, 0)
    )
    x, y = grid.coordinates()
    assert x.tolist() == [-1, -0.5, 0, 0.5]
    assert y.tolist() == pytest.approx([0.1, 0.3, 0.5, 0.7, 0.9])
