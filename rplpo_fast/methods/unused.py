"""Telling a user of a setting that the others leave without effect."""

import logging
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from rplpo_fast.methods.settings import (
    Encoder,
    FineTuning,
    Fno,
    PdeLoss,
    PinoSettings,
    Routing,
    RplpoSettings,
    Teaching,
)
from rplpo_fast.settings import SettingError

notes = logging.getLogger(__name__)

OF_THE_PAPERS_STAGES = ["adaptation", "data_loss", "run_length", "states"]


class Unused(NamedTuple):
    """Settings without effect. They are `refused`, unless release 0.2.0 took them."""

    names: list[str]
    reason: str
    refused: bool = False


def check_used(settings: Any, given: Collection[str]) -> None:
    """Raise or warn. `given` names any own networks, `states`, `unlabelled` or `unknowns`."""
    chosen = settings.chosen() | ({"states"} & set(given))
    for names, reason, refused in _unused(settings, given):
        if not (ignored := [name for name in names if name in chosen]):
            continue
        if refused:
            raise SettingError(ignored[0], f"would have no effect: {reason}")
        notes.warning(f"Ignoring {', '.join(ignored)}: {reason}")


def _unused(settings: Any, given: Collection[str]) -> Iterator[Unused]:
    if getattr(settings, "schedule", "step") != "step":
        yield Unused(["halve_every"], f"the schedule is {settings.schedule}, not step")
    if "encoder" in given:
        sizes = [name for name in Encoder.names() if name not in ("encoder", "local_width")]
        yield Unused(sizes, "the encoder is your own")
    elif (kind := getattr(settings, "encoder", "unet")) != "unet":
        yield Unused(["multipliers"], f"the encoder is {kind}, not unet", kind == "patches")
    if "transition" in given:
        yield Unused([*Fno.names(), "padding", "local_width"], "the transition is your own")
    if settings.method != "ensemble" and "unknowns" not in given:
        yield Unused(["tuning_frames"], "no coefficient is a number to be learned")
    if all(getattr(settings, name, None) is not None for name in Routing.names()):
        yield Unused(["gamma"], "each network has a gamma of its own")
    if isinstance(settings, PinoSettings) and not settings.physics_weight:
        yield Unused(["ramp", "unlabelled", "unlabelled_ratio"], "physics_weight is 0")
    if isinstance(settings, RplpoSettings):
        yield from _of_missing_stages(settings, "unlabelled" in given)


def _of_missing_stages(settings: RplpoSettings, unlabelled: bool) -> Iterator[Unused]:
    left = settings.epochs  # for the paper's stages
    if settings.algorithm == "paper":
        teaching = [name for name in Teaching.names() if name != "algorithm"]
        yield Unused(teaching, "the paper's algorithm is not taught", refused=True)
    elif not settings.taught_share:
        yield Unused(["taught_share"], "to teach no epoch, set algorithm to paper", refused=True)
    else:
        left -= settings.taught_epochs()
    if not left:
        later = [*OF_THE_PAPERS_STAGES, *PdeLoss.names(), *Routing.names(), *FineTuning.names()]
        yield Unused(later, "every epoch is taught; raise epochs, or lower taught_share")
    elif not unlabelled:
        yield Unused(FineTuning.names(), "there are no unlabelled histories to fine-tune on")
    elif left <= settings.base_epochs:
        tuning = [name for name in FineTuning.names() if name != "base_epochs"]
        yield Unused(tuning, f"training ends before fine-tuning; lower base_epochs below {left}")
