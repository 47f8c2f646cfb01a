"""The variational bound, against enumeration of every labelling."""

import itertools
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from oracles import NIW, POINTS
from scipy.special import gammaln, logsumexp

from pdp_jax import (
    ExchangeablePoweredProcess,
    Gaussian,
    Likelihood,
    PitmanYorProcess,
    PoweredDirichletProcess,
    variational,
)
from pdp_jax.likelihoods.base import expected_scores, summarize, summarize_soft
from pdp_jax.variational import bound, tally

ALPHA, POWERS = 0.7, [0.0, 0.5, 1.0, 1.5, 2.0]
X, LIKELIHOOD, COLUMNS = Gaussian(**NIW).prepare(POINTS)
UNITS = len(POINTS) * COLUMNS.log_jacobian
LAWS = {
    "sequential": (
        lambda r, n: PoweredDirichletProcess(ALPHA, r, n),
        partial(oracles.sequential, alpha=ALPHA),
    ),
    "truncated": (
        lambda r, n: PoweredDirichletProcess(ALPHA, r, n, max_clusters=3),
        partial(oracles.sequential, alpha=ALPHA, max_clusters=3),
    ),
    "exchangeable": (
        lambda r, n: ExchangeablePoweredProcess(ALPHA, r, n),
        partial(oracles.exchangeable, alpha=ALPHA),
    ),
    "pitman-yor": (
        lambda r, n: PitmanYorProcess(ALPHA, 0.4 * r, n, max_clusters=3),
        lambda z, r: oracles.pitman_yor(z, ALPHA, 0.4 * r, 3),
    ),
}
LABELLINGS = np.array(list(itertools.product(range(3), repeat=len(POINTS))))


def soft_labels(rng, count, num_points=5, num_slots=3):
    """From even to almost certain, and with slots that are almost empty."""
    scales = np.geomspace(0.1, 30, count)[:, None, None]
    logits = rng.normal(size=(count, num_points, num_slots)) + rng.normal(
        size=(count, 1, num_slots)
    )
    return np.asarray(jax.nn.softmax(scales * logits), np.float64)


def slot_form(log_prior, labels, num_slots=3):
    labelling = gammaln(num_slots - len(set(labels)) + 1) - gammaln(num_slots + 1)
    return log_prior(oracles.canonical(labels)) + labelling


@cache
def marginals():
    return dict(zip(oracles.partitions(5), oracles.log_likelihoods(POINTS), strict=True))


@pytest.mark.parametrize("law", LAWS)
def test_elbo_is_a_bound_that_is_exact_at_hard_labels(law):
    make, oracle = LAWS[law]
    soft = soft_labels(np.random.default_rng(0), 200)
    weights = np.concatenate([np.eye(3)[LABELLINGS], soft])
    elbo = jax.jit(jax.vmap(lambda r, w: variational.elbo(X, make(r, 5), LIKELIHOOD, w), (None, 0)))

    @jax.jit
    @partial(jax.vmap, in_axes=(None, 0))
    def prior_bound(r, weights):
        law, bins = make(r, 5).law, tally.Bins(5, 5)
        return bound.of_tally(law, bins, tally.count(bins, weights), 3) - law.log_constant(5)

    for r in POWERS:
        log_prior = partial(oracle, r=r)
        joints = [slot_form(log_prior, z) + marginals()[oracles.canonical(z)] for z in LABELLINGS]
        hard, bounds = np.split(np.asarray(elbo(r, weights)) + UNITS, [len(LABELLINGS)])
        np.testing.assert_allclose(hard, joints, atol=2e-4)
        # Stronger than a bound on the evidence: one on the exact ELBO of the same labels.
        chances = soft[:, np.arange(5), LABELLINGS].prod(-1)
        exact = (chances * (joints - np.log(np.maximum(chances, 1e-300)))).sum(1)
        assert (bounds <= exact + 2e-4).all() and exact.max() < logsumexp(joints)
        # The prior's part alone, lest the likelihood's slack hide a fault in it.
        expected = chances @ [slot_form(log_prior, z) for z in LABELLINGS]
        slack = expected - np.asarray(prior_bound(r, soft))
        assert slack.min() > -2e-4 and np.median(slack[-20:]) < 0.05


def test_ascent_stays_below_the_evidence_and_never_falls():
    def run(r, labels):
        prior = PoweredDirichletProcess(ALPHA, r, 5)
        state = variational.init(X, prior, LIKELIHOOD, num_slots=6, labels=labels)
        return jax.lax.scan(lambda s, _: variational.step(s, X, max_updates=2), state, length=80)

    starts = np.array([np.zeros(5, int), np.arange(5)])
    r, labels = np.repeat(POWERS, 2), np.tile(starts, (5, 1))
    states, infos = jax.jit(jax.vmap(run))(r, labels)
    assert (np.diff(infos.elbo) >= 0).all() and infos.converged[:, -1].all()
    for i in range(len(r)):
        evidence = logsumexp(
            [oracles.sequential(z, ALPHA, r[i]) + m for z, m in marginals().items()]
        )
        assert evidence - 3 < infos.elbo[i, -1] + UNITS <= evidence
    used = states.weights[0][:, states.weights[0].any(0)]
    again = variational.elbo(X, PoweredDirichletProcess(ALPHA, r[0], 5), LIKELIHOOD, used)
    assert float(again) == pytest.approx(float(infos.elbo[0, -1]), abs=1e-3)


