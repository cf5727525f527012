"""The extension in csrc/: its ghost cells, the wall discharge, and how it is built."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from problems import BASIN, assert_close, noise, outcome

import rplpo_fast as rf
from rplpo_fast.backends import extension
from rplpo_fast.cli import main
from rplpo_fast.stencil.ghosts import Side, ghost_cells
from rplpo_fast.stencil.program import Buffer, Fill, Fold

ROOT = Path(__file__).parents[2]
SIDES = [
    Side("mirror"),
    Side("mirror", -1),
    Side("edge"),
    Side("mirror", 0),
    Side("mirror", -1, "a"),
]
FIELDS = 11  # more than one launch takes


@pytest.fixture
def native(device):
    if not extension.serves(torch.empty(0, device=device).device):
        pytest.skip("the extension is not built for this device")


def updated(kind, padded, table, widths, offset):
    """(sample, field, *padded grid) after the extension's fill or fold."""
    result, strides = padded.clone(), padded.stride()
    shape = [n - 2 * width for n, width in zip(padded.shape[2:], widths, strict=True)]
    origin = sum(width * stride for width, stride in zip(widths, strides[2:], strict=True))
    statement = kind({Buffer(str(f)): sides for f, sides in enumerate(table)}, widths)
    geometry = widths, shape, strides[2:], origin, strides[1], padded.element_size()
    offsets = [offset * bool(side.offset) for sides in table for pair in sides for side in pair]
    place = *extension.device_and_stream(result), result.data_ptr(), strides[0], len(result)
    extension.ghost_update(statement, *geometry)(*place, list(range(len(table))), offsets)
    return result


@pytest.mark.parametrize(
    ("shape", "widths"),
    [
        ((7,), (3,)),
        ((3, 5), (4, 2)),  # ghosts wider than the grid, and cells that both ends fold onto
        ((4, 1, 6), (1, 0, 2)),
        ((3, 4, 5), (2, 1, 3)),
        ((3, 2100), (1, 2)),  # on a GPU, a launch for each axis
    ],
)
def test_fills_follow_the_table_and_folds_transpose_them(shape, widths, native, device):
    pairs = itertools.cycle(itertools.product(SIDES, repeat=2))
    table = [tuple(next(pairs) for _ in shape) for _ in range(FIELDS)]
    sizes = [n + 2 * width for n, width in zip(shape, widths, strict=True)]
    x, y = noise(2, 2, FIELDS, *sizes).to(device)
    expected = x.clone()
    for field, sides in zip(expected.unbind(1), table, strict=True):
        for axis, (pair, n, width) in enumerate(zip(sides, shape, widths, strict=True)):
            cells = field.movedim(1 + axis, 0)
            for ghost, source, side in ghost_cells(pair, n, width):
                cells[width + ghost] = side.sign * cells[width + source] + 0.7 * bool(side.offset)
    assert torch.equal(updated(Fill, x, table, widths, 0.7), expected)

    inside = (..., *(slice(width, width + n) for n, width in zip(shape, widths, strict=True)))
    filled, folded = updated(Fill, x, table, widths, 0), updated(Fold, y, table, widths, 0)
    assert_close((x * folded)[inside].flatten(2).sum(2), (filled * y).flatten(2).sum(2), 1e-13)


@rf.equation(vectors=[("u", "v", "w"), ("w", "u", "v")])
def two_vectors(p, u, v, w):
    return p, u, v, w


@pytest.mark.parametrize("lead", [(3,), (2, 3)], ids=["states", "frames"])
@pytest.mark.parametrize("shape", [(2,), (3, 7), (4, 2, 5)], ids=str)
def test_the_discharge_with_and_without_it(lead, shape, native, device, monkeypatch):
    boundary = [("wall", "wall"), ("outflow", "wall"), ("wall", "outflow")][: len(shape)]
    grid = rf.Grid(shape, boundary=boundary)
    frames = noise(*lead, *shape, 8).to(device)[..., ::2].movedim(-1, len(lead))

    def expected(frames):
        faces = []
        for axis, (low, high) in enumerate(boundary):
            for field in 1 + axis, [3, 1, 2][axis]:
                q = frames.select(len(lead), field).movedim(len(lead) + axis, 0)
                faces += [1.5 * q[0] - 0.5 * q[1]] * (low == "wall")
                faces += [1.5 * q[-1] - 0.5 * q[-2]] * (high == "wall")
        return torch.cat([face.flatten() for face in faces]).square().mean() / 4

    def loss(frames):
        return rf.wall_loss(frames, two_vectors, grid, 2)

    assert_close(outcome(loss, frames, device=device), outcome(expected, frames))
    monkeypatch.setattr(extension, "serves", lambda device: False)
    assert_close(outcome(loss, frames, device=device), outcome(expected, frames))


