"""The variational fit beside scikit-learn's, and by minibatches from a mapped file."""

import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np
from harness import fresh, peak_bytes, timed
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin
from sklearn.mixture import BayesianGaussianMixture

import pdp_jax

ROWS, SLOTS, ITERATIONS, SEEDS = 100_000, 40, 10, 3
LARGE_ROWS = 10_000_000


def our_iteration(seed):
    """One pass with every slot in use, and every hyperparameter optimised."""
    rows, _ = pdp_jax.datasets.blobs(ROWS, seed)
    labels = pairwise_distances_argmin(rows, kmeans_plusplus(rows, SLOTS, random_state=seed)[0])
    x, likelihood, _ = pdp_jax.Gaussian().prepare(rows)
    prior = pdp_jax.PoweredDirichletProcess(1.0, 1.0, ROWS)
    state = pdp_jax.variational.init(
        x, prior, likelihood, num_slots=SLOTS, labels=labels, learn=("r", "alpha")
    )
    step = jax.jit(lambda state, x: pdp_jax.variational.step(state, x, moves=(), max_updates=1))
    seconds = []
    for _ in range(ITERATIONS + 1):
        took, (state, info) = timed(lambda state=state: jax.block_until_ready(step(state, x)))
        assert info.num_updates == 1
        seconds.append(took)
    return np.mean(seconds[1:])


def our_fit(seed):
    rows, truth = pdp_jax.datasets.blobs(ROWS, seed)
    cold, result = timed(lambda: pdp_jax.fit(rows, method="variational", seed=seed, progress=False))
    warm, _ = timed(lambda: pdp_jax.fit(rows, method="variational", seed=seed, progress=False))
    return cold, warm, adjusted_rand_score(truth, result.labels)


def peer_fit(seed):
    """The time of an iteration leaves out the start and the last labelling."""
    warnings.simplefilter("ignore")
    rows, truth = pdp_jax.datasets.blobs(ROWS, seed)
    model = BayesianGaussianMixture(n_components=SLOTS, random_state=seed)
    whole, labels = timed(lambda: model.fit_predict(rows))
    iterations = model.n_iter_
    once, _ = timed(lambda: model.set_params(max_iter=1).fit_predict(rows))
    return (whole - once) / (iterations - 1), whole, iterations, adjusted_rand_score(truth, labels)


def speed():
    runs = [
        (fresh(our_iteration, seed), *fresh(our_fit, seed), *fresh(peer_fit, seed))
        for seed in range(SEEDS)
    ]
    iteration, cold, warm, ari, peer_iteration, peer_whole, count, peer_ari = np.median(runs, 0)
    print(
        f"pdp_jax:      {1000 * iteration:4.0f} ms an iteration; fit {cold:.1f} s with "
        f"compilation, {warm:.1f} s without; ARI {ari:.3f}\n"
        f"scikit-learn: {1000 * peer_iteration:4.0f} ms an iteration; fit {peer_whole:.1f} s, "
        f"{count:.0f} iterations; ARI {peer_ari:.3f}\n"
        f"scikit-learn / pdp_jax: {peer_iteration / iteration:.1f} an iteration, "
        f"{peer_whole / cold:.1f} a fit with compilation, {peer_whole / warm:.1f} without"
    )


def write_large(folder):
    rows, truth = pdp_jax.datasets.blobs(LARGE_ROWS)
    np.save(folder / "rows.npy", rows.astype(np.float32))
    np.save(folder / "truth.npy", truth)


def fit_large(folder):
    rows = np.load(folder / "rows.npy", mmap_mode="r")
    result = pdp_jax.fit(rows, method="variational", progress=False)
    peak = peak_bytes()
    ari = adjusted_rand_score(np.load(folder / "truth.npy"), result.labels)
    # The fit reads the whole file, so all of it counts as resident.
    return (
        f"{len(rows):,} x {rows.shape[1]}: {result.seconds:.0f} s, {result.num_clusters} clusters, "
        f"ARI {ari:.3f}, {(peak - rows.nbytes) / 1e9:.2f} GB beyond the "
        f"{rows.nbytes / 1e9:.1f} GB file"
    )


def scale():
    with tempfile.TemporaryDirectory() as folder:
        fresh(write_large, Path(folder))
        print(fresh(fit_large, Path(folder)))
