"""Following a flow through a stream of readings."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rplpo_fast.data.derived_solvers import check_covers
from rplpo_fast.data.seeds import seed_of
from rplpo_fast.data.stored_model import write_stored
from rplpo_fast.methods.ensemble.analysis import Covariance, tensor_like
from rplpo_fast.methods.ensemble.filter import YOUNG, Doubt, Filter, common_shift
from rplpo_fast.methods.ensemble.replay import is_wide, replayed
from rplpo_fast.methods.ensemble.watch import Watch
from rplpo_fast.nn.arguments import check_steps
from rplpo_fast.runtime.blow_up import BlowUp
from rplpo_fast.runtime.capture import refuse_in_graph

MAX_VALUES = 2**28  # in one forecast
LARGEST = 1e100  # stands for an infinite reading, and can be squared
LONGEST_STRAY = 20  # frames, after which a tracker that is still lost starts anew
FAULTY = 0.01  # the chance of a reading that is anywhere within the gauge's range
ABSURD = 1000.0  # variations, by which no reading can be off its forecast
REFUSALS = 3  # frames in a row with over two thirds of the readings set aside
GLANCES = 4  # frames between looks at whether the spread has grown wide
VAGUE = 1 / 3  # of a field's variation
ONE_GAUGE = "one gauge is too few to show the state; give more of its readings, or add a gauge"
WAITS = "a tracker", "call it outside the capture"
COUNTS, ARRAYS = ("frames", "age", "strayed", "refused", "heard"), ("variance", "inflow")


class Estimate(NamedTuple):
    """The state at the time of a reading. From `smooth`, each part has time as a first axis.

    Attributes:
        mean, spread: (field, *grid), the state and the standard deviation of its error.
        rejected: (field, sensor) of bool, the readings that were set aside as faulty.
        lost: whether the readings have lately been far from their forecasts, or mostly set aside,
            so that the state is not to be trusted until the tracker has found the flow again.
            A lone gauge can be followed by a wrong state too, so it also counts as lost while the
            spread is over a third of the flow's variation.
    """

    mean: Tensor
    spread: Tensor
    rejected: Tensor
    lost: Any


class Outlook(NamedTuple):
    """A forecast, whose first step is `dt` after the latest reading.

    Attributes:
        mean, spread: (steps, field, *grid), the state and the standard deviation of its error.
        readings, readings_spread: (steps, field, sensor), the same of what the gauges will read,
            with their offsets and their noise.
    """

    mean: Tensor
    spread: Tensor
    readings: Tensor
    readings_spread: Tensor


class Tracker:
    """Takes one frame of readings at a time, and keeps an estimate of the state.

    `model.track()` makes one. Its results are on the model's device, and depend only on the model,
    the seed and the readings so far.

    Attributes:
        frames: how many it has taken.
        cost: the negative log likelihood of the readings so far, each given those before it.

    Examples:
        >>> import torch, rplpo_fast as rf
        >>> solver = rf.Solver(rf.equations.burgers(nu=0.02), rf.Grid(32, 1.0, "periodic"), 0.02)
        >>> wave = torch.sin(torch.linspace(0, 6.1, 32)).view(1, 1, 32)
        >>> sensors = rf.Sensors.regular(solver.grid, 4)
        >>> readings = sensors(solver.rollout(wave, 20))
        >>> tracker = rf.fit(readings, sensors, solver, method="ensemble", epochs=1).track()
        >>> for reading in readings[0]:
        ...     estimate = tracker.update(reading)
        >>> estimate.mean.shape, tracker.forecast(5).spread.shape
        (torch.Size([1, 32]), torch.Size([5, 1, 32]))
    """

    def __init__(self, steps: Filter, t0: float, seed: int) -> None:
        self.model = model = steps.model
        self.t0, self.seed, self.lag = t0, seed, 0
        self.filter, self.watch = steps, Watch.begin(model.presence.shape)
        self.frames, self.cost = 0, 0.0
        self.score = np.zeros(3)  # the `unlikeliness` of the latest frame's believed readings
        self.ensemble: Tensor = model.rest[:0]  # which takes the offsets as exact
        self.inflow = np.zeros((self.filter.count, len(self.filter.patterns)))
        self.steady = torch.zeros_like(model.rest)
        self.earlier: list[Tensor] = []  # up to `lag` frames' members, the latest first
        self.trail: list[Tensor] = []  # see `replayed`
        self.remembered: list[Covariance] = []
        self.age = 0  # frames since the ensemble was last spread anew
        self.strayed = 0  # frames for which the flow has been lost
        self.refused = 0  # those for which most readings have been set aside
        self.heard = 0  # readings that have been believed
        self.expected = self.misfit = self.variance = np.zeros(model.presence.shape)
        self.generator, self.first_seed = torch.Generator(model.rest.device), seed_of(seed)
        self.dt: float = model.solver.dt

    @property
    def time(self) -> float:
        """That of the latest reading, on the clock of `t0`."""
        return self.t0 + (self.frames - 1) * self.dt

    @property
    def members(self) -> Tensor:
        """States that the latest frame may have, (member, field, *grid)."""
        effects, steps = self.model.offset_effects, self.filter
        if not (self.frames and effects.any()):
            return self.ensemble
        self._seed(-1)
        draws = tensor_like(effects, steps.normal(len(effects), self.generator).T)
        return steps.bounds.limit(self.ensemble, self.ensemble + torch.tensordot(draws, effects, 1))

    def update(self, reading: Any) -> Estimate:
        """Take the next frame of readings, which is `dt` after the last.

        Args:
            reading: (field, sensor) in physical units. NaN is a gap, or a field that nobody
                measures. For a frame that is missing altogether, give all NaN.

        Returns:
            The state at that time, given all readings so far.

        Raises:
            ValueError: for another shape, or a time that the solver's series do not cover.
        """
        rejected = self.take(reading)
        flags = torch.as_tensor(rejected, device=self.ensemble.device)
        return Estimate(*self.on_grid(self.ensemble), flags, self.lost)

    @property
    def lost(self) -> bool:
        """See `Estimate.lost`."""
        return self.strayed > 0 or self.refused >= REFUSALS or self._undetermined()

    def _undetermined(self) -> bool:
        steps = self.filter
        if not (steps.alone and self.frames):
            return False
        spreads = moments(self.ensemble)[1].square().flatten(1).mean(1).sqrt().cpu().numpy()
        return bool((spreads > VAGUE * steps.variation)[steps.measured].any())

    @torch.no_grad()
    def take(self, reading: Any) -> np.ndarray:
        """`update` without the estimate. Returns which readings were rejected."""
        refuse_in_graph(self.filter.like, *WAITS)
        reading, steps, watch = self._checked(reading), self.filter, self.watch
        self._check_covers(1)
        self._seed(self.frames)
        members = self._advance(reading) if self.frames else self._start(reading)
        seen, datum = steps.read(members), watch.datum
        forecast, variance = steps.foresee(seen)
        suspect = watch.find_stuck(reading, forecast, variance, steps.patience, steps.dries)
        self.expected = forecast + datum
        misfit = reading - self.expected
        absurd = ABSURD * steps.variation[:, None]
        rejected, astray, telling = watch.judge(reading, misfit, variance, absurd, suspect)
        if steps.follows_datums:
            watch.follow_datum(np.where(telling, misfit, 0), np.sqrt(variance))
        believed = ~(np.isnan(reading) | rejected | suspect)
        self.misfit, self.variance = np.where(believed, misfit, np.nan), variance
        if astray:
            members, self.age = self._recover(members, self.misfit), 0
            self.trail = []
            watch.give_up(steps.tolerance)
        if self.lag:
            earlier = [self.ensemble, *self.earlier] if self.frames else [members] * self.lag
            self.earlier = earlier[: self.lag]
        parts = [members, *self.earlier, *self.trail]
        moved, self.inflow, self.score = steps.update(
            torch.cat(parts, 1) if len(parts) > 1 else members,
            self.inflow,
            None if astray else seen,
            reading - datum,
            believed,
            self.remembered,
            self.age,
            bool(self.trail),
            self.generator,
        )
        after = list(moved.split(len(reading), 1)) if len(parts) > 1 else [moved]
        for old, new in zip(parts[: self.lag + 2], after, strict=False):  # the rest are changes
            steps.bounds.limit(old, new)
        members, self.earlier, self.trail = after[0], after[1 : self.lag + 1], after[self.lag + 1 :]
        self.strayed = self.strayed + 1 if watch.is_lost(steps.tolerance) else 0
        kept, dropped = int(np.count_nonzero(believed)), int(np.count_nonzero(rejected))
        if kept or dropped:
            self.refused = self.refused + 1 if dropped > 2 * kept else 0
        self.heard += kept
        self.cost, self.age = self.cost + float(self.score[0]), self.age + 1
        if dropped or astray:
            unforeseen = rejected | believed & astray
            self.cost += np.log(steps.variation / FAULTY) @ unforeseen.sum(1)
        self.ensemble, self.frames = members, self.frames + 1
        return rejected

    def _checked(self, reading: Any) -> np.ndarray:
        values = reading.detach().cpu().double() if isinstance(reading, Tensor) else reading
        values = np.asarray(values, np.float64)
        if values.shape != self.filter.noise.shape:
            raise ValueError(
                f"a reading is (field, sensor), here {self.filter.noise.shape} for "
                f"{', '.join(self.model.solver.fields)}, but this is {values.shape}; "
                "give NaN for what was not measured"
            )
        if not np.isnan(values[self.filter.unmeasured]).all():
            measured = ", ".join(self.model.solver.fields[at] for at in self.filter.measured)
            raise ValueError(
                f"the model was fitted to readings of {measured} alone; give NaN for the other "
                "fields, or fit it again with them"
            )
        return values.clip(-LARGEST, LARGEST)

    def _check_covers(self, steps: int) -> None:
        if self.filter.driven:
            solver = self.model.solver
            remedy = "check t0, or give the model a longer series with `driven_by`"
            last = self.time + steps * solver.dt
            check_covers(solver, max(self.time, self.t0), last, "the tracker would run", remedy)

    def _seed(self, frame: int) -> None:
        self.generator.manual_seed(self.first_seed + frame)

    def _start(self, reading: np.ndarray) -> Tensor:
        return self.filter.start(reading, max(self.time, self.t0), self.generator)

    def _advance(self, reading: np.ndarray) -> Tensor:
        """The members a frame on."""
        steps, now = self.filter, self.ensemble
        # A new ensemble is wide for being new, and looking back would hold it to its first guess.
        due = steps.lookback and self.age >= YOUNG and (self.trail or self.frames % GLANCES == 0)
        wide = bool(due) and is_wide(steps, moments(now)[1])
        try:
            if self.trail:
                now, *self.trail = replayed(steps, self.trail, wide, self.time)
            members, self.steady = steps.calm(now, self.steady)
            members, self.inflow = steps.advance(
                members, self.inflow, self._doubt(), self.time, self.generator
            )
            if self.trail or wide:
                self.trail = [*(self.trail or [now]), members - steps.step(now, self.time)]
        except BlowUp:
            self.strayed = LONGEST_STRAY
        if self.strayed >= LONGEST_STRAY:
            members, self.age, self.strayed = self._start(reading), 0, 0
            self.inflow, self.trail = np.zeros_like(self.inflow), []
            self.watch.give_up(steps.tolerance)
        return members

    def _doubt(self) -> Doubt | None:
        if not (excess := self.watch.excess()).any():
            return None
        most = self.filter.variation[:, None] ** 2
        return Doubt(excess, np.minimum(excess * self.variance, most))

    def _recover(self, members: Tensor, misfit: np.ndarray) -> Tensor:
        """Follow a change of level, and spread the members as widely as the misfit that is left."""
        steps, shift = self.filter, common_shift(misfit)
        members = steps.bounds.raised(members, shift)
        squares = np.nan_to_num(misfit - shift[:, None]) ** 2
        size = np.sqrt(squares.sum(1) / np.maximum((~np.isnan(misfit)).sum(1), 1))
        size = np.minimum(size, 3 * steps.variation)
        departures = steps.departures(members.mean(0), size, self.time, self.generator)
        return steps.bounds.limit(members, members + departures)

    def forecast(self, steps: int = 1) -> Outlook:
        """Run the members on, with model error and without readings. The tracker does not move.

        Args:
            steps: how many frames, each `dt` after the last.

        Raises:
            ValueError: before the first sound reading; while `lost`, unless the tracker is new and
                has only to settle; past the end of the solver's series; or for over 2²⁸ values.
            rf.BlowUp: if most of the members blow up.
        """
        if not self.heard:
            raise ValueError("the tracker has no state yet; give it a sound reading with `update`")
        if self._undetermined():
            raise ValueError(ONE_GAUGE)
        if self.refused >= REFUSALS or (self.lost and self.frames > YOUNG):
            raise ValueError(
                "the tracker cannot explain the latest readings, so it has no forecast; check "
                "their units and the gauges, or give it more until `lost` is false"
            )
        return self.run_on(steps)

    @torch.no_grad()
    def run_on(self, steps: int) -> Outlook:
        """`forecast`, whether or not the state is to be trusted."""
        check_steps(steps)
        refuse_in_graph(self.filter.like, *WAITS)
        members, inflow, model = self.ensemble, self.inflow, self.model
        if steps * members[0].numel() > MAX_VALUES:
            most = MAX_VALUES // members[0].numel()
            raise ValueError(f"a forecast holds at most {MAX_VALUES:,} values, so {most:,} steps")
        self._check_covers(steps)
        shapes = [members.shape[1:]] * 2 + [model.noise.shape] * 2
        outlook = Outlook(*(members.new_empty(steps, *shape) for shape in shapes))
        for step in range(steps):
            self._seed(self.frames + step)
            doubt, time = None if step else self._doubt(), self.time + step * self.dt
            members, inflow = self.filter.advance(members, inflow, doubt, time, self.generator)
            outlook.mean[step], outlook.spread[step] = self.on_grid(members)
            outlook.readings[step], outlook.readings_spread[step] = self.at_sensors(members)
        return outlook

    def on_grid(self, members: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of some members, and its spread with what the offsets' errors add."""
        mean, spread = moments(members)
        return mean, spread.hypot_(self.filter.offset_spread)

    def at_sensors(self, members: Tensor) -> tuple[Tensor, Tensor]:
        """The same of what the gauges would read, where the offsets' errors cancel the state's."""
        mean, spread = moments(self.model.sensors.sample(members))
        offsets = self.model.offset + tensor_like(mean, self.watch.datum)
        noise = self.model.noise * self.model.presence.any(1, keepdim=True)
        return mean + offsets, spread.hypot(noise)

    def save(self, path: str | Path) -> None:
        """Write the tracker to a file, from which `model.resume(path)` goes on exactly.

        Raises:
            OSError: if the file cannot be written. It is replaced whole or not at all.
        """
        write_stored(path, "tracker", self.state())

    def state(self) -> dict[str, Any]:
        """All that `restored` needs, as plain data and tensors."""
        arrays = vars(self.watch) | {name: getattr(self, name) for name in ARRAYS}
        return {
            "model": self.model.fingerprint(),
            **{name: getattr(self, name) for name in ("t0", "seed", *COUNTS)},
            "remembered": [[torch.as_tensor(x).cpu() for x in each] for each in self.remembered],
            "cost": float(self.cost),
            "members": self.ensemble.cpu().clone(),
            "trail": [part.cpu().clone() for part in self.trail],
            "steady": self.steady.cpu(),
            "arrays": {name: torch.tensor(values) for name, values in arrays.items()},
        }

    @classmethod
    def restored(cls, model: Any, state: dict[str, Any], origin: object) -> "Tracker":
        if state["model"] != model.fingerprint():
            raise ValueError(f"{origin} was saved by a tracker of another model; start a new one")
        tracker = cls(Filter(model), state["t0"], state["seed"])
        arrays = {name: values.numpy() for name, values in state["arrays"].items()}
        vars(tracker).update({name: state[name] for name in (*COUNTS, "cost")})
        vars(tracker).update({name: arrays.pop(name) for name in ARRAYS}, watch=Watch(**arrays))
        tracker.remembered = [
            Covariance(with_state.to(model.rest), *(part.numpy() for part in others))
            for with_state, *others in state["remembered"]
        ]
        tracker.ensemble, tracker.steady = (
            state[name].to(model.rest) for name in ("members", "steady")
        )
        tracker.trail = [part.to(model.rest) for part in state["trail"]]
        return tracker


def moments(members: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation over the first axis. `torch.std` is far slower."""
    count = members.shape[0]
    mean = members.sum(0).mul_(1 / count)
    return mean, (members - mean).square_().sum(0).mul_(1 / (count - 1)).sqrt_()
