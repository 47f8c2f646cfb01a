"""`PDPGibbs`, `Collapsed` and `relabel` as users call them."""

import pickle
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SA, Predictive, init_to_value, log_likelihood
from numpyro.infer.util import potential_energy
from oracles import NIW, POINTS
from scipy import stats
from sklearn.metrics import adjusted_rand_score
lazy import arviz

import pdp_jax
from pdp_jax import Collapsed, Gaussian, PDPGibbs, PoweredDirichletProcess
from pdp_jax.gibbs.state import Assignment
from pdp_jax.infer import layout, probes
from pdp_jax.infer.density import Density
from pdp_jax.infer.laplace import Fit
from pdp_jax.numerics.branching import when

KEY = jax.random.key(0)
TRUTH = np.arange(90) % 3
X = np.random.default_rng(0).uniform(1, 2, 90)
Y = np.array([-4.0, 0.5, 5.0])[TRUTH] * X + 0.3 * np.random.default_rng(1).normal(size=90)


def lines(x, y=None, slots=8, plate=None):
    z = numpyro.sample("z", PoweredDirichletProcess(0.5, 0.8, len(x), max_clusters=slots))
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    with numpyro.plate("clusters", plate or slots):
        slope = numpyro.sample("slope", dist.Normal(0.0, 100.0))
    numpyro.deterministic("angle", jnp.arctan(slope))
    with numpyro.plate("points", len(x)):
        numpyro.sample("y", dist.StudentT(4.0, slope[z] * x, noise), obs=y)


def sampler(kernel, **options):
    defaults = {"num_warmup": 200, "num_samples": 100, "progress_bar": False}
    return MCMC(kernel, **defaults | options)


def labels(n=5, slots=4):
    return numpyro.sample("z", PoweredDirichletProcess(1.0, 0.5, n, slots))


def means(size=4):
    with numpyro.plate("clusters", size):
        return numpyro.sample("mu", dist.Normal())


def observe(loc, y=POINTS[:, 0]):
    numpyro.sample("y", dist.Normal(loc), obs=y)


def in_a_plate(body, *plate):
    def model():
        with numpyro.plate(*plate):
            body()

    return model


def collapsed_in_a_plate():
    z = labels()
    with numpyro.plate("points", 5):
        numpyro.sample("x", Collapsed(Gaussian(**NIW), z), obs=POINTS)


def improper():
    with numpyro.plate("clusters", 4):
        mu = numpyro.sample("mu", dist.ImproperUniform(dist.constraints.real, (), ()))
    observe(mu[labels()])


def one_short_plate_of_two():
    z, scale = labels(), numpyro.sample("scale", dist.HalfNormal().expand([3]))
    numpyro.sample("y", dist.Normal(means()[z], scale[z]), obs=POINTS[:, 0])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: observe(means(5)), "exactly one latent site"),
        (lambda: (labels(), handlers.scope(labels, "b")()), r"\['z', 'b/z'\]"),
        (in_a_plate(labels, "points", 5), "'z' must be one partition"),
        (handlers.scale(labels, 2.0), "'z' must be one partition"),
        (in_a_plate(labels, "points", 5, 2), "plate 'points' subsamples"),
        (collapsed_in_a_plate, "'x' covers all its rows"),
        (lambda: observe(means()[labels(slots=None)]), "'z' needs a prior with max_clusters"),
        (lambda: (labels(), numpyro.sample("b", dist.Bernoulli(0.5))), "'b' is discrete"),
        (lambda: observe(means(3)[labels()]), "'mu' has 3 entries .* max_clusters=4"),
        (lambda: observe(means(6)[labels()]), "'mu' has 6 entries"),
        (lambda: observe(jax.nn.one_hot(labels(), 2) @ means(2)), "'mu' has 2 entries"),
        (one_short_plate_of_two, "'scale' has 3 entries"),
        (lambda: observe(means()[labels()], np.full(5, np.nan)), "site 'y' is not finite"),
        (improper, "'mu' needs a proper prior"),
    ],
)
def test_a_model_that_cannot_be_sampled_names_its_site(model, message):
    with numpyro.validation_enabled(False), pytest.raises(ValueError, match=message):
        sampler(PDPGibbs(model)).run(KEY)


def test_a_short_plate_is_refused_inside_jit():
    start = jax.jit(lambda y: PDPGibbs(lines).init(KEY, 0, None, (X, y), {"plate": 5}).i)
    with pytest.raises(Exception, match="'slope' has 5 entries"):
        jax.block_until_ready(start(Y))


