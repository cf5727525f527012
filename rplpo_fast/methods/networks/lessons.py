"""Solved trajectories as training data, and what each network learns from them."""

import math
from collections.abc import Iterator
from contextlib import suppress

import torch
from torch import Tensor, nn
from tqdm.auto import trange

from rplpo_fast.data.observed import Windows
from rplpo_fast.methods.networks.models import TaughtModel
from rplpo_fast.methods.networks.teacher import CannotTeach, Teacher
from rplpo_fast.models import LocalFNO, PatchEncoder
from rplpo_fast.models.gated import Anomaly
from rplpo_fast.training.precision import has_bfloat16
from rplpo_fast.training.task import Losses

AHEAD = 10  # frames that the transition learns beyond those in which a history may lie
STEPS = 2  # through which the transition is trained
HISTORIES_PER_ROLLOUT = 16  # the transition needs far fewer samples than the encoder
MOST_VALUES, FEWEST_TRAJECTORIES = 2**26, 4  # that are held at a time
FITTING_EPOCHS, PAIRS_AT_ONCE = 3, 1024  # of lessons, from which the encoder's linear map is fitted
EXACT = 0.01  # a field with less noise than this, over its spread, is written into the state
NUDGE = 0.25  # the part of the encoder's error that the solver steps, so that it cannot blow up


class Lessons(nn.Module):
    """An epoch's trajectories. They are renewed in place, where a CUDA graph finds them."""

    states: Tensor
    readings: Tensor
    t0: Tensor

    def __init__(self, model: TaughtModel, teacher: Teacher) -> None:
        super().__init__()
        self.model, self.teacher, settings = model, teacher, model.settings
        self.samples = settings.lessons * settings.batch_size
        self.frames = teacher.frames + AHEAD * (not model.solver.driven)
        self.ends = min(teacher.frames, self.frames - 1) - model.history + 1  # of histories
        fields, shape = len(model.solver.fields), model.solver.grid.shape
        affordable = MOST_VALUES // (self.frames * fields * math.prod(shape))
        count = max(min(math.ceil(self.samples / self.ends), affordable), FEWEST_TRAJECTORIES)
        states, t0 = teacher.solve(count, self.frames)
        self.register_buffer("states", states, persistent=False)
        self.register_buffer("readings", teacher.model.read(states), persistent=False)
        self.register_buffer("t0", t0, persistent=False)
        self.anomaly = Anomaly(fields, shape).to(states.device)
        self.anomaly.fit(states[:, : teacher.frames].flatten(0, 1))
        self.real = Windows(teacher.data.readings, model.history)

    def renew(self) -> None:
        with suppress(CannotTeach):  # if every new one blows up, the old ones serve again
            states, t0 = self.teacher.solve(len(self.states), self.frames)
            self.states.copy_(states)
            self.readings.copy_(self.teacher.model.read(states))
            self.t0.copy_(t0)

    @torch.no_grad()
    def set_up_model(self, show: bool) -> None:
        """Give the model all that needs no gradient: scales, gap filling and the linear start."""
        model, teacher = self.model, self.teacher
        for own, learned in zip(model.unknowns(), teacher.model.unknowns(), strict=True):
            own.copy_(learned)
        model.taught = True
        model.offset.copy_(teacher.model.offset)
        model.exact.copy_((teacher.noise < EXACT * self.anomaly.spread.flatten())[:, None])
        model.fit_change(self.readings[:, : teacher.frames])
        if isinstance(model.transition, LocalFNO):
            model.transition.anomaly.load_state_dict(self.anomaly.state_dict())
        every = torch.arange(len(self.states) * self.ends, device=self.states.device)
        model.gaps.fit(model.present_only(self._histories(every)))

        def pairs() -> Iterator[tuple[Tensor, Tensor]]:
            for epoch in trange(FITTING_EPOCHS, desc="linear start", unit="pass", disable=not show):
                if epoch:
                    self.renew()
                for index in every[torch.randperm(len(every))].split(PAIRS_AT_ONCE):
                    histories = model.filled(self._with_gaps(self._histories(index)))
                    yield histories, self.states[self._places(index)]

        if isinstance(model.encoder, PatchEncoder):
            model.encoder.fit(pairs())

    def losses(self, index: Tensor, progress: Tensor) -> Losses:
        """The encoder's errors on the histories numbered `index`, and the transition's on a few."""
        trajectory, end = self._places(index)
        device = index.device
        half = self.model.settings.bfloat16 and self.model.built_in and has_bfloat16(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=half):
            estimate = self.model.encode(self._with_gaps(self._histories(index)))
            transition = self._rollout_error(trajectory[::HISTORIES_PER_ROLLOUT])
        losses = {
            "encoder": self._size(estimate - self.states[trajectory, end]),
            "next_readings": self._error_at_the_sensors(estimate, trajectory, end),
            "transition": transition,
        }
        return {"loss": torch.stack([*losses.values()]).sum(), **losses}

    def _places(self, index: Tensor) -> tuple[Tensor, Tensor]:
        """The trajectory of each numbered history, and its last frame."""
        trajectory = index // self.ends % len(self.states)
        return trajectory, index % self.ends + self.model.history - 1

    def _histories(self, index: Tensor) -> Tensor:
        """What the sensors would read, with noise like the real readings'."""
        trajectory, end = self._places(index)
        frames = end[:, None] + self.real.span - (self.model.history - 1)
        clean = self.readings[trajectory[:, None], frames]
        return clean + self.teacher.noise[:, None] * torch.randn_like(clean)

    def _with_gaps(self, histories: Tensor) -> Tensor:
        picks = torch.randint(len(self.real), (len(histories),), device=histories.device)
        return histories.masked_fill(self.real(picks).isnan(), torch.nan)

    def _error_at_the_sensors(self, estimate: Tensor, trajectory: Tensor, end: Tensor) -> Tensor:
        """What the encoder's error does to the next readings, by the solver's step."""
        nudged = self.states[trajectory, end].lerp(estimate, NUDGE)
        if nudged.requires_grad:
            nudged.register_hook(lambda gradient: gradient.nan_to_num(0, 0, 0))
        after = self.teacher.dynamics.readings(nudged, 1, 1, self._time(trajectory, end))[:, 0]
        error = (after - self.readings[trajectory, end + 1]).nan_to_num().clamp(-1, 1)
        return self._size(error * self.model.present / NUDGE)

    def _rollout_error(self, trajectory: Tensor) -> Tensor:
        steps = min(STEPS, self.frames - 1)
        frame = torch.randint_like(trajectory, self.frames - steps)
        state, errors = self.states[trajectory, frame], []
        for step in range(steps):
            state = self.model.advance(state, self._time(trajectory, frame + step))
            errors.append(state - self.states[trajectory, frame + step + 1])
        return self._size(torch.cat(errors))

    def _time(self, trajectory: Tensor, frame: Tensor) -> Tensor:
        return self.t0[trajectory] + frame.to(self.t0) * self.model.solver.dt

    def _size(self, errors: Tensor) -> Tensor:
        """The mean over samples of (sample, field, ...) errors' RMS, over each field's spread."""
        errors = (errors.flatten(2) / self.anomaly.spread.flatten(1)).flatten(1)
        return errors.norm(dim=1).mean() / math.sqrt(errors.shape[1])
