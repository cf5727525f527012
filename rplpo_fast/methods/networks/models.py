"""Networks that forecast a step at a time."""

from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn

from rplpo_fast.evaluation.forecaster import Forecaster, Prediction
from rplpo_fast.methods.networks.drive import Drive
from rplpo_fast.methods.networks.gaps import Gaps
from rplpo_fast.models import FNO, LocalFNO, PatchEncoder, TransformerEncoder, UNetEncoder
from rplpo_fast.nn.solver import Solver
from rplpo_fast.sensing.interpolation import fill_gaps, spline
from rplpo_fast.sensing.sensors import Sensors

LEAST_CHANGE = 1e-4  # in deviations: a field that barely moves must not get a divisor of 0


class StepModel(Forecaster):
    """Each forecast starts from a history that ends with the previous one.

    Attributes:
        change: each field's typical change in a step, in standardised units.
        drive: if the solver reads the time, what that adds to each step.
    """

    change: Tensor
    measured: Tensor

    def __init__(self, sensors: Sensors, solver: Solver, settings: Any) -> None:
        super().__init__(sensors, solver, settings)
        self.register_buffer("change", torch.ones(len(solver.fields)))
        self.register_buffer("measured", torch.ones(len(solver.fields), 1, dtype=torch.bool))
        self.drive = Drive((len(solver.fields), *solver.grid.shape)) if solver.driven else None

    def fit_scales(self, readings: Tensor) -> None:
        """Learn from standardised readings which fields are measured, and how fast they change."""
        self.fit_change(readings)
        self.measured.copy_(~readings.isnan().all((0, 1, 3))[:, None])

    def fit_change(self, readings: Tensor) -> None:
        change = readings.diff(dim=1).square().nanmean((0, 1, 3)).sqrt()
        change = change.nan_to_num(change.nanmean().nan_to_num(1).item())
        self.change.copy_(change.clamp(min=LEAST_CHANGE))

    def encode(self, history: Tensor) -> Tensor:
        """The full state at the history's last frame."""
        raise NotImplementedError

    def step(self, history: Tensor, state: Tensor, now: Tensor) -> tuple[Tensor, Tensor]:
        """The next readings and full state, from a history that ends `now` and its encoding."""
        raise NotImplementedError

    def next_readings(self, history: Tensor, now: Tensor) -> Tensor:
        return self.step(history, self.encode(history), now)[0]

    def predict(self, history: Tensor, steps: int, t0: Tensor) -> Prediction:
        history = self._as_measured(history)
        readings, states = [history[:, :0]], [self.encode(history)]
        for step in range(steps):
            state = self.encode(history) if step else states[0]
            following, state = self.step(history, state, self._now(t0, step))
            readings.append(following[:, None])
            states.append(state)
            history = self._moved_on(history, readings[-1])
        return Prediction(torch.cat(readings, 1), torch.stack(states, 1))

    def predict_readings(self, history: Tensor, steps: int, t0: Tensor) -> Tensor:
        history = self._as_measured(history)
        readings = [history[:, :0]]
        for step in range(steps):
            readings.append(self.next_readings(history, self._now(t0, step))[:, None])
            history = self._moved_on(history, readings[-1])
        return torch.cat(readings, 1)

    def _lifted(self, values: Tensor) -> Tensor:
        """`floored` for a standardised batch. A gradient through dry cells would run away."""
        if not self.solver.equation.nonnegative:
            return values
        space_dims = values.ndim - 2
        physical = self.floored(self.physical(values, space_dims), space_dims)
        return self.standardise(physical, space_dims)

    def _now(self, t0: Tensor, steps_taken: int) -> Tensor:
        return t0 + (self.history - 1 + steps_taken) * self.solver.dt

    def _moved_on(self, history: Tensor, frame: Tensor) -> Tensor:
        return torch.cat([history[:, 1:], self._as_measured(frame)], 1)

    def _as_measured(self, readings: Tensor) -> Tensor:
        """The networks have never seen values of a field that nobody measured."""
        return readings.where(self.measured, torch.nan)


