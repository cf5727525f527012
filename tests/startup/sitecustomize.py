"""Runs first in each Python process that a test starts, as conftest.py puts it on their path.

With the defaults, collecting garbage is half of what it costs to import torch and to exit.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
