import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from matplotlib import image
from sklearn.metrics import adjusted_rand_score

from pdp_jax.cli.main import main

# As many rows as in test_fit.py, so that the programs are shared.
TRUTH = np.arange(300) % 3
ROWS = np.array([[0, 0], [9, 0], [0, 9]])[TRUTH] + np.random.default_rng(0).normal(size=(300, 2))
QUICK = ["--num-warmup", "80", "--num-samples", "60", "--quiet"]
FORMULA = "=1+$x^$<script>"


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "rows.csv"
    columns = {"site_id": np.arange(300) * 7, "town": "Ostia", FORMULA: ROWS[:, 0], "y": ROWS[:, 1]}
    pd.DataFrame(columns).assign(kind=np.array(list("abc"))[TRUTH]).to_csv(path, index=False)
    return path


@pytest.mark.slow
def test_compare_and_the_variational_method(source, tmp_path, capsys):
    out = tmp_path / "out"
    shared = [str(source), "--labels", "kind", "--quiet"]
    assert main(["fit", *shared, "--out", str(out), "--method", "variational"]) == 0
    assert adjusted_rand_score(TRUTH, pd.read_csv(out / "labels.csv")["cluster"]) == 1
    assert "elbo" in capsys.readouterr().out
    assert main(["compare", *shared, *QUICK]) == 0
    assert "Fitted 270 rows and held out 30" in capsys.readouterr().out
    assert main(["compare", *shared, *QUICK, "--out", str(out)]) == 0
    table = pd.read_csv(out / "comparison.csv", index_col="fit")
    assert table["ari"].to_dict() == {"gibbs": 1, "variational": 1}
    assert image.imread(out / "comparison.png").std() > 0.05 and (out / "labels.csv").exists()
    swept = ["sweep", *shared, "--out", str(out), "--method", "variational", "--overwrite"]
    assert main([*swept, "--r", "0.5,1"]) == 0
    assert pd.read_csv(out / "sweep.csv")["ari"].tolist() == [1, 1]
    assert main([*swept, "--r", "1,3"]) == 2
    assert "r from 0 to 2" in capsys.readouterr().err


def test_sweep_then_fit_into_one_folder(source, tmp_path, capsys):
    out = tmp_path / "out"
    shared = [str(source), "--out", str(out), "--labels", "kind", *QUICK]
    assert main(["sweep", *shared, "--r", "0.5,1", "--num-chains", "2"]) == 0
    printed = capsys.readouterr().out
    assert (
        f"Using as real: {FORMULA}, y" in printed
        and "Skipped site_id" in printed
        and "town: constant" in printed
    )
    labels = pd.read_csv(out / "labels.csv")
    assert labels["line"].tolist() == list(range(2, 302))
    for column in ("cluster", "cluster_r0.5", "cluster_r1"):
        assert adjusted_rand_score(TRUTH, labels[column]) == 1
    assert pd.read_csv(out / "sweep.csv")["ari"].tolist() == [1, 1]
    clusters = pd.read_csv(out / "clusters.csv")
    assert clusters.groupby("r")["size"].sum().to_dict() == {0.5: 300, 1: 300}
    assert not any(name.startswith("=") for name in clusters.columns)
    assert image.imread(out / "clusters.png").std() > 0.05

    assert main(["fit", *shared, "--r", "1"]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert pd.read_csv(out / "labels.csv").equals(labels)
    assert main(["fit", *shared, "--r", "1", "--overwrite"]) == 0
    assert "ari 1.000" in (out / "summary.txt").read_text()
    assert {path.name for path in out.iterdir()} == {
        "labels.csv",
        "clusters.csv",
        "clusters.png",
        "summary.txt",
        "traces.png",
        "fit.npz",
    }

    new = tmp_path / "new.parquet"
    pd.DataFrame({"Y": [np.nan, 9, 0], "other": "a", FORMULA: [9, 0, 0]}).to_parquet(new)
    assert main(["predict", str(out), str(new), "--out", str(out)]) == 0
    predicted = pd.read_csv(out / "predictions.csv")
    assert (
        predicted["cluster"].tolist()
        == pd.read_csv(out / "labels.csv")["cluster"][[1, 2, 0]].tolist()
    )
    assert main(["predict", str(out), str(new), "--out", str(out)]) == 2
    assert main(["predict", str(new), str(new), "--out", str(out)]) == 2
    assert "not a saved fit" in capsys.readouterr().err


def test_errors_are_one_line(source, tmp_path, capsys):
    out = ["--out", str(tmp_path)]
    own_output = source.rename(tmp_path / "labels.csv")
    for arguments, message in [
        ([str(source)], "No such file"),
        ([str(own_output), "--columns", "y,z"], "no column 'z'"),
        ([str(own_output), "--overwrite"], "replace the input"),
    ]:
        assert main(["fit", *arguments, *out]) == 2
        assert message in capsys.readouterr().err


def _command(source, out, *more):
    code = "import sys; from pdp_jax.cli.main import main; sys.exit(main())"
    return [sys.executable, "-c", code, "fit", str(source), "--out", str(out), *more]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_command_goes_on_to_the_same_result(source, tmp_path, stop, capsys):
    out, length = tmp_path / "out", ["--num-warmup", "1000", "--num-samples", "100"]
    command = _command(source, out, *length)
    # A job in the background inherits an ignored SIGINT.
    command[2] = "import signal; signal.signal(2, signal.default_int_handler);" + command[2]
    command[2] = "from pdp_jax.run import checkpoints; checkpoints._SECONDS = 0;" + command[2]
    with subprocess.Popen([*command, "--quiet"]) as process:
        kept = out / "checkpoint.npz"
        while process.poll() is None and not (kept.exists() and kept.stat().st_size > 10_000):
            time.sleep(0.05)
        process.send_signal(stop)
        assert process.wait(60) == (130 if stop == signal.SIGINT else -stop)
    assert [path.name for path in out.glob("[!.]*")] == ["checkpoint.npz"]
    assert main(["fit", str(source), "--out", str(out), *length, "--seed", "1"]) == 2
    assert "not a checkpoint of these rows" in capsys.readouterr().err
    for folder in (out, tmp_path / "unbroken"):
        assert main(["fit", str(source), "--out", str(folder), *length]) == 0
    assert (out / "summary.txt").read_text() == (folder / "summary.txt").read_text()
    assert not kept.exists()


@pytest.mark.slow
def test_a_repeated_command_compiles_nothing_and_gives_the_same(source, tmp_path):
    command = [sys.executable, "-c", "from pdp_jax.cli.main import run; run()", "fit", str(source)]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    kept, written = [], []
    for out in (tmp_path / "first", tmp_path / "second"):
        subprocess.run([*command, "--out", str(out), *QUICK], env=environment, check=True)
        kept.append(sorted(path.name for path in (tmp_path / "pdp-jax").iterdir()))
        written.append([(out / name).read_text() for name in ("labels.csv", "summary.txt")])
    assert kept[0] and kept[0] == kept[1] and written[0] == written[1]
