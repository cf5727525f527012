"""netCDF's conventions, published layouts, and beds that belong with frames."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray

from rplpo_fast.readers import read, read_field

nan = np.nan
FRAMES = np.random.default_rng(0).normal(size=(2, 3, 4, 4))  # trajectory, t, x, y
BED, POINTS = FRAMES[1, 0], np.arange(4.0)


def as_map(array):
    return array.swapaxes(-1, -2)[..., ::-1, :]


def save_map(path, rows, columns, **arrays):
    fields = {k: (("time", rows, columns)[-v.ndim :], as_map(v)) for k, v in arrays.items()}
    xarray.Dataset(fields, {rows: POINTS[::-1], columns: POINTS}).to_netcdf(path)
    return path


@pytest.mark.parametrize("labels", [("lat", "lon"), ("northing", "easting"), ("eta", "xi")])
@pytest.mark.parametrize("name", ["map.nc", "other.nc"])
def test_a_bed_is_turned_like_its_frames(tmp_path, labels, name):
    save_map(tmp_path / "other.nc", *labels, bed=BED)
    frames = read(
        save_map(tmp_path / "map.nc", *labels, h=FRAMES[0], bed=BED), variables="h", axes="t,y,x"
    )
    np.testing.assert_array_equal(frames.values[0, :, 0], FRAMES[0])
    np.testing.assert_array_equal(read_field(tmp_path / name, "bed", like=frames).values, BED)


def test_a_bed_without_labels_follows_only_the_frames_in_its_own_file(tmp_path):
    np.savez(tmp_path / "a.npz", h=as_map(FRAMES[0]), bed=as_map(BED), y=POINTS[::-1])
    np.save(tmp_path / "bed.npy", BED)
    frames = read(tmp_path / "a.npz", variables="h", axes="t,y,x")
    np.testing.assert_array_equal(read_field(tmp_path / "a.npz", "bed", like=frames).values, BED)
    np.testing.assert_array_equal(read_field(tmp_path / "bed.npy", like=frames).values, BED)
    with pytest.raises(ValueError, match="row,col, do not say"):
        read_field(save_map(tmp_path / "b.nc", "row", "col", bed=BED), like=frames)


def test_a_survey_named_z_and_its_units(tmp_path):
    path = save_map(tmp_path / "survey.nc", "lat", "lon", z=BED)
    np.testing.assert_array_equal(read_field(path).values, BED)
    with netCDF4.Dataset(path, "a") as file:
        file["z"].units = "feet"
    np.testing.assert_allclose(read_field(path, units="si").values, 0.3048 * BED)
    with pytest.raises(ValueError, match="in feet"):
        read_field(path)


@pytest.mark.parametrize(
    ("name", "kind"), [("a.nc", "NETCDF4"), ("a.nc", "NETCDF3_CLASSIC"), ("a.h5", "NETCDF4")]
)
def test_netcdf_is_masked_and_unpacked(tmp_path, name, kind):
    with netCDF4.Dataset(tmp_path / name, "w", format=kind) as file:
        for axis in ("time", "x"):
            file.createDimension(axis, 2)
        types = {"a": "f4", "b": "f8", "c": "i2"}
        a, b, c = (file.createVariable(n, type, ("time", "x")) for n, type in types.items())
        a[0] = np.ma.array([1, 2], mask=[False, True])
        b[:], b.valid_range = [[1, 50], [-3, 4]], [0.0, 10.0]
        c.scale_factor, c.add_offset = 0.25, 100.0
        c[0] = [100.25, 99]
    expected = [[[1, nan], [1, nan], [100.25, 99]], [[nan, nan], [nan, 4], [nan, nan]]]
    np.testing.assert_array_equal(read(tmp_path / name, expect=[*"abc"]).values[0], expected)


def timed(path, counts, **attributes):
    time = xarray.Variable("time", counts, attributes)
    xarray.Dataset({"u": (("time", "x"), BED[:3])}, {"time": time}).to_netcdf(path / "t.nc")
    return path / "t.nc"


@pytest.mark.parametrize(
    ("units", "calendar", "counts", "dt"),
    [
        ("days since 2000-02-27", "noleap", [0, 1, 2], 86_400),
        ("hours since 2000-02-30", "360_day", [0, 12, 24], 43_200),
        ("months since 2000-01-01", "360_day", [0, 1, 2], 2_592_000),
        ("seconds since 0001-01-01", "standard", [0, 0.5, 1], 0.5),
        ("seconds since the start", "standard", [0, 2, 4], 2),
    ],
)
def test_calendars(tmp_path, units, calendar, counts, dt):
    path = timed(tmp_path, counts, units=units, calendar=calendar)
    assert read(path, expect=["u"]).dt == dt
    if calendar != "standard":
        assert read(xarray.load_dataset(path), expect=["u"]).dt == dt


def test_dates_counted_from_the_year_one_and_months(tmp_path):
    days = 738_885 + np.arange(3) / 4  # datetime.date(2024, 1, 1).toordinal() - 1
    path = timed(tmp_path, days, units="days since 0001-01-01", calendar="proleptic_gregorian")
    assert (read(path).start[0], read(path).dt) == (np.datetime64("2024-01-01"), 21_600)
    path = timed(tmp_path, [0, 1, 2], units="months since 2000-01-01")
    assert read(path, expect=["u"], dt=30.0).dt == 30
    with pytest.raises(ValueError, match="t in months"):
        read(path, expect=["u"])


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "memory"])
def test_named_stations_are_placed_by_name(tmp_path, kind):
    source = xarray.Dataset({"h": (("time", "station"), BED[:, :2])}, {"station": ["B", "Aa"]})
    if kind != "memory":
        source.to_netcdf(source := tmp_path / "s.nc", format=kind)
    (tmp_path / "places.csv").write_text("station,x\nAa,1\nB,2\n")
    assert read(source, positions=tmp_path / "places.csv").positions.tolist() == [[2], [1]]


def test_a_dataset_reads_as_its_file_does_and_is_left_alone(tmp_path):
    dataset = xarray.load_dataset(save_map(tmp_path / "a.nc", "y", "x", T=FRAMES[0], bed=BED))
    for source in (dataset, dataset["T"].transpose("x", "time", "y").sortby("y")):
        values = read(source).values
        np.testing.assert_array_equal(values[0, :, 0], FRAMES[0])
        values.zero_()
    np.testing.assert_array_equal(dataset["T"], as_map(FRAMES[0]))


@pytest.fixture
def well(tmp_path):
    with h5py.File(tmp_path / "well.hdf5", "w") as file:
        file["t2_fields/stress"] = FRAMES[..., None, None] * [[1, 2], [3, 4]]
        file["dimensions/time"] = [[0, 0.5, 1], [7, 7.5, 8]]
        file["dimensions/x"] = file["dimensions/y"] = POINTS
        file.attrs["grid_type"] = "cartesian"
    return tmp_path / "well.hdf5"


def test_the_well_has_tensors_and_times_by_sample(well):
    recording = read(well)
    np.testing.assert_array_equal(recording.values, np.stack([FRAMES * k for k in (1, 2, 3, 4)], 2))
    assert (recording.dt, recording.start.tolist()) == (0.5, [0, 7])
    with h5py.File(well, "a") as file:
        file["dimensions/time"][1] = [0, 2, 4]
    assert read(well, trajectories=slice(1, 2)).dt == 2
    with pytest.raises(ValueError, match=r"range from 0\.5 to 2"):
        read(well)


def test_a_spherical_grid_is_refused(well):
    with h5py.File(well, "a") as file:
        file.attrs["grid_type"] = "spherical"
    with pytest.raises(ValueError, match="grid_type is spherical"):
        read(well, axes="batch,t,x,y,field")


def test_pdebench_incompressible_flow(tmp_path):
    with h5py.File(tmp_path / "ns.h5", "w") as file:
        file["velocity"], file["particles"] = FRAMES[..., None] * [1, 2], FRAMES[..., None]
        file["force"], file["t"] = np.zeros((2, 4, 4, 2)), [[0, 0.25, 0.5]] * 2
    recording = read(tmp_path / "ns.h5", variables="velocity", expect=["u", "v"])
    np.testing.assert_array_equal(recording.values, np.stack([FRAMES, 2 * FRAMES], 2))
    assert recording.dt == 0.25


@pytest.mark.parametrize(("factor", "expect"), [(1 + 2j, ()), (1 + 2j, "uv"), (1 + 0j, "uv")])
def test_a_complex_array_is_two_real_fields(tmp_path, factor, expect):
    np.savez(tmp_path / "a.npz", psi=factor * BED)
    values = read(tmp_path / "a.npz", axes="t,x", expect=tuple(expect)).values[0]
    np.testing.assert_array_equal(values, np.stack([BED, factor.imag * BED], 1))


GRID = "ncols 3\nnrows 2\nxllcorner 10\nyllcorner -4\ncellsize 2\nNODATA_value -1\n4 5 -1\n1 2 3\n"


@pytest.mark.parametrize(
    "text",
    [
        GRID,
        GRID.upper().replace("\n", " \r\n"),
        GRID.replace("corner 10", "center 11").replace("corner -4", "center -3"),
        GRID.replace("cellsize 2", "dx 2\ndy 2").replace("5 -1\n1", "5\n-1 1"),
        GRID.replace("NODATA_value -1\n", "").replace("-1", "-9999"),
    ],
)
def test_an_esri_grid_has_north_first(tmp_path, text):
    (tmp_path / "bed.asc").write_bytes(text.encode())
    field, frame = read_field(tmp_path / "bed.asc"), read(tmp_path / "bed.asc")
    for values in (field.values, frame.values[0, 0, 0]):
        np.testing.assert_array_equal(values, [[1, 4], [2, 5], [3, nan]])
    for coordinates in (field.coordinates.values(), frame.coordinates):
        assert [points.tolist() for points in coordinates] == [[11, 13, 15], [-3, -1]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [(GRID[:-3], "5 values"), (GRID.replace("2 3", "2 S"), "line 8"), (GRID[8:], "needs ncols")],
)
def test_a_damaged_esri_grid(tmp_path, text, cause):
    (tmp_path / "bed.asc").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_field(tmp_path / "bed.asc")


def plane(x, y, function=np.add):
    return read(xarray.DataArray(function(x[:, None], y), {"x": x, "y": y}))


def test_nodes_are_told_from_cells_by_the_extent():
    nodes, cells = np.linspace(5, 7, 1001, dtype=np.float32), (np.arange(8) + 0.5) / 8
    assert plane(nodes, nodes).points(2) == "nodes" and plane(cells, cells).points(1) == "cells"
    assert plane(nodes, cells).points((2, 1)) is None and plane(nodes, nodes).points(3) is None
    assert plane(nodes, cells).points((2, 1), periodic="y") == "nodes"
    assert read(xarray.DataArray(BED, dims=("x", "y"))).points(1) is None


def test_only_a_repeated_periodic_end_is_dropped():
    closed, centres = np.linspace(0, 2 * np.pi, 9), (np.arange(8) + 0.5) * np.pi / 4
    wave = plane(closed, closed[:-1], lambda x, y: np.sin(x + y))
    trimmed = wave.without_repeated_ends("xy")
    np.testing.assert_array_equal(trimmed.values, wave.values[..., :8, :])
    assert trimmed.coordinates[0].tolist() == closed[:-1].tolist()
    symmetric = plane(centres, closed, lambda x, y: np.cos(x) + 0 * y)
    assert symmetric.without_repeated_ends("xy", 2 * np.pi).values.shape[3:] == (8, 8)
    assert symmetric.without_repeated_ends("xy").values.shape[3:] == (8, 9)
