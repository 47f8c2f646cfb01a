"""Time the default fit beside pylace, in one run: python benchmarks/speed.py [CONFIG]

Each library runs each problem in a fresh process, one after the other, so that compilation and
peak memory are its own. Times and ARIs are medians over seeds.
"""

import multiprocessing
import resource
import sys
import time
import tomllib
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
from sklearn.metrics import adjusted_rand_score

import pdp_jax

DEFAULT_CONFIG = Path(__file__).parent.parent / "configs" / "benchmark.toml"


def run_ours(rows, truth, seed, problem):
    warnings.simplefilter("ignore", pdp_jax.ConvergenceWarning)
    began = time.perf_counter()
    result = pdp_jax.fit(rows, seed=seed, progress=False)
    seconds = time.perf_counter() - began
    chains, samples = result.posterior["log_joint"].shape
    return (
        seconds,
        chains * (result.num_warmup + samples),
        adjusted_rand_score(truth, result.labels),
    )


def run_pylace(rows, truth, seed, problem):
    """The clock stops while the true labels say whether it may finish, which favours it."""
    import lace

    frame = pd.DataFrame(rows, index=pd.Index(map(str, range(len(rows))), name="id"))
    began = time.perf_counter()
    engine = lace.Engine.from_df(
        frame.add_prefix("x"), n_states=1, flat_columns=True, rng_seed=seed
    )
    seconds, iterations, ari = time.perf_counter() - began, 0, 0.0
    while ari < problem["target_ari"] and iterations < problem["peer_limit"]:
        began = time.perf_counter()
        engine.update(problem["peer_block"], transitions="flat", quiet=True)
        seconds += time.perf_counter() - began
        iterations += problem["peer_block"]
        ari = adjusted_rand_score(truth, engine.row_assignments(0)[0])
    return seconds, iterations, ari


def measure(run, problem):
    rows, truth = getattr(pdp_jax.datasets, problem["data"])(problem["num_rows"])
    cold = run(rows, truth, 0, problem)[0]
    runs = [run(rows, truth, seed, problem) for seed in range(problem["seeds"])]
    runs = pd.DataFrame(runs, columns=["seconds", "iterations", "ari"])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "ari": runs.ari.median(),
        "solved": f"{(runs.ari >= problem['target_ari']).sum()}/{len(runs)}",
        "first_run_s": cold,
        "warm_s": runs.seconds.median(),
        "iterations": runs.iterations.median(),
        "ms_per_iteration": 1000 * (runs.seconds / runs.iterations).median(),
        "peak_gb": peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024),
    }


def main(path=DEFAULT_CONFIG):
    config = tomllib.loads(Path(path).read_text())
    for name, problem in config["problems"].items():
        rows = {}
        for library, run in (("pdp_jax", run_ours), ("pylace", run_pylace)):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                settings = problem | {"target_ari": config["target_ari"]}
                rows[library] = pool.submit(measure, run, settings).result()
        table = pd.DataFrame.from_dict(rows, orient="index")
        print(f"\n{name}, {problem['num_rows']:,} rows\n{table.round(3).to_string()}")
        ours, peer = rows.values()
        print(
            f"pylace / pdp_jax: {peer['ms_per_iteration'] / ours['ms_per_iteration']:.2f} per "
            f"iteration, {peer['warm_s'] / ours['warm_s']:.2f} warm, "
            f"{peer['warm_s'] / ours['first_run_s']:.2f} against our first run",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
