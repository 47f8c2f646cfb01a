"""`PDPGuide` and `PDPELBO` under NumPyro's `SVI`."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import oracles
import pytest
from numpyro.infer import SVI, Predictive, Trace_ELBO
from oracles import NIW, POINTS
from scipy import stats
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score

from pdp_jax import PDPELBO, Collapsed, Gaussian, PDPGuide, PoweredDirichletProcess, relabel

KEY = jax.random.key(0)
TRUTH = np.arange(90) % 3
X = np.random.default_rng(0).uniform(1, 2, 90)
NOISE = 0.3 * np.random.default_rng(1).normal(size=90)
SLOPES = np.array([-4.0, 0.5, 5.0])


def lines(x, y=None):
    r = numpyro.sample("r", dist.Normal(1.0, 0.5))
    z = numpyro.sample("z", PoweredDirichletProcess(0.5, r, len(x), max_clusters=8))
    noise = numpyro.param("noise", 0.6, constraint=dist.constraints.positive)
    with numpyro.plate("clusters", 8):
        slope = numpyro.sample("slope", dist.Normal(0.0, 10.0))
    with numpyro.plate("points", len(x)):
        numpyro.sample("y", dist.Normal(slope[z] * x, noise), obs=y)


def means(y, r):
    z = numpyro.sample("z", PoweredDirichletProcess(1.0, r, len(y), max_clusters=4))
    with numpyro.plate("clusters", 4):
        mu = numpyro.sample("mu", dist.Normal(0.0, 5.0))
    with numpyro.plate("points", len(y)):
        numpyro.sample("y", dist.Normal(mu[z], 0.5), obs=y)


def run(model, guide, *args, optimizer=None, steps=1500, particles=4):
    optimizer = optimizer or optax.adam(optax.linear_schedule(0.05, 0.001, steps))
    svi = SVI(model, guide, optimizer, PDPELBO(particles))
    return svi.run(KEY, steps, *args, progress_bar=False)


@pytest.mark.slow
def test_regressions_with_a_parameter_of_their_own():
    y, guide = SLOPES[TRUTH] * X + NOISE, PDPGuide(lines)
    params = run(lines, guide, X, y).params
    assert float(params["noise"]) == pytest.approx(NOISE.std(), rel=0.05)
    samples = Predictive(guide, params=params, num_samples=2000)(KEY, X, y)
    labels, _, samples = relabel(lines, samples, X, y)
    assert adjusted_rand_score(TRUTH, labels) == 1
    # Given certain labels, each slope's posterior is normal, so the guide can be exact.
    precision = np.bincount(labels, X**2) / params["noise"] ** 2
    mean = np.bincount(labels, X * y) / np.bincount(labels, X**2)
    np.testing.assert_allclose(samples["slope"].mean(0), mean, atol=0.01)
    np.testing.assert_allclose(samples["slope"].std(0), precision**-0.5, rtol=0.12)
    new = Predictive(lines, guide=guide, params=params, num_samples=200)(KEY, X)["y"]
    assert np.abs(new.mean(0) - y).mean() < 0.3

    with pytest.warns(UserWarning), pytest.raises(ValueError, match="its own objective"):
        SVI(lines, guide, optax.adam(0.1), Trace_ELBO()).run(KEY, 1, X, y, progress_bar=False)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pdp_jax.ClusterLimitWarning")
@pytest.mark.parametrize("r", [0.5, 2.7])
def test_objective_is_the_log_joint_where_labels_are_certain(r):
    y = np.array([-4.0, 4.2, -3.8, 3.9, -4.3])
    guide = PDPGuide(means)
    result = run(means, guide, y, r, particles=8)

    def marginal(rows):
        return stats.multivariate_normal(cov=25 + 0.25 * np.eye(len(rows))).logpdf(rows)

    joints = oracles.log_likelihoods(y, marginal) + [
        oracles.sequential(z, 1.0, r, 4) for z in oracles.partitions(5)
    ]
    exact = joints[oracles.partitions(5).index((0, 1, 0, 1, 0))] - np.log(4 * 3)
    losses = np.asarray(result.losses[-500:])
    assert -losses.mean() == pytest.approx(exact, abs=4 * losses.std() / np.sqrt(500) + 0.01)
    assert exact < logsumexp(joints)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::pdp_jax.ClusterLimitWarning")
def test_labels_that_start_wrong_and_other_data():
    guide, y = PDPGuide(means), 4.0 * (TRUTH - 1) + NOISE
    params = run(means, guide, y, 1.0, steps=1).params
    wrong = params["pdp_logits"].at[:5].set(jnp.roll(params["pdp_logits"][:5], 1, 1))
    svi = SVI(means, guide, optax.sgd(0.02), PDPELBO())
    result = svi.run(
        KEY, 500, y, 1.0, init_params=params | {"pdp_logits": wrong}, progress_bar=False
    )
    assert adjusted_rand_score(TRUTH, result.params["pdp_logits"].argmax(1)) == 1

    halves = np.arange(90) % 2
    params = run(means, guide, 6.0 * halves + NOISE, 1.0, steps=100).params
    assert adjusted_rand_score(halves, params["pdp_logits"].argmax(1)) == 1


@pytest.mark.slow
def test_collapsed_objective_is_below_the_evidence():
    def model(rows):
        z = numpyro.sample("z", PoweredDirichletProcess(0.7, 0.5, 5))
        numpyro.sample("x", Collapsed(Gaussian(**NIW), z), obs=rows)

    guide = PDPGuide(model)
    result = run(model, guide, POINTS, steps=500)
    priors = [oracles.sequential(z, 0.7, 0.5) for z in oracles.partitions(5)]
    evidence = logsumexp(oracles.log_likelihoods(POINTS) + priors)
    assert evidence - 4 < -result.losses[-1] < evidence
    draws = Predictive(guide, params=result.params, num_samples=20)(KEY, POINTS)["z"]
    assert np.isfinite(PoweredDirichletProcess(0.7, 0.5, 5).log_prob(draws)).all()


def test_refusals():
    def neighbours(y):
        z = numpyro.sample("z", PoweredDirichletProcess(1.0, 1.0, len(y), max_clusters=3))
        numpyro.factor("smooth", (z[1:] == z[:-1]).sum())

    with pytest.raises(ValueError, match="site 'smooth' does not"):
        run(neighbours, PDPGuide(neighbours), np.zeros(5))
    with pytest.raises(ValueError, match="needs a PDPGuide"):
        PDPELBO().loss(KEY, {}, lines, lines)
