"""Every move, through `fit` and `sweep`, against the enumerated posterior of overlapping points."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from oracles import NIW, POINTS, assert_matches
from scipy import stats
from scipy.special import logsumexp, softmax

import pdp_jax
from pdp_jax.partitions.summary import owners
from pdp_jax.run import driver

POWERS = [-0.5, 0.0, 0.5, 1.0, 1.5]
LOG_LIKELIHOODS = oracles.log_likelihoods(POINTS)
EVERY = oracles.partitions(len(POINTS))
RUN = {
    "likelihood": pdp_jax.Gaussian(**NIW),
    "order": "given",
    "num_chains": 16,
    "num_warmup": 40,
    "num_samples": 3000,
}
# The parallel sweep cannot run alone; test_gibbs.py checks it by itself, given K.
MIXES = {"collapsed": ("collapsed",), "split_merge": ("split_merge",), "default": None}


def _slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def _exact(law, *parameters):
    return oracles.posterior(lambda z: oracles.PRIORS[law](z, *parameters), LOG_LIKELIHOODS)


def _assert_moves_like_textbook_gibbs(draws, exact):
    """A scan that refuses sweeps or skips points is still exact, but repeats more of its draws."""
    together = draws[..., :, None] == draws[..., None, :]
    repeats = (together[:, 1:] == together[:, :-1]).all((2, 3)).mean(1)
    error = repeats.std(ddof=1) / np.sqrt(len(repeats))
    rates = oracles.gibbs_repeat_rates(exact, draws.shape[-1])
    assert rates.min() - 5 * error < repeats.mean() < rates.max() + 5 * error


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("law", ["sequential", _slow("exchangeable")])
def test_powered_laws(law, mix):
    moves = MIXES[mix]
    results = pdp_jax.sweep(POINTS, POWERS, 0.8, law=law, moves=moves, **RUN)
    for r, result in zip(POWERS, results, strict=True):
        assert_matches(result.draws, _exact(law, 0.8, r))
        if (law, mix) == ("exchangeable", "collapsed"):
            _assert_moves_like_textbook_gibbs(result.draws, _exact(law, 0.8, r))
    if moves is None:
        joint = [[oracles.PRIORS[law](z, 0.8, r) for z in EVERY] for r in POWERS] + LOG_LIKELIHOODS
        evidence = logsumexp(joint, 1)
        np.testing.assert_allclose(results.log_evidence, evidence - evidence.max(), atol=0.04)
        misses = results.log_evidence - (evidence - evidence[results.best_index])
        errors = results.log_evidence_error
        assert (np.abs(misses) <= 5 * errors).all() and errors.max() < 0.02


@pytest.mark.parametrize("mix", [_slow("collapsed"), _slow("split_merge"), "default"])
def test_pitman_yor(mix):
    moves = MIXES[mix]
    for discount in (0.0, 0.4):
        result = pdp_jax.fit(
            POINTS, None, 0.5, law="pitman-yor", discount=discount, moves=moves, **RUN
        )
        assert_matches(result.draws, _exact("pitman-yor", 0.5, discount))


@pytest.mark.slow
@pytest.mark.parametrize(("law", "name"), [("sequential", "r"), ("pitman-yor", "discount")])
def test_truncated_laws(law, name):
    with pytest.warns(pdp_jax.ClusterLimitWarning, match="max_clusters=3"):
        result = pdp_jax.fit(POINTS, alpha=2.0, law=law, max_clusters=3, **{name: 0.3}, **RUN)
    assert_matches(result.draws, _exact(law, 2.0, 0.3, 3))


def test_the_two_laws_are_told_apart():
    for r in (0.0, 0.5, 1.5):
        assert np.abs(_exact("sequential", 0.8, r) - _exact("exchangeable", 0.8, r)).sum() / 2 > 0.1


def test_shuffled_rows_and_every_summary():
    results = pdp_jax.sweep(POINTS, POWERS, 0.8, **RUN | {"order": "shuffled"})
    result, order = results[2], results[2].order
    log_priors = np.array([oracles.sequential(np.array(z)[order], 0.8, 0.5) for z in EVERY])
    exact = softmax(log_priors + LOG_LIKELIHOODS)
    assert_matches(result.draws, exact)

    index = [EVERY.index(tuple(z)) for z in result.draws[0, :50]]
    joint = (log_priors + LOG_LIKELIHOODS)[index]
    np.testing.assert_allclose(result.posterior["log_joint"][0, :50], joint, atol=1e-3)

    votes = np.stack([owners(result.labels, np.array(z))[list(z)] for z in EVERY])
    shares = np.stack([exact @ (votes == label) for label in range(result.num_clusters)])
    assert result.num_clusters > 1 and (shares.argmax(0) == result.labels).all()
    np.testing.assert_allclose(result.certainty, shares.max(0), atol=0.04)

    for row in ([1.0, 0.3], [-4.0, 3.0]):
        longer = oracles.log_likelihoods(np.vstack([POINTS[order], row]))
        evidence = logsumexp(
            longer + [oracles.sequential(z, 0.8, 0.5) for z in oracles.partitions(6)]
        )
        expected = evidence - logsumexp(log_priors + LOG_LIKELIHOODS)
        assert result.score_samples([row])[0] == pytest.approx(expected, abs=0.03)

    def dirichlet_evidence(rows):
        priors = [oracles.sequential(z, 0.8, 1.0) for z in oracles.partitions(len(rows))]
        return logsumexp(oracles.log_likelihoods(rows) + priors)

    rest = np.mean([dirichlet_evidence(np.delete(POINTS, i, 0)) for i in range(5)])
    assert results.loo[3] == pytest.approx(dirichlet_evidence(POINTS) - rest, abs=0.04)


@pytest.mark.slow
def test_diagonal_covariance():
    def marginal(rows):
        return sum(
            oracles.gaussian_marginal(rows[:, [d]], [0.3], 0.5, 2.5, [[0.6]]) for d in (0, 1)
        )

    likelihood = pdp_jax.Gaussian("diagonal", 0.3, 0.5, 2.5, 0.6)
    result = pdp_jax.fit(POINTS, 0.5, 0.8, **RUN | {"likelihood": likelihood})
    prior = partial(oracles.sequential, alpha=0.8, r=0.5)
    assert_matches(
        result.draws, oracles.posterior(prior, oracles.log_likelihoods(POINTS, marginal))
    )


class Poisson(pdp_jax.Likelihood):
    """A user's likelihood with only the four required methods."""

    shape: float
    rate: float

    def statistics(self, row):
        return jnp.ones(()), row[0], jax.scipy.special.gammaln(row[0] + 1)

    def log_marginal(self, stats):
        count, total, log_factorials = stats
        gammaln = jax.scipy.special.gammaln
        before = gammaln(self.shape) - self.shape * jnp.log(self.rate)
        after = gammaln(self.shape + total) - (self.shape + total) * jnp.log(self.rate + count)
        return after - before - log_factorials

    def sample_parameters(self, key, stats):
        return jax.random.gamma(key, self.shape + stats[1]) / (self.rate + stats[0])

    def log_likelihood(self, parameters, row):
        return jax.scipy.stats.poisson.logpmf(row[0], parameters)


