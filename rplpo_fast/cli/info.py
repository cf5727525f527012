"""`rplpo-fast info`: which back ends are live, shown by running each, and why any is not."""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from tabulate import tabulate
from torch import Tensor

from rplpo_fast import backends, equations
from rplpo_fast.backends import extension
from rplpo_fast.backends.cache import cache_directory
from rplpo_fast.backends.launch import UnavailableError
from rplpo_fast.nn.loss import PDELoss
from rplpo_fast.nn.wall_loss import wall_loss
from rplpo_fast.pde.grid import Grid
from rplpo_fast.studies.machine import default_device, describe_machine

GRID = Grid((8, 6), boundary={"x": "periodic", "y": "wall"})
EQUATION = equations.linear_shallow_water(g=1.0, depth=1.0)


def configure(parser: argparse.ArgumentParser) -> None:
    """This command has no flags."""


def run(options: argparse.Namespace) -> None:
    """Print the machine, then a row for each back end and device."""
    for name, value in describe_machine(default_device()).items():
        print(f"{name}: {value}")
    print(f"kernel cache: {cache_directory()}\n")
    trials: list[tuple[str, str, Callable[[str], None]]] = [
        ("torch", "cpu", partial(_try_backend, "torch")),
        ("cpp", "cpu", partial(_try_backend, "cpp")),
        ("triton", "cuda", partial(_try_backend, "triton")),
        ("wall extension", "cpu", _try_extension),
        ("wall extension", "cuda", _try_extension),
    ]
    rows = [(name, device, _status(trial, device)) for name, device, trial in trials]
    print(tabulate(rows, ["back end", "device", "status"]))


def _status(trial: Callable[[str], None], device: str) -> str:
    try:
        trial(device)
    except Exception as error:  # whatever stops a back end is what this command is for
        return f"not live: {error}"
    return "live"


def _try_backend(backend: str, device: str) -> None:
    def loss(backend: str, frames: Tensor) -> Tensor:
        loss_fn = PDELoss(EQUATION, GRID, 0.01, scheme="euler", substeps=1, backend=backend)
        return loss_fn(*frames.unbind(1))

    if backend != "torch":
        backends.load(backend).check()
    _compare(partial(loss, backend), partial(loss, "torch"), device)


def _try_extension(device: str) -> None:
    if device == "cuda" and extension.load().has_cuda and not torch.cuda.is_available():
        raise UnavailableError("it was built with CUDA, but torch finds no GPU")
    extension.check(torch.device(device, 0))
    loss = partial(wall_loss, equation=EQUATION, grid=GRID)
    _compare(loss, lambda frames: torch.vmap(loss)(frames[None])[0], device)  # vmap is plain torch


def _compare(
    tried: Callable[[Tensor], Tensor], plain: Callable[[Tensor], Tensor], device: str
) -> None:
    """Raise unless a loss on `device`, and its gradient, are those of plain torch on the CPU."""
    frames = torch.rand(2, 2, 3, *GRID.shape, generator=torch.Generator().manual_seed(0))
    frames.requires_grad_()
    losses = tried(frames.to(device)).cpu(), plain(frames)
    ours, theirs = ([loss, *torch.autograd.grad(loss, frames)] for loss in losses)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-6)
