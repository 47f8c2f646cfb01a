"""The pure functions: joint-distribution tests, single moves, and use inside jit, vmap and scan."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from jax import lax
from oracles import NIW, POINTS
from scipy import stats

import pdp_jax
from pdp_jax import gibbs
from pdp_jax.gibbs import collapsed, parallel
from pdp_jax.gibbs.state import Assignment
from pdp_jax.likelihoods import hierarchical
from pdp_jax.likelihoods.base import score, summarize
from pdp_jax.priors.hyperpriors import Hyperpriors
from pdp_jax.priors.laws import ExchangeableLaw, PitmanYorLaw, SequentialLaw

POWERS = [-0.5, 0.0, 0.5, 1.0, 1.5]


@pytest.mark.parametrize(
    ("name", "make", "values"),
    [
        ("sequential", SequentialLaw, POWERS),
        ("exchangeable", ExchangeableLaw, POWERS),
        ("pitman-yor", PitmanYorLaw, [0.0, 0.4, 0.8]),
    ],
)
def test_parallel_sweep_alone_is_exact_given_the_number_of_clusters(name, make, values):
    rows = np.vstack([POINTS, [0.4, 0.9]])
    x, likelihood, _ = pdp_jax.Gaussian(**NIW).prepare(rows)

    def chain(key, value, count, fraction):
        def step(assignment, key):
            keys = jax.random.split(key, 4)
            moments = summarize(likelihood, x, assignment.labels, 3)
            drawn = jax.vmap(likelihood.sample_parameters)(keys[1:], moments)
            scores = partial(score, likelihood.log_likelihood, drawn)
            law = make(jnp.array(0.8), value)
            assignment, _ = parallel.sweep(keys[0], law, scores, x, assignment, fraction)
            return assignment, assignment.labels

        start = Assignment.of(jnp.arange(6) % count, 3)
        return lax.scan(step, start, jax.random.split(key, 6000))[1][100:]

    run = jax.jit(jax.vmap(chain, (0, None, None, None)))
    log_likelihoods = oracles.log_likelihoods(rows)
    counts = np.max(oracles.partitions(6), 1) + 1
    for seed, value in enumerate(values):
        count, fraction = [(2, 1.0), (3, 0.7)][seed % 2]
        draws = run(jax.random.split(jax.random.key(seed), 16), value, count, fraction)
        prior = partial(lambda z, v: oracles.PRIORS[name](z, 0.8, v), v=value)
        exact = oracles.posterior(prior, log_likelihoods, 6) * (counts == count)
        oracles.assert_matches(np.asarray(draws), exact / exact.sum())


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("sequential", SequentialLaw),
        pytest.param("exchangeable", ExchangeableLaw, marks=pytest.mark.slow),
    ],
)
def test_scan_in_blocks_is_exact(name, make, monkeypatch):
    monkeypatch.setattr(collapsed, "_BLOCK_CELLS", 1)
    monkeypatch.setattr(collapsed, "_MIN_BLOCK", 3)
    x, likelihood, _ = pdp_jax.Gaussian(**NIW).prepare(POINTS)

    def chain(key, r):
        def step(assignment, key):
            moments = summarize(likelihood, x, assignment.labels, 5)
            law = make(jnp.array(0.8), r)
            assignment = collapsed.sweep(key, law, likelihood, x, assignment, moments, 5, 1)[0]
            return assignment, assignment.labels

        start = Assignment.of(jnp.zeros(5, jnp.int32), 5)
        return lax.scan(step, start, jax.random.split(key, 6000))[1][100:]

    run = jax.jit(jax.vmap(chain, (0, None)))
    for r in (-0.5, 0.5, 1.5):
        prior = partial(oracles.PRIORS[name], alpha=0.8, r=r)
        exact = oracles.posterior(prior, oracles.log_likelihoods(POINTS))
        oracles.assert_matches(np.asarray(run(jax.random.split(jax.random.key(0), 16), r)), exact)


WIDE = Hyperpriors(r=(1, 0.5), log_alpha=(0, 1.5))  # The default would seldom draw many clusters.


def _draw_joint(rng, count, size, blocks, width):
    """Hyperparameters, partitions and data from the model, using SciPy and the prior's sampler."""
    r = stats.truncnorm(-4, 4, *WIDE.r).rvs(count, rng)
    alpha = np.exp(rng.normal(*WIDE.log_alpha, count))
    kappa = rng.gamma(hierarchical.KAPPA_PRIOR[0], 1 / hierarchical.KAPPA_PRIOR[1], count)
    nu = (
        width
        + 1
        + np.exp(
            stats.truncnorm(-hierarchical.NU_CUT, hierarchical.NU_CUT, *hierarchical.NU_PRIOR).rvs(
                count, rng
            )
        )
    )
    shape, rate = hierarchical.VARIANCE_PRIOR
    scale = nu[:, None, None] * rng.gamma(shape, 1 / rate, (count, blocks, width))
    prior = pdp_jax.PoweredDirichletProcess(alpha, r, size)
    labels = np.asarray(prior.sample(jax.random.key(rng.integers(2**31))))
    x = np.empty((count, size, blocks, width))
    for i, block in np.ndindex(count, blocks):
        clusters = labels[i].max() + 1
        sigma = stats.invwishart.rvs(nu[i], np.diag(scale[i, block]), clusters, rng)
        roots = np.linalg.cholesky(np.reshape(sigma, (clusters, width, width)))
        centers = rng.normal(size=(clusters, width)) / np.sqrt(kappa[i])
        white = centers[labels[i]] + rng.normal(size=(size, width))
        x[i, :, block] = np.einsum("nij,nj->ni", roots[labels[i]], white)
    zeros = np.zeros((count, blocks, width))
    likelihood = hierarchical.HierarchicalWishart(
        zeros, kappa, nu, scale[..., None] * np.eye(width), zeros, ("scale", "kappa", "nu")
    )
    law = SequentialLaw(alpha, r, moderate=True)
    return jax.tree.map(jnp.asarray, (x.reshape(count, size, -1), law, likelihood, labels))


