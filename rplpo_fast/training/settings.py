"""The settings of the training loop, which every method has."""

from typing import Any, ClassVar, Literal, Self

from rplpo_fast.settings import Settings, refuse_unknown, setting


class RunSettings(Settings):
    """Any training"""

    method: ClassVar[str]
    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {}  # "full" is the method's own defaults
    # The setting that gives a method as it was published, and its presets then. Runs that were
    # stored before there was such a setting are all of that kind.
    PUBLISHED: ClassVar[dict[str, str]] = {}
    PUBLISHED_PRESETS: ClassVar[dict[str, dict[str, Any]]] = {}

    epochs: int = setting(1000, "passes over the data, all stages counted", at_least=1)
    seed: int = setting(0, "seeds the weights, the order, the dropout or the ensemble")
    device: str = setting("auto", "cpu, cuda, cuda:N, or auto for a GPU if there is one")

    @classmethod
    def create(cls, preset: str | None = None, **values: Any) -> Self:
        """A preset's settings, with `values` laid over them, and whatever those imply."""
        presets = cls._presets(values)
        if preset is not None and preset not in presets:
            raise ValueError(f"unknown preset {preset!r}; choose from {', '.join(presets)}")
        refuse_unknown(values, cls.names(), f"{cls.method} has")
        implied: dict[str, Any] = {}
        for name in values:
            implied |= cls.__dataclass_fields__[name].metadata.get("implies", {})
        return cls(**presets["full"] | presets[preset or "full"] | implied | values)

    def chosen(self) -> set[str]:
        """The settings whose values are no preset's, and so are the user's."""
        presets = self._presets(vars(self))
        usual = [vars(type(self)(**presets["full"] | preset)) for preset in presets.values()]
        return {k for k, value in vars(self).items() if all(own[k] != value for own in usual)}

    @classmethod
    def _presets(cls, values: dict[str, Any]) -> dict[str, dict[str, Any]]:
        published = cls.PUBLISHED and cls.PUBLISHED.items() <= values.items()
        return {"full": {}, **(cls.PUBLISHED_PRESETS if published else cls.PRESETS)}


class LoopSettings(RunSettings):
    """Training by gradients"""

    batch_size: int = setting(32, "samples in a step, over all processes", at_least=1)
    optimizer: Literal["adam", "adamw", "muon"] = setting("adam", "the optimiser")
    learning_rate: float = setting(1e-3, "the largest learning rate")
    weight_decay: float = setting(1e-4, "the optimiser's weight decay")
    schedule: Literal["step", "cosine", "one-cycle"] = setting("step", "of the learning rate")
    halve_every: int = setting(
        100, "epochs between halvings of the rate", at_least=1, implies={"schedule": "step"}
    )
    clip: float = setting(0.0, "the largest gradient norm; 0 for no clipping")
    cuda_graph: bool = setting(True, "on a single GPU, replay the step as a CUDA graph")
