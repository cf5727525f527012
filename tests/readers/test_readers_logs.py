"""Logs in the forms that agencies and laboratories export."""

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rplpo_fast.readers import read, read_positions, read_series

nan = np.nan
FIELDS = ("h", "qx")
LEVELS = [[2.0, 1.5], [2.25, nan], [2.5, 1.75]]
WIDE = "time,G2,G1\n0,2,1.5\n0.5,2.25,NaN\n1,2.5,1.75\n"
SPACED = WIDE.replace(",", "   ")


@pytest.fixture
def save(tmp_path):
    def write(text, name="log.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def levels(recording):
    return recording.values[0, :, 0].numpy()


def dated(header, *times):
    return f"{header},h\n" + "".join(f"{time},{index}\n" for index, time in enumerate(times))


@pytest.mark.parametrize(
    "text",
    [
        WIDE,
        WIDE.replace("NaN", "-"),
        WIDE.replace(",", ";").replace(".", ","),
        WIDE.replace("G1\n", "G1\ns,m,m\n"),
        "Date,Monday,Operator,B\nDate,2024-01-31\n" + WIDE,
        SPACED,
        SPACED.replace(".", ","),
        "# " + WIDE.replace(",", " ").replace("G2", "G2 (m)"),
        "Level over time\r\n\r\n" + SPACED.replace("\n", "  \r\n \r\n"),
        ("Flume\n\n" + SPACED).replace("\n", "\r"),
        WIDE.replace(",", "\t").replace("\t", "  ", 2),
    ],
)
def test_a_column_for_each_gauge(save, text):
    recording = read(save(text), fields="h", expect=FIELDS)
    np.testing.assert_array_equal(levels(recording), LEVELS)
    assert (recording.sensor_names, recording.dt) == (("G2", "G1"), 0.5)
    assert recording.unmeasured == ("qx",)


def test_columns_are_gauges_only_if_numbered_or_said_to_hold_one_field(save):
    assert read(save(WIDE)).sensor_names == ("G2", "G1")
    assert read(save(WIDE), variables="g1").sensor_names == ("G1",)
    path = save(WIDE.replace("G2,G1", "Pier,Weir"))
    assert (read(path).fields, read(path).sensor_names) == (("pier", "weir"), ("log",))
    assert read(path, fields="h").sensor_names == ("Pier", "Weir")
    with pytest.raises(ValueError, match="if each column is a gauge"):
        read(path, expect=["h"])


def test_columns_for_each_gauge_and_field(save):
    recording = read(save("t,A_h,B_h,qx A\n0,1,2,3\n1,4,5,6\n"), expect=FIELDS)
    np.testing.assert_array_equal(recording.values[0], [[[1, 2], [3, nan]], [[4, 5], [6, nan]]])
    assert recording.sensor_names == ("A", "B")


def test_a_file_for_each_station_with_its_list_of_positions(save, tmp_path):
    header = '"Date","Time (GMT)","Predicted (m)","Verified (m)"\n'
    pier = save(header + '"2024/05/06","23:54",9,1.5\n"2024/05/07","00:00",9,"-"\n', "pier.csv")
    weir = save("Date Time, Verified (cm)\n2024-05-07 01:00+01:00,250\n", "weir.txt")
    places = save("name,x,y\nWeir,3,4\nPier,1,2\nTotal,4,6\n", "places.csv")
    arguments = {"columns": {"h": "verified"}, "expect": FIELDS, "positions": places}
    for source in (tmp_path, [weir, pier]):
        recording = read(source, **arguments, units="si")
        np.testing.assert_array_equal(levels(recording), [[1.5, nan], [nan, 2.5]])
        assert recording.positions.tolist() == [[1, 2], [3, 4]] and recording.dt == 360
    with pytest.raises(ValueError, match=r"pier\.csv has m, weir\.txt has cm"):
        read(tmp_path, **arguments)
    save("Date Time,Verified (m)\n2024-05-07 00:00,2.5\n", "weir.txt")
    with pytest.raises(ValueError, match=r"pier\.csv has dates with a time zone"):
        read(tmp_path, **arguments)


def test_files_that_continue_one_another_and_disagree(save):
    files = [save(WIDE, "may.csv"), save("time,G1,G2\n1,1.75,2.5\n1.5,7,8\n", "june.csv")]
    assert levels(read(files))[2:].tolist() == [[1.75, 2.5], [7, 8]]
    save("time,G1,G2\n1,9,2.5\n", "june.csv")
    with pytest.raises(ValueError, match=r"rows 4 of may\.csv and 2 of june\.csv"):
        read(files)


@pytest.mark.parametrize(
    "text",
    [
        dated("Date,Time", "2024-01-13,23:45", "2024-01-14,0:00"),
        dated("Time,Date", "11:45:00 PM,1/13/24", "12:00:00 AM,1/14/24"),
        dated("date", "13/01/2024 23:45", "14/01/2024 00:00"),
        dated("date_time", "13-Jan-2024 23:45", "14-Jan-2024 00:00"),
        dated("Year,Month,Day,Hour,Minute", "2024,1,13,23,45", "2024,1,14,0,0"),
        dated("Date", 45304.989583, 45305),
        dated("time", 202401132345, 202401140000),
        dated("date,time", "20240113,23:45", "20240114,00:00"),
        dated("Date,Time (EST)", "2024-01-13,18:45", "2024-01-13,19:00"),
        dated("time", "2024-01-13 18:45 EST", "2024-01-13 20:00 EDT"),
        dated("time,tz", "2024-01-14 05:15,+05:30", "2024-01-13 21:00,UTC-3"),
        dated("time,zone", "2024-01-14 00:45,Europe/Paris", "2024-01-14 00:00,Europe/London"),
        dated("time,zone", "2024-01-13 23:45,north", "2024-01-14 00:00,north"),
        "time h\n2024-01-13 23:45 0\n2024-01-14 00:00 1\n",
    ],
)
def test_the_ways_that_people_write_a_time(save, text):
    recording = read(save(text), expect=["h"])
    assert recording.start[0] == np.datetime64("2024-01-13T23:45") and recording.dt == 900
    assert levels(recording).tolist() == [[0], [1]]


def test_a_zone_column_closes_the_false_gap_when_clocks_change(save):
    rows = ["0123\t2024-03-10 01:45\tEST\t5\tP", "0123\t2024-03-10 03:00\tEDT\t6\tP"]
    head = "# a note\nsite_no\tdatetime\ttz_cd\t07_00065\t07_00065_cd\n15s\t20d\t6s\t14n\t10s\n"
    recording = read(save(head + "\n".join(rows), "a.rdb"), fields="h", units={"h": "ft"})
    np.testing.assert_allclose(levels(recording), [[1.524], [1.8288]])
    assert (recording.dt, recording.sensor_names) == (900, ("0123",))


@pytest.mark.parametrize(("dates", "start"), [("dmy", "2024-02-01"), ("mdy", "2024-01-02")])
def test_the_order_of_day_and_month_can_be_given(save, dates, start):
    path = save(dated("time", "01/02/2024 00:00", "01/02/2024 00:01"))
    assert read(path, dates=dates).start[0] == np.datetime64(start)


def test_daily_spreadsheet_dates_are_never_a_step_of_one(save):
    assert read(save(dated("Date", 45352, 45353, 45354))).dt == 86_400
    assert read(save(dated("time (s)", 45352, 45353, 45354))).dt == 1
    with pytest.raises(ValueError, match=r"day numbers.*--dt \(86400 "):
        read(save(dated("time", 45352, 45353, 45354)))


@pytest.mark.parametrize(
    ("header", "arguments"),
    [
        ("time,T", {"expect": ["T"]}),
        ("t,T (°C)", {}),
        ("clock,T", {"columns": {"t": "clock"}}),
        ("time,temp", {"columns": {"T": "temp"}, "expect": ["T"]}),
        ("T,temp", {"fields": "T", "columns": {"u": "temp"}}),
    ],
)
def test_a_column_of_temperatures_is_not_the_time(save, header, arguments):
    recording = read(save(f"{header},x\n0,20,1\n2,21,1\n"), **arguments)
    assert (recording.fields, recording.dt) == (("T",), 2)
    assert levels(recording).tolist() == [[20], [21]]


def test_fields_may_have_the_names_of_axes_or_differ_only_in_case(save):
    recording = read(save("t,x,z,H,h\n0,1,2,3,4\n"), expect=["h", "H", "z"])
    assert recording.values.flatten().tolist() == [4, 3, 2]


def test_names_are_text_without_unseen_differences(save):
    names = ["NA", "None", "Pier 1", "Pier\xa01", "pier  1\u200b", "NA", "None"]
    rows = zip([0, 0, 0, 1, 2, 1, 1], names, strict=True)
    recording = read(save("t,sensor,h\n" + "".join(f"{t},{name},{t}\n" for t, name in rows)))
    assert recording.sensor_names == ("NA", "None", "Pier 1")
    assert levels(recording)[:, 2].tolist() == [0, 1, 2]
    assert read(save("t,sensor,h\n0,1.10,1\n0,1.1,2\n")).sensor_names == ("1.1", "1.10")
    assert read_positions(save("sensor,x\nNA,1\nTOTAL,1\n"))[1] == ("NA",)


def test_jitter_is_resampled_on_request_and_gaps_stay(save):
    times = [2, 60, 123, 180, 357, 420, 478]
    path = save("t,x,h\n" + "".join(f"{t},0,{t / 60}\n" for t in times))
    with pytest.raises(ValueError, match=r"row \d.*--resample 60"):
        read(path)
    recording = read(path, resample=60)
    expected = [2 / 60, 1, 2, 3, nan, nan, 6, 7, 478 / 60]
    np.testing.assert_allclose(levels(recording)[:, 0], expected)
    assert (recording.dt, recording.start[0]) == (60, 0)


def test_gauges_whose_clocks_are_apart_are_not_a_log_of_gaps(save):
    rows = [f"2024-01-01T10:{6 * i:02}:{s}0,G{s},{i + s / 36}\n" for i in range(5) for s in (0, 2)]
    path = save("time,gauge,h\n" + "".join(rows))
    with pytest.raises(ValueError, match="--resample 360"):
        read(path)
    recording = read(path, resample=360)
    np.testing.assert_allclose(levels(recording)[1:], [[i, i] for i in range(1, 5)])
    assert recording.start[0] == np.datetime64("2024-01-01T10:00")


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 2**16), st.sampled_from([0.1, 1, 60]))
def test_resampling_is_exact_on_straight_lines(seed, step):
    generator = np.random.default_rng(seed)
    run, frame, sensor = np.indices((2, 12, 3)).reshape(3, -1)
    time = step * (100 * run + frame + generator.uniform(-0.09, 0.09, run.size))
    log = pandas.DataFrame({"run": run, "t": time, "x": sensor, "h": (1 + sensor) * time})
    recording = read(log.sample(frac=1, random_state=seed), resample=step)
    times = step * (np.array([[0], [100]]) + np.arange(1, 11))
    np.testing.assert_allclose(recording.values[:, 1:-1, 0], times[..., None] * [1, 2, 3])
    np.testing.assert_allclose(recording.start, [0, 100 * step])


