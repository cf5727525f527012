"""Exact solutions with shocks and dry land, in NumPy. Water is (h, q), under g = 9.81."""

import numpy as np
from scipy.optimize import brentq

G = 9.81


def dam_break(x, t, upstream, downstream):
    """A dam at x = 0 goes: Ritter's solution onto a dry bed, or Stoker's onto a wet one."""
    c, speed = np.sqrt(G * upstream), x / t
    behind = 0.0  # the depth behind the bore
    if downstream:

        def mismatch(h):
            across_bore = (h - downstream) * np.sqrt(G / 2 * (1 / h + 1 / downstream))
            return 2 * (c - np.sqrt(G * h)) - across_bore

        behind = brentq(mismatch, downstream, upstream)
    celerity = np.clip((2 * c - speed) / 3, np.sqrt(G * behind), c)
    h, u = celerity**2 / G, 2 * (c - celerity)
    if downstream:
        ahead = speed > behind * 2 * (c - np.sqrt(G * behind)) / (behind - downstream)
        h, u = np.where(ahead, downstream, h), np.where(ahead, 0, u)
    return np.stack([h, h * u])


class Bowl:
    """Thacker's tilted plane of water, which circles a paraboloid whose still shore is at r = 1."""

    depth, offset = 0.1, 0.5
    turning = np.sqrt(2 * G * depth)
    period = 2 * np.pi / turning

    def bed(self, x, y):
        return self.depth * (x**2 + y**2 - 1)

    def state(self, x, y, t):
        a, b = self.offset * np.cos(self.turning * t), self.offset * np.sin(self.turning * t)
        h = np.maximum(-self.bed(x - a, y - b), 0)
        return np.stack([h, -self.turning * b * h, self.turning * a * h])


class Bump:
    """A steady flow that turns critical on a bump at x = 10, and jumps behind it."""

    discharge, tailwater, height = 0.18, 0.33, 0.2

    def bed(self, x):
        return np.maximum(self.height - 0.05 * (x - 10) ** 2, 0)

    def depth(self, x):
        q = self.discharge
        critical = (q**2 / G) ** (1 / 3)

        def solve(at, head, fast):
            ends = (1e-3, critical) if fast else (critical, 10)
            return brentq(lambda h: h + q**2 / (2 * G * h**2) + self.bed(at) - head, *ends)

        def thrust(h):
            return q**2 / h + G * h**2 / 2

        before = 1.5 * critical + self.height + 1e-12
        after = self.tailwater + q**2 / (2 * G * self.tailwater**2)
        jump = brentq(
            lambda at: thrust(solve(at, before, True)) - thrust(solve(at, after, False)), 11.3, 12
        )
        return np.array([solve(at, before if at < jump else after, 10 < at < jump) for at in x])


def shock_tube(x, t, left=(1.0, 1.0), right=(0.125, 0.1), gamma=1.4):
    """(density, velocity, pressure), from rest with (density, pressure) on each side of x = 0."""
    (rho_l, p_l), (rho_r, p_r), speed = left, right, x / t
    c, k = np.sqrt(gamma * p_l / rho_l), (gamma - 1) / (gamma + 1)

    def after_fan(p):
        return 2 * c / (gamma - 1) * (1 - (p / p_l) ** ((gamma - 1) / (2 * gamma)))

    def after_shock(p):
        return (p - p_r) * np.sqrt(2 / ((gamma + 1) * rho_r * (p + k * p_r)))

    p = brentq(lambda p: after_fan(p) - after_shock(p), p_r, p_l)
    u, squeezed = after_fan(p), rho_r * (p + k * p_r) / (k * p + p_r)
    in_fan = np.clip(2 / (gamma + 1) * (c + speed), 0, u)
    thinning = (1 - (gamma - 1) / 2 * in_fan / c) ** (2 / (gamma - 1))
    density = np.where(speed < u, rho_l * thinning, squeezed)
    ahead = speed > u * squeezed / (squeezed - rho_r)
    behind = np.stack([density, in_fan, p_l * thinning**gamma])
    return np.where(ahead, np.array([[rho_r], [0], [p_r]]), behind)
