"""Train and score assimilation, with default settings, on each case of docs/results.md.

    python benchmarks/assimilation_table.py [CASE ...] [--store FILE] [--picture FILE]

Cases that the store already holds are not run again. Times are of the process's CPU.
Try changes with `--data-seed 1000`, so that the reported data stay free of any choice.
"""

import argparse
import functools
import json
import math
import time
from dataclasses import dataclass, field
from pathlib import Path

import torch
from tabulate import tabulate
from torch import nn

import rplpo_fast as rf
from rplpo_fast.data.experiment import Experiment
from rplpo_fast.data.generate import generate
from rplpo_fast.data.outputs import write_json
from rplpo_fast.evaluation.pictures import plot_states
from rplpo_fast.evaluation.scores import evaluate
from rplpo_fast.studies.machine import describe_machine

STORE = Path(__file__).parent / "results" / "assimilation.json"
REPORTED_DATA = 7  # the seed of data sets on which nothing was chosen
TIMED_EPOCHS = 1
PICTURED_FRAME = 10


@dataclass(frozen=True)
class Case:
    """A run, and its targets: each column's is a number, or a rival and a factor on its score.

    `coefficients` replace the true ones. Those in `guesses` are learned, and only they are scored.
    `as_generated` takes the default data set whole, as the other methods did.
    """

    system: str
    targets: dict
    experiment: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    coefficients: dict = field(default_factory=dict)
    guesses: dict = field(default_factory=dict)
    as_generated: bool = False


def third_of_paper(one_step, step_10):
    return {
        "one_step": [one_step / 3],
        "step_10": [step_10 / 3, ("ridge", 1)],
        "epsilon": [("spline", 0.5)],
    }


NSWE = {"one_step": [0.010], "step_10": [0.045], "epsilon": [0.09]}
BEATS_RIDGE = {"step_10": [("ridge", 1)]}
BEATS_FNO_STAR = {"one_step": [("fno-star", 1)], "step_10": [("fno-star", 1)]}
CASES = {
    **{f"nswe-{seed}": Case("nswe", NSWE, settings={"seed": seed}) for seed in range(3)},
    "burgers": Case("burgers", third_of_paper(0.0137, 0.104)),
    "wave": Case("wave", third_of_paper(0.0264, 0.207)),
    "nse": Case("nse", third_of_paper(0.0134, 0.249)),
    "lswe": Case("lswe", third_of_paper(0.0244, 0.254)),
    "noise": Case("nswe", {"one_step": [0.065], "step_10": [0.12]}, {"noise": 0.1}),
    "inexact": Case("nswe", BEATS_FNO_STAR, {"pde_error": 1}, coefficients={"nu": 0.004}),
    "irregular": Case("nswe", BEATS_RIDGE, {"irregular": 9}),
    "depth-only": Case("nswe", BEATS_RIDGE, {"observe": ("h",)}),
    "missing": Case("nswe", BEATS_RIDGE, {"missing": 0.2}),
    "no-start-prior": Case("nswe", {}, settings={"start_prior": False}),
    "beside-the-networks": Case("nswe", {}, as_generated=True),
    "nu": Case("burgers", {}, {"noise": 0.1}, guesses={"nu": 0.001}),
    "nu-9-sensors": Case("burgers", {}, {"irregular": 9}, guesses={"nu": 0.001}),
    "nu-9-noisy": Case("burgers", {}, {"irregular": 9, "noise": 0.1}, guesses={"nu": 0.001}),
}
dataset = functools.lru_cache(maxsize=1)(generate)


def timed(call, *args, **kwargs):
    start = time.process_time()
    return call(*args, **kwargs), time.process_time() - start


def searching_once(assimilate):
    """`assimilate`, with no second search for a history that several scores start from."""
    found = {}

    def remembered(histories, t0):
        # The scores standardise in different precisions, so the last digits differ.
        keys = [row.tobytes() for row in (100 * histories).nan_to_num().int().cpu().numpy()]
        if new := [at for at, key in enumerate(keys) if key not in found]:
            states = assimilate(histories[new], t0[new])
            found.update(zip([keys[at] for at in new], states, strict=True))
        return torch.stack([found[key] for key in keys])

    return remembered