def test_units_are_shown_and_never_meet_an_equation_unasked(save):
    path = save("time (min),x (km),h_ft,qx [cm2/s]\n10,2,10,500\n11,2,20,500\n")
    with pytest.raises(ValueError, match=r"t in min, x in km, .*h in ft.*--units si"):
        read(path, expect=FIELDS)
    with pytest.warns(UserWarning, match="t in min"):
        assert "'x': 'km'" in repr(read(path))
    assert levels(read(path, expect=FIELDS, units="keep")).tolist() == [[10], [20]]
    si = read(path, expect=FIELDS, units="si")
    np.testing.assert_allclose(si.values[0, ..., 0], [[3.048, 0.05], [6.096, 0.05]])
    assert (si.dt, si.start[0], si.positions.item()) == (60, 600, 2000)
    assert si.units == {"t": "s", "x": "m", "h": "m", "qx": "m2/s"}
    assert read(path, expect=FIELDS, units="si", dt=5).dt == 5


@pytest.mark.parametrize(
    ("unit", "size"),
    [
        ("Feet", 0.3048),
        ("ft MLLW", 0.3048),
        ("in", 0.0254),
        ("in m", 1),
        ("km/h", 1 / 3.6),
        ("cm s-1", 0.01),
        ("ms-1", 1),
        ("ft³/s", 0.3048**3),
        ("mm per day", 1e-3 / 86_400),
        ("knots", 1852 / 3600),
        ("°C", 1),
    ],
)
def test_the_size_of_a_unit(save, unit, size):
    assert read(save(f"t,h ({unit})\n0,1\n"), units="si").values.item() == pytest.approx(size)


