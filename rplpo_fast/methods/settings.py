"""Every method's settings, put together from topics that the methods share."""

import math
from typing import Any, Literal

from rplpo_fast.settings import Settings, setting
from rplpo_fast.training.settings import LoopSettings, RunSettings

MOST_CURVATURES = 2**28  # numbers, which take 2 GiB while they are found


class History(Settings):
    """Every method that learns from sensors"""

    history: int = setting(4, "frames of readings that a forecast starts from", at_least=1)
    tuning_frames: int = setting(
        250,
        "frames over which the ensemble tries each value, or any method each unknown number",
        at_least=8,
    )
    typical: dict[str, tuple[float, ...]] | None = setting(
        None, "the size of a field that nobody measured", metavar="NAME=MEAN,DEVIATION"
    )

    def unused_frames(self) -> int:
        """The oldest frames of a history, which the method does not fit."""
        return 0


class Fno(Settings):
    """The FNO"""

    width: int = setting(32, "its channels", at_least=1)
    modes: int = setting(12, "its frequencies on each axis", at_least=1)
    layers: int = setting(4, "its Fourier layers", at_least=1)
    head: int = setting(128, "the width of its last hidden layer", at_least=1)

    def fno_sizes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Fno.names()}


class Stepping(Settings):
    """Learning one step at a time"""

    data_loss: Literal["relative_l2", "l2", "l1"] = setting("relative_l2", "at the sensors")
    run_length: int = setting(10, "consecutive pairs that are batched together", at_least=1)
    padding: int | None = setting(None, "cells that the FNO adds to each axis; 9 unless periodic")


class Encoder(Settings):
    """The encoder and the transition"""

    encoder: Literal["unet", "transformer", "patches"] = setting("unet", "its kind")
    channels: int = setting(32, "the U-Net's width; a quarter of the others'", at_least=1)
    multipliers: tuple[int, ...] = setting(
        (1, 2, 2, 2), "each U-Net level's width", at_least=1, implies={"encoder": "unet"}
    )
    blocks: int = setting(2, "blocks in a U-Net level; half the others' layers", at_least=1)
    dropout: float = setting(0.1, "the encoder's dropout", at_most=1)
    local_width: int = setting(0, "channels of convolutions beside the FNO; 0 for none")


class Teaching(Settings):
    """Teaching by the solver"""

    algorithm: Literal["taught", "paper"] = setting(
        "taught", "paper is the published algorithm with its networks, and no teaching"
    )
    taught_share: float = setting(0.75, "the part of the epochs that are taught", at_most=1)
    lessons: int = setting(200, "batches of solved histories in a taught epoch", at_least=1)
    teacher_epochs: int = setting(8, "epochs of assimilation that come first", at_least=1)
    adaptation: float = setting(0.005, "the later stages' learning rate, over learning_rate")
    bfloat16: bool = setting(True, "teach in half precision, on a CPU that has it")


class PdeLoss(Settings):
    """The PDE loss"""

    gamma: float = setting(0.1, "its weight")
    residual_scale: Literal["change", "deviation", "none"] = setting(
        "change", "divides each field's residual: its typical change in a step, or its deviation"
    )


class Routing(Settings):
    """A PDE loss for each network"""

    encoder_gamma: float | None = setting(None, "gamma for the encoder's loss alone")
    transition_gamma: float | None = setting(None, "gamma for the transition's loss alone")


class FineTuning(Settings):
    """Fine-tuning on unlabelled histories"""

    base_epochs: int = setting(100, "epochs of base training between fine-tunings", at_least=1)
    transition_epochs: int = setting(10, "epochs that tune the transition on unlabelled data")
    encoder_epochs: int = setting(10, "epochs that then tune the encoder on the data")


class Search(Settings):
    """The priors and the search for a state"""

    window: int = setting(16, "the most frames of a history that a state is fitted to", at_least=1)
    rank: int = setting(512, "the modes that a state is made of", at_least=1)
    iterations: int = setting(160, "the most steps of the search for a state", at_least=1)
    start_prior: bool = setting(True, "also learn what the trajectories' first states are like")
    lead: int = setting(10, "how far back a history is traced to a trajectory's start")
    pieces: int = setting(128, "windows of readings that an epoch draws", at_least=1)
    correction: Literal["auto", "on", "off"] = setting(
        "auto", "learn terms that the equation lacks; auto does if the misfits are systematic"
    )


class Ensemble(Settings):
    """The ensemble filter"""

    members: int = setting(100, "the states that are stepped together", at_least=4)


class Scenarios(Settings):
    """Learning from full states"""

    residual: Literal["accurate", "source"] = setting(
        "accurate", "source is Crank–Nicolson at the data's order, with the source's training too"
    )
    physics_weight: float = setting(0.3, "λ, the weight of the PDE and wall losses; 0 is an FNO")
    ramp: float = setting(0.2, "the part of training over which λ rises", at_most=1)
    labelled: int | None = setting(None, "labelled scenarios to use; all by default", at_least=1)
    unlabelled: int | None = setting(None, "unlabelled scenarios to use; all by default")
    unlabelled_ratio: int = setting(1, "those in a step, for each labelled one", at_least=1)
    augment: bool = setting(True, "train on the square's eight symmetries")