class EncoderTransition(StepModel):
    """Encodes a history to a full state, advances that, and reads the sensors from the result.

    Both networks work in standardised units. `encoder` maps (batch, history, field, sensor),
    with gaps filled, to a state (batch, field, x, y). `transition` maps a state to its change.
    """

    of_the_layout: tuple[str, ...] = ("encoder.interpolation.",)  # how those weights' names begin

    def __init__(
        self,
        sensors: Sensors,
        solver: Solver,
        settings: Any,
        encoder: nn.Module | None = None,
        transition: nn.Module | None = None,
    ) -> None:
        super().__init__(sensors, solver, settings)
        self.encoder = encoder or _make_encoder(self)
        self.transition = transition or _make_transition(self)

    def encode(self, history: Tensor) -> Tensor:
        state = self.encoder(fill_gaps(history))
        return self._lifted(self.sensors.overwrite(state, history[:, -1]))

    def advance(self, state: Tensor, now: Tensor) -> Tensor:
        """The state one step after the time `now`."""
        change = self.change.view(-1, *[1] * self.sensors.grid.ndim)
        after = state.addcmul(change, self.transition(state))
        return self._lifted(after if self.drive is None else after + self.drive(self, now))

    def step(self, history: Tensor, state: Tensor, now: Tensor) -> tuple[Tensor, Tensor]:
        after = self.advance(state, now)
        return self.read(after), after

    def read(self, states: Tensor) -> Tensor:
        """What the sensors would read from standardised states."""
        return self.sensors.sample(states)

    def with_sensors(self, sensors: Sensors) -> Self:
        if not isinstance(self.encoder, TransformerEncoder):
            return super().with_sensors(sensors)
        if not sensors.lie_on(self.solver.grid):
            raise ValueError(f"the sensors must be on the model's {self.sensors.grid}")
        moved = type(self)(sensors, self.solver, self.settings, transition=self.transition)
        layout = {k: v for k, v in moved.state_dict().items() if k.startswith(self.of_the_layout)}
        moved.load_state_dict(self.state_dict() | layout)
        return moved.to(self.mean.device).eval()


class TaughtModel(EncoderTransition):
    """Encodes a history once, and advances that state for the whole forecast.

    Its states are physical, so nothing is gained by reading the sensors and encoding again.

    Attributes:
        taught: whether the solver did teach it. If not, it works as the paper's model does.
        built_in: whether both networks are ours, which are known to bear half precision.
        present: the (field, sensor) that training had any reading of.
        exact: the fields whose readings have so little noise that they are written into the state.
        offset: what each (field, sensor) reads above the state.
    """

    of_the_layout = (*EncoderTransition.of_the_layout, "gaps.", "present", "offset")
    expects_gaps = False  # in training; without any, a step need not wait for the GPU to look
    present: Tensor
    exact: Tensor
    offset: Tensor

    def __init__(self, sensors: Sensors, solver: Solver, settings: Any, **parts: Any) -> None:
        super().__init__(sensors, solver, settings, **parts)
        shape = len(solver.fields), len(sensors)
        self.taught, self.built_in = False, not parts
        self.gaps = Gaps((self.history, *shape))
        self.register_buffer("present", torch.ones(shape, dtype=torch.bool))
        self.register_buffer("exact", torch.ones_like(self.measured))
        self.register_buffer("offset", torch.zeros(shape))

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.taught)

    def set_extra_state(self, state: Tensor) -> None:
        self.taught = bool(state)

    def fit_scales(self, readings: Tensor) -> None:
        super().fit_scales(readings)
        self.present.copy_(~readings.isnan().all((0, 1)))

    def present_only(self, history: Tensor) -> Tensor:
        """0 for what is never measured, so that NaN marks only gaps."""
        return history.where(self.present & self.measured, 0)

    def filled(self, history: Tensor) -> Tensor:
        history = self.present_only(history)
        return history if self.training and not self.expects_gaps else self.gaps(history)

    def encode(self, history: Tensor) -> Tensor:
        if not self.taught:
            return super().encode(history)
        latest = (history[:, -1] - self.offset).where(self.exact, torch.nan)
        return self._lifted(self.sensors.overwrite(self.encoder(self.filled(history)), latest))

    def read(self, states: Tensor) -> Tensor:
        return super().read(states) + self.offset

    def predict(self, history: Tensor, steps: int, t0: Tensor) -> Prediction:
        if not self.taught:
            return super().predict(history, steps, t0)
        states = torch.stack(list(self._states(history, steps, t0)), 1)
        return Prediction(self.read(states[:, 1:]), states)

    def predict_readings(self, history: Tensor, steps: int, t0: Tensor) -> Tensor:
        if not self.taught:
            return super().predict_readings(history, steps, t0)
        return torch.stack(list(map(self.read, self._states(history, steps, t0))), 1)[:, 1:]

    def _states(self, history: Tensor, steps: int, t0: Tensor) -> Iterator[Tensor]:
        yield (state := self.encode(self._as_measured(history)))
        for step in range(steps):
            yield (state := self.advance(state, self._now(t0, step)))


