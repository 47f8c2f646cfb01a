"""Timing in fresh processes, so that each measurement has its own compilation and peak memory."""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import pandas as pd

from pdp_jax import Gaussian, gibbs
from pdp_jax.numerics.pytrees import take
from pdp_jax.priors.arguments import make_laws

RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def fresh(function, *args, store=None):
    """Call it in a new process, whose compiled programs are in the folder `store`, or are none."""
    with tempfile.TemporaryDirectory() as empty:
        context, folder = multiprocessing.get_context("spawn"), store or empty
        with ProcessPoolExecutor(1, context, _use_store, (folder,)) as pool:
            return pool.submit(function, *args).result()


def _use_store(folder):
    os.environ["XDG_CACHE_HOME"] = folder


def timed(function):
    began = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - began, result


def cold_and_warm(function, repeats=3):
    """The time of a first call, and the median of later ones."""
    seconds = [timed(function)[0] for _ in range(1 + repeats)]
    return seconds[0], float(np.median(seconds[1:]))


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT


def show(rows):
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string(), flush=True)


def chain(rows, labels, length, law="sequential", moves=None, alpha=None):
    """A function of (key, r, x) that takes `length` iterations from `labels`, and the rows x.

    r is learned if it is None. The first third of the iterations tune the moves.
    """
    x, likelihood, _ = Gaussian().prepare(rows)
    num_slots = max(32, 2 ** int(labels.max()).bit_length())

    def run(key, r, x):
        given = {"r": None if r is None else 1.0, "alpha": alpha}
        laws, learned = make_laws(law, given, None, len(x), 1)
        prior = take(laws, 0) if r is None else take(laws, 0).replace(r=r)
        state = gibbs.init(x, prior, likelihood, num_slots=num_slots, labels=labels, learn=learned)

        def step(state, inputs):
            return gibbs.step(inputs[0], state, x, moves=moves, adapt=inputs[1])

        adapt = np.where(np.arange(length) < length // 3, 0.3, 0).astype(x.dtype)
        return jax.lax.scan(step, state, (jax.random.split(key, length), adapt))

    return run, x
