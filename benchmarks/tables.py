"""Gaps, heavy tails and mixed columns beside a plain fit; streams beside a refit; saved files."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import cold_and_warm, show, timed
from sklearn.metrics import adjusted_rand_score

import pdp_jax
from pdp_jax import datasets

fit = partial(pdp_jax.fit, progress=False)


def _variants(num_rows):
    (rows, truth), rng = datasets.blobs(num_rows, 1, 5, 8), np.random.default_rng(1)
    mixed = pd.DataFrame(rows).assign(
        kind=pd.Categorical((truth + rng.integers(2, size=num_rows)) % 8),
        visits=rng.poisson(1 + 2 * truth),
    )
    gappy = np.where(rng.random(rows.shape) < 0.1, np.nan, rows)
    return truth, {
        "Gaussian": (rows, pdp_jax.Gaussian()),
        "with a category and a count": (
            mixed,
            pdp_jax.Mixed(real=pdp_jax.Gaussian(), count=pdp_jax.Poisson()),
        ),
        "with 10% of cells missing": (gappy, pdp_jax.Gaussian()),
        "Student-t": (rows, pdp_jax.StudentT(df=4.0)),
    }


def kinds():
    warnings.simplefilter("ignore", pdp_jax.ConvergenceWarning)
    for num_rows in (1000, 30_000):
        truth, variants = _variants(num_rows)
        table = {name: {} for name in variants}
        for name, (X, likelihood) in variants.items():
            for method in ("gibbs", "variational"):
                fits = [fit(X, likelihood=likelihood, method=method) for _ in range(2)]
                table[name] |= {
                    f"{method} cold": fits[0].seconds,
                    f"{method} warm": fits[1].seconds,
                    f"{method} ARI": adjusted_rand_score(truth, fits[1].labels),
                }
            table[name]["predict"] = cold_and_warm(partial(fits[1].predict, X), 1)[1]
        print(f"{num_rows:,} rows of 8 blobs in 5 columns; seconds")
        show(table)


def _arriving(rows, truth):
    """Each cluster begins at a time of its own, and a third of them at the start."""
    rng, count = np.random.default_rng(0), truth.max() + 1
    begins = np.maximum(0, rng.permutation(count) / count - 1 / 3)[truth]
    order = np.argsort(rng.uniform(begins, 1))
    return rows[order], truth[order]


def _streamed(first, rows, batch):
    stream = pdp_jax.Stream(first)
    return stream, [stream.update(rows[i : i + batch]) for i in range(0, len(rows), batch)]


def streams():
    warnings.simplefilter("ignore", pdp_jax.ConvergenceWarning)
    table = {}
    for name, (rows, truth) in {
        "grid": datasets.grid(6000, 1),
        "20 blobs in 10 columns": datasets.blobs(101_000, 1),
        "10 overlapping blobs in 2": datasets.blobs(6000, 1, 2, 10),
    }.items():
        held, (rows, truth) = rows[:1000], _arriving(rows[1000:], truth[1000:])
        first, refit = fit(rows[:500]), fit(rows)
        _streamed(first, rows[500:], 500)
        seconds, (stream, labels) = timed(partial(_streamed, first, rows[500:], 500))
        found = {
            "stream": (stream, np.hstack([first.labels, *labels])),
            "refit": (refit, refit.labels),
        }
        for way, (model, labels) in found.items():
            table[name, way] = {
                "clusters": model.num_clusters,
                "ARI": adjusted_rand_score(truth, labels),
                "held out": model.score_samples(held).mean(),
                "seconds": seconds if way == "stream" else fit(rows).seconds,
            }
        table[name, "stream"]["one row, ms"] = (
            1e3 * cold_and_warm(partial(stream.update, held[:1]), 9)[1]
        )
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "fit.npz")
            table[name, "refit"]["save"] = timed(partial(refit.save, path))[0]
            table[name, "refit"]["load"] = timed(partial(pdp_jax.load, path))[0]
            table[name, "refit"]["MB"] = path.stat().st_size / 1e6
    show(table)
