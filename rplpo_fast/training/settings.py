"""Settings are declared once, and so become keywords, flags and TOML keys alike."""

import dataclasses
import difflib
import math
import numbers
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self


def setting(
    default: Any,
    help: str,
    *,
    choices: Sequence[Any] | None = None,
    at_least: float = -math.inf,
    at_most: float = math.inf,
) -> Any:
    """A field of an `Options` dataclass, with its help text and the values that it allows."""
    rules = {"help": help, "choices": choices, "at_least": at_least, "at_most": at_most}
    return dataclasses.field(default=default, metadata=rules)


@dataclass(frozen=True, kw_only=True)
class Options:
    """A dataclass whose values are checked against their types and their `setting` rules."""

    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {}

    def __post_init__(self) -> None:
        for name, rules in self.rules().items():
            value = _converted(name, getattr(self, name), rules["type"])
            _check_allowed(name, value, rules)
            object.__setattr__(self, name, value)

    @classmethod
    def rules(cls) -> dict[str, dict[str, Any]]:
        """Each field's type, help and limits. One that a subclass redeclares inherits them."""
        types = typing.get_type_hints(cls)
        rules: dict[str, dict[str, Any]] = {}
        for base in reversed(cls.__mro__[:-1]):
            for field in dataclasses.fields(base) if dataclasses.is_dataclass(base) else ():
                rules.setdefault(field.name, {"type": types[field.name]}).update(field.metadata)
        return rules

    @classmethod
    def create(cls, preset: str | None = None, **values: Any) -> Self:
        """A preset's settings ("full" is the defaults), with `values` laid over them."""
        presets = {"full": {}, **cls.PRESETS}
        if preset is not None and preset not in presets:
            raise ValueError(f"unknown preset {preset!r}; choose from {', '.join(presets)}")
        known = list(cls.rules())
        for name in values:
            if name not in known:
                close = difflib.get_close_matches(name, known, n=1)
                hint = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(known)}"
                raise ValueError(f"this method has no setting {name!r}; {hint}")
        return cls(**{**presets[preset or "full"], **values})


def _converted(name: str, value: Any, kind: Any) -> Any:
    """`value` as the plain type `kind`: TOML has no tuples, and NumPy has its own numbers."""
    parts = typing.get_args(kind)
    if type(None) in parts:
        return None if value is None else _converted(name, value, parts[0])
    if typing.get_origin(kind) is tuple and isinstance(value, list | tuple):
        return tuple(_converted(name, item, parts[0]) for item in value)
    if typing.get_origin(kind) is dict and isinstance(value, Mapping):
        return {str(key): _converted(name, item, parts[1]) for key, item in value.items()}
    accepted = {int: numbers.Integral, float: numbers.Real}.get(kind, kind)
    if not parts and isinstance(value, accepted) and isinstance(value, bool) == (kind is bool):
        return kind(value)
    raise ValueError(f"{name} must be of type {kind.__name__}, not {value!r}")


def _check_allowed(name: str, value: Any, rules: Mapping[str, Any]) -> None:
    choices = rules.get("choices")
    low, high = rules.get("at_least", -math.inf), rules.get("at_most", math.inf)
    for item in value if isinstance(value, tuple) else [value]:
        if item is not None and choices and item not in choices:
            raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}, not {item!r}")
        if isinstance(item, int | float) and not (low <= item <= high and math.isfinite(item)):
            limits = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise ValueError(f"{name} must be finite and {limits}, not {item}")


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    """What the training loop itself needs. Each method subclasses it."""

    epochs: int = setting(1000, "passes over the data, all stages counted", at_least=1)
    batch_size: int = setting(32, "samples in a step, over all processes", at_least=1)
    optimizer: str = setting("adam", "the optimiser", choices=("adam", "adamw"))
    learning_rate: float = setting(1e-3, "the largest learning rate", at_least=0)
    weight_decay: float = setting(1e-4, "the optimiser's weight decay", at_least=0)
    schedule: str = setting(
        "step", "how the learning rate changes", choices=("step", "cosine", "one-cycle")
    )
    halve_every: int = setting(100, "epochs between halvings of the step schedule", at_least=1)
    clip: float = setting(0.0, "the largest gradient norm; 0 for no clipping", at_least=0)
    seed: int = setting(0, "seeds the weights, the order and the dropout", at_least=0)
    device: str = setting("auto", "cpu, cuda, cuda:N, or auto for a GPU if there is one")
    cuda_graph: bool = setting(True, "on a single GPU, replay the step as a CUDA graph")


@dataclass(frozen=True, kw_only=True)
class SensorSettings(Settings):
    """What every method that learns from sensor readings needs."""

    history: int = setting(4, "frames of readings that a forecast starts from", at_least=1)
    typical: dict[str, tuple[float, ...]] | None = setting(  # noqa: RUF009
        None, "mean and deviation of a field that nobody measured, as NAME=MEAN,DEVIATION"
    )
