import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import oracles
import pytest
from numpyro.infer import Predictive, log_likelihood
from scipy import stats
from scipy.special import gammaln

from pdp_jax import ExchangeablePoweredProcess, PitmanYorProcess, PoweredDirichletProcess
from pdp_jax.partitions.counting import ranks

POWERS = np.array([-3, -0.5, 0, 0.5, 1, 1.5, 20])
PRIORS = {
    "sequential": (PoweredDirichletProcess, POWERS),
    "exchangeable": (ExchangeablePoweredProcess, POWERS),
    "pitman-yor": (PitmanYorProcess, np.array([0, 0.3, 0.9])),
}
each_prior = pytest.mark.parametrize("law", PRIORS)
each_truncated = pytest.mark.parametrize("law", ["sequential", "pitman-yor"])


@each_prior
@pytest.mark.parametrize("n", [1, 2, 4, 7])
def test_sums_to_one_and_matches_the_definition(law, n):
    prior, values = PRIORS[law]
    every = oracles.partitions(n)
    log_probs = np.asarray(prior(0.7, values, n).log_prob(np.array(every)[:, None]))
    np.testing.assert_allclose(np.exp(log_probs).sum(0), 1, rtol=1e-4)
    exact = [[oracles.PRIORS[law](z, 0.7, value) for value in values] for z in every]
    np.testing.assert_allclose(log_probs, exact, rtol=1e-5, atol=1e-4)


@each_truncated
@pytest.mark.parametrize(("n", "slots"), [(7, 3), (3, 5), (4, 1)])
def test_slot_form_sums_to_one_and_matches_the_definition(law, n, slots):
    prior, values = PRIORS[law]
    every = list(itertools.product(range(slots), repeat=n))
    log_probs = np.asarray(prior(1.3, values, n, slots).log_prob(np.array(every)[:, None]))
    np.testing.assert_allclose(np.exp(log_probs).sum(0), 1, rtol=1e-4)
    exact = [
        [
            oracles.PRIORS[law](z, 1.3, v, slots) - math.log(math.perm(slots, len(set(z))))
            for v in values
        ]
        for z in every[::7]
    ]
    np.testing.assert_allclose(log_probs[::7], exact, rtol=1e-5, atol=1e-4)


def _assert_sampled_from(counts, probabilities):
    expected = probabilities / probabilities.sum() * counts.sum()
    rare = expected < 5
    observed, expected = (np.append(a[~rare], a[rare].sum() + 5) for a in (counts, expected))
    assert stats.chisquare(observed, expected).pvalue > 1e-4


@each_prior
def test_samples_match_log_prob(law):
    prior, values = PRIORS[law]
    distribution = prior(0.8, values, 5)
    draws = np.asarray(distribution.sample(jax.random.key(0), (20_000,)))
    assert distribution.support(draws).all()
    exact = np.exp(np.float64(distribution.log_prob(np.array(oracles.partitions(5))[:, None])))
    for i in range(len(values)):
        _assert_sampled_from(oracles.frequencies(draws[:, i]) * len(draws), exact[:, i])


@each_truncated
def test_slot_samples_match_log_prob(law):
    distribution = PRIORS[law][0](2.0, 0.4, 5, 3)
    draws = np.asarray(distribution.sample(jax.random.PRNGKey(1), (30_000,)))
    exact = np.exp(np.float64(distribution.log_prob(list(itertools.product(range(3), repeat=5)))))
    _assert_sampled_from(np.bincount(draws @ 3 ** np.arange(5)[::-1], minlength=243), exact)


def test_long_samples_have_the_dirichlet_process_mean():
    draws = PoweredDirichletProcess(30.0, 1.0, 400).sample(jax.random.key(2), (300,))
    chances = 30 / (30 + np.arange(400))
    error = math.sqrt(np.sum(chances * (1 - chances)) / 300)
    assert abs((draws.max(1) + 1).mean() - chances.sum()) < 4 * error
    first_size = (draws == 0).sum(1)
    assert abs(first_size.mean() - (1 + 399 / 31)) < 4 * first_size.std() / math.sqrt(300)


def test_closed_forms():
    z = np.array(oracles.canonical(np.random.default_rng(0).integers(6, size=60)))
    sizes, alpha = np.bincount(z), 1.7
    opened = len(sizes) * math.log(alpha)
    ewens = opened + gammaln(sizes).sum() + gammaln(alpha) - gammaln(alpha + 60)
    for prior in (
        PoweredDirichletProcess(alpha, 1.0, 60),
        ExchangeablePoweredProcess(alpha, 1.0, 60),
        PitmanYorProcess(alpha, 0.0, 60),
    ):
        assert prior.log_prob(z) == pytest.approx(ewens, rel=1e-5)
    uniform = opened - np.log(alpha + np.append(0, np.maximum.accumulate(z)[:-1] + 1)).sum()
    assert PoweredDirichletProcess(alpha, 0.0, 60).log_prob(z) == pytest.approx(uniform, rel=1e-5)