class LatticeFno(StepModel):
    """Predicts the readings' change from their history. Its full states are a spline of them."""

    def __init__(
        self, sensors: Sensors, solver: Solver, settings: Any, transition: nn.Module | None = None
    ) -> None:
        super().__init__(sensors, solver, settings)
        self.lattice = lattice_of(self)
        inputs = self.history * len(solver.fields)
        self.transition = transition or FNO(
            inputs, len(solver.fields), self.lattice, **_fno_options(self)
        )

    def next_readings(self, history: Tensor, now: Tensor) -> Tensor:
        history = fill_gaps(history)
        change = self.transition(history.flatten(1, 2).unflatten(-1, self.lattice)).flatten(2)
        after = history[:, -1] + self.change[:, None] * change
        if self.drive is not None:
            after = after + self.sensors.sample(self.drive(self, now))
        return self._lifted(after)

    def encode(self, history: Tensor) -> Tensor:
        return spline(self.sensors, fill_gaps(history)[:, -1])

    def step(self, history: Tensor, state: Tensor, now: Tensor) -> tuple[Tensor, Tensor]:
        readings = self.next_readings(history, now)
        return readings, spline(self.sensors, readings)


def lattice_of(model: StepModel) -> tuple[int, ...]:
    """The shape of the sensors' lattice, for a method that cannot do without one."""
    if model.sensors.lattice is None:
        raise ValueError(
            f"{model.method} needs sensors on a lattice, listed last axis fastest; "
            "for other layouts use rplpo, fno-star or assimilation"
        )
    return model.sensors.lattice


def _fno_options(model: StepModel) -> dict[str, Any]:
    edges = {"periodic": model.solver.grid.periodic, "padding": model.settings.padding}
    return edges | model.settings.fno_sizes()


def _make_transition(model: StepModel) -> nn.Module:
    fields, shape = len(model.solver.fields), model.solver.grid.shape
    if local_width := model.settings.local_width:
        return LocalFNO(fields, shape, local_width=local_width, **_fno_options(model))
    return FNO(fields, fields, shape, **_fno_options(model))


def _make_encoder(model: StepModel) -> nn.Module:
    grid, settings = model.solver.grid, model.settings
    kind: Any = UNetEncoder
    options = {name: getattr(settings, name) for name in ("channels", "multipliers", "blocks")}
    if settings.encoder == "transformer":
        kind = TransformerEncoder
        options = {"width": 4 * settings.channels, "layers": 2 * settings.blocks}
    if settings.encoder == "patches":
        kind = PatchEncoder
        options = {"width": 4 * settings.channels, "blocks": 2 * settings.blocks}
    problem = len(model.solver.fields), model.history, grid.shape, model.sensors.places
    return kind(*problem, periodic=grid.periodic, dropout=settings.dropout, **options)
