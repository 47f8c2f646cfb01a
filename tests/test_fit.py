"""`fit` and `sweep` under default settings. Most cases are 300 x 2, so they share one program."""

import gc
import subprocess
import sys
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import pdp_jax
from pdp_jax import Gaussian, fit, sweep
from pdp_jax.run import driver
from pdp_jax.support import devices

CENTERS = np.array([[0, 0], [8, 0], [0, 8]])
TRUTH = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], 100))
BASE = CENTERS[TRUTH] + np.random.default_rng(1).normal(size=(300, 2))
SHORT = {"num_warmup": 60, "num_samples": 40}

pytestmark = pytest.mark.filterwarnings("ignore::pdp_jax.ConvergenceWarning")


def assert_right(result, truth=TRUTH):
    assert result.num_clusters == len(set(truth))
    assert adjusted_rand_score(truth, result.labels) >= 0.97


@pytest.fixture(scope="module")
def base():
    return fit(pd.DataFrame(BASE, columns=["a", "b"]))


def test_result(base):
    assert_right(base)
    assert base.draws.shape[::2] == (4, 300)
    assert {trace.shape for trace in base.posterior.values()} == {base.draws.shape[:2]}
    assert (base.draws.max(2) + 1 == base.posterior["num_clusters"]).all()
    assert sorted(base.order) == list(range(300))
    assert base.num_clusters_posterior[3] > 0.5
    assert base.certainty.mean() > 0.97
    assert max(base.rhat.values()) < 1.2 and min(base.ess.values()) > 20
    assert repr(base).startswith("3 clusters in 300 rows")


@pytest.mark.parametrize(
    ("factor", "offset"), [(1e-6, 0), (1e6, 0), (np.array([1000, 1]), 0), (1, 1.7e9)]
)
def test_units(base, factor, offset):
    result = fit(BASE * factor + offset)
    assert_right(result)
    own = result.labels[[np.argmax(k == TRUTH) for k in range(3)]]
    np.testing.assert_allclose((result.means[own] - offset) / factor, CENTERS, atol=0.35)
    scales = np.ones(2) * factor
    np.testing.assert_allclose(
        result.covariances / np.outer(scales, scales), [np.eye(2)] * 3, atol=0.3
    )
    scores = result.score_samples(BASE * factor + offset) + np.log(scales).sum()
    assert np.abs(scores - base.score_samples(BASE)).mean() < 0.05


def test_sorted_rows():
    order = np.argsort(TRUTH)
    assert_right(fit(BASE[order]), TRUTH[order])


@pytest.mark.parametrize("extra", [np.full(300, 4.2), BASE.sum(1)], ids=["constant", "sum"])
def test_redundant_column_is_dropped_by_name(extra):
    table = pd.DataFrame({"a": BASE[:, 0], "b": BASE[:, 1], "extra": extra})
    with pytest.warns(UserWarning, match="column extra is dropped"):
        result = fit(table)
    assert_right(result)
    assert list(result.dropped_columns) == ["extra"]
    np.testing.assert_allclose(result.means[0], table[result.labels == 0].mean(), atol=0.05)


def test_rounded_and_repeated_rows():
    assert_right(fit(BASE.round()))
    assert_right(fit(np.tile(BASE[:60], (5, 1))), np.tile(TRUTH[:60], 5))
    assert_right(fit(np.repeat([[0, 0], [1, 3]], 150, 0)), np.repeat([0, 1], 150))


def test_one_wild_cell():
    rows = BASE.copy()
    rows[7, 1] = -9999
    labels = np.delete(fit(rows).labels, 7)
    assert len(set(labels)) == 3 and adjusted_rand_score(np.delete(TRUTH, 7), labels) >= 0.97


@pytest.mark.slow
def test_one_row_and_identical_rows():
    for rows in (BASE[:1], np.ones((50, 2))):
        result = fit(rows)
        assert result.labels.tolist() == [0] * len(rows)
        assert np.isfinite(result.score_samples(rows)).all()
        np.testing.assert_allclose(result.means, rows[:1])


