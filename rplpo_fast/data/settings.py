"""The ways to make data worse on purpose."""

from rplpo_fast.settings import Settings, setting


class Ablations(Settings):
    """Ablations of the data"""

    irregular: int | None = setting(None, "this many sensors at random cells", at_least=1)
    observe: tuple[str, ...] | None = setting(None, "the only fields that are measured")
    labelled: int | None = setting(None, "train on this many trajectories only", at_least=1)
    state_labels: float = setting(0.0, "the part whose full states are labels too", at_most=1)
    noise: float = setting(0.0, "Gaussian noise, over each field's deviation")
    missing: float = setting(0.0, "the part of the readings that is lost", at_most=1)
    pde_error: float = setting(0.0, "the deviation of a random field added to each tendency")
    data_seed: int = setting(0, "seeds the layout, noise, gaps and PDE error")
