"""Files are neither replaced unasked nor made public, and messages speak the commands' terms."""

import errno
import stat
import warnings

import numpy as np
import pandas as pd
import pytest

from pdp_jax.cli import commands
from pdp_jax.cli.main import main
from pdp_jax.cli.outputs import Destination
from pdp_jax.storage import archive

NAMES = ("a.txt", "b.txt", "c.txt")


def test_a_file_that_appears_during_the_run_stays_and_so_do_the_results(tmp_path):
    out = Destination(tmp_path, NAMES, overwrite=False)
    out.reserve(tmp_path / "input")
    for name in NAMES[1:]:
        (tmp_path / name).write_text("theirs")
    with pytest.raises(ValueError, match=r"b\.txt appeared.*the results are in") as caught:
        out.write({"a.txt": "ours", "b.txt": "ours"})
    kept = tmp_path / str(caught.value).split(" are in ")[1]
    assert [path.read_text() for path in kept.iterdir()] == ["ours"] * 2
    out.write({"a.txt": "ours"})
    assert [(tmp_path / name).read_text() for name in NAMES] == ["ours", "theirs", "theirs"]


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_a_replaced_file_keeps_its_permissions(tmp_path, mode):
    (path := tmp_path / "a.txt").touch()
    path.chmod(mode)
    Destination(tmp_path, NAMES, overwrite=True).write({"a.txt": "new"})
    assert stat.S_IMODE(path.stat().st_mode) == mode
    archive.save([1], path)
    assert stat.S_IMODE(path.stat().st_mode) == mode and archive.read(path) == [1]


def test_a_failed_write_names_the_file(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    class Fit:
        def save(self, path):
            archive.save(np.zeros(3), path)

    monkeypatch.setattr(np.lib.format, "write_array", full)
    out = Destination(tmp_path, NAMES, overwrite=True)
    for write in (lambda: Fit().save(tmp_path / "b.txt"), lambda: out.write({"b.txt": Fit()})):
        with pytest.raises(OSError) as caught:
            write()
        assert str(caught.value) == f"cannot write {tmp_path / 'b.txt'}: No space left on device"
        assert caught.value.errno == errno.ENOSPC and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--num-chains 0", "--num-chains must be an integer"),
        ("--alpha 0", "--alpha must be"),
        ("--batch-size 5", "--batch-size applies only to --method variational"),
        ("--law exchangeable --max-clusters 3", "--max-clusters does not apply to --law exch"),
        ("--num-samples 1000000000000", "raise --thin, lower --num-samples or --num-chains"),
        ("--count max_steps", "2.5 on line 6, column max_steps, but"),
    ],
)
def test_messages_name_options_and_lines(tmp_path, capsys, options, message):
    frame = pd.DataFrame({"note": ["a\nb\nc", *"defg"], "max_steps": [4, 7, 2.5, 3, 9]})
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    assert main(["fit", str(path), "--out", str(tmp_path), *options.split()]) == 2
    assert message in capsys.readouterr().err


def test_a_warning_appears_once(monkeypatch, capsys):
    def twice(args):
        warnings.simplefilter("always")
        for _ in range(2):
            warnings.warn("take care", stacklevel=1)

    monkeypatch.setattr(commands, "example", twice)
    assert main(["example", "grid"]) == 0
    assert capsys.readouterr().err == "warning: take care\n"