@pytest.mark.parametrize("slots", [None, 5])
def test_long_sequences_at_extreme_powers(slots):
    z = np.array(oracles.canonical(np.random.default_rng(1).integers(5, size=2000)))
    offset = math.log(120) if slots else 0
    score = jax.value_and_grad(lambda r: PoweredDirichletProcess(1.0, r, 2000, slots).log_prob(z))
    for r in (-3.0, -1.0, 0.5, 9.0, 20.0):
        value, slope = score(r)
        assert value == pytest.approx(oracles.sequential(z, 1.0, r, slots) - offset, rel=1e-3)
        assert np.isfinite(slope)


@each_prior
def test_gradients_match_differences_under_jit_and_vmap(law):
    prior, values = PRIORS[law]
    z, exact, h = (0, 1, 0, 0, 2, 1), oracles.PRIORS[law], 1e-5
    slopes = jax.jit(jax.vmap(jax.grad(lambda a, v: prior(a, v, 6).log_prob(z), (0, 1)), (None, 0)))
    by_alpha = [(exact(z, 0.7 + h, v) - exact(z, 0.7 - h, v)) / (2 * h) for v in values]
    by_value = [(exact(z, 0.7, v + h) - exact(z, 0.7, v - h)) / (2 * h) for v in values]
    np.testing.assert_allclose(slopes(0.7, values), [by_alpha, by_value], rtol=1e-3, atol=1e-3)


@each_prior
def test_broadcasts_and_passes_through_jit(law):
    prior = PRIORS[law][0](jnp.array([[0.5], [2.0]]), jnp.array([0.1, 0.2, 0.6]), 4)
    draws = jax.jit(lambda prior, key: prior.sample(key, (5,)))(prior, jax.random.key(0))
    assert draws.shape == (5, 2, 3, 4)
    log_probs = jax.jit(lambda prior: prior.log_prob(draws))(prior)
    exact = oracles.PRIORS[law](tuple(draws[3, 1, 2].tolist()), 2.0, 0.6)
    assert log_probs[3, 1, 2] == pytest.approx(exact, rel=1e-4)
    assert prior.expand((7, 2, 3)).log_prob(draws[0]).shape == (7, 2, 3)


def test_values_outside_the_support():
    values = np.array([[1, 0, 0], [0, 2, 1], [0, -1, 0], [0, 0.5, 1], [0, 1, 7]])
    assert np.isneginf(PoweredDirichletProcess(1.0, 0.5, 3).log_prob(values)).all()
    in_slots = PoweredDirichletProcess(1.0, 0.5, 3, max_clusters=3).log_prob(values)
    assert np.isfinite(in_slots).tolist() == [True, True, False, False, False]
    with pytest.raises(ValueError, match="num_points=3"):
        PoweredDirichletProcess(1.0, 0.5, 3).log_prob([0, 0])


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("alpha", lambda: PoweredDirichletProcess(0.0, 1.0, 3)),
        ("r", lambda: ExchangeablePoweredProcess(1.0, np.nan, 3)),
        ("discount", lambda: PitmanYorProcess(1.0, 1.0, 3)),
        ("num_points", lambda: PoweredDirichletProcess(1.0, 1.0, 2.5)),
        ("max_clusters", lambda: PoweredDirichletProcess(1.0, 1.0, 3, 0)),
    ],
)
def test_bad_arguments_are_named(name, make):
    with pytest.raises(ValueError, match=f"^{name} must"):
        make()


def test_inside_a_numpyro_model():
    def model(z=None):
        r = numpyro.sample("r", numpyro.distributions.Normal(1.0, 0.5))
        numpyro.sample("z", PoweredDirichletProcess(1.0, r, 6), obs=z)

    draws = Predictive(model, num_samples=3)(jax.random.key(0))
    z = draws["z"][0]
    exact = [oracles.sequential(z.tolist(), 1.0, float(r)) for r in draws["r"]]
    np.testing.assert_allclose(log_likelihood(model, {"r": draws["r"]}, z)["z"], exact, rtol=1e-4)


@pytest.mark.parametrize("slots", [9, 5000])
def test_ranks_count_earlier_points(slots):
    z = np.random.default_rng(slots).integers(9, size=333)
    assert ranks(jnp.asarray(z), slots).tolist() == [np.sum(z[:i] == k) for i, k in enumerate(z)]


@each_prior
@pytest.mark.filterwarnings("error")
def test_float64(law):
    with jax.enable_x64():
        prior = PRIORS[law][0](0.7, 0.3, 6)
        z = prior.sample(jax.random.key(0))
        exact = oracles.PRIORS[law](z.tolist(), 0.7, 0.3)
        assert prior.log_prob(z) == pytest.approx(exact, abs=1e-10)
