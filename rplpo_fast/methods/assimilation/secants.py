"""What L-BFGS remembers of many problems' curvatures, in matrix form so that it can keep much."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

MEMORY = 64
LEAST_PRODUCT = 1e-12  # a pair that shows less curvature than this is passed over
STRETCHES = (0.01, 30.0)  # the range of the factor on the preconditioner


@dataclass(frozen=True)
class Secants:
    """Recent steps of problems that minimise |point|² / 2 + misfit(point) / level, newest first.

    The two terms' parts are kept apart, so that a step still counts after the level has changed.

    Attributes:
        moves, turns: (problem, step, weight), each step and how it changed the misfit's slope.
        overlaps: (problem, 2, step, step), each move's products with the later moves and turns.
    """

    moves: Tensor
    turns: Tensor
    overlaps: Tensor

    @classmethod
    def none(cls, point: Tensor) -> "Secants":
        nothing = point[:, None][:, :0]
        return cls(nothing, nothing, point.new_zeros(len(point), 2, 0, 0))

    def __getitem__(self, index: Tensor) -> "Secants":
        return Secants(self.moves[index], self.turns[index], self.overlaps[index])

    def after(self, move: Tensor, turn: Tensor) -> "Secants":
        """These and one more, without the oldest if the memory is full."""
        kept = MEMORY - 1
        moves = torch.cat([move[:, None], self.moves[:, :kept]], 1)
        turns = torch.cat([turn[:, None], self.turns[:, :kept]], 1)
        overlaps = functional.pad(self.overlaps[..., :kept, :kept], (1, 0, 1, 0))
        overlaps[..., 0] = torch.stack([move, turn], 1) @ moves.mT
        return Secants(moves, turns, overlaps)

    def solve(self, gradient: Tensor, curvature: Tensor, level: Tensor) -> Tensor:
        """The inverse Hessian times `gradient`, starting from the misfit's diagonal `curvature`.

        Each loop of the two-loop recursion is one triangular system.
        """
        gradient, level = gradient[:, None], level[:, None, None]
        inverse = 1 / (1 + curvature[:, None] / level)
        if not self.moves.shape[1]:
            return (inverse * gradient)[:, 0]
        products = self.overlaps[:, 0] + self.overlaps[:, 1] / level
        own = products.diagonal(dim1=1, dim2=2)[:, None]
        convex = own > LEAST_PRODUCT
        system = products.where(convex & convex.mT, torch.eye(own.shape[2]).to(own))
        latest = self.moves[:, :1] + self.turns[:, :1] / level
        stretch = own[..., :1] / (inverse * latest.square()).sum(2, keepdim=True)
        inverse = inverse * stretch.clamp(*STRETCHES).where(convex[..., :1], 1)

        shares = _divide(convex * (gradient @ self.moves.mT), system.mT, upper=True)
        direction = inverse * (gradient - shares @ self.moves - shares @ self.turns / level)
        along = direction @ self.moves.mT + direction @ self.turns.mT / level
        amounts = _divide(convex * (own * shares - along), system, upper=False)
        return (direction + amounts @ self.moves)[:, 0]


def _divide(rows: Tensor, triangle: Tensor, upper: bool) -> Tensor:
    return torch.linalg.solve_triangular(triangle, rows, upper=upper, left=False)
