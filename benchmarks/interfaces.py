"""Start-up, and everything else that users call, on small and large inputs."""

import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import jax
import pandas as pd
from harness import cold_and_warm, fresh, show, timed
from sklearn.datasets import load_iris

import pdp_jax
from pdp_jax.cli import commands, outputs
from pdp_jax.cli.main import make_parser
from pdp_jax.partitions.summary import num_summarized, summarize_draws

IMPORT = "import numpyro, time; t = time.time(); import pdp_jax; {}; print(time.time() - t)"


def _fits(*tables):
    warnings.simplefilter("ignore", pdp_jax.ConvergenceWarning)
    return [timed(lambda rows=rows: pdp_jax.fit(rows, progress=False))[0] for rows in tables]


def startup():
    def imported(line):
        return float(subprocess.check_output([sys.executable, "-c", IMPORT.format(line)]))

    with tempfile.TemporaryDirectory() as folder:
        command = shutil.which("pdp-jax", path=Path(sys.executable).parent)
        options = {"cwd": folder, "env": os.environ | {"XDG_CACHE_HOME": folder}}

        def run(*arguments):
            return cold_and_warm(lambda: subprocess.check_output([command, *arguments], **options))

        load_iris(as_frame=True).data.to_csv(Path(folder, "iris.csv"), index=False)
        first, again = run("fit", "iris.csv", "--out", "out", "--overwrite", "--quiet")
        seconds = {"pdp-jax --help": run("--help")[1], "first command": first, "repeated": again}
    seconds["import, after NumPyro"] = imported("pass")
    seconds["import with fit"] = imported("pdp_jax.fit")
    iris, longer = load_iris().data, pdp_jax.datasets.blobs(225, num_columns=4, num_clusters=3)[0]
    with tempfile.TemporaryDirectory() as store:
        seconds["first fit of iris"], seconds["again"] = fresh(_fits, iris, iris, store=store)
        (seconds["iris in the next process"],) = fresh(_fits, iris, store=store)
        (seconds["225 other rows in the next process"],) = fresh(_fits, longer, store=store)
    show({name: {"seconds": value} for name, value in seconds.items()})


def _calls(num_rows):
    warnings.simplefilter("ignore", pdp_jax.ConvergenceWarning)
    prior = pdp_jax.PoweredDirichletProcess(1.0, 0.5, num_rows)
    rows, _ = pdp_jax.datasets.blobs(num_rows, 7, num_columns=5, num_clusters=8)
    result = pdp_jax.fit(rows[:1000], progress=False)

    times = {"prior sample": cold_and_warm(lambda: prior.sample(jax.random.key(0)), 1)}
    z, labels = prior.sample(jax.random.key(0)), result.predict(rows)
    draws = result.draws.reshape(-1, 1000)[: num_summarized(num_rows)].repeat(num_rows // 1000, 1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pd.DataFrame(rows).add_prefix("x").to_csv(folder / "rows.csv", index=False)
        table = {"labels.csv": pd.DataFrame({"cluster": labels, "certainty": rows[:, 0].round(3)})}
        args = make_parser().parse_args(["fit", str(folder / "rows.csv"), "--out", name])
        calls = {
            "prior log_prob": lambda: prior.log_prob(z),
            "predict": lambda: result.predict(rows),
            "score_samples": lambda: result.score_samples(rows),
            "summary partition": lambda: summarize_draws(draws),
            "read a table": lambda: commands.read_table(args),
            "write labels": lambda: outputs.Destination(folder, outputs.FIT_FILES, True).write(
                table
            ),
            "variational fit": lambda: pdp_jax.fit(rows, method="variational", progress=False),
        }
        return times | {name: cold_and_warm(call, 1) for name, call in calls.items()}


def calls():
    small, large = fresh(_calls, 1000), fresh(_calls, 10**6)
    columns = ("1,000 cold", "1,000 warm", "10^6 cold", "10^6 warm")
    show({name: dict(zip(columns, (*small[name], *large[name]), strict=True)) for name in small})
