"""Document clustering against enumeration of a tiny corpus."""

import itertools
from functools import cache, partial

import numpy as np
import oracles
import pytest
from oracles import assert_matches
from scipy import sparse, stats
from scipy.special import gammaln, logsumexp, softmax

import pdp_jax
from pdp_jax.documents.model import DOCUMENT_PRIOR_MEAN, PRIOR_SHAPE

COUNTS = np.array([[3, 1, 0], [2, 0, 1], [0, 2, 2], [0, 0, 3], [1, 1, 0]])
NEW = np.array([[0, 3, 1], [0, 2, 0]])
BASE = np.array([0.5, 0.2, 0.3])
FAMILIES = {
    "multinomial": pdp_jax.Multinomial(1.5, BASE),
    "compound": pdp_jax.CompoundMultinomial(1.5, BASE, 3.0),
}
RUN = {"order": "given", "num_chains": 16, "num_warmup": 40, "num_samples": 1200}
each_family = pytest.mark.parametrize("name", FAMILIES)


def _rising(a, n):
    return gammaln(a + n) - gammaln(a)


@cache
def _rising_coefficients(n):
    return np.polynomial.polynomial.polyfromroots(-np.arange(n)) if n else np.ones(1)


def marginal(rows, concentration, document_concentration=None):
    """log p(one cluster's token sequences), by expanding each document's polynomial in the mean."""

    def moment(powers):
        above = sum(_rising(concentration * b, n) for b, n in zip(BASE, powers, strict=True))
        return above - _rising(concentration, sum(powers))

    if document_concentration is None:
        return moment(rows.sum(0))
    polynomials = [np.ones(1)] * 3
    for row in rows:
        polynomials = [
            np.convolve(p, _rising_coefficients(n)) for p, n in zip(polynomials, row, strict=True)
        ]
    terms = [
        np.log([p[n] for p, n in zip(polynomials, powers, strict=True)]).sum()
        + sum(powers) * np.log(document_concentration)
        + moment(powers)
        for powers in itertools.product(*map(np.flatnonzero, polynomials))
    ]
    return logsumexp(terms, 0) - sum(_rising(document_concentration, row.sum()) for row in rows)


def log_likelihoods(rows, name):
    given = (1.5, 3.0) if name == "compound" else (1.5,)
    return oracles.log_likelihoods(rows, lambda rows: marginal(rows, *given))


def evidence(rows, name, r=0.5):
    priors = [oracles.sequential(z, 0.8, r) for z in oracles.partitions(len(rows))]
    return logsumexp(log_likelihoods(rows, name) + priors)


def test_the_oracle_sums_to_one():
    sequences = [np.bincount(words, minlength=3) for words in itertools.product(range(3), repeat=4)]
    assert logsumexp([marginal(row[None], 1.5, 3.0) for row in sequences]) == pytest.approx(
        0, abs=1e-9
    )


@pytest.mark.slow
@each_family
@pytest.mark.parametrize("moves", ["collapsed", "split_merge"])
@pytest.mark.parametrize("law", ["sequential", "exchangeable"])
def test_each_move(name, moves, law):
    run = RUN | {"num_samples": 4000}
    results = pdp_jax.sweep(
        COUNTS, [0.0, 1.5], 0.8, law=law, likelihood=FAMILIES[name], moves=moves, **run
    )
    for r, result in zip(results.r, results, strict=True):
        prior = partial(oracles.PRIORS[law], alpha=0.8, r=r)
        assert_matches(result.draws, oracles.posterior(prior, log_likelihoods(COUNTS, name)))


@pytest.mark.slow
def test_truncated_pitman_yor():
    with pytest.warns(pdp_jax.ClusterLimitWarning):
        result = pdp_jax.fit(
            COUNTS,
            alpha=2.0,
            law="pitman-yor",
            discount=0.3,
            max_clusters=3,
            likelihood=FAMILIES["compound"],
            **RUN,
        )
    prior = partial(oracles.pitman_yor, alpha=2.0, discount=0.3, max_clusters=3)
    assert_matches(result.draws, oracles.posterior(prior, log_likelihoods(COUNTS, "compound")))
    assert np.isfinite(result.held_out(NEW).log_probability)


