"""The upwind schemes in plain PyTorch, from their textbook formulas, on (batch, field, *grid).

They share nothing with the package, so they check its kernels, and are its benchmarks' rivals.
"""

import torch


def padded(u, width, dim, boundary, odd=None):
    """With ghost cells along `dim`. A wall turns the sign of the field `odd`."""
    low, high = u.narrow(dim, 0, width), u.narrow(dim, u.shape[dim] - width, width)
    if boundary == "periodic":
        return torch.cat([high, u, low], dim)
    signs = torch.tensor([-1.0 if f == odd else 1.0 for f in range(u.shape[1])]).to(u)
    signs = signs.view(-1, *[1] * (u.dim() - 2))
    return torch.cat([signs * low.flip(dim), u, signs * high.flip(dim)], dim)


def cut(u, dim, before, after):
    return u.narrow(dim, before, u.shape[dim] - before - after)


def half_rises(u, dim, overlap=None):
    """Van Leer's monotonised central slopes, halved, in all but the end cells."""
    jumps = u.diff(dim=dim)
    a, b = cut(jumps, dim, 0, 1), cut(jumps, dim, 1, 0)
    most = torch.minimum(a.abs(), b.abs())
    if overlap is not None:
        most = torch.minimum(most, most / 2 + overlap)
    return (a.sign() + b.sign()) / 2 * torch.minimum(most, (a + b).abs() / 4)


def on_faces(u, rise, dim):
    """Each field's values to the left and to the right of the faces."""
    u = cut(u, dim, 1, 1)
    return cut(u + rise, dim, 0, 1).unbind(1), cut(u - rise, dim, 1, 0).unbind(1)


def flood(state, spacing, boundary, bed, substep, manning=None, g=9.81, least=1e-5):
    """Audusse's second-order scheme with HLL fluxes, and the slowing of films within a substep."""
    h, q, bed = state[:, :1], state[:, 1:], bed[None]
    depth, size = h.clamp(min=least), (q.square().sum(1, keepdim=True) + 1e-30).sqrt()
    carrying = torch.maximum(depth, size / (100 * (g * depth).sqrt()))
    velocity, rate = q / carrying, 0
    primitives = torch.cat([h, h + bed, velocity], 1)
    for axis, step in enumerate(spacing):
        dim = axis - len(spacing)
        p = padded(primitives, 2, dim, boundary, odd=2 + axis)
        own, floor = cut(p[:, :1], dim, 1, 1), padded(bed, 2, dim, boundary)
        incline, tilt = half_rises(floor, dim, 0), half_rises(p[:, 1:2], dim, own / 64)
        tilt = tilt.clamp((incline - own).clamp(max=0), (incline + own).clamp(min=0))
        rise = torch.cat([(tilt - incline).clamp(-own, own), tilt, half_rises(p[:, 2:], dim)], 1)
        (hl, top_l, *vl), (hr, top_r, *vr) = on_faces(p, rise, dim)
        zl, zr, ul, ur = top_l - hl, top_r - hr, vl[axis], vr[axis]
        dl, dr = ((top - torch.maximum(zl, zr)).clamp(min=0) for top in (top_l, top_r))
        mean = (dl + dr).clamp(min=least) / 2
        c, share = (g * mean).sqrt(), torch.minimum(dl, dr) / mean  # the shallower side's say
        deep, thin = torch.where(dl > dr, ul, ur), torch.where(dl > dr, ur, ul)
        thin = torch.lerp(deep, thin, share)
        sl = (torch.minimum(deep, thin) - c).clamp(max=0)
        sr = (torch.maximum(deep, thin) + c).clamp(min=0)
        ql, qr = dl * ul, dr * ur
        mass = (sr * ql - sl * qr + sl * sr * (dr - dl)) / (sr - sl)
        fl, fr = ql * ul + g / 2 * dl**2, qr * ur + g / 2 * dr**2
        thrust = (sr * fl - sl * fr + sl * sr * (qr - ql)) / (sr - sl)
        out = cut(thrust + g / 2 * (hl**2 - dl**2), dim, 1, 0)
        into = cut(thrust + g / 2 * (hr**2 - dr**2), dim, 0, 1)
        slope = g * h[:, 0] * (cut(zl, dim, 1, 0) - cut(zr, dim, 0, 1))
        momenta = [
            out - into + slope
            if a == axis
            else (mass * torch.where(mass > 0, vl[a], vr[a])).diff(dim=dim)
            for a in range(len(spacing))
        ]
        rate = rate - torch.stack([mass.diff(dim=dim), *momenta], 1) / step
    force = rate[:, 1:]
    if manning is not None:
        friction = g * manning**2 * size / carrying * depth ** (-4 / 3)
        force = (force - friction * q) / (2 * substep * friction).clamp(min=1)
    return torch.cat([rate[:, :1], force - (q - h * velocity) / (2 * substep)], 1)


