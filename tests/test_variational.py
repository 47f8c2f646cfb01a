"""Variational `fit` and `sweep`, and `compare`. Most cases are 300 x 2, to share one program."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.scipy.special import betaln
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import pdp_jax
from pdp_jax import Gaussian, PoweredDirichletProcess, compare, datasets, variational
from pdp_jax.kernels.optimizers import TableOptimizer
from pdp_jax.run import driver
from pdp_jax.run.climbing import climb
from pdp_jax.run.driver import Runs
from pdp_jax.run.problem import Problem
from pdp_jax.run.readings import Reading
from pdp_jax.variational import kernel

CENTERS = np.array([[0, 0], [8, 0], [0, 8]])
TRUTH = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], 100))
NOISE = np.random.default_rng(1).normal(size=(300, 2))
BASE = CENTERS[TRUTH] + NOISE
OVERLAPPING = 0.45 * CENTERS[TRUTH] + NOISE


def fit(X, **options):
    return pdp_jax.fit(X, method="variational", **options)


def assert_right(result, truth=TRUTH):
    assert result.num_clusters == len(set(truth))
    assert adjusted_rand_score(truth, result.labels) >= 0.97
    assert (np.diff(result.elbo_trace) >= 0).all()


@pytest.fixture(scope="module")
def soft():
    return fit(OVERLAPPING)


def test_result(soft):
    assert type(soft) is pdp_jax.FitResult and soft.method == "variational"
    assert soft.num_clusters == 3 and (np.diff(soft.sizes) <= 0).all()
    assert soft.draws.shape == (1, 1000, 300)
    assert {trace.shape for trace in soft.posterior.values()} == {(1, 1000)}
    assert {"r", "alpha", "kappa", "nu", "log_joint"} < soft.posterior.keys()
    assert 0 <= soft.posterior["r"][0, 0] <= 2 and soft.posterior["r"][0, 0] != 1
    assert "elbo" in repr(soft) and "log_joint" not in repr(soft)
    own = [np.bincount(soft.labels[k == TRUTH]).argmax() for k in range(3)]
    np.testing.assert_allclose(soft.means[own], 0.45 * CENTERS, atol=0.35)
    np.testing.assert_allclose(soft.covariances, [np.eye(2)] * 3, atol=0.35)
    proba = soft.predict_proba(OVERLAPPING)
    assert np.abs(proba[np.arange(300), soft.labels] - soft.certainty).mean() < 0.01
    assert 0.85 < soft.certainty.mean() < 0.97
    axis = np.linspace(-9, 12, 200)
    density = np.exp(soft.score_samples(np.dstack(np.meshgrid(axis, axis)).reshape(-1, 2)))
    assert density.sum() * (axis[1] - axis[0]) ** 2 == pytest.approx(1, abs=0.005)


def test_draws_follow_the_weights():
    weights = np.random.default_rng(0).dirichlet([0.5, 1, 2], 8)
    weights = np.insert(weights, 1, 0, axis=1)
    reading = Reading(8, 4, 4000, seed=0)
    reading.add(0, weights[:5]), reading.add(5, weights[5:])
    counts = (reading.draws[..., None] == np.arange(4)).sum(0)
    assert not counts[:, 1].any()
    squares = (counts - 4000 * weights)[weights > 0] ** 2 / (4000 * weights[weights > 0])
    assert stats.chi2(16).sf(squares.sum()) > 1e-3


@pytest.mark.parametrize(
    "rows",
    [BASE * 1e-6, BASE * [1e6, 1e3], BASE + 1.7e9, BASE.round()],
    ids=["tiny", "huge", "timestamps", "rounded"],
)
def test_units(rows):
    assert_right(fit(rows))


def test_hard_rows():
    assert_right(fit(BASE[np.argsort(TRUTH)]), np.sort(TRUTH))
    assert_right(fit(np.repeat([[0, 0], [1, 3]], 150, 0)), np.repeat([0, 1], 150))
    assert fit(NOISE).num_clusters == 1
    wild = BASE.copy()
    wild[7, 1] = -9999
    assert adjusted_rand_score(np.delete(TRUTH, 7), np.delete(fit(wild).labels, 7)) >= 0.97


def test_the_start_does_not_matter(soft):
    for init in (np.zeros(300), np.arange(300) % 20, TRUTH):
        result = fit(OVERLAPPING, init=init)
        assert result.elbo == pytest.approx(soft.elbo, abs=0.1)
        assert adjusted_rand_score(soft.labels, result.labels) > 0.98


def test_too_few_steps_warn():
    with pytest.warns(pdp_jax.ConvergenceWarning, match="raise max_steps") as caught:
        assert len(fit(BASE, max_steps=2).elbo_trace) == 2
    assert caught[0].filename == __file__


@pytest.mark.thorough
def test_moves_find_the_clusters_whatever_the_slots():
    rows, truth = datasets.diamond(300)
    x, likelihood, _ = Gaussian().prepare(rows)
    prior, step = PoweredDirichletProcess(1.0, 1.0, 300), jax.jit(variational.step)

    def run(labels, num_slots=32):
        state = variational.init(
            x, prior, likelihood, num_slots=num_slots, labels=labels, learn=["r"]
        )
        for _ in range(300):
            state, info = step(state, x)
            if info.overflow:
                state = variational.grow(state, 32)
            if info.converged:
                assert adjusted_rand_score(truth, state.labels) == 1
                assert step(state, x)[1].elbo == info.elbo
                return float(info.elbo), state.weights.shape[1]

    pieces = 3 * truth + np.arange(300) % 3
    elbos, slots = zip(run(None), run(pieces), run(None, 6), strict=True)
    assert np.ptp(elbos) < 0.1 and set(slots) == {32}


def test_sweep_equals_its_fits():
    powers = [0.0, 0.6, 1.0, 2.0]
    results = pdp_jax.sweep(OVERLAPPING, powers, labels=TRUTH, method="variational")
    for r, swept in zip(powers, results, strict=True):
        alone = fit(OVERLAPPING, r=r)
        assert swept.labels.tolist() == alone.labels.tolist()
        assert swept.elbo == pytest.approx(alone.elbo, abs=0.01)
        np.testing.assert_allclose(swept.certainty, alone.certainty, atol=0.01)
    table = results.table()
    assert table["elbo"].idxmax() == results.best_index and "rhat" not in table


@pytest.mark.filterwarnings("ignore::pdp_jax.ConvergenceWarning")
def test_compare(soft):
    exact = pdp_jax.fit(OVERLAPPING)
    assert exact.elbo is None
    held_out = 0.45 * CENTERS[TRUTH] + np.random.default_rng(5).normal(size=(300, 2))
    with warnings.catch_warnings(action="error"):
        both = compare(exact, soft, held_out)
    assert both.ari == adjusted_rand_score(exact.labels, soft.labels) > 0.85
    assert both.log_density == (
        exact.score_samples(held_out).mean(),
        soft.score_samples(held_out).mean(),
    )
    assert abs(np.subtract(*both.log_density)) < 0.05 and 0 < both.log_density_error < 0.02
    together = [
        np.mean([z[:, None] == z for z in result.draws.reshape(-1, 300)[::2]], 0)
        for result in (exact, soft)
    ]
    gaps = np.abs(np.subtract(*together))[np.triu_indices(300, 1)]
    assert both.mean_gap == pytest.approx(gaps.mean(), abs=0.003)
    assert both.num_clusters_gap == pytest.approx(1 - exact.num_clusters_posterior[3])
    assert both.table()["seconds"].tolist() == [exact.seconds, soft.seconds]
    assert "elbo" not in repr(both).lower() and "joint" not in repr(both)
    assert len(both.figure().axes) >= 3
    same = compare(soft, soft)
    assert (same.ari, same.vi, same.max_gap, same.log_density) == (1, 0, 0, (soft.loo,) * 2)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (OVERLAPPING, {"r": 0.5}, "r is learned against 0.5"),
        (OVERLAPPING, {"seed": 1}, "different orders"),
        (OVERLAPPING, {"likelihood": Gaussian(mean=np.ones(2))}, "likelihood is Gaussian"),
        (OVERLAPPING[::-1], {}, "the rows differ"),
    ],
)
def test_compare_says_what_differs(soft, rows, options, message):
    with pytest.warns(pdp_jax.MismatchWarning, match=message):
        both = compare(soft, fit(rows, **options))
    assert len(both.differences) == 1 and message in repr(both)


@pytest.mark.slow
def test_minibatches_from_a_mapped_file(tmp_path):
    rng = np.random.default_rng(0)
    truth = np.sort(rng.choice(3, 60_000, p=[0.7, 0.25, 0.05]))
    rows = CENTERS[truth] + rng.normal(size=(60_000, 2))
    np.save(tmp_path / "rows.npy", rows.astype(np.float32))
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r+")
    result = fit(mapped, batch_size=256, schedule=optax.linear_schedule(0.3, 0.01, 200))
    assert_right(result, truth)
    np.testing.assert_allclose(result.means, CENTERS, atol=0.06)
    assert result.loo == pytest.approx(
        stats.norm.entropy() * -2 - stats.entropy([14, 5, 1]), abs=0.1
    )

    # A group too rare for the sample, which holds 4,096 rows.
    problem = Problem(mapped, None, None, pdp_jax.fit.__kwdefaults__)
    problem.table(Gaussian(), 4096)
    rare = np.setdiff1d(np.arange(1000), problem.sample)[:12]
    mapped[rare], truth[rare] = 30 + rng.normal(size=(12, 2)), 3
    result = fit(mapped, batch_size=256)
    assert_right(result, truth)
    assert np.flatnonzero(result.labels == 3).tolist() == rare.tolist()

    for value, message in (
        (np.inf, "inf at row 54321, column 1"),
        (1e30, "at row 54321, column 1"),
    ):
        mapped[54_321, 1] = value
        with pytest.raises(ValueError, match=message):
            fit(mapped, batch_size=256)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"r": 2.01}, "r from 0 to 2; got r=2.01"),
        ({"r": -1}, "r from 0 to 2; got r=-1"),
        ({"num_chains": 2}, "num_chains applies only to method='gibbs'"),
        ({"moves": ["parallel"]}, "'merge', 'birth', 'delete'"),
        ({"batch_size": 0}, "batch_size must be an integer"),
        ({"schedule": optax.constant_schedule(0.1)}, "give a batch_size below 300"),
        ({"batch_size": 50, "schedule": 0.1}, "schedule must be like"),
        ({"batch_size": 50, "schedule": optax.constant_schedule(2.0)}, "got 2 at step 0"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        fit(BASE, **options)


def test_gibbs_refuses_variational_options():
    with pytest.raises(ValueError, match="batch_size applies only to method='variational'"):
        pdp_jax.fit(BASE, batch_size=50)


@pytest.mark.thorough
def test_minibatches_reach_the_elbo_of_full_passes():
    rng = np.random.default_rng(0)
    rows = 0.45 * CENTERS[rng.choice(3, 100_000, p=[0.6, 0.3, 0.1])] + rng.normal(size=(100_000, 2))
    whole, batched, unmoved = (
        fit(pd.DataFrame(rows), **options)
        for options in ({}, {"batch_size": 512}, {"batch_size": 512, "num_batches": 0})
    )
    assert whole.elbo - unmoved.elbo > 2 * abs(whole.elbo - batched.elbo)
    both = compare(whole, batched)
    assert both.ari > 0.98 and not both.differences
    assert batched.posterior["log_joint"].mean() == pytest.approx(
        whole.posterior["log_joint"].mean(), rel=0.002
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "law", ["exchangeable", pytest.param("pitman-yor", marks=pytest.mark.thorough)]
)
def test_other_laws(law):
    result = fit(BASE, law=law)
    assert_right(result)
    # With certain labels, the ELBO is the log joint, the labelling and the hyperpriors.
    assert -20 < result.elbo - result.posterior["log_joint"].mean() < 0


@pytest.mark.slow
def test_slots_grow_in_a_sweep_and_a_cap_is_reported():
    rows, truth = datasets.grid(side=6)
    x, likelihood, _ = Gaussian().prepare(rows)
    start = np.where(truth < 24, truth // 2, truth - 12)

    def ended(*powers):
        laws = PoweredDirichletProcess(1.0, jnp.array(powers), len(x)).law
        runs = Runs(TableOptimizer(kernel.MOVES), x, likelihood, laws, ())
        runs.reserve(start.max() + 1)
        return climb(runs, start, 500, int)

    grown, alone = ended(0.5, 1.0)[1], ended(1.0)[0]
    assert grown.state.weights.shape[1] == 64 and (np.diff(grown.elbo_trace) >= 0).all()
    assert adjusted_rand_score(truth, grown.state.weights.argmax(1)) == 1
    assert grown.elbo_trace[-1] == pytest.approx(alone.elbo_trace[-1], abs=0.05)
    with pytest.warns(pdp_jax.ClusterLimitWarning, match="max_clusters=2"):
        assert fit(BASE, max_clusters=2).num_clusters == 2
    with pytest.raises(ValueError, match="not of the same rows"):
        compare(fit(BASE), fit(BASE[:1]))


@pytest.mark.thorough
def test_a_likelihood_of_four_methods():
    class Bernoulli(pdp_jax.Likelihood):
        a: float

        def statistics(self, row):
            return row, 1 - row

        def log_marginal(self, stats):
            return (betaln(self.a + stats[0], self.a + stats[1]) - betaln(self.a, self.a)).sum()

        def sample_parameters(self, key, stats):
            return jax.random.beta(key, self.a + stats[0], self.a + stats[1])

        def log_likelihood(self, p, row):
            return jnp.log(jnp.where(row == 1, p, 1 - p)).sum()

    rng = np.random.default_rng(0)
    rows = rng.random((300, 20)) < rng.choice([0.1, 0.9], size=(3, 20))[TRUTH]
    for options in ({}, {"batch_size": 100}):
        assert_right(fit(rows, likelihood=Bernoulli(1.0), **options))


@pytest.mark.slow
def test_float64():
    with jax.enable_x64():
        for options in ({}, {"batch_size": 100}):
            result = fit(BASE, **options)
            assert_right(result)
            assert result.posterior["log_joint"].dtype == jnp.float64


@pytest.mark.slow
def test_padding_changes_nothing(soft, monkeypatch):
    monkeypatch.setattr(driver, "padded_size", lambda num_rows, *_: num_rows)
    bare = fit(OVERLAPPING)
    assert bare.elbo == pytest.approx(soft.elbo, abs=0.01)
    np.testing.assert_allclose(bare.certainty, soft.certainty, atol=0.01)