ONE_CYCLE: dict[str, Any] = {"optimizer": "adamw", "schedule": "one-cycle", "clip": 1.0}
SMALL_NETWORKS = {
    "small": ONE_CYCLE
    | {"epochs": 3, "batch_size": 10, "run_length": 5, "learning_rate": 6e-3}
    | {"channels": 16, "multipliers": (1, 2), "blocks": 1, "dropout": 0.0}
    | {"width": 20, "layers": 3, "head": 32}
}


class RplpoSettings(
    LoopSettings, History, Stepping, Fno, Encoder, Teaching, PdeLoss, Routing, FineTuning
):
    method, PUBLISHED = "rplpo", {"algorithm": "paper"}
    PUBLISHED_PRESETS = {"full": {"residual_scale": "none"}, **SMALL_NETWORKS}
    PRESETS = {
        "full": ONE_CYCLE
        | {"optimizer": "muon", "learning_rate": 6e-3, "epochs": 150, "batch_size": 64}
        | {"encoder": "patches", "blocks": 3, "dropout": 0.0, "local_width": 24}
        | {"weight_decay": 0.02, "residual_scale": "deviation"}
        | {"width": 16, "layers": 2, "head": 32}
        | {"base_epochs": 4, "transition_epochs": 1, "encoder_epochs": 1},
        "small": {"learning_rate": 1e-2, "epochs": 13, "batch_size": 32, "base_epochs": 1}
        | {"channels": 24, "blocks": 2, "local_width": 16, "width": 8, "modes": 8, "head": 16},
    }

    def taught_epochs(self) -> int:
        return max(math.ceil(self.taught_share * self.epochs - 1e-9), 1)


class PidlSettings(LoopSettings, History, Stepping, Fno, Encoder, PdeLoss, Routing):
    method, PRESETS = "pidl", SMALL_NETWORKS


class PinoStarSettings(LoopSettings, History, Stepping, Fno, Encoder, PdeLoss):
    method, PRESETS = "pino-star", SMALL_NETWORKS


class FnoStarSettings(LoopSettings, History, Stepping, Fno, Encoder):
    method, PRESETS = "fno-star", SMALL_NETWORKS


class FnoSettings(LoopSettings, History, Stepping, Fno):
    method = "fno"
    PRESETS = {
        "full": {"width": 48, "layers": 5},
        "small": {"epochs": 20, "schedule": "one-cycle", "learning_rate": 5e-3},
    }


class PinoSettings(LoopSettings, Fno, Scenarios):
    method, PUBLISHED = "pino", {"residual": "source"}
    PUBLISHED_PRESETS = {
        "full": ONE_CYCLE | {"epochs": 2000, "batch_size": 8, "learning_rate": 3e-3},
        "small": {"epochs": 200, "batch_size": 4, "learning_rate": 1.5e-2}
        | {"width": 16, "modes": 10, "head": 64},
    }
    PRESETS = {
        "full": PUBLISHED_PRESETS["full"]
        | {"optimizer": "muon", "physics_weight": 6.0, "unlabelled_ratio": 3},
        "small": {"epochs": 150, "batch_size": 2, "learning_rate": 1e-2, "layers": 3, "head": 32},
    }


class AssimilationSettings(LoopSettings, History, Search):
    method = "assimilation"
    PRESETS = {
        "full": {"epochs": 6, "batch_size": 8, "learning_rate": 0.05, "weight_decay": 0.0}
        | {"schedule": "cosine", "cuda_graph": False},
        "small": {"epochs": 4, "rank": 192, "pieces": 64, "iterations": 20},
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cuda_graph:
            raise ValueError("assimilation's search cannot be captured; leave cuda_graph off")
        if (self.lead + 2 * min(self.history, self.window)) * self.rank**2 > MOST_CURVATURES:
            raise ValueError(
                f"(lead + 2 history) x rank² may be at most {MOST_CURVATURES:,}; lower one of them"
            )

    def unused_frames(self) -> int:
        return max(self.history - self.window, 0)


class EnsembleSettings(RunSettings, History, Ensemble):
    method = "ensemble"
    PRESETS = {
        "full": {"epochs": 3, "tuning_frames": 400},
        "small": {"epochs": 1, "members": 48, "tuning_frames": 150},
    }


KINDS: list[Any] = [EnsembleSettings, *LoopSettings.__subclasses__()]
SETTINGS = {kind.method: kind for kind in KINDS}


def method_settings(method: str, preset: str | None = None, **values: Any) -> Any:
    """A method's settings: a preset's, with `values` laid over them."""
    if method not in SETTINGS:
        raise ValueError(f"unknown method {method!r}; choose from {', '.join(SETTINGS)}")
    return SETTINGS[method].create(preset, **values)
