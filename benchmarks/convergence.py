"""Default fits of hard problems: overlapping clusters, wide tables, many clusters, many rows."""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import fresh, show
from sklearn.metrics import adjusted_rand_score

import pdp_jax
from pdp_jax.run.diagnostics import JUDGED

FIVE = np.array([[0, 0], [1, 0], [0, 1], [1, 1], [2, 0.5]])
SHAPES = {
    "10 groups, 2,000 x 300": (2000, 0, 300, 10),
    "500 groups, 20,000 x 10": (20_000, 0, 10, 500),
}


def _ari(truth, labels):
    """Of several true labellings, in which 0 marks noise, the one that agrees best counts."""
    if truth.ndim == 1:
        return adjusted_rand_score(truth, labels)
    return max(adjusted_rand_score(own[own > 0], labels[own > 0]) for own in truth.T)


def _report(rows, truth, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = pdp_jax.fit(rows, progress=False, **options)
    found = {
        "seconds": result.seconds,
        "clusters": result.num_clusters,
        "ari": _ari(truth, result.labels),
        "warns": any(w.category is pdp_jax.ConvergenceWarning for w in caught),
    }
    if result.method == "gibbs":
        found["iterations"] = result.num_warmup + result.posterior["alpha"].shape[1]
        found["rhat"] = max(result.rhat[name] for name in JUDGED)
        found["ess_k"] = result.ess["num_clusters"]
    return found


def overlapping():
    reports = {}
    for gap in (4, 3):
        for seed in range(4):
            rng = np.random.default_rng(seed)
            truth = rng.integers(len(FIVE), size=400)
            rows = gap * FIVE[truth] + rng.normal(size=(400, 2))
            reports[f"gap {gap}, seed {seed}"] = _report(rows, truth)
    show(reports)


def _of_blobs(shape, method):
    return _report(*pdp_jax.datasets.blobs(*shape), method=method)


def shapes():
    for name, shape in SHAPES.items():
        print(name)
        show({method: fresh(_of_blobs, shape, method) for method in ("gibbs", "variational")})


def million():
    show({"1,000,000 x 10": fresh(_of_blobs, (10**6,), "gibbs")})


def suite():
    """SUITE names a folder of tables *.csv.gz, with columns x0, x1, ... and label0, ..."""
    reports = {}
    for path in sorted(Path(os.environ["SUITE"]).glob("*.csv.gz")):
        table = pd.read_csv(path)
        rows = table.filter(regex=r"^x\d").to_numpy()
        reports[path.name] = _report(rows, table.filter(regex=r"^label\d").to_numpy())
        print(path.name, reports[path.name], flush=True)
    table = pd.DataFrame(reports.values())
    print(f"{table['warns'].sum()} of {len(table)} warn; mean ARI {table['ari'].mean():.3f}")
    print(f"Median {table['seconds'].median():.1f} s, with compilation")
