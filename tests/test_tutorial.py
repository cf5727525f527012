import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_depth_gauges_give_the_flow_that_nobody_measured(tmp_path):
    script = runpy.run_path(str(EXAMPLES / "basin_gauges.py"))
    errors = script["main"](tmp_path / "basin", small=True)
    assert set(errors) == {"h", "qx", "qy"}
    for field in errors.values():  # guessing rest would give 1
        assert field["moving part"] < 0.6 and field["now"] < 0.75
    assert (tmp_path / "basin" / "flow.png").stat().st_size


def test_tide_gauges_give_the_flow_in_a_harbour(tmp_path, capsys):
    script = runpy.run_path(str(EXAMPLES / "harbour_gauges.py"))
    errors = script["main"](tmp_path / "harbour", small=True)
    assert (errors["error now"] < errors["waves"])[["h", "qx"]].all()
    assert "h at sensor G4 (frame 116)" in capsys.readouterr().err
