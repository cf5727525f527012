"""Which back ends are live, shown by running each, and why any is not."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from rplpo_fast import backends, equations
from rplpo_fast.backends import extension
from rplpo_fast.backends.launch import UnavailableError
from rplpo_fast.nn.loss import PDELoss
from rplpo_fast.nn.wall_loss import wall_loss
from rplpo_fast.pde.grid import Grid

GRID = Grid((8, 6), boundary={"x": "periodic", "y": "wall"})
EQUATION = equations.linear_shallow_water(g=1.0, depth=1.0)


def backend_statuses() -> list[dict[str, str]]:
    """A row for each back end and device."""
    trials: list[tuple[str, str, Callable[[str], None]]] = [
        ("torch", "cpu", partial(_try_backend, "torch")),
        ("cpp", "cpu", partial(_try_backend, "cpp")),
        ("triton", "cuda", partial(_try_backend, "triton")),
        ("wall extension", "cpu", _try_extension),
        ("wall extension", "cuda", _try_extension),
    ]
    return [
        {"back end": name, "device": on, "status": _status(run, on)} for name, on, run in trials
    ]


def _status(trial: Callable[[str], None], device: str) -> str:
    try:
        trial(device)
    except Exception as error:  # whatever stops a back end is what is asked for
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
