import io
import pickle
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest

from pcgan import InputError
from pcgan.data import read, write
from pcgan.data.formats import npz


def get_error_message(location, *args):
    with pytest.raises(InputError) as error_info:
        read(location, *args)[:]
    assert "\n" not in str(error_info.value)
    return str(error_info.value)


def save_array(path, array, **options):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("group/x", data=array, **options)
    else:
        (np.save if path.suffix == ".npy" else np.savez_compressed)(path, array)
    return path


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".h5"])
@pytest.mark.parametrize("dtype", [">f8", ">i4", "u1", "f2", "?"])
@pytest.mark.parametrize("shape", [(7,), (7, 20), (7, 2, 20), (7, 6, 9)])
def test_any_layout_is_read(tmp_path, suffix, dtype, shape):
    array = np.asfortranarray(np.random.default_rng(0).integers(0, 99, shape).astype(dtype))
    values = read(save_array(tmp_path / f"a{suffix}", array))[:]
    np.testing.assert_array_equal(values, array.astype(float))
    assert values.dtype in (np.float32, np.float64)
    assert values.flags.c_contiguous


@pytest.mark.parametrize(
    "name", ["a.npy", "a.npz", "a.npz:x", "a.h5", "a.h5:/g/x", "a.csv", "a.tsv"]
)
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_chunks_round_trip_exactly(tmp_path, name, dtype):
    array = (np.random.default_rng(0).normal(size=(50, 3)) * [1e-21, 1, 1e12]).astype(dtype)
    location = f"{tmp_path}/{name}"
    write(location, iter(np.split(array, [7, 7, 30])), rows=50, columns=["a", "b c", "é,;"])
    data = read(location)
    np.testing.assert_array_equal(data[:].astype(dtype), array)
    assert data.columns == (None if ".np" in name else ("a", "b c", "é,;"))


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".h5", ".csv"])
def test_a_failed_write_preserves_the_file(tmp_path, suffix):
    def raise_disk_full():
        yield np.zeros((2, 2))
        raise OSError(28, "full")

    path = tmp_path / f"a{suffix}"
    write(path, np.eye(2))
    before = path.read_bytes()
    with pytest.raises(InputError, match="No space left"):
        write(path, raise_disk_full(), rows=4)
    with pytest.raises(InputError, match="2 rows, not 4"):
        write(path, [np.zeros((2, 2))], rows=4)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
def test_other_arrays_are_preserved_and_listed(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    for name, value in [("pulses", 1.0), ("angles", 2.0), ("angles", 3.0)]:
        write(f"{path}:{name}", np.full(4, value))
    for message in (get_error_message(path), get_error_message(f"{path}:other")):
        assert "pulses" in message
        assert "angles" in message
    assert (read(f"{path}:pulses")[:][0], read(f"{path}:/angles")[:][0]) == (1, 3)


def test_csv_rejects_fields(tmp_path):
    with pytest.raises(InputError, match=r"\.npy"):
        write(tmp_path / "a.csv", np.zeros((3, 4, 5)))


@pytest.mark.parametrize(
    ("name", "options"), [("a.npy", {}), ("a.h5", {}), ("a.h5", {"chunks": True})]
)
def test_large_files_stay_on_disk(tmp_path, name, options):
    array = np.random.default_rng(0).random((40_000, 100), np.float32)
    path = save_array(tmp_path / name, array, **options)
    tracemalloc.start()
    rows = read(path).subset(slice(10, None))[[5, 39_000, 5, 0]]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(rows, array[[15, 39_010, 15, 10]])
    assert peak < array.nbytes / 4


@pytest.mark.parametrize("suffix", [".npy", ".h5"])
def test_structured_arrays_are_tables(tmp_path, suffix):
    records = np.array([(1.5, b"G", 2), (2.5, b"T", 3)], [("E", "f4"), ("type", "S1"), ("q", "i1")])
    path = save_array(tmp_path / f"a{suffix}", records)
    assert read(path).formats[1].labels == ("G", "T")
    data = read(path, ["q", "E"])
    assert (data.columns, data[[1, 0]].tolist()) == (("q", "E"), [[3, 2.5], [2, 1.5]])


def test_infinity_is_located_and_its_column_can_be_excluded(tmp_path):
    array = np.ones((5, 3))
    array[3, 1] = np.inf
    path = save_array(tmp_path / "a.npy", array)
    assert "row 3, column 1" in get_error_message(path)
    assert "--columns" in get_error_message(path)
    assert read(path, ["2", "0"])[:].shape == (5, 2)


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_objects_are_never_unpickled(tmp_path, monkeypatch, suffix):
    path = save_array(tmp_path / f"a{suffix}", np.array([{}, []], object))
    monkeypatch.setattr(pickle, "load", lambda *_, **__: pytest.fail("unpickled"))
    assert "objects" in get_error_message(path)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".h5"])
@pytest.mark.parametrize("byte_count", [0, 4, 30, -50])
def test_truncated_files_are_rejected(tmp_path, suffix, byte_count):
    path = save_array(tmp_path / f"a{suffix}", np.random.default_rng(0).random((50, 9)))
    path.write_bytes(path.read_bytes()[:byte_count])
    assert "again" in get_error_message(path)


def test_headers_that_declare_a_terabyte_are_rejected(tmp_path):
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (10**8, 1250)}
    np.lib.format.write_array_header_1_0(header, fields)
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    assert "1,000,000,000,000 bytes" in get_error_message(tmp_path / "a.npy")
    assert "1,000,000,000,000 bytes" in get_error_message(tmp_path / "a.npz")
    for chunks in (None, True):
        with h5py.File(tmp_path / f"{chunks}.h5", "w") as file:
            file.create_dataset("x", fields["shape"], "f8", chunks=chunks)
        assert "never written" in get_error_message(tmp_path / f"{chunks}.h5")


def test_size_limits(tmp_path, monkeypatch):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(2**30 + 1)
    assert "limit" in get_error_message(tmp_path / "a.csv")
    assert "limit" in get_error_message(
        save_array(tmp_path / "a.npy", np.zeros((1, 2**18 + 1), "u1"))
    )
    monkeypatch.setattr(npz, "MAX_BYTES", 1000)
    assert "limit" in get_error_message(save_array(tmp_path / "a.npz", np.zeros(1000)))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((0, 3)), "empty"),
        (np.float64(3), "shape"),
        (np.zeros(3, complex), "complex"),
        (np.array(["a"]), "numbers"),
    ],
)
def test_invalid_arrays_are_rejected(tmp_path, array, cause):
    assert cause in get_error_message(save_array(tmp_path / "a.npy", array))


def test_missing_and_unknown_files(tmp_path):
    assert "no file" in get_error_message(tmp_path / "a.npy")
    (tmp_path / "a.xlsx").write_bytes(b"PK\x03\x04\x14\x00")
    assert ".csv" in get_error_message(tmp_path / "a.xlsx")
