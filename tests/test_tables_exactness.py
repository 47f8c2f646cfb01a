"""Categories, counts, gaps and heavy tails, against enumeration of five overlapping rows."""

from functools import cache, partial

import jax
import numpy as np
import oracles
import pandas as pd
import pytest
from oracles import assert_matches
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp, softmax

import pdp_jax
from pdp_jax import Categorical, Gaussian, Mixed, Poisson, StudentT, variational
from pdp_jax.likelihoods.base import cells_of, summarize
from pdp_jax.likelihoods.discrete import CONCENTRATION_PRIOR, LOG_GRID
from pdp_jax.likelihoods.dispersed import SHAPES
from pdp_jax.likelihoods.heavy import FREEDOMS
from pdp_jax.likelihoods.wishart import Parameters
from pdp_jax.numerics.pytrees import take
from pdp_jax.run import driver

nan = np.nan
REALS = np.array([[0, 0.1, 0.3], [0.9, -0.4, 1], [2.5, 1.2, 1.9], [-0.9, 0.5, -1], [1.6, 0.9, 0]])
GAPPY = np.where([[0, 0, 0], [1, 0, 0], [0, 0, 0], [1, 0, 1], [0, 1, 0]], nan, REALS)
CODES = np.array([[0, 1], [0, nan], [2, 0], [1, 1], [2, 0]])
COUNTS = np.array([[0, 3], [2, 1], [7, nan], [3, 2], [9, 0]])
NIW = {
    "mean": [0.5, 0.2, 0.3],
    "kappa": 0.7,
    "nu": 6.0,
    "scale": [[3.0, 0.9, 1.5], [0.9, 2.0, 0.3], [1.5, 0.3, 2.5]],
}
RUN = {"order": "given", "num_chains": 16, "num_warmup": 40, "num_samples": 2500}
R, ALPHA = 0.4, 0.8
EVERY = oracles.partitions(5)


def _by_cluster(marginal, count=5):
    """log p(rows | z) for every partition, from that of each set of row numbers."""
    return oracles.log_likelihoods(np.arange(count), marginal)


@cache
def _prior_draws(diagonal):
    rng, count, scale = np.random.default_rng(0), 400_000, np.array(NIW["scale"])
    if diagonal:
        sigma = np.diag(scale)[:, None] / rng.chisquare(NIW["nu"], (count, 3, 1)) * np.eye(3)
    else:
        sigma = stats.invwishart(NIW["nu"], scale).rvs(count, random_state=rng)
    noise = np.linalg.cholesky(sigma / NIW["kappa"]) @ rng.normal(size=(count, 3, 1))
    return NIW["mean"] + noise[..., 0], sigma


def _reals(rows, df=None, diagonal=False):
    """Each cluster's marginal is a mean over its prior of the density of the cells it has."""
    mu, sigma = _prior_draws(diagonal)
    logs = []
    for row in rows:
        has = np.flatnonzero(~np.isnan(row))
        block, delta, size = sigma[:, has][..., has], row[has] - mu[:, has], len(has)
        distance = (delta * np.linalg.solve(block, delta[..., None])[..., 0]).sum(1)
        log = -distance / 2 - size / 2 * np.log(2 * np.pi)
        if df:
            log = gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * np.log(df * np.pi)
            log -= (df + size) / 2 * np.log1p(distance / df)
        logs.append(log - np.linalg.slogdet(block)[1] / 2)
    logs = np.array(logs)
    return _by_cluster(lambda own: logsumexp(logs[own].sum(0)) - np.log(len(mu)), len(rows))


def _category(column, concentration):
    totals = np.bincount(column[~np.isnan(column)].astype(int)) + 0.5

    def marginal(own):
        weights, total = concentration * totals / totals.sum(), 0.0
        for value in column[own][~np.isnan(column[own])].astype(int):
            total += np.log(weights[value] / weights.sum())
            weights[value] += 1
        return total

    return _by_cluster(marginal)


