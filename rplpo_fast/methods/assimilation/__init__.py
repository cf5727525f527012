"""Variational assimilation: the solver is the transition, and states are fitted to readings.

`prior` says which states are likely, `dynamics` advances them, `search` finds the likeliest
for some readings by `descent`, `screening` sets faulty readings aside, `model` forecasts, and
`task` learns all that is not given, starting from `first_guess`.
"""
