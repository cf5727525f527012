"""What the commands do to files, as functions whose keywords are the commands' flags.

`simulate`, `generate`, `check`, `train`, `evaluate` and `predict` each hold one, and `settings` and
`simulation_settings` their keywords. The rest turn a user's file into what a model takes. Notes on
the way go to `logging`.
"""
