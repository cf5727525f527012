"""RPLPO and its baselines: `models` of one step, `losses` on `pairs`, and `tasks` that mix them.

By default RPLPO is first `taught`, on `lessons` that a `teacher` solves.
"""