@pytest.mark.slow
def test_predictive_density_of_one_column_integrates_to_one():
    result = fit([-3.1, -2.8, -2.5, -2.5, 0.2, 4.0, 4.1, 4.4, 4.9, 5.0])
    grid = np.sinh(np.linspace(-9, 9, 8001))
    assert np.trapezoid(np.exp(result.score_samples(grid)), grid) == pytest.approx(1, abs=2e-3)


def test_predict(base):
    assert (base.predict(BASE) == base.labels).mean() > 0.99
    rows = np.vstack([np.random.default_rng(2).uniform(-5, 13, (40_000, 2)), [[1e7, -1e7]]])
    proba = base.predict_proba(rows)
    np.testing.assert_allclose(proba.sum(1), 1)
    np.testing.assert_allclose(proba[-9:], base.predict_proba(rows[-9:]), atol=1e-3)
    swapped = pd.DataFrame({"b": BASE[:, 1], "other": "text", "a": BASE[:, 0]})
    assert (base.predict(swapped) == base.predict(BASE)).all()
    with pytest.raises(ValueError, match=r"shape \(rows, 2\)"):
        base.predict(BASE[0])
    with pytest.raises(ValueError, match="lacks"):
        base.predict(swapped[["a", "other"]])


def test_a_million_rows_are_predicted_in_chunks(base):
    rows = np.tile(BASE, (3334, 1))
    tracemalloc.start()
    labels = base.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (labels.reshape(-1, 300) == base.labels).mean() > 0.99 and peak < 3 * rows.nbytes


@pytest.mark.slow
def test_slots_grow_and_a_cap_is_reported():
    rows, truth = pdp_jax.datasets.blobs(300, num_columns=2, num_clusters=40)
    rows = np.stack(divmod(truth, 7), 1) * 100 + np.random.default_rng(0).normal(size=rows.shape)
    known = Gaussian(kappa=1e-4, nu=20, scale=20)
    assert_right(fit(rows, 1.0, 5.0, likelihood=known, init=np.zeros(300)), truth)
    with pytest.warns(pdp_jax.ClusterLimitWarning, match="max_clusters=2"):
        assert fit(BASE, max_clusters=2, **SHORT).draws.max() == 1


def test_disagreeing_chains_are_reported():
    with pytest.warns(pdp_jax.ConvergenceWarning, match="larger num_warmup"):
        fit(BASE, init=np.arange(300) % 20, num_warmup=0, num_samples=20)


@pytest.mark.slow
def test_new_data_and_seeds_compile_nothing(base, caplog):
    fit(BASE, 0.5, 1.0, **SHORT)
    held = []
    with jax.log_compiles():
        for seed in range(0, 30, 3):
            rows, _ = pdp_jax.datasets.blobs(280 + seed, seed, 2, num_clusters=1 + seed % 5)
            fit(rows, seed / 24, 0.1 + seed / 12, seed=seed, **SHORT)
            gc.collect()
            held.append(sum(array.nbytes for array in jax.live_arrays()))
    assert max(held) <= held[0]
    assert not [record for record in caplog.records if "Compiling" in record.message]


def test_draws_do_not_depend_on_thinning_or_timing(base, monkeypatch):
    monkeypatch.setattr(driver, "_CALL_SECONDS", 0.02)
    thinned = fit(BASE, thin=7)
    assert (thinned.draws == base.draws[:, ::7]).all()
    assert (thinned.posterior["r"] == base.posterior["r"]).all()
    assert (fit(BASE, seed=1, **SHORT).order != base.order).any()


@pytest.mark.slow
def test_sweep_table_and_extreme_powers():
    results = sweep(BASE, [1.0, -3.0, 0.5, 20.0], labels=TRUTH, num_warmup=100, num_samples=100)
    table = results.table()
    assert table["r"].tolist() == [1, -3, 0.5, 20]
    assert np.isfinite(table.drop(columns="rhat").to_numpy(float)).all()
    assert (table["ari"][[0, 2]] >= 0.97).all()
    assert table["best"].sum() == 1 and table["best"][[0, 2]].any()
    assert all((result.order == results[0].order).all() for result in results)


