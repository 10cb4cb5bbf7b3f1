import sys

import h5py
import numpy as np
import pytest

from pcgan import InputError
from pcgan.data import ColumnFormat, read, write


@pytest.mark.parametrize("chunks", [None, (2, 2)])
@pytest.mark.parametrize(
    ("dtype", "attributes", "expected"),
    [
        ("i2", {"scale_factor": 0.5, "add_offset": 10, "_FillValue": -9}, [np.nan, 9.5, 10, 12]),
        (">i4", {"scale_factor": [0.5]}, [-4.5, -0.5, 0, 2]),
        ("i2", {"add_offset": 1.5}, [-7.5, 0.5, 1.5, 5.5]),
        ("f4", {"missing_value": [-9.0, 4.0]}, [np.nan, -1, 0, np.nan]),
        ("i1", {"_Unsigned": "true", "_FillValue": -9}, [np.nan, 255, 0, 4]),
    ],
)
def test_packed_values_are_unpacked(tmp_path, chunks, dtype, attributes, expected):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("x", data=[[-9, -1], [0, 4]], dtype=dtype, chunks=chunks)
        data.attrs.update(attributes)
    np.testing.assert_array_equal(read(tmp_path / "a.h5")[[0, 1]].ravel(), expected)
    if np.isnan(expected[0]):
        with pytest.raises(InputError, match="nan in row 0"):
            read(tmp_path / "a.h5", kind="signal")[:]


def write_virtual(directory, row_count=4, source_shape=(2, 3)):
    layout = h5py.VirtualLayout((row_count, 3), "f8")
    for index in range(2):
        with h5py.File(directory / f"{index}.h5", "w") as file:
            file["x"] = np.full(source_shape, index + 1.0)
        layout[2 * index : 2 * index + 2] = h5py.VirtualSource(f"{index}.h5", "x", (2, 3))
    with h5py.File(directory / "all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    return directory / "all.h5"


def test_a_virtual_dataset_needs_all_of_its_sources(tmp_path):
    path = write_virtual(tmp_path)
    assert read(path)[:][:, 0].tolist() == [1, 1, 2, 2]
    with h5py.File(tmp_path / "1.h5", "a") as file:
        file.move("x", "y")
    with pytest.raises(InputError, match=r"source 1\.h5:x is missing"):
        read(path)
    (tmp_path / "0.h5").unlink()
    with pytest.raises(InputError, match=r"source 0\.h5:x is missing"):
        read(path)


@pytest.mark.parametrize(
    ("options", "cause"), [({"row_count": 5}, "never written"), ({"source_shape": (1, 3)}, "small")]
)
def test_gaps_in_a_virtual_dataset_are_rejected(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        read(write_virtual(tmp_path, **options))


def test_a_missing_filter_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"chunks": (4,), "compression": 32001, "allow_unknown_filter": True}
        file.create_dataset("x", (4,), "f8", **options).id.write_direct_chunk((0,), b"x" * 32)
    with pytest.raises(InputError, match=r"Blosc.*pip install hdf5plugin"):
        read(tmp_path / "a.h5")


def test_thousands_of_names(tmp_path):
    names = tuple(f"channel {index}" for index in range(4100))
    write(tmp_path / "a.h5", np.zeros((2, 4100)), columns=names)
    assert read(tmp_path / "a.h5").columns == names
    with pytest.raises(InputError, match=r"4100 typed columns.*\.parquet"):
        write(tmp_path / "a.h5", np.zeros((1, 4100)), formats=[ColumnFormat("str", ["a"])] * 4100)


def test_netcdf_variables_are_a_table_or_an_array(tmp_path):
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file.attrs["_NCProperties"] = "version=2"
        dimension = file.create_dataset("row", (3,), "f4")
        dimension.make_scale("This is a netCDF dimension but not a netCDF variable.")
        file.create_dataset("T", data=[1, 2, -32767], dtype="i2", fillvalue=-32767)
        file["T"].attrs["scale_factor"] = 0.5
        file["site"] = ["a", "b", "a"]
    table = read(tmp_path / "a.nc")
    assert (table.columns, table.formats[1].labels) == (("T", "site"), ("a", "b"))
    np.testing.assert_array_equal(table[:], [[0.5, 0], [1, 1], [np.nan, 0]])
    assert read(f"{tmp_path}/a.nc:T").shape == (3,)
    with h5py.File(tmp_path / "b.nc", "w") as file:
        file.create_dataset("time", data=np.arange(3)).make_scale()
        file["rain"], file["crs"] = np.ones((3, 6, 6)), 0
    assert read(tmp_path / "b.nc").kind == "field"
    (tmp_path / "c.nc").write_bytes(b"CDF\x01" + bytes(30))
    with pytest.raises(InputError, match="NetCDF-3"):
        read(tmp_path / "c.nc")


def test_a_name_in_use_is_an_error(tmp_path):
    write(f"{tmp_path}/a.h5:/g/x", np.ones(2))
    for name in ("/g", "/g/x/y"):
        with pytest.raises(InputError, match="choose another"):
            write(f"{tmp_path}/a.h5:{name}", np.ones(2))
