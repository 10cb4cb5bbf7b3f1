import subprocess
import sys

import pytest

import pcgan
from pcgan import InputError
from pcgan.storage.locking import LOCK_NAME
from tests.helpers import read_history


def test_a_live_run_can_be_sampled_but_not_resumed(fit, table, tmp_path):
    def use_run(progress):
        with pytest.raises(InputError, match="locked by a process that is still training"):
            fit(table, out=tmp_path, resume=True)
        assert pcgan.load(tmp_path).sample(2).shape == (2, 3)

    fit(table, out=tmp_path, watch=use_run)
    assert read_history(tmp_path)[:, 0].tolist() == [1, 2, 3]


def test_a_directory_is_locked_before_its_first_checkpoint(fit, table, tmp_path):
    def start_second_run(x):
        with pytest.raises(InputError, match="is locked"):
            fit(table, out=tmp_path / "run")
        return x

    fit(table, start_second_run, out=tmp_path / "run", steps=1)


def test_a_killed_process_leaves_no_stale_lock(fit, table, tmp_path):
    fit(table, out=tmp_path)
    script = "import filelock, sys\nwith filelock.FileLock(sys.argv[1]): input('locked\\n')"
    command = [sys.executable, "-c", script, tmp_path / LOCK_NAME]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pytest.raises(InputError, match="is locked"):
            fit(table, out=tmp_path, resume=True)
        process.kill()
    fit(table, out=tmp_path, resume=True, steps=4)
    assert not (tmp_path / LOCK_NAME).exists()
