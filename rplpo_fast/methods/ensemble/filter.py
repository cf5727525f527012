"""The steps of the filter, for one set of learned values. It keeps no state of a stream."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from rplpo_fast.data.derived_solvers import changed, extended, lenient_rollout
from rplpo_fast.methods.ensemble.analysis import Covariance, Taper, analyse, tensor_like
from rplpo_fast.methods.ensemble.inflow import inflow_patterns
from rplpo_fast.methods.ensemble.perturbations import Bounds, RandomFields
from rplpo_fast.runtime.blow_up import BlowUp

BLOCK = 64  # gauges at a time, so that the cost grows only in proportion to their number
FORGETTING = 3  # a covariance is averaged over at most the last of so many parts of the stream
YOUNG = 30  # frames, in which a new ensemble may still be settling
MANY = 64  # members; fewer would lose more by noise on their readings than they gain
WARY = 0.2  # the least relaxation while looking back, which would soon settle on a false flow
TAILS = 10.0  # the degrees of freedom of the Student's t by which a misfit is scored
AGILITY = 0.3  # the part of a forecast's excess variance that each frame adds as model error
RUNAWAY = 30.0  # times the median member's change in a frame
BLOWS_UP = (
    "the solver blows up from the states that the readings suggest; check dt, the coefficients and "
    "substeps, and that the readings are in the equation's units"
)
INFLATION = 0.1  # of the members' departures, for each unit of surprise nearby
# The flow is not lost within so many times the usual misfit, or this part of its variation.
STRAIN, NOTICEABLE = 3.0, 0.3
LEVEL = 0.5  # of a start's size: the part that moves a whole field up or down
FAR = 100.0  # variations: a first frame that is further off is not taken for a change of level


class Doubt(NamedTuple):
    """How much too sure the forecasts of each (field, sensor) were: a factor, and a variance."""

    surprise: np.ndarray
    variance: np.ndarray


class Block(NamedTuple):
    """Some of the flattened (field, sensor) gauges."""

    gauges: np.ndarray
    noise: np.ndarray
    taper: Taper


class Filter:
    """Draws, steps and updates (member, field, *grid) ensembles as an `EnsembleModel` says."""

    def __init__(self, model: Any) -> None:
        self.model, self.like = model, model.rest
        self.solver, self.sensors = extended(model.solver), model.sensors
        self.corners = self.sensors.corners.flatten()
        self.weights = self.sensors.weights.cpu().numpy()
        self.count: int = model.settings.members
        self.bounds, self.by_field = Bounds(self.solver), (-1, *[1] * self.sensors.grid.ndim)
        self.measured: list[int] = model.presence.any(1).nonzero()[:, 0].tolist()
        self.errors = RandomFields(self.solver, self.measured, float(model.error_length), self.like)
        shape = float(model.start_length), self.like, float(model.start_steepness)
        self.starts = RandomFields(self.solver, self.measured, *shape)
        self.error_size = model.model_error[self.measured].view(self.by_field)
        grid, places = self.sensors.grid, self.sensors.positions
        self.persistence = 1 - 1 / float(model.inflow_memory)
        self.vicinity = Taper(grid, places, model.spacing, self.like)
        self.region = Taper(grid, places, 1.5 * model.spacing, self.like)
        self.chaotic = bool(model.memory < 2)  # or at least, its covariances do not last
        # A lasting misfit in a chaotic flow is more likely a wrong state's than a gauge's.
        self.follows_datums = not self.chaotic
        self.cover = self.vicinity.spread_out(model.presence[self.measured]).clamp(min=1)
        self.relaxation, self.memory = float(model.relaxation), 1 - 1 / float(model.memory)
        self.lookback = int(model.lookback) * self.chaotic
        self.alone = model.gauge_count() == 1
        self.unmeasured = (~model.presence.any(1)).cpu().numpy()
        self.dries = np.isin(self.solver.fields, self.solver.equation.nonnegative)[:, None]
        vectors = {name for vector in self.solver.equation.vectors for name in vector}
        unseen = self.unmeasured & np.isin(self.solver.fields, list(vectors))
        self.fading = (model.fading * torch.as_tensor(unseen).to(self.like)).view(self.by_field)
        self.fades, self.driven = bool(self.fading.any()), self.solver.driven
        clock = {"t0": float(model.usual_times[0])} if self.driven else {}
        self.patterns = inflow_patterns(
            model, lambda x: lenient_rollout(self.solver, x, 1, **clock)[:, 1]
        )
        self.noise, self.offset, self.variation, self.patience, usual = (
            getattr(model, name).double().cpu().numpy()
            for name in ("noise", "offset", "variation", "patience", "usual_misfit")
        )
        self.offset_spread = model.offset_effects.norm(dim=0)
        self.tolerance = np.maximum(STRAIN * usual, NOTICEABLE * self.variation[:, None])
        gauges, self.blocks = np.flatnonzero((~self.unmeasured).repeat(len(places))), []
        reach = float(model.localisation)
        for block in np.split(gauges, range(BLOCK, len(gauges), BLOCK)):
            taper = Taper(grid, places[block % len(places)], reach, self.like)
            self.blocks.append(Block(block, self.noise.ravel()[block], taper))

    def start(self, reading: np.ndarray, time: float, generator: Generator) -> Tensor:
        """An ensemble that knows only how large the flow is, and its level."""
        rest = self.model.rest[None]
        shift = common_shift(reading - self.read(rest)[0])
        rest = self.bounds.raised(rest, shift * (abs(shift) < FAR * self.variation))
        departures = self.departures(rest[0], self.model.start_size.cpu().numpy(), time, generator)
        return self.bounds.limit(rest, rest + departures)

    def departures(
        self, state: Tensor, size: np.ndarray, time: float, generator: Generator
    ) -> Tensor:
        """Random departures from a state, of a `size` in each measured field.

        The fields that nobody measured get theirs from the equation, in a few steps.
        """
        model, measured = self.model, self.measured
        sizes = tensor_like(self.like, size[measured]).view(self.by_field)
        steps = int(model.spin_up) if len(measured) < len(state) else 0
        levels = self.like.new_empty(self.count, *sizes.shape).normal_(generator=generator)
        members = state.expand(self.count, *state.shape)
        members = self.bounds.added(members, measured, LEVEL * sizes * (levels - levels.mean(0)))
        for step in range(steps + 1):
            members = self.step(members, time) if step else members
            changes = (
                sizes
                * math.sqrt((1 + bool(steps)) / (steps + 1))
                * self.starts(self.count, generator)
            )
            members = self.bounds.added(members, measured, changes)
        return members - members.mean(0)

    def advance(
        self,
        members: Tensor,
        inflow: np.ndarray,
        doubt: Doubt | None,
        time: float,
        generator: Generator,
    ) -> tuple[Tensor, np.ndarray]:
        """The members a frame later, and the (member, pattern) strengths of their inflows.

        They get a frame's model error, and are spread more near the gauges in `doubt`.
        """
        size = self.error_size
        if doubt is not None:
            excess = tensor_like(members, doubt.variance[self.measured])
            agility = AGILITY / 3 if self.chaotic else AGILITY
            size = (size**2 + agility * self.vicinity.spread_out(excess) / self.cover).sqrt()
            if self.chaotic:  # whose errors grow between the gauges, as the members' departures do
                members = self._inflated(members, doubt.surprise)
        changes = self.errors(self.count, generator).mul_(size)
        members = self.step(self.bounds.added(members, self.measured, changes), time)
        if inflow.size:  # which comes in during the step, and so is still beside its side
            inflow = self.persistence * inflow + self.normal(len(self.patterns), generator).T
            members = self.bounds.limit(members, members + self.entering(inflow))
        return members, inflow

    def entering(self, inflow: np.ndarray) -> Tensor:
        """What inflows of some (member, pattern) strengths add in a frame."""
        return torch.tensordot(tensor_like(self.like, inflow), self.patterns, 1)

    def _inflated(self, members: Tensor, surprise: np.ndarray) -> Tensor:
        """Spread wider around surprised gauges, but no wider than the flow itself varies."""
        nearby = self.region.spread_out(tensor_like(members, surprise.sum(0, keepdims=True)))
        departures, variation = members - members.mean(0), tensor_like(members, self.variation)
        room = 1 - (departures.square().mean(0) / variation.view(self.by_field) ** 2).mean(0)
        growth = INFLATION * nearby.clamp(max=3) * room.clamp(min=0)
        return self.bounds.limit(members, members + growth * departures)

    def normal(self, rows: int, generator: Generator) -> np.ndarray:
        """(row, member) draws, whose mean over the members is 0."""
        draws = self.like.new_empty(rows, self.count).normal_(generator=generator).cpu().numpy()
        return draws - draws.sum(1, keepdims=True) / self.count

    def calm(self, members: Tensor, steady: Tensor) -> tuple[Tensor, Tensor]:
        """Let steady currents that no gauge measures fade. Returns their running mean as well.

        Depth hardly shows an eddy, so those that the updates leave behind would otherwise pile up.
        """
        if not self.fades:
            return members, steady
        steady = steady.lerp(members.mean(0) - self.model.rest, 2 * float(self.model.fading))
        return self.bounds.limit(members, members - self.fading * steady), steady

    def step(self, members: Tensor, time: float) -> Tensor:
        """The members a frame later. A few that blow up are replaced by the mean of the others."""
        clock = {"t0": time} if self.driven else {}
        try:
            ends = self.solver.forward(members, **clock)
        except BlowUp as error:  # which a given number of substeps never raises
            if not error.first_count:
                raise
            ends = changed(self.solver, substeps=error.first_count)(members, **clock)
        leaps = torch.linalg.vector_norm((ends - members).flatten(1), dim=1).cpu().numpy()
        usual = float(np.sort(leaps)[len(leaps) // 2])  # NaN is sorted last
        sound = leaps <= RUNAWAY * usual
        if not math.isfinite(usual):
            raise BlowUp(BLOWS_UP)
        if not sound.all():
            sound = torch.as_tensor(sound, device=ends.device)
            ends[~sound] = ends[sound].mean(0)
        return ends

    def read(self, members: Tensor) -> np.ndarray:
        """What the gauges would read of each member: (member, field, sensor), on the host."""
        return self.sample(members) + self.offset

    def sample(self, members: Tensor) -> np.ndarray:
        around = members.flatten(2).index_select(2, self.corners).cpu().numpy()
        around = around.reshape(*around.shape[:2], *self.weights.shape)
        return np.einsum("mfsc,sc->mfs", around, self.weights)

    def foresee(self, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of the next readings, from `read` of the members."""
        forecast = seen.sum(0) / self.count
        return forecast, np.square(seen - forecast).sum(0) / (self.count - 1) + self.noise**2

    def update(
        self,
        members: Tensor,
        inflow: np.ndarray,
        seen: np.ndarray | None,
        reading: np.ndarray,
        believed: np.ndarray,
        remembered: list[Covariance],
        age: int,
        looks_back: bool,
        generator: Generator,
    ) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """The members and inflows moved to the readings, and the readings' `unlikeliness`.

        The members may have more to move as further fields, and `seen` is `read` of them if that
        is known. The covariances of the last `age` frames are `remembered` for each block of
        gauges, and that list is brought up to date. The result may be out of `bounds`.
        """
        old, cost, fields = members, np.zeros(3), len(reading)
        weight = min(self.memory, age / (age + FORGETTING))
        # Shrunk again and again, a chaotic flow's many members would bunch up and leave their
        # variance to a few strays. Noise on their readings keeps them mixed.
        mixes = self.chaotic and age >= YOUNG and (self.count >= MANY or looks_back)
        relaxation = max(self.relaxation, WARY * looks_back)
        for number, block in enumerate(self.blocks):
            if number or seen is None:
                seen = self.read(members[:, :fields])
            forecasts = seen.reshape(self.count, -1).T[block.gauges] / block.noise[:, None]
            expected = forecasts.sum(1) / self.count
            departures, values = forecasts - expected[:, None], members.flatten(1)
            covariance = block.taper.weigh(Covariance.of(values, inflow, departures))
            for earlier in remembered[number : number + 1]:
                if weight and earlier.with_state.shape == covariance.with_state.shape:
                    covariance = covariance.blended(earlier, weight)
            remembered[number : number + 1] = [covariance] * bool(self.memory)
            used = believed.ravel()[block.gauges]
            misfit = np.where(used, reading.ravel()[block.gauges] / block.noise - expected, 0)
            jitter = self.normal(len(misfit), generator) if mixes else None
            weights, errors, whiten = analyse(
                covariance.with_gauges, departures, misfit, used, relaxation, jitter
            )
            values = torch.addmm(values, tensor_like(values, weights), covariance.with_state)
            members, inflow = values.view(old.shape), inflow + weights @ covariance.with_inflow
            cost += unlikeliness(*self.conclude(block, covariance, whiten, errors, used))
        return members, inflow, cost

    def conclude(
        self,
        block: Block,
        covariance: Covariance,
        whiten: np.ndarray,
        errors: np.ndarray,
        used: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """End a block's update. Returns the misfits that it `used`, and their deviations."""
        return errors[used], (block.noise / whiten.diagonal())[used]


def unlikeliness(errors: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """The negative log likelihood of misfits that are `errors` times their `deviations`.

    With it come the part that the `errors` make, and their number.
    """
    strain = (TAILS + 1) / 2 * np.log1p(errors**2 / TAILS).sum()
    return np.array([strain + np.log(deviations).sum(), strain, len(errors)])


def common_shift(misfit: np.ndarray) -> np.ndarray:
    """For each field, the median of its (field, sensor) misfits if they clearly share it, or 0."""
    shifts = np.zeros(len(misfit))
    for field, values in enumerate(misfit):
        if len(values := values[np.isfinite(values)]) > 2:
            middle = np.median(values)
            shifts[field] = middle * (abs(middle) > 3 * np.median(abs(values - middle)))
    return shifts
