"""Median ARI of `fit(X)` over five seeds, told nothing: python benchmarks/accuracy.py [NAME ...]"""

import itertools
import sys
import warnings

import numpy as np
from sklearn import datasets as real
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

import pdp_jax
from pdp_jax import datasets


def digits():
    rows, truth = real.load_digits(return_X_y=True)
    return PCA(20, random_state=0).fit_transform(rows), truth


DATA = {
    "density": datasets.density,
    "diamond": datasets.diamond,
    "grid": datasets.grid,
    "grid-144": lambda: datasets.grid(side=12),
    "iris": lambda: real.load_iris(return_X_y=True),
    "wine": lambda: real.load_wine(return_X_y=True),
    "cancer": lambda: real.load_breast_cancer(return_X_y=True),
    "digits": digits,
}
WAYS = {
    "gibbs": {},
    "variational": {"method": "variational"},
    "student-t": {"likelihood": pdp_jax.StudentT(df=4.0)},
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", pdp_jax.ConvergenceWarning)
    for name, way in itertools.product(sys.argv[1:] or DATA, WAYS):
        rows, truth = DATA[name]()
        fits = [pdp_jax.fit(rows, seed=seed, progress=False, **WAYS[way]) for seed in range(5)]
        scores = [adjusted_rand_score(truth, fit.labels) for fit in fits]
        clusters, seconds = np.median([(fit.num_clusters, fit.seconds) for fit in fits], 0)
        print(
            f"{name:10}{way:12} ARI {np.median(scores):.3f} ({min(scores):.3f} to "
            f"{max(scores):.3f}), {clusters:.0f} clusters for {truth.max() + 1}, {seconds:.1f} s",
            flush=True,
        )
