"""RPLPO and its baselines: `models` of one step, `losses` on `pairs`, and `tasks` that mix them."""
