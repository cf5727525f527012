"""Which change to a set-up, or which few together, would make its frames fit."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from rplpo_fast.diagnosis import choices, numbers, terms
from rplpo_fast.diagnosis.report import Suggestion
from rplpo_fast.diagnosis.setup import Setup
from rplpo_fast.diagnosis.trials import Trial, Trials, simplest

Kind = Callable[[Trials, Setup], Iterator[Trial]]
# The kinds of a group can look alike, so all of them are tried. A decisive group ends the search.
NUMBERS: Sequence[Kind] = (numbers.t0, numbers.dt, numbers.coefficient, numbers.extent)
GROUPS: Sequence[Sequence[Kind]] = (
    (choices.substeps,),
    (choices.scheme,),
    (choices.points, choices.ends),
    (choices.axes, choices.fields),
    NUMBERS,
    (choices.boundary,),
    (numbers.boundary_values,),
    (choices.order, choices.dealias),
    (terms.term,),
)
# What a change must divide the residual by, so that chance is not taken for a cause.
GAIN, GAIN_TO_A_FIT, GAIN_ON_THE_WAY, GAIN_OF_A_CHOICE = 2, 1.5, 1.2, 1.03
NEAR_A_FIT = 0.5  # a step that blows up is helped by almost anything
MOST_CHANGES = 3
FITTED = [kind.__name__ for kind in (*NUMBERS, numbers.boundary_values, terms.term)]
_residual = attrgetter("residual")


def find_causes(trials: Trials, setup: Setup, must_run: bool = False) -> tuple[Suggestion, ...]:
    """The best change of each kind that helps much, or else a few that fit together.

    With `must_run`, the set-up fails on frames that the sample may lack.
    """
    before = math.inf if must_run else trials.score(setup)
    found = _best_of_each(trials, setup, GROUPS)
    helpful = _helpful(trials, found, before)
    if helpful and helpful[0].residual < trials.tolerance:
        return helpful
    for first in _first_steps(found, before):
        chain = _continued(trials, first)
        if len(chain) > 1 and chain[-1].residual < min(trials.tolerance, before / GAIN):
            lead, *others = (_suggestion(t._replace(residual=chain[-1].residual)) for t in chain)
            return (replace(lead, together_with=tuple(others)),)
    return helpful


def _first_steps(found: list[Trial], before: float) -> list[Trial]:
    """The best choice, and then the best number, which a wrong choice would have biased."""
    if before == math.inf and found[0].residual > NEAR_A_FIT:  # first, make it run
        return [trial for trial in found if trial.kind == "scheme" and trial.residual < before]
    choice, number = (
        min((t for t in found if (t.kind in FITTED) == fitted), key=_residual, default=None)
        for fitted in (False, True)
    )
    gains = (choice, GAIN_OF_A_CHOICE), (number, GAIN_ON_THE_WAY)
    return [trial for trial, gain in gains if trial and trial.residual < before / gain]


def _continued(trials: Trials, first: Trial) -> list[Trial]:
    """A change and the best after each other, for as long as they gain and the frames need them."""
    chain = [first]
    while len(chain) < MOST_CHANGES and chain[-1].residual >= trials.tolerance:
        made = [trial.kind for trial in chain]
        groups = [[kind for kind in group if kind.__name__ not in made] for group in GROUPS]
        best = _best_of_each(trials, chain[-1].setup, groups)[0]
        if best.residual >= chain[-1].residual / GAIN_ON_THE_WAY:
            break
        chain.append(best)
    return chain


def find_better_numbers(trials: Trials, setup: Setup) -> tuple[Suggestion, ...]:
    """For frames that fit, but not so well that a number could not be wrong."""
    return _helpful(
        trials, _best_of_each(trials, setup, [NUMBERS]), trials.score(setup) / GAIN_TO_A_FIT
    )


def _best_of_each(trials: Trials, setup: Setup, groups: Sequence[Sequence[Kind]]) -> list[Trial]:
    """With the best first, or the simplest that is about as good."""
    found: list[Trial] = []
    for group in groups:
        found += [simplest(tried) for kind in group if (tried := list(kind(trials, setup)))]
        if decisive := [trial for trial in found if trial.residual < trials.enough]:
            return decisive
    lead = [simplest(found)] if found else []
    return lead + sorted((t for t in found if t is not lead[0]), key=_residual)


def _helpful(trials: Trials, found: list[Trial], before: float) -> tuple[Suggestion, ...]:
    """The first if it gains enough, and the others that fit about as well."""
    if not found or found[0].residual >= NEAR_A_FIT:
        return ()
    best = found[0].residual
    if best >= before / (GAIN_TO_A_FIT if best < trials.tolerance else GAIN):
        return ()
    limit = min(trials.tolerance, max(2 * best, trials.enough), before / GAIN_TO_A_FIT)
    limit = max(limit, 1.01 * best)
    others = (t for t in found[1:] if t.residual < limit and t.kind != "term")  # mostly a repeat
    return tuple(map(_suggestion, [found[0], *others]))


def _suggestion(trial: Trial) -> Suggestion:
    return Suggestion(trial.kind, trial.value, trial.advice, trial.residual)
