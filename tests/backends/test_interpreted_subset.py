"""The tests marked `interpreted`, run again on the Triton kernels without a GPU."""

import subprocess
import sys
from pathlib import Path

import pytest


def test_the_triton_kernels_in_the_interpreter():
    """Triton chooses its interpreter when it is imported, so this takes a process of its own."""
    pytest.importorskip("triton")
    options = ["--triton-interpreter", "-m", "interpreted", "-q", "-p", "no:cacheprovider"]
    every = sorted(Path(__file__).parents[1].rglob("test_*.py"))
    files = [path for path in every if "interpreted" in path.read_text()]  # others need no import
    command = [sys.executable, "-m", "pytest", *files, *options]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
