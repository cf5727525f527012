"""A forecaster that fits a state to each history, and lets the solver take it on."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rplpo_fast.evaluation.forecaster import Examined, Forecaster, Prediction
from rplpo_fast.evaluation.metrics import relative_error
from rplpo_fast.methods.assimilation.dynamics import Correction, Dynamics
from rplpo_fast.methods.assimilation.prior import Prior
from rplpo_fast.methods.assimilation.screening import fit_sound_readings
from rplpo_fast.methods.assimilation.search import Hypothesis, likeliest_states
from rplpo_fast.methods.modes import Modes
from rplpo_fast.methods.settings import AssimilationSettings
from rplpo_fast.nn.solver import Solver
from rplpo_fast.sensing.interpolation import fill_gaps
from rplpo_fast.sensing.sensors import Sensors

CORRECTED_STEPS = 10  # how far ahead the history's misfits correct a forecast
TRIAL_STEPS, STEP_ERROR = 10, 0.01  # what fewer substeps may cost the search
TRAINING_WINDOW = -1  # each prior's last


def _with_reach(model: "Assimilator", weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Models of 0.2.0 have none."""
    weights.setdefault(f"{prefix}reach", torch.zeros_like(model.reach))


class Assimilator(Forecaster):
    """Explains a history in the likeliest of several ways, and forecasts from that state.

    `flow` is the prior of a state at any time. `start` is that of a trajectory's first state,
    which is often far simpler, such as a fluid at rest. A history is tried as coming straight from
    `flow`, and as coming 0 to `lead` steps after a `start`.

    Attributes:
        window: the latest frames of a history that a state is fitted to. The equation must hold
            exactly over them, so a longer one is fitted by false steady currents.
        has_start: whether there were enough trajectories to learn `start` from.
        corrects: whether `correction` is added to the equation.
        substeps: those of the search, which may be fewer than the forecast's.
        presence: the part of the time that each (field, sensor) has a reading.
        offset: what each (field, sensor) reads above the state.
        reach: the furthest that each went from its mean in training.
    """

    examines = True
    has_start: Tensor
    corrects: Tensor
    substeps: Tensor
    presence: Tensor
    offset: Tensor
    reach: Tensor

    def __init__(
        self, sensors: Sensors, solver: Solver, settings: AssimilationSettings, **parts: nn.Module
    ) -> None:
        super().__init__(sensors, solver, settings)
        if parts:
            raise ValueError(
                f"assimilation has no network to replace; leave out {', '.join(parts)}"
            )
        fields, modes = len(solver.fields), Modes(solver)
        self.window = window = min(self.history, settings.window)
        # The wavenumber above which evenly spread sensors would take one wave for another.
        volume = torch.tensor(solver.grid.extent).div(max(solver.grid.extent)).prod().item()
        self.resolved = max((len(sensors) / volume) ** (1 / solver.grid.ndim) / 2, 2.0)
        traced = [(lead, window) for lead in range(settings.lead + 1)]
        self.start = Prior(modes, settings.rank, [*traced, (0, window)])
        self.flow = Prior(modes, settings.rank, [(0, window), (0, window)])
        self.correction = Correction(solver, self.resolved)
        self.register_buffer("has_start", torch.tensor(False))
        self.register_buffer("corrects", torch.tensor(settings.correction == "on"))
        self.register_buffer("substeps", torch.tensor(1))
        self.register_buffer("presence", torch.ones(fields, len(sensors)))
        self.register_buffer("offset", torch.zeros(fields, len(sensors)))
        self.register_buffer("carry", torch.zeros(fields, CORRECTED_STEPS, self.history))
        self.register_buffer("reach", torch.zeros(fields, len(sensors)))
        self.register_load_state_dict_pre_hook(_with_reach)

    @property
    def residual_weights(self) -> Tensor:
        """(field, step, frame): how the misfits left in a history correct a forecast."""
        return self.get_buffer("carry")  # its name in stored models

    def read(self, states: Tensor) -> Tensor:
        """What the sensors would read from standardised states."""
        return self.sensors.sample(states) + self.offset

    def dynamics(self, learning: bool = False) -> Dynamics:
        """The search's solver. A coefficient that has grown since may need more substeps."""
        count, solver = int(self.substeps), self.solver
        if self.unknowns() and solver.substeps == "auto":
            typical = self.physical(self.flow.mean[None], solver.grid.ndim)
            count = max(count, solver.stable_substeps(typical, **self.clock(1)))
        return Dynamics(self, count, learning)

    def choose_substeps(self, states: Tensor) -> None:
        """Take the fewest substeps that advance nearly all of these states as the solver does."""
        given, ndim = self.solver.substeps, self.solver.grid.ndim
        physical = self.physical(states, ndim)
        most = (
            self.solver.stable_substeps(physical, **self.clock(len(states)))
            if given == "auto"
            else given
        )
        # Smooth states are slow to show an instability, so the bound at their mean is a floor.
        mean = physical.mean(0).expand_as(physical[: None if self.solver.driven else 1])
        count = min(most, self.solver.stable_substeps(mean, **self.clock(len(mean))))
        exact = Dynamics(self, most).states(states, TRIAL_STEPS, 1)
        while count < most:
            errors = relative_error(Dynamics(self, count).states(states, TRIAL_STEPS, 1), exact)
            if (errors < STEP_ERROR).float().mean() > 0.9:
                break
            count = min(2 * count, most)
        self.substeps.fill_(count)

    @torch.inference_mode(False)  # the search needs gradients, whoever calls it
    @torch.no_grad()
    def assimilate(self, history: Tensor, t0: Tensor) -> Tensor:
        """The standardised states at a standardised history's frames."""
        hypotheses = [Hypothesis(self.flow, 0)]
        if self.has_start:
            hypotheses += [Hypothesis(self.start, lead) for lead in range(self.settings.lead + 1)]
        return likeliest_states(self.dynamics(), hypotheses, history, t0, self.settings.iterations)

    def usual_readings(self) -> float:
        return float(self.presence.sum())

    def uncorrected(
        self, history: Tensor, steps: int, t0: Tensor, lenient: bool
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The misfits that are left in a history, the states from its end on, and the verdicts."""
        older, dt = history.shape[1] - self.window, self.solver.dt
        latest = history[:, older:]
        fitted, rejected, unexplained = fit_sound_readings(self, latest, t0 + older * dt)
        dynamics = Dynamics(self, self.solver.substeps, lenient=lenient or bool(unexplained.any()))
        states = dynamics.states(fitted[:, -1], 0, steps + 1, t0 + (history.shape[1] - 1) * dt)
        misfits = fill_gaps(latest.masked_fill(rejected, torch.nan) - self.read(fitted))
        misfits, rejected = (functional.pad(x, (0, 0, 0, 0, older, 0)) for x in (misfits, rejected))
        return misfits, states, rejected, unexplained

    def predict(self, history: Tensor, steps: int, t0: Tensor, lenient: bool = False) -> Prediction:
        return Prediction(*self.predict_examined(history, steps, t0, lenient)[:2])

    def predict_examined(
        self, history: Tensor, steps: int, t0: Tensor, lenient: bool = False
    ) -> Examined:
        misfits, states, *verdicts = self.uncorrected(history, steps, t0, lenient)
        readings = self.read(states[:, 1:])
        weights = self.residual_weights[:, :steps]
        readings[:, :CORRECTED_STEPS] += torch.einsum("bhfs,fkh->bkfs", misfits, weights)
        return Examined(readings, states, *verdicts)
