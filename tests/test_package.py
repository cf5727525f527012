"""The package's public names, which are imported on first use."""

import subprocess
import sys

import pytest

import rplpo_fast as rf


def test_every_public_name_is_what_it_is_called():
    assert {"PDELoss", "fit", "equations", "dx"} <= set(rf.__all__) <= set(dir(rf))
    for name in rf.__all__:
        assert getattr(rf, name).__name__.rpartition(".")[2] == name
    with pytest.raises(AttributeError, match="PDEloss"):
        rf.PDEloss  # noqa: B018


def test_importing_the_package_does_not_import_torch():
    script = "import sys, rplpo_fast; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