@pytest.mark.slow
def test_sweep_in_batches_equals_single_fits(monkeypatch):
    single = fit(BASE, 0.5, 1.0, **SHORT)
    monkeypatch.setattr(devices, "MEMORY_BUDGET", 600_000)
    results = sweep(BASE, [1.2, 0.5], 1.0, **SHORT)
    # Batches round differently, so an occasional chain parts ways.
    assert (results[1].draws == single.draws).all((1, 2)).sum() >= 2


def _with(value):
    rows = BASE.copy()
    rows[5, 1] = value
    return rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": _with(np.inf)}, "inf at row 5, column 1"),
        ({"X": pd.DataFrame(_with(-np.inf), columns=["a", "b"])}, "inf at row 5, column b"),
        ({"X": np.full((3, 2), np.nan)}, "no values"),
        ({"num_samples": 10**12}, "GB.*lower num_samples"),
        ({"num_samples": 10**12, "method": "variational"}, "GB.*lower num_samples"),
        ({"X": np.broadcast_to(1.0, (10**11, 2))}, "GB.*batch_size"),
        ({"X": _with(1e30)}, "row 5, column 1"),
        ({"X": np.empty((0, 2))}, "no rows"),
        ({"X": np.ones((2, 2, 2))}, "shape"),
        ({"X": [[1, 2], [3]]}, "same number"),
        (
            {"X": pd.DataFrame({"a": [1, 2], "town": ["x", "y"]}), "likelihood": Gaussian()},
            "column town",
        ),
        ({"X": np.ones((3, 10**6))}, "1,000,000 real columns needs"),
        ({"X": np.ones((3, 501)), "likelihood": Gaussian()}, "at most 500 columns"),
        ({"X": np.ones(5001), "law": "exchangeable"}, "give both r and alpha"),
        ({"alpha": 0}, "alpha must"),
        ({"r": np.nan}, "r must"),
        ({"r": [0.5, 1]}, "r must be one number"),
        ({"law": "other"}, "law must"),
        ({"discount": 0.5}, "discount does not apply"),
        ({"law": "pitman-yor", "r": 1}, "r does not apply"),
        ({"law": "pitman-yor", "discount": 1}, "discount must"),
        ({"max_clusters": 0}, "max_clusters must"),
        ({"moves": ("parallel",)}, "never changes the number"),
        ({"moves": ("swap",)}, "moves must"),
        ({"method": "other"}, "method must"),
        ({"order": "sorted"}, "order must"),
        ({"num_samples": 0}, "num_samples must"),
        ({"init": [0, 1]}, "init must"),
        ({"likelihood": Gaussian}, "likelihood must"),
        ({"likelihood": Gaussian(nu=0.5)}, "nu must"),
        ({"likelihood": Gaussian(mean=[1, 2, 3])}, "mean must"),
        ({"likelihood": Gaussian(scale=[[1, 2], [2, 1]])}, "positive definite"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        fit(**{"X": BASE} | arguments)


def test_importing_fit_leaves_the_slow_libraries_for_later():
    code = "import sys; from pdp_jax import fit; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "pandas", "sklearn"} & set(loaded)


def test_import_changes_no_setting():
    code = (
        "import jax, numpyro, os; before = dict(jax.config.values), dict(os.environ);"
        "from pdp_jax import *; assert before == (dict(jax.config.values), dict(os.environ))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*cannot safely cast")
@pytest.mark.usefixtures("unoptimized")
def test_float64():
    with jax.enable_x64():
        result = fit(BASE, **SHORT)
        assert_right(result)
        assert result.posterior["r"].dtype == np.float64
        assert np.isfinite(result.score_samples(BASE)).all()
        assert (result.predict(BASE) == result.labels).mean() > 0.99


@pytest.mark.thorough
@pytest.mark.filterwarnings("error:.*cannot safely cast")
@pytest.mark.usefixtures("unoptimized")
def test_an_exchangeable_sweep_in_float64():
    with jax.enable_x64():
        results = sweep(BASE, [0.5], law="exchangeable", **SHORT)
        assert np.isfinite(results.table()["loo"]).all()


def test_a_likelihood_must_define_its_methods():
    class Empty(pdp_jax.Likelihood):
        pass

    with pytest.raises(TypeError, match="abstract"):
        Empty()