def _count(column, concentration):
    mean = (np.nansum(column) + 0.5) / np.isfinite(column).sum()

    def marginal(own):
        counts = column[own][~np.isnan(column[own])]
        rates = concentration / mean + np.arange(len(counts))
        shapes = concentration + np.cumsum(counts) - counts
        return stats.nbinom.logpmf(counts, shapes, rates / (rates + 1)).sum()

    return _by_cluster(marginal)


def _dispersed(column, concentration, shape):
    mean = (np.nansum(column) + 0.5) / np.isfinite(column).sum()

    def marginal(own):
        counts = column[own][~np.isnan(column[own])]
        a, b = concentration, concentration * shape / mean + 1
        ways = gammaln(shape + counts) - gammaln(shape) - gammaln(counts + 1)
        return ways.sum() + betaln(a + counts.sum(), b + shape * len(counts)) - betaln(a, b)

    return _by_cluster(marginal)


def _columns(of, rows, concentration=None):
    if concentration:
        return sum(of(column, concentration) for column in rows.T)
    weights = softmax(stats.norm.logpdf(LOG_GRID, *CONCENTRATION_PRIOR))[:, None]
    return sum(logsumexp([of(a, c) for c in np.exp(LOG_GRID)], 0, weights) for a in rows.T)


KINDS = {3: "categorical", 4: "categorical", 5: "count", 6: "count"}
DIAGONAL = NIW | {"scale": np.diag(NIW["scale"])}
CASES = {
    "categorical": (CODES, Categorical(), lambda: _columns(_category, CODES)),
    "poisson": (COUNTS, Poisson(), lambda: _columns(_count, COUNTS)),
    "gaps": (GAPPY, Gaussian(**NIW), lambda: _reals(GAPPY)),
    "diagonal gaps": (GAPPY, Gaussian("diagonal", **DIAGONAL), lambda: _reals(GAPPY, None, True)),
    "student-t": (REALS, StudentT(**NIW, df=3), lambda: _reals(REALS, 3)),
    "product": (
        np.hstack([GAPPY, CODES, COUNTS]),
        Mixed(KINDS, StudentT(**NIW, df=3), Categorical(3.0), Poisson(6.0)),
        lambda: _reals(GAPPY, 3) + _columns(_category, CODES, 3.0) + _columns(_count, COUNTS, 6.0),
    ),
}


def _log_priors(count=5):
    return np.array([oracles.sequential(z, ALPHA, R) for z in oracles.partitions(count)])


def _slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "moves"),
    [
        ("product", None),
        *(_slow(name, None) for name in CASES if name != "product"),
        _slow("product", "collapsed"),
        _slow("product", "split_merge"),
    ],
)
def test_the_posterior_is_exact(name, moves):
    rows, likelihood, exact = CASES[name]
    result = pdp_jax.fit(rows, R, ALPHA, likelihood=likelihood, moves=moves, **RUN)
    posterior = softmax(exact() + _log_priors())
    assert np.abs(posterior - softmax(_log_priors())).sum() / 2 > 0.08
    assert_matches(result.draws, posterior)


def _assert_joint_matches(result, trace, log_likelihoods):
    """`log_likelihoods` are (grid, partitions), and `trace` holds places on the grid."""
    joint = softmax(log_likelihoods + _log_priors())
    assert_matches(result.draws, joint.sum(0))
    places, means = np.arange(len(joint)), trace.mean(1)
    error = means.std(ddof=1) / np.sqrt(len(means))
    assert abs(means.mean() - joint.sum(1) @ places) < 5 * error < abs(means.mean() - places.mean())