def test_bad_arguments():
    with pytest.raises(ValueError, match="inner_kernel must be like NUTS"):
        PDPGibbs(lines, SA(lines))
    with pytest.raises(ValueError, match="moves applies only"):
        PDPGibbs(lines, moves=["collapsed"]).init(KEY, 0, None, (X, Y), {})
    kernel, args = PDPGibbs(lines), (X, Y)
    for given, message in [
        ({"z": TRUTH + 6}, "integers from 0 to 7"),
        ({"z": TRUTH[:5]}, r"shape \(90,\)"),
        ({"slop": 0.0}, "each key of init_params"),
    ]:
        with pytest.raises(ValueError, match=message):
            kernel.init(KEY, 0, given, args)


@pytest.mark.parametrize(
    ("loc", "coupled", "unequal"),
    [
        (lambda mu, z: mu[z], False, False),
        (lambda mu, z: jax.nn.one_hot(z, 4) @ mu, False, False),
        (lambda mu, z: mu[z] + z, False, True),
        (lambda mu, z: mu[z[::-1]], True, False),
        (lambda mu, z: mu[z] - mu.mean(), True, False),
        (lambda mu, z: mu[z] / jnp.bincount(z, length=4)[z], True, False),
    ],
)
def test_probes(loc, coupled, unequal):
    def model():
        observe(loc(means(), labels()))

    found = jax.jit(partial(probes.examine, Density(model, layout.read(model), 4)))()
    assert {name for name, flag in found.coupled.items() if flag} == ({"y"} if coupled else set())
    assert {name for name, flag in found.unequal.items() if flag} == ({"y"} if unequal else set())


def test_terms_add_up_to_numpyros_density_when_every_size_is_equal():
    def model():
        z = labels(4)
        weights = numpyro.sample("weights", dist.Normal().expand([4]))
        top = numpyro.sample("top", dist.Exponential())
        with numpyro.plate("clusters", 4, dim=-1), numpyro.plate("columns", 4, dim=-2):
            low = numpyro.sample("low", dist.Uniform(-3.0, top))
        shares = numpyro.sample("shares", dist.Dirichlet(jnp.ones(3)), sample_shape=(4,))
        with (
            numpyro.plate("points", 4),
            handlers.mask(mask=np.arange(4) > 0),
            handlers.scale(scale=2),
        ):
            numpyro.sample("y", dist.Normal(weights @ low[:, z], shares[z, 0]), obs=Y[:4])

    found = layout.read(model)
    assert (found.slot_axes, found.point_axes) == ({"low": 1, "shares": 0}, {"y": 0})
    density, z, rng = Density(model, found, 4), jnp.array([2, 0, 2, 3]), np.random.default_rng(0)
    position = {name: jnp.asarray(rng.normal(size=shape)) for name, shape in found.shapes.items()}
    terms = density.terms(position, Assignment.of(z, 4))
    energy = jax.jit(partial(potential_energy, handlers.condition(model, {"z": z}), (), {}))
    assert -sum(map(np.sum, terms.values())) == pytest.approx(float(energy(position)), rel=1e-5)
    np.testing.assert_allclose(density.table(position)[np.arange(4), z], terms["y"], rtol=1e-5)
    np.testing.assert_array_equal(
        density.with_rows(position, density.rows(position))["low"], position["low"]
    )


@pytest.mark.parametrize("blocks", [(1, 3, 3), (3, 1, 1)])
def test_the_proposal_has_the_density_that_it_states(blocks):
    root = np.tril(np.random.default_rng(0).uniform(0.5, 1.5, blocks))
    fit = Fit(jnp.ones((4000, 3)), jnp.broadcast_to(root, (4000, *blocks)))
    matrix = root[0] if len(root) == 1 else np.diag(root.ravel())
    draws = jax.jit(fit.sample)(KEY)
    exact = stats.multivariate_t(np.ones(3), matrix.T @ matrix, 6)
    np.testing.assert_allclose(fit.log_prob(draws), exact.logpdf(draws), rtol=1e-4)
    radii = (np.linalg.solve(matrix.T, draws.T - 1) ** 2).mean(0)
    assert stats.kstest(radii, stats.f(3, 6).cdf).pvalue > 1e-3


def test_a_branch_is_skipped_under_vmap():
    calls = []

    def update(value):
        jax.debug.callback(lambda: calls.append(1))
        return value + 1

    batched = jax.jit(jax.vmap(jax.vmap(lambda flag: when(flag, update, jnp.zeros(())))))
    assert not batched(np.zeros((2, 2), bool)).any() and not calls
    np.testing.assert_array_equal(batched(np.eye(2, dtype=bool)), np.eye(2))


