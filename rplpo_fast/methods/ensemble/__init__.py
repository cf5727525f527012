"""A sequential, localised ensemble Kalman filter, whose members are one batch of the solver.

`tracker` takes a stream of readings. It asks `watch` which to believe, and has `filter` spread the
members by `perturbations` and `inflow`, step them, and move them to the readings by `analysis`.
`model` holds what was learned. `task` learns it, from `first_guess` on, by a search (`tuning`)
among `trials`.
"""