@pytest.mark.parametrize("name", [pytest.param("multinomial", marks=pytest.mark.slow), "compound"])
def test_draws_and_held_out_probabilities(name):
    result = pdp_jax.fit(sparse.csr_array(COUNTS), 0.5, 0.8, likelihood=FAMILIES[name], **RUN)
    prior = partial(oracles.sequential, alpha=0.8, r=0.5)
    assert_matches(result.draws, oracles.posterior(prior, log_likelihoods(COUNTS, name)))

    def exact(new):
        return evidence(np.vstack([COUNTS, new]), name) - evidence(COUNTS, name)

    held, alone = result.held_out(NEW, num_particles=6000), [exact(row) for row in NEW]
    assert abs(held.log_probability - exact(NEW)) < 4 * held.error < 0.06
    assert abs(sum(alone) - exact(NEW)) > 0.2  # The second document profits from the first.
    np.testing.assert_allclose(result.score_samples(NEW), alone, atol=0.06)


@pytest.mark.slow
@each_family
def test_leave_one_out(name):
    result = pdp_jax.fit(COUNTS, 1.0, 0.8, likelihood=FAMILIES[name], **RUN)
    rest = np.mean([evidence(np.delete(COUNTS, i, 0), name, 1.0) for i in range(5)])
    assert result.loo == pytest.approx(evidence(COUNTS, name, 1.0) - rest, abs=0.1)


@pytest.mark.slow
def test_learned_concentrations_match_quadrature():
    logs = np.linspace(-7, 10, 35)
    grids = np.meshgrid(np.exp(logs), np.exp(logs), indexing="ij")
    hyper = sum(
        stats.gamma.logpdf(grid, PRIOR_SHAPE, scale=mean / PRIOR_SHAPE) + np.log(grid)
        for grid, mean in zip(grids, (3, DOCUMENT_PRIOR_MEAN), strict=True)
    )
    priors = np.array([oracles.sequential(z, 0.8, 1.5) for z in oracles.partitions(5)])
    joint = oracles.log_likelihoods(COUNTS, lambda rows: marginal(rows, *grids))
    joint = softmax(joint + hyper + priors[:, None, None])

    family = pdp_jax.CompoundMultinomial(base=BASE)
    result = pdp_jax.fit(
        COUNTS, 1.5, 0.8, likelihood=family, **RUN | {"num_samples": 5000, "num_warmup": 400}
    )
    assert_matches(result.draws, joint.sum((1, 2)))
    for name, grid in zip(("concentration", "document_concentration"), grids, strict=True):
        means = np.log(result.posterior[name]).mean(1)
        assert abs(means.mean() - (joint * np.log(grid)).sum()) < 4 * stats.sem(means)


@pytest.mark.parametrize("name", [pytest.param("multinomial", marks=pytest.mark.slow), "compound"])
def test_the_elbo_rises_and_stays_below_the_evidence(name):
    options = {"likelihood": FAMILIES[name], "method": "variational", "order": "given"}
    results = pdp_jax.sweep(COUNTS, [0.5, 1.5], 0.8, init=[0, 0, 1, 1, 0], **options)
    for r, result in zip(results.r, results, strict=True):
        assert (np.diff(result.elbo_trace) >= 0).all() and result.elbo > result.elbo_trace[0]
        assert evidence(COUNTS, name, r) - 6 < result.elbo < evidence(COUNTS, name, r)
    if name == "multinomial":  # At hard labels it is the log joint, with two slots to name.
        z = (0, 0, 1, 1, 0)
        joint = log_likelihoods(COUNTS, name)[oracles.partitions(5).index(z)] + oracles.sequential(
            z, 0.8, 0.5
        )
        assert results[0].elbo_trace[0] == pytest.approx(joint - np.log(2), abs=1e-3)
