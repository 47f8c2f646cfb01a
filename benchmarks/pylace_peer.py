"""pylace's side of gibbs_speed.py. It has no build for our Python, so another one runs this file.

    PYTHON pylace_peer.py FUNCTION FOLDER

calls the function with FOLDER's data.npz and settings.json, and writes answer.json there.
"""

import json
import resource
import sys
import time
from pathlib import Path

import lace
import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score


def engine_for(rows, seed):
    frame = pd.DataFrame(rows, index=pd.Index(map(str, range(len(rows))), name="id"))
    return lace.Engine.from_df(frame.add_prefix("x"), n_states=1, flat_columns=True, rng_seed=seed)


def advance(engine, count, transitions="flat"):
    began = time.perf_counter()
    engine.update(count, transitions=transitions, quiet=True)
    return time.perf_counter() - began


def scan(engine, num_rows, sweeps):
    """Seconds a row, for the textbook one-point sweep."""
    one_point = [lace.StateTransition.row_assignment(lace.RowKernel.gibbs())]
    return advance(engine, sweeps, one_point) / sweeps / num_rows


def fits(rows, truth, settings):
    """The clock stops while the true labels say whether it may finish, which favours it."""
    runs, block = [], settings["peer_block"]
    for seed in (0, *range(settings["seeds"])):
        began = time.perf_counter()
        engine = engine_for(rows, seed)
        seconds, iterations, ari = time.perf_counter() - began, 0, 0.0
        while ari < settings["target_ari"] and iterations < settings["peer_limit"]:
            seconds += advance(engine, block)
            iterations += block
            ari = adjusted_rand_score(truth, engine.row_assignments(0)[0])
        busy, took = time.process_time(), advance(engine, block)
        runs.append((seconds, ari, took / block, (time.process_time() - busy) / took))
    warm, ari, step, cores = np.median(runs[1:], 0)
    return {
        "ari": ari,
        "cold": runs[0][0],
        "warm": warm,
        "step": step,
        "scan": scan(engine, len(rows), settings["sweeps"]),
        "cores": cores,
        "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * settings["rss_unit"],
    }


def mixing(rows, truth, settings):
    """Reading its labels is slow, so its time is that of as many iterations, run unread."""
    length = settings["num_samples"]
    counts, scores, seconds, aris = [], [], 0, []
    for seed in range(4):
        engine = engine_for(rows, seed)
        seconds += advance(engine, length // 4) + advance(engine, length)
        counts.append([])
        for _ in range(length):
            advance(engine, 1)
            counts[-1].append(max(engine.row_assignments(0)[0]) + 1)
        scores.append(engine.diagnostics()["score_0"].to_list()[-length:])
        aris.append(adjusted_rand_score(truth, engine.row_assignments(0)[0]))
    return {
        "traces": [counts, scores],
        "seconds": seconds,
        "scan": scan(engine, len(rows), 50),
        "ari": np.mean(aris),
    }


if __name__ == "__main__":
    function, folder = {"fits": fits, "mixing": mixing}[sys.argv[1]], Path(sys.argv[2])
    data = np.load(folder / "data.npz")
    settings = json.loads((folder / "settings.json").read_text())
    answer = function(data["rows"], data["truth"], settings)
    (folder / "answer.json").write_text(json.dumps(answer))
