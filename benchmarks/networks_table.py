"""Train and score RPLPO, its rivals and the PINO on each case of docs/results.md.

    python benchmarks/networks_table.py [CASE ...] [--store FILE]

Every run has `preset="small"`. Cases that the store already holds are not run again. Times are of
the process's CPU. Try changes with `--data-seed 7`, to keep the reported data free of any choice.
"""

import argparse
import functools
import json
import math
import statistics
from pathlib import Path

import torch
import twins
from assimilation_table import fno_star, searching_once, timed
from tabulate import tabulate

import rplpo_fast as rf
from rplpo_fast.data.basin import generate_basin
from rplpo_fast.data.experiment import Trial
from rplpo_fast.data.outputs import write_json
from rplpo_fast.methods.pino.task import PinoTask
from rplpo_fast.methods.settings import PinoSettings
from rplpo_fast.studies.machine import describe_machine
from rplpo_fast.training.loop import train

STORE = Path(__file__).parent / "results" / "networks.json"
SCORES = ("one_step", "step_10", "epsilon")
TIMED_HISTORIES = 10
PAPER = {  # the RPLPO paper's errors at one step and at step 10
    "burgers": (0.0137, 0.104),
    "wave": (0.0264, 0.207),
    "nse": (0.0134, 0.249),
    "lswe": (0.0244, 0.254),
}
dataset = functools.lru_cache(maxsize=1)(rf.generate)


def observed(data_seed, system="nswe", coefficients=None, **experiment):
    """A data set's trial, whose solver may be given wrong `coefficients`."""
    trial = rf.Experiment(**experiment).trial(dataset(system, seed=data_seed))
    given = trial.solver
    solver = rf.Solver(given.equation(**coefficients or {}), given.grid, given.dt, **given.options)
    return Trial(**vars(trial) | {"solver": solver})


def one_record(data_seed):
    """400 frames of 16 depth gauges in a basin that another solver made, and 300 to score."""
    twin = twins.basin(data_seed)
    record = rf.Observed(twin.readings[None], states=twin.truth[None])
    return Trial(
        twin.sensors, twin.solver, record[:, :360], None, record[:, 360:400], record[:, 400:]
    )


def network(make_trial, data_seed, rival=False, **settings):
    """Every row of the evaluation and, as a `rival`, FNO* after at least as much training time."""
    trial = make_trial(data_seed)
    fit = functools.partial(rf.fit, **trial.fit_arguments())
    model, seconds = timed(fit, preset="small", **settings)
    scores = rf.evaluate(model, trial.test, trial.train)
    scores["model"] |= {"training_seconds": seconds, **latencies(model, trial)}
    return scores | ({"fno-star": fno_star(fit, trial, seconds)} if rival else {})


def assimilation(data_seed):
    trial = observed(data_seed)
    model, seconds = timed(rf.fit, **trial.fit_arguments(), method="assimilation")
    times = {"training_seconds": seconds, **latencies(model, trial)}
    model.assimilate = searching_once(model.assimilate)
    return {"model": rf.evaluate(model, trial.test)["model"] | times}


def latencies(model, trial):
    """The median seconds for a forecast from one history."""
    histories = trial.test.readings[:TIMED_HISTORIES, None, : model.history]
    return {
        f"seconds_for_{steps}": statistics.median(
            timed(model.forecast, history, steps)[1] for history in histories
        )
        for steps in (1, 10)
    }


@functools.cache
def basin(data_seed):
    return generate_basin(seed=data_seed)


def pino(data_seed, **settings):
    task = PinoTask(basin(data_seed), PinoSettings.create("small", labelled=14, **settings))
    seconds = timed(train, task)[1]
    scores = task.model.report(basin(data_seed))
    scores["model"]["training_seconds"] = seconds
    return scores


def case(settings=None, rival=False, **data):
    return functools.partial(
        network, functools.partial(observed, **data), rival=rival, **settings or {}
    )