@pytest.mark.parametrize("num_points", [129, 700, 70_001])
def test_bins(num_points):
    bins = tally.Bins(num_points, num_points)
    index, later = map(np.asarray, bins.locate(jnp.arange(num_points, dtype=jnp.int32)))
    assert np.bincount(index).tolist() == bins.widths.tolist() and (np.diff(index) >= 0).all()
    np.testing.assert_allclose(np.bincount(index, later), (bins.widths - 1) / 2, atol=1e-4)


def test_wide_bins_keep_the_bound_and_lose_little():
    rng, size = np.random.default_rng(1), 3000
    bins, weights = tally.Bins(size, size), rng.dirichlet([0.3, 0.1, 0.02, 0.02], size)
    weights[:1500, 3] = 0  # A cluster that opens inside a wide bin.
    weights /= weights.sum(1, keepdims=True)
    draws = (rng.random((300, size, 1)) > weights.cumsum(1)[:, :-1]).sum(-1)

    @jax.jit
    def scores(r):
        prior = PoweredDirichletProcess(ALPHA, r, size, max_clusters=6)
        lower = jax.vmap(lambda w: bound.of_tally(prior.law, bins, tally.count(bins, w), 6))
        return lower(np.stack([weights, np.eye(4)[draws[0]]])), prior.log_prob(draws)

    for r in POWERS:
        (soft, hard), exact = jax.device_get(scores(r))
        error = 4 * exact.std() / np.sqrt(len(exact))
        assert exact.mean() - 10 - error < soft < exact.mean() + error
        assert exact[0] - 3 < hard < exact[0] + 0.02


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_weighted_statistics_and_expected_scores(covariance):
    rng = np.random.default_rng(2)
    labels = rng.integers(3, size=20_000)
    rows = 100 * rng.normal(size=(3, 7))[labels] + 0.05 * rng.normal(size=(20_000, 7))
    x, likelihood, _ = Gaussian(covariance, scale=0.01).prepare(rows)
    soft = jax.jit(summarize_soft)(likelihood, x, np.eye(4, dtype=np.float32)[labels])
    hard = jax.jit(summarize, static_argnums=3)(likelihood, x, labels, 4)
    np.testing.assert_allclose(soft.mean, hard.mean, atol=1e-5)
    np.testing.assert_allclose(soft.scatter, hard.scatter, atol=0.01 * hard.scatter.max())

    # A row's expected score is the derivative of the marginal in its weight.
    x, likelihood, _ = Gaussian(covariance).prepare(rng.normal(size=(12, 3)).round(1))
    weights = soft_labels(rng, 2, 12)[0].astype(np.float32)

    def total(weights):
        return jax.vmap(likelihood.log_marginal)(likelihood.weigh(x, weights)).sum()

    scores = jax.jit(lambda w: expected_scores(likelihood, likelihood.weigh(x, w), x))(weights)
    np.testing.assert_allclose(scores, jax.jit(jax.grad(total))(weights), atol=2e-3)


@pytest.mark.parametrize(
    "given", [{}, {"scale": [[3.0, 1.0], [1.0, 2.0]]}, {"covariance": "diagonal"}]
)
def test_hyperparameters_climb_to_a_mode(given):
    rng = np.random.default_rng(3)
    labels = rng.integers(6, size=200)
    rows = 6 * rng.normal(size=(6, 2))[labels] + rng.normal(size=(200, 2)) * (
        1 + labels[:, None] / 3
    )
    x, likelihood, _ = Gaussian(**given).prepare(rows)
    stats = summarize(likelihood, x, labels, 8)

    @jax.jit
    def objective(likelihood):
        return jax.vmap(likelihood.log_marginal)(stats).sum() + likelihood.log_hyperprior()

    best, path = jax.lax.scan(
        lambda now, _: (now.maximize(stats), objective(now)), likelihood, length=60
    )
    assert np.diff(path).min() > -1e-3
    for name, factor in itertools.product(best.learned, (0.96, 1.04)):
        assert objective(best.replace(**{name: getattr(best, name) * factor})) < path[-1]


def test_refusals():
    class Learning(Likelihood):
        statistics = log_marginal = sample_parameters = log_likelihood = None  # Never reached.

        def resample(self, key, stats, parameters):
            return self

    prior = PoweredDirichletProcess(1.0, 1.0, 5, max_clusters=2)
    with pytest.raises(ValueError, match=r"Learning defines resample, .* maximize"):
        variational.init(X, prior, Learning())
    with pytest.raises(ValueError, match="no more slots than max_clusters"):
        variational.elbo(X, prior, LIKELIHOOD, np.eye(5))
    with pytest.raises(ValueError, match=r"r from 0 to 2; got r=-0\.1"):
        variational.init(X, PoweredDirichletProcess(1.0, -0.1, 5), LIKELIHOOD)
    traced = jax.jit(
        lambda r: variational.elbo(X, PoweredDirichletProcess(1.0, r, 5), LIKELIHOOD, np.eye(5))
    )
    assert np.isnan(traced(2.5))
