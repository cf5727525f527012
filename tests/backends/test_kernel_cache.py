"""The cache of compiled kernels survives a kill, a race, a locked home and a missing compiler."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

# The loss at two values, steps and batch sizes, checked against the reference; then its warnings.
SCRIPT = """
import sys, warnings, torch
from problems import LINE, assert_loss_agrees
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for nu, dt, batch in [(0.03, 0.01, 3), (0.05, 0.02, 1)]:
        problem = LINE.but(coefficients={"nu": nu}, dt=dt)
        assert_loss_agrees(problem, sys.argv[1], torch.device("cpu"), batch)
print(*[warning.message for warning in caught], sep="\\0", end="")
"""
# Logs each build. When told to stall, it leaves half a library behind and waits to be killed.
COMPILER = """#!/bin/sh
for argument; do
    if [ "$previous" = -o ]; then
        [ -n "$STALL" ] && echo half > "$argument"
        echo "$argument" >> "$0.log"
        [ -n "$STALL" ] && sleep 60
    fi
    previous=$argument
done
exec {compiler} "$@"
"""


def start(backend, **environment):
    """Run the script in a process group of its own; None removes a variable."""
    environment = os.environ | environment
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT, backend],
        cwd=Path(__file__).parents[1],
        env={name: str(value) for name, value in environment.items() if value is not None},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def warnings_of(process):
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    return output.split("\0") if output else []


@pytest.fixture
def compiler(tmp_path):
    path = tmp_path / "compiler"
    path.write_text(COMPILER.format(compiler=shlex.quote(os.environ.get("CXX", "c++"))))
    path.chmod(0o755)
    return path


def test_a_killed_build_then_a_race_then_a_hit(compiler, tmp_path):
    environment = {"CXX": compiler, "RPLPO_FAST_CACHE": tmp_path / "a cache"}
    log = compiler.with_suffix(".log")
    victim = start("cpp", STALL=1, **environment)
    while not log.exists():
        assert victim.poll() is None
        time.sleep(0.05)
    os.killpg(victim.pid, signal.SIGKILL)
    victim.communicate()

    rivals = [start("cpp", **environment) for _ in range(2)]
    assert [warnings_of(rival) for rival in rivals] == [[], []]
    builds = log.read_text()
    assert len(builds.splitlines()) <= 3  # one each: a new value, dt or batch size needs none
    assert warnings_of(start("cpp", **environment)) == []
    assert log.read_text() == builds


def test_a_home_that_cannot_be_written(tmp_path):
    home = tmp_path / "home"
    home.touch()  # nothing can be made under a file, not even by root
    assert (
        len(warnings_of(start("cpp", HOME=home, XDG_CACHE_HOME=None, RPLPO_FAST_CACHE=None))) <= 1
    )


def test_auto_warns_once_without_a_compiler(tmp_path):
    (warning,) = warnings_of(start("auto", CXX="no-such-compiler", RPLPO_FAST_CACHE=tmp_path))
    assert "no-such-compiler" in warning