@pytest.mark.parametrize(
    ("size", "blocks", "width"),
    [(60, 1, 3), pytest.param(8, 2, 1, marks=pytest.mark.slow)],
    ids=["full", "diagonal"],
)
def test_joint_distribution(size, blocks, width):
    """Geweke's (2004) identity: steps from a draw of the joint law leave it a draw of that law.

    Many short independent chains stand in for one long one, so the errors are exact. Sixty rows
    also exercise the batched proposals, which five rows never reach.
    """
    count = 12_000 if size < 10 else 1500
    x, law, likelihood, labels = _draw_joint(
        np.random.default_rng(size), count, size, blocks, width
    )

    def measure(state, x):
        fitted, sizes = state.likelihood, state.assignment.sizes
        values = [
            state.law.r,
            jnp.log(state.law.alpha),
            jnp.log(fitted.kappa),
            jnp.log(fitted.nu - width - 1),
            jnp.log(fitted.scale[0, 0, 0] / fitted.nu),
            jnp.log(fitted.scale[-1, -1, -1] / fitted.nu),
            jnp.log(state.assignment.num_clusters),
        ]
        return jnp.array(
            [
                *values,
                *(value**2 for value in values),
                values[0] * values[-1],
                values[1] * values[-1],
                (values[3] - 1) * (values[4] + values[5] + 2.5),  # centred near the prior means
                jnp.log(sizes.max()),
                sizes[state.labels[0]],
                sizes[state.labels[-1]],
                jax.vmap(fitted.log_marginal)(state.stats).sum(),
                state.law.log_prob(state.assignment.ranks),
            ]
        )

    def chain(key, x, law, likelihood, labels):
        state = gibbs.init(x, law, likelihood, num_slots=size, labels=labels, learn=("r", "alpha"))
        state = state.replace(likelihood=likelihood, hyperpriors=WIDE)
        end, _ = lax.scan(lambda s, k: gibbs.step(k, s, x), state, jax.random.split(key, 12))
        return measure(end, x) - measure(state, x)

    keys = jax.random.split(jax.random.key(0), count)
    changes = np.asarray(
        lax.map(lambda args: chain(*args), (keys, x, law, likelihood, labels), batch_size=20)
    )
    assert (np.mean(changes != 0, 0) > 0.15).all()
    z_scores = changes.mean(0) / changes.std(0) * np.sqrt(count)
    assert np.abs(z_scores).max() < 4, z_scores.round(1)


@pytest.mark.thorough
def test_own_program_reports_overflow_and_keeps_its_statistics():
    rows, truth = pdp_jax.datasets.blobs(80, num_columns=2, num_clusters=8)
    x, likelihood, _ = pdp_jax.Gaussian().prepare(rows)

    @jax.jit
    @jax.vmap
    def run(r):
        state = gibbs.init(x, pdp_jax.PoweredDirichletProcess(1.0, r, 80), likelihood, num_slots=3)
        keys = jax.random.split(jax.random.key(0), 5000)
        return lax.scan(
            lambda s, k: gibbs.step(k, s, x, moves=("collapsed", "split_merge")), state, keys
        )

    states, infos = run(jnp.array([0.5, 1.0]))
    assert truth.max() > 3 and infos.overflow.any(1).all()
    state = jax.tree.map(lambda leaf: leaf[0], gibbs.grow(states, 6))
    recount = Assignment.of(state.labels, 6), summarize(state.likelihood, x, state.labels, 6)
    close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)
    jax.tree.map(close, (state.assignment, state.stats), recount)