@pytest.mark.slow
def test_counts_with_a_learned_shape():
    rows = pd.DataFrame({"visits": pd.array([0, 1, 14, None, 5], "Int64")})
    result = pdp_jax.fit(rows, R, ALPHA, **RUN)
    counts = rows.to_numpy(float, na_value=nan)
    exact = np.array([_columns(partial(_dispersed, shape=shape), counts) for shape in SHAPES])
    shapes = result._found.likelihood.parts[0].shape[..., 0]
    _assert_joint_matches(result, np.searchsorted(SHAPES, shapes), exact)


@pytest.mark.slow
def test_learned_degrees_of_freedom(monkeypatch):
    rows = GAPPY * [[1], [1], [1], [1], [8]]
    monkeypatch.setattr(driver, "padded_size", lambda *_: 8)
    result = pdp_jax.fit(rows, R, ALPHA, likelihood=StudentT(**NIW), **RUN)
    exact = np.array([_reals(rows, df) for df in FREEDOMS])
    _assert_joint_matches(result, np.searchsorted(FREEDOMS, result.posterior["df"]), exact)


@pytest.mark.parametrize("shape", [0.5, 512.0])
def test_the_parts_of_the_negative_binomial_agree(shape):
    counts = np.array([0, 1, 14, 3, 5])
    x, product, _ = Mixed().prepare(pd.DataFrame({"visits": counts}))
    model = product.parts[0].replace(shape=np.full(1, shape, "f"))
    exact = _dispersed(counts * 1.0, float(model.concentration[0]), shape)[EVERY.index((0,) * 5)]

    @jax.jit
    def found(model):
        stats, rest = (take(summarize(model, x[i:], np.zeros(5 - i, int), 1), 0) for i in (0, 1))
        slopes = jax.grad(model.log_marginal)(stats)
        by_slopes = sum(map(jax.numpy.vdot, slopes, model.statistics(x[2]), strict=True))
        expected = model.expected_log_likelihood(model.expectation(stats), x[2])
        joining = model.log_predictive(model.predictor(rest), x[0]) + model.log_marginal(rest)
        return model.log_marginal(stats), joining, expected - by_slopes

    np.testing.assert_allclose(found(model), [exact, exact, 0], atol=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize("df", [None, 3])
def test_new_rows_with_gaps_are_scored_on_the_cells_they_have(df):
    likelihood = StudentT(**NIW, df=df) if df else Gaussian(**NIW)
    result = pdp_jax.fit(REALS, R, ALPHA, likelihood=likelihood, **RUN | {"num_samples": 200})
    before = logsumexp(_reals(REALS, df) + _log_priors())
    for row in ([nan, 1.0, 2.0], [nan, -1.0, nan], [1.0, 0.0, 1.0], [nan, nan, nan]):
        after = logsumexp(_reals(np.vstack([REALS, row]), df) + _log_priors(6))
        # Under heavy tails the fitted rows' weights stand at their means.
        assert result.score_samples([row])[0] == pytest.approx(
            after - before, abs=0.1 if df else 0.04
        )


@pytest.mark.parametrize("name", ["product", _slow("gaps"), _slow("diagonal gaps")])
def test_the_elbo_is_a_lower_bound(name):
    rows, family, exact = CASES[name]
    x, likelihood, columns = family.prepare(rows)
    prior, every = pdp_jax.PoweredDirichletProcess(ALPHA, R, 5), np.array(oracles.partitions(5))
    bounds = jax.lax.map(
        lambda z: variational.elbo(x, prior, likelihood, jax.nn.one_hot(z, 5)), every
    )
    labellings = gammaln(6) - gammaln(5 - every.max(1))
    bounds += labellings + columns.log_jacobians(np.asarray(x)).sum()
    shortfall = exact() + _log_priors() - bounds
    assert shortfall.min() > -0.02


def test_the_elbo_is_tight_when_the_cluster_is_known():
    mean, shape = np.array(NIW["mean"]), np.array(NIW["scale"])
    x, likelihood, columns = StudentT("full", mean, 3e3, 3e3, 3e3 * shape, df=3).prepare(GAPPY)
    bound = jax.jit(
        lambda: likelihood.log_marginal(take(likelihood.weigh(x, np.ones((5, 1), "f")), 0))
    )()
    exact = sum(
        stats.multivariate_t(mean[has], shape[has][:, has], 3).logpdf(row[has])
        for row, has in zip(GAPPY, ~np.isnan(GAPPY), strict=True)
    )
    assert bound + columns.log_jacobians(np.asarray(x)).sum() == pytest.approx(exact, abs=0.02)


def test_predictives_are_differences_of_marginals():
    rows, family, _ = CASES["product"]
    x, likelihood, _ = family.prepare(rows)

    @jax.jit
    def both_ways(key):
        labels = jax.numpy.zeros(5, int)
        empty = jax.tree.map(lambda a: jax.numpy.zeros_like(a)[None], likelihood.statistics(x[0]))
        parameters = jax.vmap(likelihood.sample_parameters)(key[None], empty)
        whole = cells_of(likelihood).complete(key, parameters, x, labels)

        def at(others):
            rest = take(summarize(likelihood, whole, (np.arange(5) >= others) * 1, 1), 0)
            more = likelihood.combine(rest, likelihood.statistics(whole[4]))
            inside = likelihood.log_member_predictive(likelihood.member_predictor(more), whole[4])
            outside = likelihood.log_predictive(likelihood.predictor(rest), whole[4])
            return likelihood.log_marginal(more) - likelihood.log_marginal(rest), inside, outside

        return jax.vmap(at)(np.arange(5))

    difference, inside, outside = both_ways(jax.random.key(0))
    np.testing.assert_allclose([inside, outside], [difference] * 2, atol=2e-3)


def test_latent_cells_follow_their_conditionals_in_every_chunk():
    rng, df, copies = np.random.default_rng(0), 7, 4000
    mean, sigma = np.array(NIW["mean"]), np.array(NIW["scale"]) / 4
    _, likelihood, _ = StudentT(**NIW, df=df).prepare(GAPPY)
    root = np.linalg.inv(np.linalg.cholesky(sigma))
    log_peak = stats.multivariate_normal(mean, sigma).logpdf(mean)
    parts = root[None], mean[None], np.zeros((1, 3)), log_peak
    parameters = Parameters(*(jax.numpy.asarray(part, float)[None] for part in parts))
    which = rng.permutation(np.repeat(np.arange(5), copies))
    x = np.column_stack([GAPPY[which], np.full(len(which), nan)]).astype("f")

    @jax.jit
    def run(x, labels):
        scores = cells_of(likelihood).likelihood_scores(parameters, x)[0]
        rows = cells_of(likelihood).complete(jax.random.key(0), parameters, x, labels)
        return scores, rows[:, :3], jax.vmap(likelihood.statistics)(rows).mass

    scores, rows, weights = map(np.asarray, run(x, np.zeros_like(which)))
    for i, row in enumerate(GAPPY):
        has, own = ~np.isnan(row), which == i
        block, delta = sigma[has][:, has], (row - mean)[has]
        exact = stats.multivariate_t(mean[has], block, df).logpdf(row[has])
        np.testing.assert_allclose(scores[own], exact, atol=1e-4)
        rate = (df + delta @ np.linalg.solve(block, delta)) / 2
        assert stats.kstest(rate * weights[own], stats.gamma((df + has.sum()) / 2).cdf)[1] > 1e-3
        if not has.all():
            slopes = np.linalg.solve(block, sigma[has][:, ~has]).T
            spread = np.linalg.cholesky(sigma[~has][:, ~has] - slopes @ sigma[has][:, ~has])
            residuals = rows[own][:, ~has] - mean[~has] - slopes @ delta
            white = np.linalg.solve(spread, residuals.T) * np.sqrt(weights[own])
            assert stats.kstest(white.ravel(), stats.norm.cdf)[1] > 1e-3