def test_collapsed_log_prob_and_samples():
    z = np.array([7, 2, 7, 7, 2])
    exact = oracles.log_likelihoods(POINTS)[oracles.partitions(5).index(oracles.canonical(z))]
    law = Collapsed(Gaussian(**NIW), z)
    assert float(law.log_prob(POINTS)) == pytest.approx(exact, rel=1e-4)
    assert float(jax.jit(law.log_prob)(POINTS)) == pytest.approx(exact, rel=1e-4)

    rows = np.asarray(jax.jit(law.sample, static_argnums=1)(KEY, (4000,)))
    assert rows.shape == (4000, 5, 2)
    # Within a cluster a difference is free of the mean; between clusters the rows are independent.
    within, single = stats.t(2.5, 0, np.sqrt(2 / 2.5)), stats.t(2.5, 0.2, np.sqrt(0.7 * 3.5 / 2.5))
    assert stats.kstest(rows[:, 0, 0] - rows[:, 2, 0], within.cdf).pvalue > 1e-3
    assert stats.kstest(rows[:, 1, 1], single.cdf).pvalue > 1e-3
    assert stats.spearmanr(rows[:, 0, 0], rows[:, 1, 0]).pvalue > 1e-3


def test_collapsed_errors():
    z = np.zeros(5, int)
    for call, message in [
        (lambda: Collapsed(Gaussian, z), "like Gaussian"),
        (lambda: Collapsed(Gaussian(), z / 2), "vector of integers"),
        (lambda: Collapsed(Gaussian(**NIW), z).log_prob(POINTS[:4]), "4 rows for 5 labels"),
        (lambda: Collapsed(Gaussian(), z).log_prob(POINTS), r"PDPGibbs\(model\).model"),
        (lambda: Collapsed(Gaussian(), z).sample(KEY), "num_columns"),
        (lambda: Collapsed(Gaussian(), z, 2).sample(KEY), "its mean and scale"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_relabel_undoes_any_renumbering():
    rng = np.random.default_rng(0)
    orders = np.array([[rng.permutation(8) for _ in range(20)] for _ in range(2)])
    z = orders[..., np.repeat([1, 0, 2], [30, 50, 10])]
    slope = orders.argsort(-1) * 10.0
    samples = {"z": z, "slope": slope, "angle": -slope, "noise": np.ones((2, 20))}
    found, certainty, aligned = pdp_jax.relabel(lines, samples, X, y=Y)
    np.testing.assert_array_equal(found, np.repeat([1, 0, 2], [30, 50, 10]))
    assert (certainty == 1).all() and (aligned["z"] == found).all()
    assert aligned["slope"].shape == (2, 20, 3) and (aligned["slope"] == [0, 10, 20]).all()
    assert (aligned["angle"] == -aligned["slope"]).all() and aligned["noise"].shape == (2, 20)
    with pytest.raises(ValueError, match="site 'z'"):
        pdp_jax.relabel(lines, {"slope": slope}, X, Y)


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimized")
def test_numpyros_tools(monkeypatch, capsys):
    for name in ("CI", "PYTEST_XDIST_WORKER"):  # NumPyro shows no progress bar under these.
        monkeypatch.delenv(name, raising=False)
    mcmc = sampler(PDPGibbs(lines), num_chains=2, chain_method="sequential", progress_bar=True)
    fields = ("potential_energy", "num_steps", "accept_prob", "hmc_state.adapt_state.step_size")
    with warnings.catch_warnings():
        warnings.simplefilter("error", pdp_jax.SlowModelWarning)
        mcmc.warmup(KEY, X, Y, extra_fields=(*fields, "acceptance"))
        mcmc.run(jax.random.key(1), X, Y, extra_fields=(*fields, "acceptance"))
    assert "3 clusters" in capsys.readouterr().err
    samples, extra = mcmc.get_samples(), mcmc.get_extra_fields()
    assert all(extra[name].shape == (200,) for name in fields) and not extra["slots_full"].any()
    np.testing.assert_array_equal(
        extra["num_clusters"], [len(set(z.tolist())) for z in samples["z"]]
    )
    assert extra["acceptance"]["parallel"].mean() > 0.9

    clusters = pdp_jax.relabel(lines, samples, X, Y)
    assert adjusted_rand_score(TRUTH, clusters.labels) == 1
    np.testing.assert_allclose(np.sort(clusters.samples["slope"].mean(0)), [-4, 0.5, 5], atol=0.15)
    assert np.abs(Predictive(lines, samples)(KEY, X)["y"].mean(0) - Y).mean() < 0.4
    loc = np.take_along_axis(samples["slope"], samples["z"], 1) * X
    exact = stats.t(4, loc, samples["noise"][:, None]).logpdf(Y)
    np.testing.assert_allclose(log_likelihood(lines, samples, X, Y)["y"], exact, atol=1e-3)

    data = arviz.from_numpyro(mcmc, log_likelihood=True)
    assert data.posterior["slope"].dims == ("chain", "draw", "clusters")
    assert data.log_likelihood["y"].shape == (2, 100, 90) and "num_clusters" in data.sample_stats
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(mcmc)).get_samples()["z"], samples["z"])


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimized")
def test_starting_values():
    kernel = PDPGibbs(lines, NUTS(lines, init_strategy=init_to_value(values={"noise": 0.25})))
    args, slopes = (X, Y), np.array([9, 9, 9, 9, 9, -4, 0.5, 5])
    state = kernel.init(KEY, 100, {"z": TRUTH}, args)
    assert (state.z["z"] == TRUTH).all() and np.exp(state.z["noise"]) == pytest.approx(0.25)
    assert (kernel.init(KEY, 100, {"slope": slopes}, args).z["z"] == TRUTH + 5).all()

    mcmc = sampler(kernel, num_chains=2, chain_method="vectorized", num_warmup=100)
    mcmc.run(jax.random.PRNGKey(0), X, Y, init_params={"z": np.stack([TRUTH, TRUTH + 5])})
    first = mcmc.get_samples(group_by_chain=True)["z"][:, 0]
    assert all(adjusted_rand_score(TRUTH, z) > 0.9 for z in first)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"chain_method": jax.vmap}, marks=pytest.mark.thorough),
        {"chain_method": "sequential", "jit_model_args": True},
    ],
)
@pytest.mark.usefixtures("unoptimized")
def test_full_slots_are_reported(options):
    mcmc = sampler(PDPGibbs(partial(lines, slots=2)), num_chains=2, **options)
    with pytest.warns(pdp_jax.ClusterLimitWarning, match="'z' fills all 2 slots"):
        mcmc.run(KEY, X, Y)
        assert mcmc.get_extra_fields()["slots_full"].all()
        jax.effects_barrier()


