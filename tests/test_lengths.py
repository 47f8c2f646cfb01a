"""Runs that choose their own length."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from test_fit import BASE
from test_storage import assert_same

from pdp_jax import ConvergenceWarning, datasets, fit, sweep
from pdp_jax.gibbs import GibbsInfo
from pdp_jax.run import diagnostics, driver, lengths, starts

FIVE = np.array([[0, 0], [1, 0], [0, 1], [1, 1], [2, 0.5]])


def five_blobs(gap, seed):
    rng = np.random.default_rng(seed)
    return gap * FIVE[rng.integers(5, size=400)] + rng.normal(size=(400, 2))


def total(result):
    return result.num_warmup + result.posterior["r"].shape[1]


@pytest.fixture
def never_good(monkeypatch):
    """Short attempts, which all run to their caps."""
    attempts = [lengths.Attempt(20, 10, 15, 3), lengths.Attempt(20, 40, 130, 3)]
    monkeypatch.setattr(lengths, "plan", lambda *_: (2, attempts))
    monkeypatch.setattr(diagnostics, "converged", lambda *_: False)


def test_easy_data_stop_early():
    assert total(fit(BASE + 100 * (BASE > 4))) < 200 and total(fit(BASE)) <= 440


@pytest.mark.filterwarnings("ignore::pdp_jax.ConvergenceWarning")
def test_a_brief_run_is_not_trusted_where_rows_pass_between_clusters(never_good, monkeypatch):
    monkeypatch.setattr(diagnostics, "converged", lambda *_: True)
    lengths.plan()[1][0] = lengths.Attempt(20, 10, 15, 3, brief=True)
    assert total(fit(BASE)) == 30 and total(fit(five_blobs(3, 0))) == 30 + 60


def test_the_start_finds_hundreds_of_clusters():
    rows, truth = datasets.blobs(12_000, num_clusters=400)
    assert adjusted_rand_score(truth, starts.pieces(rows, None, np.random.default_rng(0))) > 0.99


def test_a_given_length_is_kept():
    for options, expected in (({"num_samples": 30}, (400, 30)), ({"num_warmup": 30}, (30, 400))):
        result = fit(BASE, **options)
        assert (result.num_warmup, result.draws.shape[1]) == expected


@pytest.mark.parametrize(("gap", "seed"), [(4, 0), pytest.param(3, 1, marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("error::pdp_jax.ConvergenceWarning")
def test_overlapping_clusters_run_until_they_converge(gap, seed):
    result = fit(five_blobs(gap, seed))
    assert result.rhat["num_clusters"] <= 1.1 and result.ess["num_clusters"] >= 100
    assert 4 <= result.num_clusters <= 6 and total(result) > 800


@pytest.mark.filterwarnings("ignore::pdp_jax.ConvergenceWarning")
def test_a_capped_run_is_one_chain_with_its_start_discarded(never_good):
    result = fit(BASE)
    assert total(result) == 35 + 150 and result.num_warmup == 35 + 20 + 15
    assert (result.draws.max(-1) + 1 == result.posterior["num_clusters"][:, ::3]).all()
    lengths.plan()[1][1] = lengths.Attempt(20, 140, 140, 3)
    longer, resumed = fit(BASE), result.resume(10)
    assert (resumed.draws == longer.draws[:, 5:]).all()
    assert (resumed.posterior["r"] == longer.posterior["r"][:, 15:]).all()


@pytest.mark.filterwarnings("ignore::pdp_jax.ConvergenceWarning")
def test_an_attempt_that_is_not_afresh_goes_on_from_the_last_and_tunes_again(never_good):
    attempts, results = lengths.plan()[1], []
    for num_warmup in (0, 9):
        attempts[1] = lengths.Attempt(num_warmup, 12, 12, 3, afresh=False)
        results.append(fit(BASE))
    attempts[:] = [lengths.Attempt(20, 27, 27, 3)]
    unbroken = fit(BASE)
    assert [result.num_warmup for result in results] == [35, 44]
    assert (results[0].draws == unbroken.draws[:, 5:]).all()
    steps = [result._found.chains.states.tuning["r"] for result in (unbroken, *results)]
    assert (steps[0] == steps[1]).all() and (steps[0] != steps[2]).all()


@pytest.mark.parametrize("stop", [32, 45, 120])
@pytest.mark.filterwarnings("ignore::pdp_jax.ConvergenceWarning")
def test_a_checkpoint_spans_the_attempts(never_good, stop, tmp_path, monkeypatch):
    unbroken, call, stops = fit(BASE), driver.Runs._call, [stop]

    def interrupted(self, *arguments):
        if self.iteration in stops:
            stops.clear()
            raise KeyboardInterrupt
        return call(self, *arguments)

    monkeypatch.setattr(driver, "_CALL_SECONDS", 0)
    monkeypatch.setattr(driver.Runs, "_call", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(BASE, checkpoint=tmp_path / "progress")
    assert_same(fit(BASE, checkpoint=tmp_path / "progress"), unbroken)


def test_dear_steps_lower_the_cap_unless_the_chains_nearly_agree():
    attempt = lengths.Attempt(400, 400, 6400, 1)
    assert [attempt.cap(10**6, rhat) for rhat in (1.15, 1.3, 3.0)] == [1000, 2000, 1000]
    assert attempt.cap(10**3, 1.3) == 6400 and attempt.cap(10**8, 3.0) == 600


def test_every_r_must_converge():
    rng = np.random.default_rng(0)
    counts, noise = rng.poisson(5, (8, 100)), rng.normal(size=(8, 100))

    def converged(counts, log_joint):
        return diagnostics.converged(GibbsInfo(counts, log_joint, log_joint, counts, {}), 4)

    last = (np.arange(8) == 7)[:, None]
    assert converged(counts, noise) and converged(np.full_like(counts, 3), noise)
    assert not converged(counts + 5 * last, noise) and not converged(counts, noise + 3 * last)
    assert not converged(np.tile(np.repeat(counts[:, :2], 25, 1), 2), noise)


@pytest.mark.slow
def test_a_sweep_marks_the_fits_that_did_not_converge():
    with pytest.warns(ConvergenceWarning):
        fits = sweep(BASE, [0.5, 1.0], init=np.arange(300) % 20, num_warmup=0, num_samples=20)
    assert not fits.table()["converged"].any() and fits.log_evidence_error.max() > 0
    assert "did not converge" in fits.plot().get_suptitle()
