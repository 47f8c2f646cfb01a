"""`PDPGibbs` and each of its moves against enumeration, on overlapping points."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
from numpyro.infer import HMC, MCMC
from oracles import NIW, POINTS, assert_matches
from scipy import stats
from scipy.special import softmax

import pdp_jax
from pdp_jax import Collapsed, Gaussian, PDPGibbs, PoweredDirichletProcess, SlowModelWarning
from pdp_jax.gibbs.state import Assignment
from pdp_jax.infer import layout, split_merge
from pdp_jax.infer.density import Density
from pdp_jax.infer.laplace import Snapshot

Y = np.array([0.0, 0.7, 1.5, -0.9, 2.1])
EVERY = oracles.partitions(5)
POWERS = np.linspace(-1.5, 3.5, 41)
pytestmark = pytest.mark.filterwarnings("ignore::pdp_jax.ClusterLimitWarning")


def run(kernel, *args, num_samples=1500, seed=0):
    mcmc = MCMC(
        kernel,
        num_warmup=200,
        num_samples=num_samples,
        num_chains=16,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(seed), *args)
    return mcmc.get_samples(group_by_chain=True)


def assert_mean(trace, exact):
    means = np.asarray(trace).mean(1)
    assert abs(means.mean() - exact) < 5 * means.std(ddof=1) / np.sqrt(len(means))


def normal_marginal(z, noise=0.6, spread=1.5, shared=0.0, mean=0.0):
    covariance = noise**2 * np.eye(5) + spread**2 * np.equal.outer(z, z) + shared**2
    return stats.multivariate_normal(np.zeros(5), covariance).logpdf(Y - mean)


LOG_LIKELIHOODS = np.array([normal_marginal(z) for z in EVERY])


def mixture(r, slots=5):
    z = numpyro.sample("z", PoweredDirichletProcess(0.8, r, 5, max_clusters=slots))
    with numpyro.plate("clusters", slots):
        mu = numpyro.sample("mu", dist.Normal(0.0, 1.5))
    with numpyro.plate("points", 5):
        numpyro.sample("y", dist.Normal(mu[z], 0.6), obs=Y)


@pytest.mark.slow
def test_a_run_vmapped_over_r():
    powers = [0.25, 1.5]
    samples = jax.vmap(lambda r: run(PDPGibbs(mixture), r))(jnp.array(powers))
    for i, r in enumerate(powers):
        exact = oracles.posterior(partial(oracles.sequential, alpha=0.8, r=r), LOG_LIKELIHOODS)
        assert_matches(np.asarray(samples["z"][i]), exact)
        own = np.take_along_axis(samples["mu"][i], samples["z"][i], -1)[..., 4]
        mates = np.array([np.equal(z, z[4]) for z in EVERY])
        assert_mean(own, exact @ (mates @ Y / (mates.sum(1) + (0.6 / 1.5) ** 2)))


def assert_r_matches_quadrature(samples, log_likelihoods, slots=None):
    priors = [[oracles.sequential(z, 0.8, r, slots) for z in EVERY] for r in POWERS]
    joint = softmax(priors + log_likelihoods + stats.norm.logpdf(POWERS, 1, 0.5)[:, None])
    assert_matches(np.asarray(samples["z"]), joint.sum(0))
    for moment in (1, 2):
        assert_mean(samples["r"] ** moment, joint.sum(1) @ POWERS**moment)


def test_learned_r_and_a_shared_mean_of_the_clusters():
    def model():
        r = numpyro.sample("r", dist.Normal(1.0, 0.5))
        z = numpyro.sample("z", PoweredDirichletProcess(0.8, r, 5, max_clusters=7))
        center = numpyro.sample("center", dist.Normal(0.0, 2.0))
        mu = numpyro.sample("mu", dist.Normal(center, 1.5).expand([7]).to_event(1))
        numpyro.sample("y", dist.Normal(mu[z], 0.6).to_event(1), obs=Y)

    samples = run(PDPGibbs(model))
    assert_r_matches_quadrature(samples, np.array([normal_marginal(z, shared=2.0) for z in EVERY]))


@pytest.mark.slow
@pytest.mark.parametrize(("slots", "r"), [(3, 0.25), (9, 1.5)])
def test_split_merge_alone(slots, r):
    def model():
        z = numpyro.sample("z", PoweredDirichletProcess(2.0, r, 5, max_clusters=slots))
        with numpyro.plate("clusters", slots):
            variance = numpyro.sample("variance", dist.InverseGamma(2.0, 0.8))
            mu = numpyro.sample("mu", dist.Normal(0.5, jnp.sqrt(variance / 0.4)))
        numpyro.sample("y", dist.Normal(mu[z], jnp.sqrt(variance[z])), obs=Y)

    density = Density(model, layout.read(model), slots)
    position = {"mu": jnp.linspace(-1, 1, slots), "variance": jnp.zeros(slots)}
    reference = Snapshot(position, jnp.array([0, 1, 1, 0, 2]))

    def conjugate_draw(key, labels):
        count, total, squares = (jnp.zeros(slots).at[labels].add((Y - 0.5) ** p) for p in range(3))
        keys, kappa = jax.random.split(key), 0.4 + count
        variance = (0.8 + (squares - total**2 / kappa) / 2) / jax.random.gamma(
            keys[0], 2 + count / 2
        )
        noise = jax.random.normal(keys[1], (slots,)) * jnp.sqrt(variance / kappa)
        return {"mu": 0.5 + total / kappa + noise, "variance": jnp.log(variance)}

    def step(assignment, key):
        draw_key, move_key = jax.random.split(key)
        state = conjugate_draw(draw_key, assignment.labels), assignment
        _, assignment, _ = split_merge.move(move_key, density, *state, reference, jnp.ones(2))
        return assignment, assignment.labels

    start = Assignment.of(jnp.zeros(5, jnp.int32), slots)
    keys = jax.random.split(jax.random.key(0), (16, 12_000))
    draws = jax.jit(jax.vmap(lambda keys: jax.lax.scan(step, start, keys)[1]))(keys)
    marginal = partial(oracles.gaussian_marginal, mean=[0.5], kappa=0.4, nu=4.0, scale=[[1.6]])
    prior = partial(oracles.sequential, alpha=2.0, r=r, max_clusters=slots)
    exact = oracles.posterior(prior, oracles.log_likelihoods(Y[:, None], marginal))
    assert_matches(np.asarray(draws)[:, 100:], exact)


def assert_labellings_match(draws, log_likelihood):
    """Against all 3^5 labellings, both as partitions and in the slot of one point."""
    every = list(itertools.product(range(3), repeat=5))
    log_priors = [
        oracles.sequential(z, 0.8, 0.5, 3) - np.log([3, 6, 6][len(set(z)) - 1]) for z in every
    ]
    exact = softmax(np.add(log_priors, [log_likelihood(np.array(z)) for z in every]))
    index = [EVERY.index(oracles.canonical(z)) for z in every]
    assert_matches(np.asarray(draws), np.bincount(index, exact, len(EVERY)))
    for slot in range(3):
        assert_mean(draws[..., 4] == slot, exact @ (np.array(every)[:, 4] == slot))


def slot_means(prior_mean=0.0):
    z = numpyro.sample("z", PoweredDirichletProcess(0.8, 0.5, 5, max_clusters=3))
    with numpyro.plate("clusters", 3):
        return z, numpyro.sample("mu", dist.Normal(prior_mean, 1.5))


@pytest.mark.slow
def test_coupled_points_and_unequal_slots():
    def model():
        z, mu = slot_means(jnp.array([0.0, 0.0, 2.0]))
        numpyro.factor("neighbours", 0.7 * (z[1:] == z[:-1]).sum())
        numpyro.sample("y", dist.Normal((mu - 0.5 * mu.mean())[z[::-1]] - 0.5 * z, 0.6), obs=Y)

    def log_likelihood(z):
        design = (np.eye(3) - 0.5 / 3)[z[::-1]]
        law = stats.multivariate_normal(
            design @ [0, 0, 2] - 0.5 * z, 0.36 * np.eye(5) + 2.25 * design @ design.T
        )
        return law.logpdf(Y) + 0.7 * (z[1:] == z[:-1]).sum()

    with pytest.warns(SlowModelWarning) as caught:
        samples = run(PDPGibbs(model, HMC(model, trajectory_length=2.0)))
    messages = " ".join(str(warning.message) for warning in caught)
    assert "factorise over points and slots at site 'neighbours', 'y'" in messages
    assert "unequally at site 'mu', 'y'" in messages
    assert_labellings_match(samples["z"], log_likelihood)


@pytest.mark.slow
def test_exact_even_if_the_probes_miss_the_coupling(monkeypatch):
    def model():
        z, mu = slot_means()
        numpyro.factor("apart", 1.2 * (z[0] != z[1]))
        numpyro.sample("y", dist.Normal((mu - 0.6 * mu.mean())[z], 0.6), obs=Y)

    def log_likelihood(z):
        design = (np.eye(3) - 0.6 / 3)[z]
        covariance = 0.36 * np.eye(5) + 2.25 * design @ design.T
        return stats.multivariate_normal(np.zeros(5), covariance).logpdf(Y) + 1.2 * (z[0] != z[1])

    monkeypatch.setattr("pdp_jax.infer.kernel._any", lambda flags: None)
    with pytest.warns(SlowModelWarning):
        samples = run(PDPGibbs(model), num_samples=3000)
    assert_labellings_match(samples["z"], log_likelihood)


@pytest.mark.slow
def test_a_latent_for_each_point_under_pitman_yor():
    def model():
        z = numpyro.sample("z", pdp_jax.PitmanYorProcess(0.5, 0.3, 5, max_clusters=6))
        with numpyro.plate("clusters", 6):
            mu = numpyro.sample("mu", dist.Normal(0.0, 1.5))
        with numpyro.plate("points", 5):
            true = numpyro.sample("true", dist.Normal(mu[z], 0.48))
            numpyro.sample("y", dist.Normal(true, 0.36), obs=Y)

    exact = oracles.posterior(partial(oracles.pitman_yor, alpha=0.5, discount=0.3), LOG_LIKELIHOODS)
    assert_matches(np.asarray(run(PDPGibbs(model), num_samples=3000)["z"]), exact)


@pytest.mark.slow
@pytest.mark.parametrize("slots", [None, 3])
def test_collapsed_with_learned_r(slots):
    def model(x):
        r = numpyro.sample("r", dist.Normal(1.0, 0.5))
        z = numpyro.sample("z", PoweredDirichletProcess(0.8, r, 5, slots))
        numpyro.sample("x", Collapsed(Gaussian(**NIW), z), obs=x)

    samples = run(PDPGibbs(model, moves=("collapsed",)), POINTS)
    assert_r_matches_quadrature(samples, oracles.log_likelihoods(POINTS), slots)
    assert PoweredDirichletProcess(0.8, 1.0, 5, slots).support(samples["z"]).all()
    if slots:
        assert_mean(samples["z"][..., 0] == 2, 1 / 3)


@pytest.mark.slow
def test_collapsed_agrees_with_fit_when_everything_is_learned():
    def model(x):
        r = numpyro.sample("r", dist.TruncatedNormal(1.0, 0.2, low=-1.0, high=3.0))
        alpha = numpyro.sample("alpha", dist.LogNormal(-2.0, 1.0))
        z = numpyro.sample("z", PoweredDirichletProcess(alpha, r, len(x)))
        numpyro.sample("x", Collapsed(Gaussian(), z), obs=x)

    rng = np.random.default_rng(0)
    x = (rng.normal(size=(24, 2)) + 3 * rng.integers(2, size=(24, 1))) * [1, 1000] + [1.7e9, 0]
    ours = {name: np.asarray(value) for name, value in run(PDPGibbs(model), x).items()}
    theirs = pdp_jax.fit(x, order="given", num_chains=16, num_samples=1500)
    for a, b in [
        (ours["r"], theirs.posterior["r"]),
        (np.log(ours["alpha"]), np.log(theirs.posterior["alpha"])),
        (ours["x_kappa"], theirs.posterior["kappa"]),
        (ours["x_log_excess_nu"], np.log(theirs.posterior["nu"] - 3)),
        (ours["z"].max(-1) + 1, theirs.posterior["num_clusters"]),
        (ours["z"][..., 1] == 0, theirs.draws[..., 1] == 0),
    ]:
        assert_mean(a - 1.0 * b, 0)


@pytest.mark.slow
def test_two_collapsed_sites_with_a_sampled_hyperparameter():
    def model():
        z = numpyro.sample("z", PoweredDirichletProcess(0.8, 0.5, 5, max_clusters=5))
        kappa = numpyro.sample("kappa", dist.Uniform(0.1, 2.0))
        for column in range(2):
            likelihood = Gaussian(mean=0.3, kappa=kappa, nu=3.0, scale=0.6)
            numpyro.sample(f"x{column}", Collapsed(likelihood, z), obs=POINTS[:, column])

    def marginal(rows, kappa):
        return sum(
            oracles.gaussian_marginal(rows[:, [d]], [0.3], kappa, 3, [[0.6]]) for d in (0, 1)
        )

    kappas = np.linspace(0.1, 2.0, 25)[1::2]
    joint = [oracles.log_likelihoods(POINTS, partial(marginal, kappa=kappa)) for kappa in kappas]
    joint = softmax(np.add(joint, [oracles.sequential(z, 0.8, 0.5) for z in EVERY]))
    with pytest.warns(SlowModelWarning, match="'x0', 'x1'"):
        samples = run(PDPGibbs(model))
    assert_matches(np.asarray(samples["z"]), joint.sum(0))
    assert_mean(samples["kappa"], joint.sum(1) @ kappas)
