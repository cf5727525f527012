"""The steps of the filter, for one set of learned values. It keeps no state of a stream."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from rplpo_fast.data.derived_solvers import changed, extended
from rplpo_fast.methods.ensemble.analysis import Covariance, Taper, analyse
from rplpo_fast.methods.ensemble.perturbations import Bounds, RandomFields, near_open_sides
from rplpo_fast.runtime.blow_up import BlowUp

BLOCK = 64  # gauges at a time, so that the cost grows only in proportion to their number
FORGETTING = 3  # a covariance is averaged over at most the last of so many parts of the stream
YOUNG = 30  # frames
TAILS = 10.0  # the degrees of freedom of the Student's t by which a misfit is scored
AGILITY = 0.3  # the part of a forecast's excess variance that each frame adds as model error
RUNAWAY = 30.0  # times the median member's change in a frame
BLOWS_UP = (
    "the solver blows up from the states that the readings suggest; check dt, the coefficients and "
    "substeps, and that the readings are in the equation's units"
)
INFLATION = 0.1  # of the members' departures, for each unit of surprise nearby
LEVEL = 0.5  # of a start's size: the part that moves a whole field up or down


class Doubt(NamedTuple):
    """How much too sure the forecasts of each (field, sensor) were: a factor, and a variance."""

    surprise: np.ndarray
    variance: np.ndarray


class Filter:
    """Draws, steps and updates (member, field, *grid) ensembles as an `EnsembleModel` says."""

    def __init__(self, model: Any) -> None:
        self.model, self.like = model, model.rest
        self.solver, self.sensors = extended(model.solver), model.sensors
        self.count: int = model.settings.members
        self.bounds, self.by_field = Bounds(self.solver), (-1, *[1] * self.sensors.grid.ndim)
        self.measured: list[int] = model.presence.any(1).nonzero()[:, 0].tolist()
        self.errors = RandomFields(self.solver, self.measured, float(model.error_length), self.like)
        self.error_size = model.model_error[self.measured].view(self.by_field)
        if model.inflow_error.any():
            near = near_open_sides(self.solver, model.spacing / 4).to(self.like)
            inflow = model.inflow_error[self.measured].view(self.by_field) * near
            self.error_size = self.error_size.hypot(inflow)
        self.taper = Taper(self.sensors, float(model.localisation), self.like)
        self.vicinity = Taper(self.sensors, model.spacing, self.like)
        early = min(model.spacing * max(self.count / 100, 1), float(model.localisation))
        self.early_taper = Taper(self.sensors, early, self.like)
        self.region = Taper(self.sensors, 1.5 * model.spacing, self.like)
        self.chaotic = bool(model.memory < 2)  # or at least, its covariances do not last
        self.cover = self.vicinity.spread_out(model.presence[self.measured]).clamp(min=1)
        self.relaxation, self.memory = float(model.relaxation), 1 - 1 / float(model.memory)
        self.unmeasured = (~model.presence.any(1)).cpu().numpy()
        vectors = {name for vector in self.solver.equation.vectors for name in vector}
        unseen = self.unmeasured & np.isin(self.solver.fields, list(vectors))
        self.fading = (model.fading * torch.as_tensor(unseen).to(self.like)).view(self.by_field)
        gauges = model.presence.any(1).repeat_interleave(len(self.sensors)).nonzero()[:, 0]
        self.blocks = [
            (
                block.cpu().numpy(),
                block,
                block % len(self.sensors),
                model.noise.flatten()[block].double(),
            )
            for block in gauges.split(BLOCK)
        ]
        self.noise, self.offset, self.variation, self.patience, self.usual_misfit = (
            getattr(model, name).double().cpu().numpy()
            for name in ("noise", "offset", "variation", "patience", "usual_misfit")
        )

    def departures(
        self, state: Tensor, size: np.ndarray, time: float, generator: Generator
    ) -> Tensor:
        """Random departures from a state, of a `size` in each measured field.

        The fields that nobody measured get theirs from the equation, in a few steps.
        """
        model, measured = self.model, self.measured
        draw = RandomFields(
            self.solver,
            measured,
            float(model.start_length),
            self.like,
            float(model.start_steepness),
        )
        sizes = torch.as_tensor(size[measured]).to(self.like).view(self.by_field)
        steps = int(model.spin_up) if len(measured) < len(state) else 0
        levels = self.like.new_empty(self.count, *sizes.shape).normal_(generator=generator)
        members = state.expand(self.count, *state.shape)
        members = self.bounds.added(members, measured, LEVEL * sizes * (levels - levels.mean(0)))
        for step in range(steps + 1):
            members = self.step(members, time) if step else members
            changes = (
                sizes * math.sqrt((1 + bool(steps)) / (steps + 1)) * draw(self.count, generator)
            )
            members = self.bounds.added(members, measured, changes)
        return members - members.mean(0)

    def disturb(self, members: Tensor, doubt: Doubt | None, generator: Generator) -> Tensor:
        """Add a frame's model error, and spread the members more near gauges in `doubt`."""
        size = self.error_size
        if doubt is not None and doubt.surprise.any():
            excess = torch.as_tensor(doubt.variance[self.measured]).to(self.like)
            agility = AGILITY / 3 if self.chaotic else AGILITY
            size = (size**2 + agility * self.vicinity.spread_out(excess) / self.cover).sqrt()
            if self.chaotic:  # whose errors grow between the gauges, as the members' departures do
                surprise = torch.as_tensor(doubt.surprise.sum(0, keepdims=True)).to(self.like)
                growth = (INFLATION * self.region.spread_out(surprise)).clamp(max=3 * INFLATION)
                members = self.bounds.limit(members, members + growth * (members - members.mean(0)))
        return self.bounds.added(members, self.measured, size * self.errors(self.count, generator))

    def calm(self, members: Tensor, steady: Tensor) -> tuple[Tensor, Tensor]:
        """Let steady currents that no gauge measures fade. Returns their running mean as well.

        Depth hardly shows an eddy, so those that the updates leave behind would otherwise pile up.
        """
        if not self.fading.any():
            return members, steady
        steady = steady.lerp(members.mean(0) - self.model.rest, 2 * float(self.model.fading))
        return self.bounds.limit(members, members - self.fading * steady), steady

    def step(self, members: Tensor, time: float) -> Tensor:
        """The members a frame later. A few that blow up are replaced by the mean of the others."""
        clock = {"t0": time} if self.solver.driven else {}
        try:
            ends = self.solver(members, **clock)
        except BlowUp as error:  # which a given number of substeps never raises
            if not error.first_count:
                raise
            ends = changed(self.solver, substeps=error.first_count)(members, **clock)
        leaps = torch.linalg.vector_norm((ends - members).flatten(1), dim=1).cpu().numpy()
        sound = leaps <= RUNAWAY * np.sort(leaps)[len(leaps) // 2]  # NaN is sorted last
        if not (np.isfinite(leaps[sound]).all() and sound.any()):
            raise BlowUp(BLOWS_UP)
        if not sound.all():
            sound = torch.as_tensor(sound, device=ends.device)
            ends[~sound] = ends[sound].mean(0)
        return ends

    def read(self, members: Tensor) -> np.ndarray:
        """What the gauges would read of each member: (member, field, sensor)."""
        return self.sensors.sample(members).cpu().numpy() + self.offset

    def update(
        self,
        members: Tensor,
        reading: np.ndarray,
        believed: np.ndarray,
        remembered: list[Covariance],
        age: int,
    ) -> tuple[Tensor, float]:
        """The members moved to the `believed` readings, and their negative log likelihood.

        The members may have earlier frames as further fields. The covariances of the last `age`
        frames are `remembered` for each block of gauges, and that list is brought up to date.
        """
        old, cost, fields = members, 0.0, len(reading)
        weight = min(self.memory, age / (age + FORGETTING))
        # Widely spread members of a chaotic flow are far from Gaussian, and mislead at a distance.
        taper = self.early_taper if age < YOUNG and self.chaotic else self.taper
        targets = ((reading - self.offset) / self.noise).ravel()
        for number, (block, gauges, sensors, noise) in enumerate(self.blocks):
            seen = self.sensors.sample(members[:, :fields]).flatten(1)[:, gauges].double() / noise
            expected = seen.mean(0)
            departures = (seen - expected).T.to(members)
            covariance = taper.weigh(Covariance.of(members, departures), sensors)
            if weight and number < len(remembered):
                covariance = covariance.blended(remembered[number], weight)
            remembered[number : number + 1] = [covariance] * bool(self.memory)
            used = believed.ravel()[block]
            if not used.any():
                continue
            misfit = torch.as_tensor(targets[block], device=members.device) - expected
            if not used.all():
                rows = torch.as_tensor(np.flatnonzero(used), device=members.device)
                covariance, departures, misfit = (
                    covariance.rows(rows),
                    departures[rows],
                    misfit[rows],
                )
            members, *fit = analyse(members, covariance, departures, misfit, self.relaxation)
            errors, deviations = (part.cpu().numpy() for part in fit)
            cost += (TAILS + 1) / 2 * np.log1p(errors**2 / TAILS).sum()
            cost += np.log(deviations * self.noise.ravel()[block][used]).sum()
        if members is not old:
            for before, after in zip(old.split(fields, 1), members.split(fields, 1), strict=True):
                self.bounds.limit(before, after)
        return members, cost