def test_a_dataframe_reads_as_its_file_does():
    times = pandas.date_range("2024-03-31 01:00", periods=3, freq="h", tz="Europe/Paris")
    wide = pandas.DataFrame(LEVELS, times, ["G1", "G2"])
    long = wide.rename_axis("time").melt(var_name="gauge", value_name="h", ignore_index=False)
    pivoted = long.pivot(columns="gauge")
    for frame in (wide, long, long.set_index("gauge", append=True), pivoted, wide.convert_dtypes()):
        before = frame.copy()
        recording = read(frame, expect=["h"])
        np.testing.assert_array_equal(levels(recording), LEVELS)
        assert recording.sensor_names == ("G1", "G2") and recording.dt == 3600
        assert recording.start[0] == np.datetime64("2024-03-31T00:00") and frame.equals(before)


@pytest.mark.parametrize(
    ("text", "arguments", "cause"),
    [
        (SPACED.replace("NaN", ""), {}, "row 3 has too few cells"),
        ('t,G1,G2\n0,1,"1,200.5"\n', {}, "row 2 has '1,200.5' in column 'G2'"),
        ("t,G1 (m),G2 (°C)\n0,1,2\n", {"units": "si"}, "G1 has m, G2 has °C"),
        ("t,place,h\n0,A,1\n0,B,2\n", {}, "--columns sensor=NAME"),
        (dated("time", "12:00:00", "12:01:00"), {}, "row 2 has '12:00:00'"),
        (dated("time", "13/01/2024", "01/14/2024"), {}, "--dates"),
        (dated("date,time", "2024-01-13,1200"), {}, "not like 14:05"),
        (dated("time,tz", "2024-01-13 10:00,XYZ"), {}, "row 2 has 'XYZ'"),
        (dated("time,tz", "2024-10-27 02:30,Europe/Paris"), {}, "the clocks changed"),
        ("T (°C),x,h\n1,2,3\n", {}, "no column of times"),
        (WIDE, {"resample": 1e-9}, "spread over"),
        (WIDE, {"units": "metric"}, "--units takes"),
        (WIDE, {"fields": "h", "units": {"u": "ft"}}, "--units names u"),
        (WIDE, {"fields": "h", "units": {"h": "fathom"}}, "not fathom"),
    ],
)
def test_a_refusal_names_the_cause(save, text, arguments, cause):
    with pytest.raises(ValueError, match=f"log.csv: .*{cause}"):
        read(save(text), **arguments)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (
            "time(s)     water surface(m)\r\n0.0E+00\t1.5\r\n5.0E-01\t-2\r\n2\t4\r\n",
            "water surface",
        ),
        ("level,time\n4,2\n1.5,0\n-2,0.5\n,1\n4,2\n", "level"),
        ("Inflow\nelapsed_ms (ms);q\n0;1,5\n500;-2\n2000;4\n", "q"),
        ("0 1.5\n0.5 -2\n2 4\n", "1"),
        ("0,1.5\n0.5,-2\n2,4\n", "1"),
    ],
)
def test_a_series(save, text, name):
    series = read_series(save(text), units="si")
    assert series.times.tolist() == [0, 0.5, 2] and series.start is None
    assert {key: values.tolist() for key, values in series.values.items()} == {name: [1.5, -2, 4]}


