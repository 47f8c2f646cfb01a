"""Default fits of data with known clusters. Each shape compiles anew."""

import numpy as np
import pytest
from sklearn import datasets as real
from sklearn.metrics import adjusted_rand_score

from pdp_jax import Gaussian, datasets, fit
from pdp_jax.partitions.summary import overlaps

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::pdp_jax.ConvergenceWarning")]


def _blobs(centers, sizes):
    truth = np.repeat(np.arange(len(centers)), sizes)
    centers = np.array(centers, float)[truth]
    return centers + np.random.default_rng(0).normal(size=centers.shape), truth


def _distant(width, size):
    return _blobs(np.random.default_rng(1).normal(0, 3, (3, width)), size)


def assert_median(score, least):
    """The median over five seeds reaches `least` once three of them do, so the rest are spared."""
    scores = []
    for seed in range(5):
        scores.append(score(seed))
        if sum(value >= least for value in scores) == 3:
            return
    pytest.fail(f"the median of {scores} is below {least}")


def _stripes():
    rows, truth = _blobs([[0, 10 * k] for k in range(6)], 150)
    return rows * [5, 0.15] @ [[0.8, 0.6], [-0.6, 0.8]], truth


@pytest.mark.parametrize(
    ("data", "least"),
    [
        pytest.param(datasets.density, 0.99, id="density"),
        pytest.param(datasets.diamond, 0.99, id="diamond"),
        pytest.param(datasets.grid, 0.99, id="grid"),
        pytest.param(lambda: real.load_iris(return_X_y=True), 0.88, id="iris"),
        pytest.param(
            lambda: real.load_wine(return_X_y=True), 0.85, id="wine", marks=pytest.mark.thorough
        ),
    ],
)
def test_median_of_five_seeds(data, least):
    rows, truth = data()
    assert_median(lambda seed: adjusted_rand_score(truth, fit(rows, seed=seed).labels), least)


@pytest.mark.parametrize(
    ("data", "least"),
    [
        pytest.param(datasets.density, 0.99, id="density"),
        pytest.param(datasets.diamond, 0.99, id="diamond"),
        pytest.param(datasets.grid, 0.99, id="grid"),
        pytest.param(lambda: real.load_iris(return_X_y=True), 0.85, id="iris"),
    ],
)
def test_variational_median_of_five_seeds(data, least):
    rows, truth = data()

    def score(seed):
        return adjusted_rand_score(truth, fit(rows, method="variational", seed=seed).labels)

    assert_median(score, least)


@pytest.mark.parametrize("method", ["gibbs", "variational"])
@pytest.mark.parametrize(
    "data",
    [
        pytest.param(lambda: _blobs([[0, 0]], 1000), id="one Gaussian"),
        pytest.param(
            lambda: _blobs([[0, 0], [8, 0], [0, 8], [8, 8]], [900, 70, 20, 10]), id="uneven"
        ),
        pytest.param(lambda: _distant(50, 100), id="300 x 50", marks=pytest.mark.thorough),
        pytest.param(lambda: _distant(100, 20), id="60 x 100", marks=pytest.mark.thorough),
        pytest.param(lambda: datasets.grid(side=8), id="64 small", marks=pytest.mark.thorough),
        pytest.param(_stripes, id="long and thin"),
        pytest.param(lambda: datasets.blobs(100_000), id="100,000 x 10"),
    ],
)
def test_finds_every_cluster(data, method):
    rows, truth = data()
    result = fit(rows, method=method)
    assert result.num_clusters == truth.max() + 1
    assert result.posterior["log_likelihood"].std() < 0.1 * rows.size
    assert adjusted_rand_score(truth, result.labels) >= 0.99


@pytest.mark.thorough
def test_classes_that_are_not_gaussian_get_a_few_pure_clusters():
    rows, truth = real.load_breast_cancer(return_X_y=True)
    result = fit(rows)
    assert overlaps(result.labels, truth).max(1).sum() >= 0.9 * len(rows)
    assert result.num_clusters <= 6 and adjusted_rand_score(truth, result.labels) >= 0.6


@pytest.mark.thorough
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_other_covariances_on_wide_data(covariance):
    rows, truth = _distant(100, 20)
    result = fit(rows, likelihood=Gaussian(covariance), num_warmup=48, num_samples=40)
    assert adjusted_rand_score(truth, result.labels) == 1


@pytest.mark.thorough
def test_a_coin_flip_column():
    rows, truth = _blobs([[0, 0], [8, 0], [0, 8]], 100)
    rows = np.column_stack([rows, np.random.default_rng(2).integers(2, size=300)])
    result = fit(rows)
    assert np.isfinite(result.score_samples(rows)).all()
    assert adjusted_rand_score(truth, result.labels) >= 0.97
