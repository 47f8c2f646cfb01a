"""The sampler beside pylace, on the problems of configs/benchmark.toml."""

import json
import subprocess
import tempfile
import time
import tomllib
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from harness import RSS_UNIT, chain, cold_and_warm, fresh, peak_bytes, show
from sklearn.metrics import adjusted_rand_score

import pdp_jax
from pdp_jax.run import diagnostics

CONFIG = tomllib.loads((Path(__file__).parent.parent / "configs" / "benchmark.toml").read_text())
NO_PEER = "pylace was not run, so there is no ratio. Give --pylace a Python that has it."


def pylace(python, function, rows, truth, settings):
    """The answer of a function of pylace_peer.py, run by the interpreter `python`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "data.npz", rows=rows, truth=truth)
        (folder / "settings.json").write_text(json.dumps(settings))
        script = Path(__file__).with_name("pylace_peer.py")
        subprocess.run([python, script, function, folder], check=True)
        return json.loads((folder / "answer.json").read_text())


def data(problem):
    return getattr(pdp_jax.datasets, problem["data"])(problem["num_rows"])


def iteration(rows, truth, length, r=None, **options):
    """Seconds for one iteration of one chain at the true clusters, and bytes of working memory."""
    run, x = chain(rows, truth, length, **options)
    key = jax.random.key(0)
    compiled = jax.jit(run).lower(key, r, x).compile()
    seconds = cold_and_warm(lambda: compiled(key, r, x))[1] / length
    return seconds, compiled.memory_analysis().temp_size_in_bytes


def our_scan(rows, truth, sweeps):
    """Seconds a row, for the textbook one-point sweep."""
    textbook = {"law": "exchangeable", "moves": ("collapsed",), "alpha": 1.0}
    return iteration(rows, truth, sweeps, 1.0, **textbook)[0] / len(rows)


def ours(problem):
    warnings.simplefilter("ignore", pdp_jax.ConvergenceWarning)
    rows, truth = data(problem)
    runs = []
    for seed in (0, *range(problem["seeds"])):
        busy = time.process_time()
        result = pdp_jax.fit(rows, seed=seed, progress=False)
        cores = (time.process_time() - busy) / result.seconds
        runs.append((result.seconds, adjusted_rand_score(truth, result.labels), cores))
    (warm, ari, cores), peak = np.median(runs[1:], 0), peak_bytes()
    step = iteration(rows, truth, problem["peer_block"])[0]
    scan = our_scan(rows, truth, problem["sweeps"])
    return _row(ari, runs[0][0], warm, step, scan, cores, peak)


def _row(ari, cold, warm, step, scan, cores, peak):
    times = {
        "cold_s": cold,
        "warm_s": warm,
        "iteration_ms": 1e3 * step,
        "scan_us_a_row": 1e6 * scan,
    }
    return {"ari": ari, **times, "cores": cores, "peak_gb": peak / 1e9}


def fits(python):
    shared = {"target_ari": CONFIG["target_ari"], "rss_unit": RSS_UNIT}
    for name, problem in CONFIG["problems"].items():
        print(f"{name}, {problem['num_rows']:,} rows")
        own = fresh(ours, problem)
        if python is None:
            show({"pdp_jax": own})
            print(NO_PEER)
            continue
        peer = _row(**pylace(python, "fits", *data(problem), problem | shared))
        ratios = {key: peer[key] / own[key] for key in ("warm_s", "iteration_ms", "scan_us_a_row")}
        ratios["cold_s"] = peer["warm_s"] / own["cold_s"]
        show({"pdp_jax": own, "pylace": peer, "pylace / pdp_jax": ratios})


def overlapping(seed):
    """Four round clusters at the corners of a square."""
    settings, rng = CONFIG["mixing"], np.random.default_rng(seed)
    truth = rng.integers(4, size=settings["num_rows"])
    centers = settings["gap"] * np.column_stack(divmod(truth, 2))
    return centers + rng.normal(size=centers.shape), truth


def _rates(traces, seconds, scan, ari):
    each = (diagnostics.ess(np.array(trace)) / seconds for trace in traces)
    rates = dict(zip(("ess_k_per_s", "ess_log_joint_per_s"), each, strict=True))
    return rates | {"scan_rows_per_us": 1e-6 / scan, "ari": ari}


def our_mixing(seed):
    """Both libraries run four chains, and are timed for their warm-up too."""
    warnings.simplefilter("ignore", pdp_jax.ConvergenceWarning)
    (rows, truth), length = overlapping(seed), CONFIG["mixing"]["num_samples"]
    for _ in range(2):
        result = pdp_jax.fit(rows, num_warmup=length // 4, num_samples=length, progress=False)
    traces = result.posterior["num_clusters"], result.posterior["log_joint"]
    ari = np.mean([adjusted_rand_score(truth, z) for z in result.draws[:, -1]])
    return _rates(traces, result.seconds, our_scan(rows, truth, 50), ari)


def mixing(python):
    settings = CONFIG["mixing"]
    seeds = range(settings["seeds"])
    own = pd.DataFrame([fresh(our_mixing, seed) for seed in seeds]).median()
    if python is None:
        show({"pdp_jax": own})
        print(NO_PEER)
        return
    answers = [pylace(python, "mixing", *overlapping(seed), settings) for seed in seeds]
    peer = pd.DataFrame([_rates(**answer) for answer in answers]).median()
    show({"pdp_jax": own, "pylace": peer, "pdp_jax / pylace": (own / peer).drop("ari")})


def _at_size(num_rows):
    seconds, memory = iteration(*pdp_jax.datasets.blobs(num_rows), max(3, 10**6 // num_rows))
    return {"ns_a_row": 1e9 * seconds / num_rows, "bytes_a_row": memory / num_rows}


def scaling():
    show({num_rows: fresh(_at_size, num_rows) for num_rows in (10**4, 10**5, 10**6)})
