"""Each command calls one function and prints its result. Only that command pays for its imports."""

import sys
from typing import Any

DOES_NOT_FIT = DIVERGED = 1


def simulate(**options: Any) -> None:
    from rplpo_fast.workflows.simulate import simulate

    print(f"Wrote {', '.join(map(str, simulate(**options)))}")


def generate(**options: Any) -> None:
    from rplpo_fast.workflows.generate import generate_file

    path, dataset = generate_file(**options)
    counts = ", ".join(f"{len(dataset.states(split))} {split}" for split in dataset.splits)
    print(
        f"{path}: {counts} trajectories on {' × '.join(map(str, dataset.solver.grid.shape))} cells"
    )
    if redrawn := dataset.attributes.get("redrawn"):
        print(f"{redrawn} more blew up or ran dry, and were drawn again")


def check(**options: Any) -> int:
    from rplpo_fast.workflows.check import check_file

    print(report := check_file(**options))
    return 0 if report.ok else DOES_NOT_FIT


def train(**options: Any) -> int:
    from rplpo_fast.training.loop import Diverged
    from rplpo_fast.workflows.train import train_on_file

    try:
        model, folder, scores = train_on_file(**options)
    except Diverged as error:
        print(f"rplpo-fast train: diverged {error}", file=sys.stderr)
        return DIVERGED
    except KeyboardInterrupt:
        print("To go on from the last checkpoint, repeat this with --resume", file=sys.stderr)
        raise
    if scores is not None:  # of several processes, only the first has them
        for name, (low, high) in getattr(model, "intervals", {}).items():
            value = model.unknown_numbers()[name].item()
            bounds = f"90% interval: {low:.4g} to {high:.4g}"
            if high == float("inf"):
                bounds = "the readings do not determine it"
            print(f"Learned {name} = {value:.6g} ({bounds})")
        _print_scores(scores)
        print(f"The run is in {folder}")
    return 0


def evaluate(**options: Any) -> None:
    from rplpo_fast.workflows.evaluate import evaluate_run

    _print_scores(evaluate_run(**options))


def predict(**options: Any) -> None:
    from rplpo_fast.workflows.predict import predict_file

    forecast, paths = predict_file(**options)
    count = len(forecast.trajectory_names)
    what = f"{count} trajector{'y' if count == 1 else 'ies'} {forecast.steps} steps ahead"
    print(f"Forecast {what}: {', '.join(map(str, paths))}")


def reproduce(**options: Any) -> None:
    from rplpo_fast.studies.reproduce import reproduce

    for title, rows in reproduce(**options).items():
        print(f"\n{title}\n{_table(rows, floatfmt='.3g')}")


def profile(**options: Any) -> None:
    from rplpo_fast.studies.profile import profile

    tables, paths = profile(**options)
    for title, rows in tables.items():
        # Three significant digits, without the exponent that a format would give to thousands.
        rounded = [
            {name: float(f"{v:.3g}") if isinstance(v, float) else v for name, v in row.items()}
            for row in rows
        ]
        print(f"\n{title}\n\n{_table(rounded)}\n")
    print("\n".join(f"Wrote {path}" for path in paths))


def info() -> None:
    from rplpo_fast.backends.cache import cache_directory
    from rplpo_fast.studies.backend_status import backend_statuses
    from rplpo_fast.studies.machine import default_device, describe_machine

    for name, value in describe_machine(default_device()).items():
        print(f"{name}: {value}")
    print(f"kernel cache: {cache_directory()}\n\n{_table(backend_statuses())}")


def _print_scores(scores: dict[str, dict[str, float]]) -> None:
    if not scores:
        print("The data were too few to hold out a test split, so there are no scores")
        return
    columns = dict.fromkeys(column for row in scores.values() for column in row)
    plain = [column for column in columns if " " not in column]
    cases = [column.removesuffix(" rms") for column in columns if column.endswith(" rms")]

    def both(row: dict[str, float], case: str) -> str:
        share = row.get(f"{case} relative")
        return f"{row[f'{case} rms']:.3g}" + ("" if share is None else f" ({share:.0%})")

    tables: dict[str, list[Any]] = {
        "Errors at the sensors, in the field's units (and over each sensor's own variation)": [
            {"": case}
            | {name: both(row, case) for name, row in scores.items() if f"{case} rms" in row}
            for case in cases
        ],
        "Relative L2 errors of standardised fields": [
            {"": name} | shown
            for name, row in scores.items()
            if (shown := {column: row[column] for column in plain if column in row})
        ],
    }
    if cases and not any(column.startswith("epsilon") for column in plain):
        tables.popitem()  # of a log, whose spread may be mostly its bed, they would flatter
    for title, rows in tables.items():
        if rows:
            print(f"{title}\n{_table(rows, floatfmt='.3g')}")


def _table(rows: list[Any], **style: Any) -> str:
    from tabulate import tabulate

    return tabulate(rows, headers="keys", **style)