# With a third of the labels, where the paper's fine-tuning gains more, and twice through its cycle.
CYCLE = {"epochs": 15, "base_epochs": 4, "transition_epochs": 1, "encoder_epochs": 1}
SCALED = CYCLE | {"algorithm": "paper", "residual_scale": "deviation"}
ABLATIONS = {
    "paper": CYCLE | {"algorithm": "paper"},
    "paper-scaled": SCALED,
    "paper-no-tuning": SCALED | {"base_epochs": 15},
    "paper-no-encoder-pde": SCALED | {"base_epochs": 15, "encoder_gamma": 0.0},
    "paper-no-transition-pde": SCALED | {"base_epochs": 15, "transition_gamma": 0.0},
    "paper-fno-star": {"method": "fno-star", "epochs": 15},
}
CASES = {
    **{f"nswe-{seed}": case({"seed": seed}, rival=not seed) for seed in range(3)},
    **{system: case(system=system) for system in PAPER},
    "noise": case(noise=0.1, rival=True),
    "inexact": case(pde_error=1, coefficients={"nu": 0.004}),
    "irregular": case(irregular=9),
    "depth-only": case(observe=("h",)),
    "one-record": functools.partial(network, one_record),
    "assimilation": assimilation,
    **{name: case(settings, labelled=100) for name, settings in ABLATIONS.items()},
    **{f"pino-{seed}": functools.partial(pino, seed=seed) for seed in range(3)},
    **{f"fno-{seed}": functools.partial(pino, seed=seed, physics_weight=0.0) for seed in range(3)},
}


def limits(name, stored):
    """The most that each of a case's figures may be, as far as its rivals have been run."""

    def of(case, row, column):
        return stored.get(case, {}).get(row, {}).get(column, math.inf)

    if name.startswith("nswe"):
        halved = zip(SCORES, (0.0175, 0.091, 0.08), strict=True)
        times = [f"seconds_for_{steps}" for steps in (1, 10)]
        return {column: min(most, of("nswe-0", "fno-star", column)) for column, most in halved} | {
            column: of("assimilation", "model", column) / 10 for column in times
        }
    if name in PAPER:
        return dict(zip(SCORES, (*PAPER[name], of(name, "spline", "epsilon") / 2), strict=True))
    if name in ("noise", "inexact"):  # FNO* has no use for the equation, exact or not
        rival = of("noise" if name == "noise" else "nswe-0", "fno-star", "step_10")
        return {"step_10": min(rival, of(name, "ridge", "step_10"))}
    if name[:-1] == "pino-":
        return {"h_error": 0.4 * of(f"fno-{name[-1]}", "model", "h_error")}
    return {}


def verdicts(name, stored):
    """A line for each of a case's figures."""
    scores, most = stored[name]["model"], limits(name, stored)
    for column in dict.fromkeys([*SCORES, "h_error", *most, "training_seconds"]):
        if column in scores:
            value, limit = scores[column], most.get(column, math.inf)
            verdict = [limit, "met" if value <= limit else "MISSED"] * (limit < math.inf)
            yield [name, column, value, *verdict]


def main(cases, store, data_seed):
    fresh = {"machine": describe_machine(torch.device("cpu")), "data_seed": data_seed, "cases": {}}
    results = json.loads(store.read_text()) if store.exists() else fresh
    if results["data_seed"] != data_seed:
        raise SystemExit(f"{store} holds results on other data; give another --store")
    stored = results["cases"]
    for name in cases or CASES:
        if name not in stored:
            stored[name] = CASES[name](data_seed)
            write_json(store, results)
    lines = [line for name in CASES if name in stored for line in verdicts(name, stored)]
    print(tabulate(lines, ["case", "figure", "value", "target", ""], floatfmt=".3g"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--store", type=Path, default=STORE, help="the JSON file of results")
    parser.add_argument("--data-seed", type=int, default=0, help="seeds the data sets")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    main(**vars(options))
