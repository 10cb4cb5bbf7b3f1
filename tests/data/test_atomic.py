import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pcgan import InputError
from pcgan.data import read, write

STALLED_WRITER = """
import sys
from pcgan.data import write
def stall():
    yield [1.0]
    print(flush=True)
    sys.stdin.read()
    yield [2.0]
write(sys.argv[1], stall(), rows=2)
"""


@pytest.mark.parametrize("name", ["a.h5", "a.npz"])
def test_concurrent_writers_keep_each_others_arrays(tmp_path, name):
    barrier = threading.Barrier(3)

    def write_array(index):
        barrier.wait()
        write(f"{tmp_path / name}:x{index}", (np.full(9, index) for _ in range(200)), rows=1800)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write_array, range(3)))
    assert [read(f"{tmp_path / name}:x{index}")[:].mean() for index in range(3)] == [0, 1, 2]
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_writer_waits_for_another_process_unless_it_was_killed(tmp_path, is_killed):
    command = [sys.executable, "-c", STALLED_WRITER, f"{tmp_path}/a.npz:first"]
    with (
        ThreadPoolExecutor(1) as pool,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
    ):
        process.stdout.readline()
        second = pool.submit(write, f"{tmp_path}/a.npz:second", np.ones(2))
        process.kill() if is_killed else process.stdin.close()
        second.result(timeout=60)
    with np.load(tmp_path / "a.npz") as archive:
        assert list(archive) == (["second"] if is_killed else ["first", "second"])
    assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]


@pytest.mark.parametrize("name", ["a.h5", "a.npz"])
def test_a_damaged_archive_is_not_replaced(tmp_path, name):
    write(f"{tmp_path / name}:x", np.ones(999))
    (tmp_path / name).write_bytes(damaged := (tmp_path / name).read_bytes()[:-500])
    with pytest.raises(InputError, match="corrupt"):
        write(f"{tmp_path / name}:y", np.ones(2))
    assert (tmp_path / name).read_bytes() == damaged