def euler(state, spacing, boundary, gamma=1.4):
    """Toro's HLLC fluxes, from limited density, velocities and pressure."""
    rho, m, energy = state[:, :1], state[:, 1:-1], state[:, -1:]
    p = (gamma - 1) * (energy - m.square().sum(1, keepdim=True) / (2 * rho))
    primitives, rate = torch.cat([rho, m / rho, p], 1), 0
    for axis, step in enumerate(spacing):
        dim = axis - len(spacing)
        cells = padded(primitives, 2, dim, boundary, odd=1 + axis)
        left, right = on_faces(cells, half_rises(cells, dim), dim)
        (rl, ul, pl), (rr, ur, pr) = ((w[0], w[1 + axis], w[-1]) for w in (left, right))
        cl, cr = (gamma * pl / rl).sqrt(), (gamma * pr / rr).sqrt()
        sl, sr = torch.minimum(ul - cl, ur - cr), torch.maximum(ul + cl, ur + cr)
        ml, mr = rl * (sl - ul), rr * (sr - ur)
        star = (pr - pl + ml * ul - mr * ur) / (ml - mr)
        r, *v, p = (torch.where(star > 0, a, b) for a, b in zip(left, right, strict=True))
        s, u = torch.where(star > 0, sl, sr), v[axis]
        crossed = torch.where(star > 0, sl.clamp(max=0), sr.clamp(min=0))
        e, dense = p / (gamma - 1) + r * sum(w**2 for w in v) / 2, r * (s - u) / (s - star)
        conserved = [r, *(r * w for w in v), e]
        pushes = [0, *(p if a == axis else 0 for a in range(len(v))), p * u]
        inner = [1, *(star if a == axis else w for a, w in enumerate(v))]
        inner.append(e / r + (star - u) * (star + p / (r * (s - u))))
        fluxes = [
            x * u + push + crossed * (dense * y - x)
            for x, push, y in zip(conserved, pushes, inner, strict=True)
        ]
        rate = rate - torch.stack([f.diff(dim=dim) for f in fluxes], 1) / step
    return rate


def weno_z(a, b, c, d, e):
    """Borges's value on the face between the cells c and d."""
    rough = [
        13 / 12 * (a - 2 * b + c) ** 2 + (a - 4 * b + 3 * c) ** 2 / 4,
        13 / 12 * (b - 2 * c + d) ** 2 + (b - d) ** 2 / 4,
        13 / 12 * (c - 2 * d + e) ** 2 + (3 * c - 4 * d + e) ** 2 / 4,
    ]
    floor, spread = 1e-10 * (c**2 / 4 + sum(rough)) + 2.5e-28, rough[0] - rough[2]
    w0, w1, w2 = (
        w * (1 + (spread / (r + floor)) ** 2) for w, r in zip((1, 6, 3), rough, strict=True)
    )
    total = w0 * (2 * a - 7 * b + 11 * c) + w1 * (5 * c - b + 2 * d) + w2 * (2 * c + 5 * d - e)
    return total / (6 * (w0 + w1 + w2))


def weno_burgers(state, spacing, boundary="periodic"):
    """With local Lax–Friedrichs splitting."""
    rate = 0
    for axis, step in enumerate(spacing):
        dim = axis - len(spacing)
        cells = [cut(padded(state, 3, dim, boundary), dim, k, 5 - k) for k in range(6)]
        speed = 1.25 * torch.maximum(cells[2].abs(), cells[3].abs())
        forwards = weno_z(*(u * (u / 2 + speed) for u in cells[:5]))
        backwards = weno_z(*(u * (u / 2 - speed) for u in cells[:0:-1]))
        rate = rate - (forwards + backwards).diff(dim=dim) / (2 * step)
    return rate


def ssprk2(tendency, u, dt):
    first = u + dt * tendency(u)
    return (u + first + dt * tendency(first)) / 2


def ssprk3(tendency, u, dt):
    first = u + dt * tendency(u)
    second = (3 * u + first + dt * tendency(first)) / 4
    return (u + 2 * (second + dt * tendency(second))) / 3