def test_a_dated_series_with_units_and_gaps(save):
    path = save("Date,Time,Tide (cm),Q\n2024-05-06,23:30,50,-9\n2024-05-07,00:15,25,3\n")
    with pytest.raises(ValueError, match="Tide in cm"):
        read_series(path)
    series = read_series(path, units="si", missing=-9)
    assert series.times.tolist() == [0, 2700] and series.start == np.datetime64("2024-05-06T23:30")
    np.testing.assert_array_equal(list(series.values.values()), [[0.5, 0.25], [nan, 3]])
    assert list(read_series(path, variables="q").values) == ["Q"]
    with pytest.raises(ValueError, match="rows 1 and 2 give different"):
        read_series(save("0 1\n0 2\n"))


@pytest.mark.parametrize(
    ("heading", "size"),
    [("q (L/s)", 1e-3), ("q (l s-1)", 1e-3), ("q (ML/d)", 1e3 / 86_400), ("q_cfs", 0.3048**3)],
)
def test_a_discharge_in_other_units_is_not_taken_for_cubic_metres(heading, size):
    table = pandas.DataFrame({"time": [0, 1], heading: [1.0, 2.0]})
    with pytest.raises(ValueError, match="--units si"):
        read_series(table)
    (values,) = read_series(table, units="si").values.values()
    assert values == pytest.approx([size, 2 * size])


def test_a_series_may_be_named_like_an_axis():
    assert read_series(pandas.DataFrame({"t": [0, 1], "z": [3, 4]})).values["z"].tolist() == [3, 4]