@pytest.mark.slow
def test_a_users_likelihood():
    def marginal(rows):
        before = np.cumsum(rows) - rows[:, 0]
        rates = 0.5 + np.arange(len(rows))
        return stats.nbinom.logpmf(rows[:, 0], 2 + before, rates / (rates + 1)).sum()

    counts = np.array([[0.0], [2], [7], [3], [9]])
    result = pdp_jax.fit(counts, 1.5, 0.8, **RUN | {"likelihood": Poisson(2, 0.5)})
    prior = partial(oracles.sequential, alpha=0.8, r=1.5)
    assert_matches(
        result.draws, oracles.posterior(prior, oracles.log_likelihoods(counts, marginal))
    )
    assert np.exp(result.score_samples(np.arange(60))).sum() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("law", ["sequential", _slow("exchangeable"), _slow("pitman-yor")])
def test_learned_parameters_match_quadrature(law):
    name, values = ("r", np.linspace(0.05, 1.95, 20))
    log_weights = stats.norm.logpdf(values, 1, 0.2)
    if law == "pitman-yor":
        name, values, log_weights = "discount", np.linspace(0.025, 0.975, 20), np.zeros(20)
    log_alphas = np.linspace(-7, 3, 21)
    joint = [
        [[oracles.PRIORS[law](z, np.exp(a), v) for z in EVERY] for a in log_alphas] for v in values
    ]
    hyper = log_weights[:, None] + stats.norm.logpdf(log_alphas, -2, 1)
    joint = softmax(joint + LOG_LIKELIHOODS + hyper[..., None])

    result = pdp_jax.fit(POINTS, law=law, moves=("collapsed",), **RUN)
    assert_matches(result.draws, joint.sum((0, 1)))
    for trace, exact in (
        (result.posterior[name], joint.sum((1, 2)) @ values),
        (np.log(result.posterior["alpha"]), joint.sum((0, 2)) @ log_alphas),
    ):
        assert abs(trace.mean() - exact) < 5 * trace.mean(1).std(ddof=1) / np.sqrt(len(trace))


@pytest.mark.parametrize(
    "moves",
    [_slow(("collapsed",)), None],
    ids=["collapsed", "default"],
)
def test_padded_rows(moves, monkeypatch):
    monkeypatch.setattr(driver, "padded_size", lambda *_: 8)
    results = pdp_jax.sweep(POINTS, [0.0, 1.5], 0.8, moves=moves, **RUN | {"num_samples": 4000})
    for r, result in zip(results.r, results, strict=True):
        assert_matches(result.draws, _exact("sequential", 0.8, r))
        joints = dict(zip(EVERY, LOG_LIKELIHOODS, strict=True))
        exact = [
            joints[z] + oracles.sequential(z, 0.8, r) for z in map(tuple, result.draws[0, :50])
        ]
        np.testing.assert_allclose(result.posterior["log_joint"][0, :50], exact, atol=1e-3)