@pytest.mark.thorough
@pytest.mark.usefixtures("unoptimized")
def test_parallel_chains_in_float64_with_a_progress_bar():
    script = """
import os, numpyro
os.environ.pop("CI", None), os.environ.pop("PYTEST_XDIST_WORKER", None)
numpyro.set_host_device_count(2), numpyro.enable_x64()
from test_infer import *
mcmc = sampler(PDPGibbs(lines), num_chains=2, progress_bar=True)
mcmc.run(KEY, X, Y)
assert mcmc.chain_method == "parallel" and mcmc.get_samples()["slope"].dtype == np.float64
print(pdp_jax.relabel(lines, mcmc.get_samples(), X, Y).labels.max() + 1)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, text=True
    )
    assert done.stdout.split() == ["3"], done.stderr[-3000:]


@pytest.mark.slow
@pytest.mark.parametrize("shared", [pytest.param(False, marks=pytest.mark.thorough), True])
def test_diamond_from_the_default_start(shared):
    def model(x):
        z = numpyro.sample("z", PoweredDirichletProcess(1.0, 0.5, len(x), max_clusters=20))
        sigma = numpyro.sample("sigma", dist.HalfNormal(1.0).expand([] if shared else [20]))
        with numpyro.plate("clusters", 20):
            mu = numpyro.sample("mu", dist.Normal(0.0, 10.0).expand([2]).to_event(1))
        numpyro.sample("x", dist.Normal(mu[z], sigma if shared else sigma[z, None]), obs=x)

    rows, truth = pdp_jax.datasets.diamond()
    mcmc = sampler(PDPGibbs(model), num_warmup=500)
    mcmc.run(KEY, rows)
    assert adjusted_rand_score(truth, mcmc.get_samples()["z"][-1]) > 0.99


@pytest.mark.thorough
def test_many_parameters_in_each_slot():
    def model(counts):
        z = labels(len(counts), 10)
        with numpyro.plate("clusters", 10):
            shares = numpyro.sample("shares", dist.Dirichlet(jnp.ones(50)))
        numpyro.sample("counts", dist.Multinomial(60, shares[z]), obs=counts)

    rng = np.random.default_rng(0)
    mcmc = sampler(PDPGibbs(model))
    mcmc.run(KEY, rng.multinomial(60, rng.dirichlet(np.ones(50), 3)[TRUTH]))
    assert adjusted_rand_score(TRUTH, mcmc.get_samples()["z"][-1]) > 0.95


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimized")
def test_collapsed_with_numpyros_tools():
    def model(x):
        z = numpyro.sample("z", pdp_jax.ExchangeablePoweredProcess(1.0, 1.2, len(x)))
        numpyro.sample("x", Collapsed(Gaussian(), z), obs=x)

    rows, truth = pdp_jax.datasets.diamond(300)
    mcmc = sampler(PDPGibbs(model))
    mcmc.run(KEY, rows)
    samples = mcmc.get_samples()
    assert adjusted_rand_score(truth, pdp_jax.relabel(model, samples, rows).labels) > 0.95
    ours = log_likelihood(mcmc.sampler.model, samples, rows)["x"]
    theirs = pdp_jax.fit(rows).posterior["log_likelihood"]
    assert abs(ours.mean() - theirs.mean()) < theirs.std()
