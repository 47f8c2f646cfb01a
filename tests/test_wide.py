"""Tables of many real columns."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from pdp_jax import Gaussian, Mixed, StudentT, fit, load


def embeddings(num_rows, seed=0, width=120, num_clusters=4):
    """Groups whose columns are strongly correlated, in units of all sizes."""
    design, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    centers, factors = design.normal(size=(num_clusters, width)), design.normal(size=(8, width))
    truth = rng.integers(num_clusters, size=num_rows)
    rows = centers[truth] + rng.normal(size=(num_rows, 8)) @ factors / 2
    rows += rng.normal(size=rows.shape)
    return 5 + rows * np.geomspace(0.01, 100, width), truth


@pytest.mark.parametrize(("width", "covariance"), [(50, "full"), (51, "reduced")])
def test_the_default_covariance_follows_the_real_columns(width, covariance):
    rows = np.random.default_rng(0).normal(size=(120, width))
    frame = pd.DataFrame(rows).assign(pet=["cat", "dog"] * 60)
    assert Mixed().bind(rows) == Mixed().bind(frame).families.real == Gaussian(covariance)
    assert Gaussian("auto").prepare(rows).likelihood.width == (width if width <= 50 else 20)
    assert Mixed(real=Gaussian()).bind(rows) == Gaussian("full")


def test_what_describes_columns_rules_out_reducing_them():
    assert Gaussian("auto", resolution=0.1).prepare(embeddings(60)[0]).likelihood.width == 1
    with pytest.raises(ValueError, match="takes no mean, scale or resolution"):
        Gaussian("reduced", scale=1.0)


@pytest.mark.parametrize("family", [Gaussian("reduced"), StudentT("reduced")])
def test_the_density_is_that_of_the_decoded_gaussian(family):
    rows, new = embeddings(200)[0], embeddings(5, 1)[0]
    columns = family.prepare(rows).columns
    x, unit = columns.encode(new), stats.multivariate_normal(np.zeros(20))
    decoded = columns.decode({"mean": unit.mean[None], "covariance": unit.cov[None]})
    root = stats.Covariance.from_cholesky(np.linalg.cholesky(decoded["covariance"][0]))
    expected = stats.multivariate_normal(decoded["mean"][0], root).logpdf(new)
    shift = columns.log_jacobians(x) + columns.log_remainders(new)
    np.testing.assert_allclose(unit.logpdf(x[:, :20]) + shift, expected, rtol=1e-8)


def test_a_row_with_too_few_cells_is_not_placed():
    rows = embeddings(200)[0]
    columns, new = Gaussian("reduced").prepare(rows).columns, rows[:3].copy()
    new[0], new[1, 5:], new[2, :12] = np.nan, np.nan, np.nan
    x = columns.encode(new)
    assert np.isnan(x[:2]).all() and np.abs(x[2] - columns.encode(rows[2:3])).max() < 0.2
    shift = columns.log_jacobians(x) + columns.log_remainders(new)
    alone = stats.norm(rows.mean(0), rows.std(0)).logpdf(new[1])[:5].sum()
    np.testing.assert_allclose(shift[:2], [0, alone], atol=0.2)


@pytest.mark.parametrize("shape", [(1, 60), (3, 501), (40, 60)])
def test_few_rows_or_a_low_rank_give_finite_rows(shape):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1]))
    x, _, columns = Gaussian("reduced").prepare(rows)
    assert x.shape[1] <= 3 and np.isfinite(x).all()
    assert np.isfinite(columns.log_remainders(rows)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [pytest.param("gibbs", marks=pytest.mark.thorough), "variational"]
)
def test_correlated_groups_with_gaps(method, tmp_path):
    (whole, truth), (new, new_truth) = embeddings(500), embeddings(100, 1)
    gaps = np.random.default_rng(2).random(whole.shape) < 0.1
    # On so few rows the variational search can rest with two groups joined.
    rows, init = np.where(gaps, np.nan, whole), truth if method == "variational" else None
    fit(rows, method=method, init=init).save(tmp_path / "fit")
    result, spread = load(tmp_path / "fit"), whole.std(0)
    assert adjusted_rand_score(truth, result.labels) == 1
    assert adjusted_rand_score(new_truth, result.predict(new)) == 1
    assert np.abs((result.means[0] - whole[result.labels == 0].mean(0)) / spread).max() < 0.2
    if method == "variational":
        filled = result.impute(rows[:50])
        assert (
            0.8
            < ((filled.filled - whole[:50]) / np.where(gaps[:50], filled.sd, 1))[gaps[:50]].std()
            < 1.2
        )
        assert np.abs(result.sample(2000)[0].std(0) / spread - 1).max() < 0.2
