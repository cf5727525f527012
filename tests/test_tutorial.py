import runpy
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "examples" / "basin_gauges.py"


def test_depth_gauges_give_the_flow_that_nobody_measured(tmp_path):
    errors = runpy.run_path(str(SCRIPT))["main"](tmp_path / "basin", small=True)
    assert set(errors) == {"h", "qx", "qy"}
    for field in errors.values():  # guessing rest would give 1
        assert field["moving part"] < 0.6 and field["now"] < 0.75
    assert (tmp_path / "basin" / "flow.png").stat().st_size
