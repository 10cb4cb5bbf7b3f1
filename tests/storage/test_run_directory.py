import errno
import hashlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from torch import nn

import pcgan
from pcgan import InputError
from tests.helpers import read_history


def test_nothing_is_overwritten(fit, table, tmp_path):
    fit(table, out=tmp_path / "run")
    before = {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    with pytest.raises(InputError, match=r"already holds a run.*--resume"):
        fit(table, out=tmp_path / "run")
    with pytest.raises(InputError, match="not an empty directory"):
        fit(table, out=tmp_path)
    with pytest.raises(InputError, match=r"not what .* was trained on"):
        fit(table[::-1], out=tmp_path / "run", resume=True)
    assert before == {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}


def test_an_unreadable_run_is_rejected(fit, table, tmp_path):
    with pytest.raises(InputError, match="is not a run"):
        pcgan.load(tmp_path)
    fit(table, out=tmp_path)
    weights, settings_path = tmp_path / "model.safetensors", tmp_path / "settings.json"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        pcgan.load(tmp_path)
    settings_path.write_text(json.dumps(json.loads(settings_path.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="upgrade pcgan"):
        pcgan.load(tmp_path)


def test_a_run_records_each_process_and_the_hash_of_the_data(fit, table, tmp_path):
    fit(table, out=tmp_path)
    fit(table, out=tmp_path, resume=True, steps=4)
    settings = json.loads((tmp_path / "settings.json").read_text())
    assert [entry["command"] for entry in settings["provenance"]] == 2 * [sys.orig_argv]
    assert settings["provenance"][0]["versions"]["numpy"] == np.__version__
    assert settings["data"]["digest"] == hashlib.sha256(table.tobytes()).hexdigest()


def test_resuming_with_other_labels_for_the_same_codes_is_rejected(fit, table, tmp_path):
    fit(table, out=tmp_path, condition=["a", "b"] * 300)
    with pytest.raises(InputError, match=r"labels \[\['a', 'c'\]\]"):
        fit(table, out=tmp_path, condition=["a", "c"] * 300, resume=True)


@pytest.mark.parametrize("name", ["model", "checkpoint", "settings.backup.json", "settings.json"])
def test_a_run_that_ends_during_its_first_save_can_start_again(
    fit, table, tmp_path, monkeypatch, name
):
    run, killed_run, replace_file = tmp_path / "run", tmp_path / "killed", Path.replace

    def fail_to_replace(path, target):
        if target.name.removesuffix(".safetensors") != name:
            return replace_file(path, target)
        shutil.copytree(run, killed_run)  # as a kill would leave it, without any clean-up
        raise OSError(errno.ENOSPC, "full")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_to_replace)
        with pytest.raises(InputError, match=r"No space left.*free some space"):
            fit(table, out=run)
    for directory in (run, killed_run):
        with pytest.raises(InputError, match="start it again with the same --out"):
            fit(table, out=directory, resume=True)
        fit(table, out=directory)
        assert read_history(directory)[:, 0].tolist() == [1, 2, 3]
        assert not list(directory.glob(".*"))


def test_a_run_without_its_settings_is_not_replaced(fit, table, tmp_path):
    fit(table, out=tmp_path)
    (tmp_path / "settings.json").unlink()
    with pytest.raises(InputError, match="not an empty directory"):
        fit(table, out=tmp_path)
    with pytest.raises(InputError, match=r"restore it from .*settings\.backup\.json"):
        fit(table, out=tmp_path, resume=True)


def test_damaged_settings_name_their_backup(fit, table, tmp_path):
    expected = fit(table, out=tmp_path).sample(3, seed=0)
    path = tmp_path / "settings.json"
    saved = json.loads(path.read_text())
    variants = [{k: v for k, v in saved.items() if k != key} for key in saved]
    variants += [saved | {key: "text"} for key in ("data", "seed", "network", "format")]
    variants += [saved | {"recipe": {"size": 1}}, saved | {"budget": {}}, []]
    variants += [saved | {"data": saved["data"] | {"dtype": "text"}}]
    for content in [
        b"",
        b"\xff",
        path.read_bytes()[:99],
        *(json.dumps(v).encode() for v in variants),
    ]:
        path.write_bytes(content)
        for read_run in (pcgan.load, lambda out: fit(table, out=out, resume=True)):
            with pytest.raises(InputError, match=r"is damaged .* copy of .*settings\.backup\.json"):
                read_run(tmp_path)
    shutil.copy(tmp_path / "settings.backup.json", path)
    np.testing.assert_array_equal(pcgan.load(tmp_path).sample(3, seed=0), expected)


@pytest.mark.parametrize(
    ("damage", "steps"),
    [
        (lambda content: b"", [4]),
        (lambda content: content[:-5], [1, 2, 4]),
        (lambda content: content.replace(b"\n2,", b"\n\xff,"), [1, 3, 4]),
    ],
)
def test_a_damaged_history_keeps_its_valid_rows(fit, table, tmp_path, damage, steps):
    fit(table, out=tmp_path)
    path = tmp_path / "history.csv"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(UserWarning, match=r"history\.csv is damaged"):
        fit(table, out=tmp_path, resume=True, steps=4)
    assert read_history(tmp_path).reshape(-1, 4)[:, 0].tolist() == steps


def test_a_changed_byte_of_a_tensor_is_detected(fit, table, tmp_path):
    fit(table, out=tmp_path)
    path = tmp_path / "model.safetensors"
    content = bytearray(path.read_bytes())
    content[-200] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"model\.safetensors is missing or damaged"):
        pcgan.load(tmp_path)


def test_a_generator_of_the_wrong_shape_leaves_no_directory(fit, table, tmp_path):
    with pytest.raises(InputError, match=r"shape \[4\], but the data's have \[3\]"):
        fit(table, out=tmp_path / "run", generator=nn.Linear(2, 4))
    assert not (tmp_path / "run").exists()