def test_the_wall_loss_under_every_kind_of_differentiation(device):
    def loss(frames):
        return rf.wall_loss(frames, BASIN.equation(), grid, 0.3)

    grid = rf.Grid((3, 4), boundary="wall")
    frames = noise(2, 3, 3, 4).to(device).requires_grad_()
    assert torch.autograd.gradcheck(loss, frames, check_batched_grad=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(loss, frames, check_batched_grad=True)
    value, (gradient,) = loss(frames), torch.autograd.grad(loss(frames), frames)
    assert_close(torch.func.grad(loss)(frames), gradient)
    assert_close(torch.vmap(loss)(frames[:, None]).mean(), value)
    seeds = torch.tensor([1.0, -2.0]).to(frames)
    (scaled,) = torch.vmap(lambda seed: torch.autograd.grad(value, frames, seed))(seeds)
    assert_close(scaled, torch.stack([gradient, -2 * gradient]))


def test_the_wall_loss_compiles_whole(device):
    def loss(frames):
        return rf.wall_loss(frames, equation, grid, 0.3)

    equation, grid, frames = BASIN.equation(), BASIN.grid(), BASIN.frames(2)
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert_close(outcome(compiled, frames, device=device), outcome(loss, frames, device=device))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"frames": torch.zeros(2, 3, 14, 9)}, r"3, 9, 14.*got \(2, 3, 14, 9\)"),
        ({"frames": torch.zeros(0, 3, 9, 14)}, "empty"),
        ({"equation": rf.equations.wave}, "no vector"),
        ({"grid": rf.Grid((1, 14), boundary="wall")}, "2 cells"),
        ({"scale": 0}, "scale"),
        ({"scale": torch.ones(3)}, "scale"),
    ],
)
def test_the_wall_loss_names_bad_input(change, message):
    usual = {"frames": BASIN.frames(2), "equation": BASIN.equation(), "grid": BASIN.grid()}
    with pytest.raises(ValueError, match=message):
        rf.wall_loss(**usual | change)


def build(folder, **environment):
    """The libraries that setup.py builds into `folder`."""
    pytest.importorskip("pybind11")
    command = [sys.executable, "setup.py", "build_ext", "-b", folder, "-t", folder / "objects"]
    subprocess.run(command, cwd=ROOT, env=os.environ | environment, check=True)
    return list(folder.glob("rplpo_fast/_walls*"))


def has_cuda(library):
    command = [sys.executable, "-c", "import _walls; print(_walls.has_cuda)"]
    return subprocess.check_output(command, cwd=library.parent, text=True).strip() == "True"


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_cuda_code_builds_and_imports_without_a_driver(tmp_path):
    (library,) = build(tmp_path, NVCC="nvcc", CXXFLAGS="-O0")
    assert has_cuda(library)


def test_a_broken_nvcc_leaves_the_host_code(tmp_path):
    (library,) = build(tmp_path, NVCC="false", CXXFLAGS="-O0")
    assert not has_cuda(library)


def test_building_without_a_compiler_succeeds(tmp_path):
    assert not build(tmp_path, NVCC="", CC="absent", CXX="absent")


def statuses(capsys):
    assert main(["info"]) == 0
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_info_says_what_is_live(capsys):
    lines = statuses(capsys)
    assert {"torch cpu live", "cpp cpu live"} <= set(lines)
    assert ("triton cuda live" in lines) == torch.cuda.is_available()
    assert ("wall extension cpu live" in lines) == extension.serves(torch.device("cpu"))


def test_info_says_why_not(capsys, monkeypatch):
    monkeypatch.setenv("CXX", "absent")
    monkeypatch.setitem(sys.modules, "rplpo_fast._walls", None)
    extension.load.cache_clear()
    text = "\n".join(statuses(capsys))
    assert "cpp cpu not live: no C++ compiler" in text
    assert "wall extension cpu not live: it was not built" in text