def measure(case, data_seed, picture=None):
    """Every row of the evaluation. Those of trained models have their seconds too."""
    data = dataset(case.system, seed=0 if case.as_generated else data_seed)
    trial = Experiment(**case.experiment).trial(data)
    given = trial.solver
    unknown = {name: nn.Parameter(torch.tensor(guess)) for name, guess in case.guesses.items()}
    equation = given.equation(**case.coefficients, **unknown)
    changes = {"solver": rf.Solver(equation, given.grid, given.dt, **given.options)}
    if not case.as_generated:  # the targets are for the 300 training trajectories alone
        changes["unlabelled"] = None
    fit = functools.partial(rf.fit, **trial.fit_arguments() | changes)
    model, training = timed(fit, method="assimilation", **case.settings)
    if unknown:
        true = given.equation.coefficients
        errors = {name: value.item() / true[name] - 1 for name, value in unknown.items()}
        return {"model": {**errors, "training_seconds": training}}
    model.assimilate = searching_once(model.assimilate)
    scores, scoring = timed(evaluate, model, trial.test, trial.train)
    scores["model"] |= {"training_seconds": training, "scoring_seconds": scoring}
    if case.targets is BEATS_FNO_STAR:
        scores["fno-star"] = fno_star(fit, trial, training)
    if picture:
        draw(model, trial.test, picture)
    return scores


def fno_star(fit, trial, seconds):
    """FNO*'s scores after at least as much training time. So short a time suits its small form."""
    fit = functools.partial(fit, method="fno-star", preset="small")
    epochs = math.ceil(1.1 * TIMED_EPOCHS * seconds / timed(fit, epochs=TIMED_EPOCHS)[1])
    while True:
        model, training = timed(fit, epochs=epochs)
        if training >= seconds:
            scores = evaluate(model, trial.test)["model"]
            return scores | {"training_seconds": training, "epochs": epochs}
        epochs = math.ceil(1.1 * epochs * seconds / training)


def draw(model, test, path):
    """The first test trajectory, reconstructed late in its run."""
    end, solver = PICTURED_FRAME + 1, model.solver
    state = model.reconstruct(test.readings[:1, end - model.history : end])[0]
    title = f"Frame {PICTURED_FRAME}, reconstructed from {len(model.sensors)} sensors"
    truth = test.states[0, PICTURED_FRAME]
    plot_states(truth, state, solver, path, model.sensors.positions, title)


def verdicts(name, scores):
    """A line for each of a case's figures."""
    for column in CASES[name].guesses or ("one_step", "step_10", "epsilon"):
        value = scores["model"][column]
        limits = [
            scores[limit[0]][column] * limit[1] if isinstance(limit, tuple) else limit
            for limit in CASES[name].targets.get(column, [])
        ]
        verdict = limits and [min(limits), "met" if value <= min(limits) else "MISSED"]
        yield [name, column, value, *verdict]


def main(cases, store, picture, data_seed):
    results = {
        "machine": describe_machine(torch.device("cpu")),
        "data_seed": data_seed,
        "cases": {},
    }
    if store.exists():
        results = json.loads(store.read_text())
    if results.get("data_seed") != data_seed:
        raise SystemExit(f"{store} holds results on other data; give another --store")
    stored = results["cases"]
    for name in cases or CASES:
        if name not in stored:
            stored[name] = measure(CASES[name], data_seed, picture if name == "nswe-0" else None)
            store.parent.mkdir(parents=True, exist_ok=True)
            write_json(store, results)
    lines = [line for name in CASES if name in stored for line in verdicts(name, stored[name])]
    print(tabulate(lines, ["case", "error", "value", "target", ""], floatfmt=".3g"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--store", type=Path, default=STORE, help="the JSON file of results")
    parser.add_argument("--picture", type=Path, help="where the case nswe-0 draws its flow")
    parser.add_argument("--data-seed", type=int, default=REPORTED_DATA, help="seeds the data sets")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    main(**vars(options))
