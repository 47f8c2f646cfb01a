"""Compiled programs that are kept between processes."""

import os
import pickle
import stat
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest

from pdp_jax.support import programs, store

X = np.arange(3, dtype=np.float32)
traced = []


@programs.Program
def scaled(x, *, factor):
    traced.append(factor)
    return jax.tree.map(lambda leaf: leaf * factor, x)


def traces(x=X, factor=2):
    """Whether a new process would have to trace the call. Its answer must be right either way."""
    programs.forget()
    traced.clear()
    for result, leaf in zip(*map(jax.tree.leaves, (scaled(x, factor=factor), x)), strict=True):
        np.testing.assert_array_equal(result, leaf * factor)
    return bool(traced)


def configure(request, name, value):
    before = jax.config.values[name]
    request.addfinalizer(lambda: jax.config.update(name, before))
    jax.config.update(name, value)


@pytest.fixture
def folder(tmp_path, monkeypatch, request):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    configure(request, "jax_compilation_cache_dir", None)
    return tmp_path / "pdp-jax"


def test_a_program_is_found_again_only_for_the_same_call(folder, monkeypatch):
    assert traces() and not traces() and not traces(X + 1)
    assert traces(factor=3) and traces(X[:2]) and traces(X.astype(np.int32)) and traces({"a": X})
    with jax.enable_x64():
        assert traces()
    monkeypatch.setattr(programs, "_origin", lambda: "another release")
    assert traces()


def test_the_store_is_private(folder):
    folder.mkdir(0o777)
    traces()
    assert [stat.S_IMODE(p.stat().st_mode) for p in (folder, *folder.iterdir())] == [0o700, 0o600]
    next(folder.iterdir()).chmod(0o666)
    assert traces() and not traces()


def test_another_users_folder_is_not_used(folder, monkeypatch):
    traces()
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    assert traces() and traces()


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_damaged_or_foreign_file_is_replaced_unread(folder, tmp_path):
    traces(factor=3)
    (other,) = folder.iterdir()
    traces()
    (path,) = set(folder.iterdir()) - {other}
    whole, planted = path.read_bytes(), pickle.dumps(Planted(tmp_path / "ran"))
    for content in (b"", whole[:-9], planted, whole[:32] + planted, other.read_bytes()):
        path.write_bytes(content)
        assert traces() and not traces()
    assert not (tmp_path / "ran").exists()


def test_the_programs_used_longest_ago_make_room(folder, monkeypatch):
    traces()
    monkeypatch.setattr(store, "MAX_BYTES", 2.5 * next(folder.iterdir()).stat().st_size)
    traces(factor=3)
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    assert not traces() and traces(factor=5)
    assert len(list(folder.iterdir())) == 2 and not traces() and traces(factor=3)


def test_the_store_can_be_turned_off(folder, request):
    configure(request, "jax_enable_compilation_cache", False)
    assert traces() and traces() and not folder.exists()


def test_a_store_that_cannot_be_made_costs_only_time(folder):
    folder.parent.joinpath("file").touch()
    os.environ["XDG_CACHE_HOME"] = str(folder.parent / "file")
    assert traces() and traces()


def test_nothing_is_kept_of_a_users_class(folder):
    class Own(NamedTuple):
        x: np.ndarray

    assert traces(Own(X)) and traces(Own(X)) and not folder.exists()


def test_a_lost_program_is_stored_whole_while_jax_has_a_cache_of_its_own():
    assert jax.config.jax_compilation_cache_dir
    for _ in range(2):
        assert traces(factor=7) and not traces(factor=7)
        key = scaled._key((X,), {"factor": 7})
        store._path(store.folder(), key).unlink()
