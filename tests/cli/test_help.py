"""The help needs no torch, and agrees with the names and defaults that do."""

import subprocess
import sys

import pytest

from rplpo_fast.cli import COMMANDS, main
from rplpo_fast.data.presets import PRESETS
from rplpo_fast.diagnosis import TOLERANCE
from rplpo_fast.methods.catalogue import SENSOR_METHODS
from rplpo_fast.methods.settings import SETTINGS
from rplpo_fast.settings import flag

EVERY_HELP = """
import contextlib, sys
from rplpo_fast.cli import COMMANDS, main
for words in [[], *([name] for name in COMMANDS)]:
    with contextlib.suppress(SystemExit):
        main([*words, "--help"])
sys.exit(", ".join({"torch", "numpy"} & set(sys.modules)) or None)
"""


def help_of(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    return capsys.readouterr().out


def test_no_help_imports_torch_or_warns():
    result = subprocess.run([sys.executable, "-c", EVERY_HELP], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("usage:") == 1 + len(COMMANDS)


def test_the_help_has_every_setting_method_and_preset(capsys):
    text = help_of("train", capsys)
    assert all(flag(name) in text for kind in SETTINGS.values() for name in kind.names())
    assert set(SETTINGS) == {*SENSOR_METHODS, "pino"} and all(name in text for name in SETTINGS)
    text = help_of("generate", capsys)
    assert all(name in text for name in PRESETS)
    assert COMMANDS["check"][0].tolerance == TOLERANCE
