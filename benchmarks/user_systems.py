"""Equations that are not built in, each beside its twin in plain PyTorch."""

import rplpo_fast as rf
from rplpo_fast.studies.workloads import System


@rf.equation
def gray_scott(u, v, *, du=0.16, dv=0.08, feed=0.035, kill=0.06):
    reaction = u * v**2
    return (
        du * rf.laplacian(u) - reaction + feed * (1 - u),
        dv * rf.laplacian(v) + reaction - (feed + kill) * v,
    )


def plain_gray_scott(d, u, v, *, du, dv, feed, kill):
    spread_u, spread_v = du * d.laplacian(u), dv * d.laplacian(v)
    u, v = d.inner(u), d.inner(v)
    reaction = u * v**2
    return spread_u - reaction + feed * (1 - u), spread_v + reaction - (feed + kill) * v


@rf.equation
def allen_cahn(u, *, width=0.002):
    return width * rf.laplacian(u) + u - u**3


def plain_allen_cahn(d, u, *, width):
    return (width * d.laplacian(u) + d.inner(u) - d.inner(u) ** 3,)


@rf.equation
def cahn_hilliard(c, *, mobility=1.0, gamma=0.5):
    return mobility * rf.laplacian(c**3 - c - gamma * rf.laplacian(c))


def plain_cahn_hilliard(d, c, *, mobility, gamma):
    return (mobility * d.laplacian(c**3 - c - gamma * d.laplacian(c)),)


@rf.equation
def kuramoto_sivashinsky(u, *, nu=1.0):
    return -u * rf.dx(u) - rf.dxx(u + nu * rf.dxx(u))


def plain_kuramoto_sivashinsky(d, u, *, nu):
    return (-u * d.x(u) - d.laplacian(u + nu * d.laplacian(u)),)


USER_SYSTEMS = {
    "gray_scott": System(gray_scott, (0.5, 0.25), spacing=1.0, dt=1.0),
    "allen_cahn": System(allen_cahn, (0,)),
    "cahn_hilliard": System(cahn_hilliard, (0,), spacing=1.0, dt=0.02),
    "kuramoto_sivashinsky": System(kuramoto_sivashinsky, (0,), spacing=0.5, dt=0.004),
}
PLAIN_TENDENCIES = {
    "gray_scott": plain_gray_scott,
    "allen_cahn": plain_allen_cahn,
    "cahn_hilliard": plain_cahn_hilliard,
    "kuramoto_sivashinsky": plain_kuramoto_sivashinsky,
}
