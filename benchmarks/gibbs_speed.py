"""The sampler beside pylace, on the problems of configs/benchmark.toml."""

import time
import tomllib
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from harness import chain, cold_and_warm, fresh, peak_bytes, show, timed
from sklearn.metrics import adjusted_rand_score

import pdp_jax
from pdp_jax import diagnostics

CONFIG = tomllib.loads((Path(__file__).parent.parent / "configs" / "benchmark.toml").read_text())


def engine_for(rows, seed):
    import lace

    frame = pd.DataFrame(rows, index=pd.Index(map(str, range(len(rows))), name="id"))
    return lace.Engine.from_df(frame.add_prefix("x"), n_states=1, flat_columns=True, rng_seed=seed)


def advance(engine, count, transitions="flat"):
    return timed(lambda: engine.update(count, transitions=transitions, quiet=True))[0]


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


def pylace_scan(engine, num_rows, sweeps):
    import lace

    one_point = [lace.StateTransition.row_assignment(lace.RowKernel.gibbs())]
    return advance(engine, sweeps, one_point) / sweeps / num_rows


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


def pylace(problem):
    """The clock stops while the true labels say whether it may finish, which favours it."""
    rows, truth = data(problem)
    runs = []
    for seed in (0, *range(problem["seeds"])):
        began = time.perf_counter()
        engine = engine_for(rows, seed)
        seconds, iterations, ari = time.perf_counter() - began, 0, 0.0
        while ari < CONFIG["target_ari"] and iterations < problem["peer_limit"]:
            seconds += advance(engine, problem["peer_block"])
            iterations += problem["peer_block"]
            ari = adjusted_rand_score(truth, engine.row_assignments(0)[0])
        busy, took = time.process_time(), advance(engine, problem["peer_block"])
        runs.append(
            (seconds, ari, took / problem["peer_block"], (time.process_time() - busy) / took)
        )
    warm, ari, step, cores = np.median(runs[1:], 0)
    scan = pylace_scan(engine, len(rows), problem["sweeps"])
    return _row(ari, runs[0][0], warm, step, scan, cores, peak_bytes())


def _row(ari, cold, warm, step, point, cores, peak):
    times = {
        "cold_s": cold,
        "warm_s": warm,
        "iteration_ms": 1e3 * step,
        "scan_us_a_row": 1e6 * point,
    }
    return {"ari": ari, **times, "cores": cores, "peak_gb": peak / 1e9}


def fits():
    for name, problem in CONFIG["problems"].items():
        own, peer = fresh(ours, problem), fresh(pylace, problem)
        ratios = {key: peer[key] / own[key] for key in ("warm_s", "iteration_ms", "scan_us_a_row")}
        ratios["cold_s"] = peer["warm_s"] / own["cold_s"]
        print(f"{name}, {problem['num_rows']:,} rows")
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


def pylace_mixing(seed):
    """Reading its labels is slow, so its time is that of as many iterations, run unread."""
    (rows, truth), length = overlapping(seed), CONFIG["mixing"]["num_samples"]
    counts, scores, seconds, aris = [], [], 0, []
    for chain_seed in range(4):
        engine = engine_for(rows, chain_seed)
        seconds += advance(engine, length // 4) + advance(engine, length)
        counts.append([])
        for _ in range(length):
            advance(engine, 1)
            counts[-1].append(max(engine.row_assignments(0)[0]) + 1)
        scores.append(engine.diagnostics()["score_0"].to_numpy()[-length:])
        aris.append(adjusted_rand_score(truth, engine.row_assignments(0)[0]))
    return _rates((counts, scores), seconds, pylace_scan(engine, len(rows), 50), np.mean(aris))


def mixing():
    own, peer = (
        pd.DataFrame([fresh(run, seed) for seed in range(CONFIG["mixing"]["seeds"])]).median()
        for run in (our_mixing, pylace_mixing)
    )
    show({"pdp_jax": own, "pylace": peer, "pdp_jax / pylace": (own / peer).drop("ari")})


def _at_size(num_rows):
    seconds, memory = iteration(*pdp_jax.datasets.blobs(num_rows), max(3, 10**6 // num_rows))
    return {"ns_a_row": 1e9 * seconds / num_rows, "bytes_a_row": memory / num_rows}


def scaling():
    show({num_rows: fresh(_at_size, num_rows) for num_rows in (10**4, 10**5, 10**6)})
