"""The Gaussian likelihood and its numerical kernels, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from scipy import special, stats

from pdp_jax import Gaussian
from pdp_jax.likelihoods.base import summarize
from pdp_jax.numerics import variates
from pdp_jax.numerics.pytrees import take
from pdp_jax.numerics.special import log_rising, whitener


def _random_problem(width, resolution=None):
    rng = np.random.default_rng(width)
    units = 10.0 ** rng.uniform(-3, 3, width)
    root = rng.normal(size=(width, 2 * width)) * units[:, None]
    prior = {"mean": units, "kappa": 0.3, "nu": width + 0.5, "scale": root @ root.T}
    rows = rng.normal(size=(12, width)) * units
    blur = None if resolution is None else resolution * units
    return rows, prior, Gaussian(**prior, resolution=blur).prepare(rows)


def _one_cluster(likelihood, x):
    return take(summarize(likelihood, x, jnp.zeros(len(x), int), 1), 0)


@pytest.mark.parametrize("width", [1, 2, 5, 14])
def test_marginal_in_the_users_units(width):
    rows, prior, (x, likelihood, columns) = _random_problem(width)
    value = jax.jit(lambda x: likelihood.log_marginal(_one_cluster(likelihood, x)))(x)
    exact = oracles.gaussian_marginal(
        rows / prior["mean"],
        1 + 0 * prior["mean"],
        0.3,
        prior["nu"],
        prior["scale"] / np.outer(prior["mean"], prior["mean"]),
    )
    exact -= 12 * np.log(prior["mean"]).sum()
    assert value + 12 * columns.log_jacobian == pytest.approx(exact, abs=2e-3)


@pytest.mark.parametrize("width", [2, 8])
def test_the_moves_see_one_model_when_values_are_blurred(width):
    """The marginal, the predictive and the drawn parameters are used by different moves."""
    _, _, (x, likelihood, _) = _random_problem(width, resolution=0.5)

    @jax.jit
    def three_ways(x):
        whole, row = _one_cluster(likelihood, x), x[0]
        rest = likelihood.combine(whole, likelihood.statistics(row), -1)
        keys = jax.random.split(jax.random.key(0), 40_000)
        drawn = jax.vmap(likelihood.sample_parameters, (0, None))(keys, rest)
        ratio = likelihood.log_marginal(whole) - likelihood.log_marginal(
            _one_cluster(likelihood, x[1:])
        )
        each = jax.vmap(likelihood.log_likelihood, (0, None))(drawn, row)
        outside = likelihood.log_predictive(likelihood.predictor(rest), row)
        inside = likelihood.log_member_predictive(likelihood.member_predictor(whole), row)
        return ratio, jnp.stack([outside, inside]), each

    ratio, predictive, each = three_ways(x)
    np.testing.assert_allclose(predictive, ratio, atol=1e-3)
    weights = np.exp(np.float64(each - ratio))
    assert abs(weights.mean() - 1) < 4 * weights.std() / np.sqrt(len(weights))


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_member_of_a_tiny_cluster_is_scored_given_the_others(covariance, size):
    rows = np.random.default_rng(size).normal(size=(20, 3))
    x, likelihood, _ = Gaussian(covariance, resolution=0.3).prepare(rows)

    @jax.jit
    def both(x):
        whole = _one_cluster(likelihood, x[:size])
        rest = likelihood.combine(whole, likelihood.statistics(x[0]), -1)
        inside = likelihood.log_member_predictive(likelihood.member_predictor(whole), x[0])
        return inside, likelihood.log_marginal(whole) - likelihood.log_marginal(rest)

    np.testing.assert_allclose(*both(x), atol=2e-3)


@pytest.mark.parametrize("x64", [False, True])
def test_uniforms_are_those_of_jax(x64):
    with jax.enable_x64(x64):
        key = jax.random.key(7)
        np.testing.assert_array_equal(
            variates.uniforms(key, (999,))[0], jax.random.uniform(key, 999)
        )


def test_statistics_of_many_rows_far_from_the_origin():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=300_000)
    x, likelihood, _ = Gaussian().prepare(
        rng.normal(size=(len(labels), 2)) + np.outer(labels, [2000, 0])
    )
    moments = jax.jit(summarize, static_argnums=3)(likelihood, x, labels, 2)
    exact = np.var(np.float64(x)[labels == 1], 0)
    np.testing.assert_allclose(np.diag(moments.scatter[1, 0]) / moments.count[1], exact, rtol=2e-3)


@pytest.mark.parametrize("shape", [0.3, 1.0, 7.5, 1e6])
def test_gamma_variates(shape):
    (u,) = variates.uniforms(jax.random.key(0), (variates.GAMMA_UNIFORMS, 50_000))
    draws = np.float64(jax.jit(variates.gamma)(u, shape))
    assert stats.kstest(draws, stats.gamma(shape).cdf).pvalue > 1e-3


def test_log_rising_keeps_its_accuracy_at_large_counts():
    a, n = np.meshgrid([0.01, 0.5, 3, 40, 1e6], [0, 0.5, 5, 1000])
    exact = special.gammaln(a + n) - special.gammaln(a)
    np.testing.assert_allclose(jax.jit(log_rising)(a, n), exact, rtol=2e-6, atol=1e-5)


def test_whitener_stays_finite_when_rounding_hides_a_direction():
    root = whitener(jnp.eye(3) + 1e9)
    np.testing.assert_allclose(root, np.eye(3) / np.sqrt(1e9), rtol=1e-5)


def test_nearly_dependent_columns_are_encoded_without_loss():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 2)) + 50
    rows = np.column_stack(
        [rows, rows.sum(1).round(3), np.full(200, 7.0), rows[:, 0] * 2 - 1, rng.normal(size=200)]
    )
    x, _, columns = Gaussian().prepare(rows)
    assert list(columns.dropped) == ["3", "4"]
    assert np.linalg.cond(np.cov(np.transpose(x))) < 10
    np.testing.assert_allclose(columns.center + columns.encode(rows) @ columns.backward, rows)


def test_resolution_follows_the_repeats():
    rows = np.random.default_rng(0).normal(size=(2000, 2)) * 3

    def error(rows):
        _, likelihood, columns = Gaussian().prepare(rows)
        return np.sqrt(likelihood.blur[0]) * np.diag(columns.backward)

    assert (error(rows) < 1e-4).all()
    np.testing.assert_allclose(error(rows.round()), 12**-0.5, rtol=0.02)
    assert (error(np.repeat(rows[:400], 5, 0)) > 0.1).all()
