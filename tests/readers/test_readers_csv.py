import numpy as np
import pytest
from user_files import write_log

from rplpo_fast.readers import read, read_positions

LOG = """time,sensor,x,y,h
0.0,A,1.25,2.5,2.125
0.0,B,3.5,0.75,1.5
0.5,A,1.25,2.5,2.25
0.5,B,3.5,0.75,1.75
1.0,A,1.25,2.5,2.5
1.0,B,3.5,0.75,1999.5
"""
DEPTHS = [[2.125, 1.5], [2.25, 1.75], [2.5, 1999.5]]


@pytest.fixture
def log(tmp_path):
    def read_text(text, **arguments):
        (tmp_path / "log.csv").write_bytes(text.encode())
        return read(tmp_path / "log.csv", **arguments)

    return read_text


def at_times(*times):
    return "t,x,h\n" + "".join(f"{time},0.5,{index}\n" for index, time in enumerate(times))


def test_shuffled_rows_come_back_in_order(tmp_path):
    readings = np.random.default_rng(0).normal(size=(11, 4, 2, 3))
    positions = [[0.3, 0.9], [0.1, 0.2], [0.3, 0.4]]
    write_log(tmp_path / "log.csv", readings, ["u", "h"], 5 + 0.1 * np.arange(4), positions)
    recording = read(tmp_path / "log.csv")
    np.testing.assert_allclose(recording.values, readings[..., [1, 2, 0]], rtol=1e-12)
    assert recording.positions.tolist() == sorted(positions)
    assert (recording.fields, recording.sensor_names) == (("u", "h"), ("G1", "G2", "G0"))
    assert recording.dt == 0.1 and recording.start.tolist() == [5] * 11


@pytest.mark.parametrize(
    "text",
    [
        LOG.replace("\n", "\r\n"),
        LOG.replace("\n", "\r"),
        LOG.rstrip(),
        "\ufeff" + LOG,
        LOG.replace(",", ";"),
        LOG.replace(",", ";").replace(".", ","),
        LOG.replace(",", "\t"),
        LOG.replace(",", ", "),
        LOG.replace("\n", ",\n"),
        LOG.replace("\n0.5,A", "\n\n  \n,,,,\n0.5,A"),
        "Basin 3\nDate,2024-03-01\n\n" + LOG,
        LOG.replace("time,sensor,x,y,h", "Time [s],Gauge ID,X (m),Y (m),H (m) "),
        LOG.replace("\n", ",fine\n"),
        LOG + "0.5,B,3.5,0.75,1.75\n",
        LOG.replace("0.5,B", "0.50000000001,B"),
        LOG.replace(",sensor", "").replace(",A", "").replace(",B", ""),
    ],
)
def test_the_ways_that_people_save_a_table_read_alike(log, text):
    recording = log(text)
    assert recording.values[0, :, 0].tolist() == DEPTHS and recording.fields == ("h",)
    assert recording.positions.tolist() == [[1.25, 2.5], [3.5, 0.75]]
    assert recording.dt == pytest.approx(0.5)


def test_lost_cells_rows_and_times_are_gaps(log):
    text = "t,x,h\n0,1,1\n0,2,\n1,1,3\n2,1,-9999\n2,2,6\n4,1,NaN\n4,2,8\n"
    nan = np.nan
    expected = [[1, nan], [3, nan], [nan, 6], [nan, nan], [nan, 8]]
    np.testing.assert_array_equal(log(text, missing=-9999).values[0, :, 0], expected)


def test_each_trajectory_has_its_own_start_and_length(log):
    recording = log("run,t,x,h\nb,7.3,0,3\na,0,0,1\na,1,0,2\nb,8.3,0,4\nb,9.3,0,5\n")
    np.testing.assert_array_equal(recording.values[..., 0, 0], [[1, 2, np.nan], [3, 4, 5]])
    assert recording.start.tolist() == [0, 7.3] and recording.trajectory_names == ("a", "b")


def test_columns_are_renamed_and_unmeasured_fields_are_nan(log):
    text = "clock,east,depth,battery\n0,1,2.5,low\n1,1,2.75,3.2\n"
    columns = {"t": "clock", "x": "East", "h": "depth"}
    values = log(text, columns=columns, expect=["qx", "h"]).values
    assert values[0, :, 1, 0].tolist() == [2.5, 2.75] and values[:, :, 0].isnan().all()


def test_rounded_times_give_the_true_step(log):
    assert log(at_times(*(round(i / 3, 3) for i in range(31)))).dt == pytest.approx(1 / 3, 1e-9)


def test_dates_become_seconds_across_a_change_of_clocks(log):
    recording = log(
        at_times("2024-03-31T01:59:00+01:00", "2024-03-31 03:00+02:00", "2024-03-31T01:01:00Z")
    )
    assert recording.dt == 60 and recording.start[0] == np.datetime64("2024-03-31T00:59")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (at_times(0, 1, 2, 3.4, 4, 5), "uneven: row 5 is at 3.4"),
        (at_times(0, 1, 2, 2.5, 3, 4, 5), "uneven: row 5 is at 2.5"),
        ("title\n\n" + at_times(5, 4, 3.4, 2, 1, 0), "uneven: row 6 is at 3.4"),
        (at_times(0, 1, 2, 3, 4e12), "the latest in row 6"),
        (at_times("01/02/2024 10:00", "01/02/2024 10:01"), "row 2 has '01/02/2024 10:00'"),
        (at_times(0, "", 2), "row 3 has no value in column 't'"),
        (LOG.replace("2.25", "2.2S"), "row 4 has '2.2S' in column 'h'"),
        (LOG.replace("2.25", "inf"), "row 4 has 'inf'"),
        (LOG.replace("1999.5", '"1,999.5"'), "row 7 has '1,999.5'"),
        (LOG.replace(",", ";").replace("1999.5", "1999,5"), "row 2 has '0.0'.*1234,5"),
        (LOG.replace("1999.5", "1,999.5"), "row 7 has more cells"),
        (LOG.replace("2.125", "2,125"), "row 2 has more cells"),
        (LOG + "0.5,B,3.5,0.75,9\n", "rows 5 and 8 give different h"),
        (LOG.replace("1.0,A,1.25", "1.0,A,1.5"), r"row 6 puts sensor A at \[1.5, 2.5\]"),
        (LOG[:-12], "cut short"),
        (LOG.splitlines()[0], "no rows"),
        (LOG.replace("time", "when"), "--columns t=NAME"),
        (LOG.replace(",y,", ",h,"), "could both be h"),
        (at_times(45352.5, 45352.500694444, 45352.501388889), r"day numbers.*--dt \(60 "),
        ("time,x\n0,1\n", "no column of readings"),
    ],
)
def test_a_refusal_names_the_row(log, text, cause):
    with pytest.raises(ValueError, match=f"log.csv: .*{cause}"):
        log(text)


def test_positions_can_come_from_a_list_of_their_own(tmp_path):
    (tmp_path / "gauges.csv").write_text("gauge,x,y\nB,3,4\nA,1,2\n")
    positions, names = read_positions(tmp_path / "gauges.csv")
    assert positions.tolist() == [[3, 4], [1, 2]] and names == ("B", "A")


def test_an_expected_column_without_readings_is_refused(log):
    with pytest.raises(ValueError, match="every cell of h is empty"):
        log("time,x,h\n0,1,\n", expect=["h"])
