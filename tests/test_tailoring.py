"""Columns that would cut a group into slices. Most fits have two real columns left, as BASE has."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score
from test_fit import BASE, TRUTH

from pdp_jax import Gaussian, Mixed, Poisson, Stream, datasets, fit, load
from pdp_jax.data import dependence
from pdp_jax.data.forms import Aside, Reformed
from pdp_jax.data.table import Table
from pdp_jax.likelihoods.dispersed import BetaNegativeBinomial

pytestmark = pytest.mark.filterwarnings("ignore::pdp_jax.ConvergenceWarning")
each_method = pytest.mark.parametrize("method", ["gibbs", "variational"])

FRAME = pd.DataFrame(BASE, columns=["a", "b"])
UNRELATED = {
    "age": lambda rng, n: rng.integers(91, size=n),
    "visits": lambda rng, n: rng.negative_binomial(1, 1 / 9, n),
    "amount": lambda rng, n: (rng.random(n) > 0.6) * rng.lognormal(3, 1, n),
    "noise": lambda rng, n: rng.standard_t(3, n),
    "stars": lambda rng, n: rng.choice([1, 2, 3, 4, 5], n, p=[0.3, 0.05, 0.05, 0.1, 0.5]),
}


def with_unrelated(seed=0):
    rng = np.random.default_rng(seed)
    return FRAME.assign(**{name: draw(rng, 300) for name, draw in UNRELATED.items()})


def two_groups(name):
    rng, truth = np.random.default_rng(3), np.arange(500) % 2
    rows = pd.DataFrame(7.1 * truth[:, None] + rng.normal(size=(500, 2)), columns=["a", "b"])
    return rows.assign(**{name: UNRELATED[name](rng, 500)}), truth


def dummies(**options):
    colour = np.random.default_rng(4).choice(["red", "green", "blue"], 300)
    return pd.get_dummies(FRAME.assign(colour=colour), **options), TRUTH


def ratings():
    rng, truth, heaps = np.random.default_rng(5), np.arange(300) % 2, np.array([1, 6, 12])
    scores = np.clip(np.round(3.5 + 6 * truth[:, None] + 1.8 * rng.normal(size=(300, 6))), 1, 12)
    snapped = heaps[np.abs(scores[..., None] - heaps).argmin(-1)]
    return pd.DataFrame(np.where(rng.random(scores.shape) < 0.6, snapped, scores)), truth


def spending():
    rng = np.random.default_rng(6)
    buys = rng.random(300) < np.array([0.3, 0.6, 0.9])[TRUTH]
    return FRAME.assign(spent=buys * rng.lognormal(2 + TRUTH, 0.8)), TRUTH


def visits():
    counts = np.random.default_rng(7).negative_binomial(1, 1 / np.array([2, 5, 14])[TRUTH])
    return FRAME.assign(visits=counts), TRUTH


def repeated(rows):
    return FRAME.iloc[rows], TRUTH[rows]


CASES = {
    "unrelated age": lambda: two_groups("age"),
    "unrelated count": lambda: two_groups("visits"),
    "unrelated amount": lambda: two_groups("amount"),
    "floor": lambda: (FRAME.clip(lower=0), TRUTH),
    "cap": lambda: (FRAME.assign(a=FRAME["a"].clip(upper=8.5)), TRUTH),
    "every row ten times": lambda: repeated(np.tile(np.arange(40), 10)),
    "one row 41 times": lambda: repeated(np.append(np.arange(300), [0] * 40)),
    "one-hot": dummies,
    "heaped ratings": ratings,
}
FURTHER = {"spending": spending, "dispersed counts": visits}


@pytest.mark.slow
@each_method
@pytest.mark.parametrize(
    "name", [*CASES, *(pytest.param(name, marks=pytest.mark.thorough) for name in FURTHER)]
)
def test_groups_stay_whole(name, method):
    rows, truth = (CASES | FURTHER)[name]()
    result = fit(rows, method=method)
    assert result.num_clusters == truth.max() + 1
    assert adjusted_rand_score(truth, result.labels) >= 0.97


def test_unrelated_columns_change_nothing(tmp_path):
    frame = with_unrelated()
    fit(frame, method="variational").save(tmp_path / "fit")
    result, plain = load(tmp_path / "fit"), fit(FRAME, method="variational")
    assert (result.draws == plain.draws).all()
    assert result.relevance == {"a": 1, "b": 1} | dict.fromkeys(UNRELATED, 0)
    assert "no sign of groups: age, visits" in repr(result) and "b 1.00, age 0.00" in repr(result)
    np.testing.assert_allclose(result.means[:, :2], plain.means)
    np.testing.assert_allclose(result.covariances[:, :2, :2], plain.covariances)
    np.testing.assert_allclose(result.means[0, 2:], frame.mean()[2:])
    assert result.loo == pytest.approx(result.score_samples(frame).mean(), abs=0.1)
    assert (result.predict(frame) == plain.predict(FRAME)).all()
    assert result.plot().axes[0].get_xlabel() == "a"


@pytest.mark.slow
def test_a_limit_in_samples_and_streams(tmp_path):
    frame = with_unrelated().assign(**FRAME.clip(lower=0))
    fit(frame, method="variational").save(tmp_path / "fit")
    result = load(tmp_path / "fit")
    np.testing.assert_allclose(
        result.means[:, :2], frame.groupby(result.labels).mean()[["a", "b"]], atol=0.08
    )
    rows = result.sample(4000)[0]
    assert rows[:, :5].min() == 0 and set(rows[:, 6]) == {1, 2, 3, 4, 5}
    np.testing.assert_allclose((rows == 0).mean(0), (frame == 0).mean(), atol=0.06)
    filled = result.impute(frame.assign(a=np.nan, stars=np.nan)[:20]).filled
    assert filled["a"].min() >= 0 and filled["stars"].isin([1, 2, 3, 4, 5]).all()
    stream = Stream(result)
    labels = [stream.update(frame[i : i + 1])[0] for i in range(300)]
    assert adjusted_rand_score(TRUTH, labels) >= 0.97


@pytest.mark.parametrize("seed", range(5))
def test_what_is_set_aside_ignores_units_and_gaps(seed):
    rng, frame = np.random.default_rng(seed), with_unrelated(seed)
    assert Table(frame, Mixed()).aside == list(UNRELATED)
    scaled = frame * 10 ** rng.uniform(-6, 6, 7)
    assert Table(scaled.mask(rng.random(frame.shape) < 0.1), Mixed()).aside == list(UNRELATED)


def _weak_signs(rng):
    return rng.normal(size=(400, 30)) + 0.7 * rng.integers(2, size=(400, 1))


def _one_wild_cell(rng):
    rows = rng.normal(size=(4000, 2)) + 8 * (rng.random((4000, 2)) < [0.25, 0.04])
    rows[5, 1] = -9999
    return rows


def _one_rare_group(rng):
    return np.column_stack([np.tile(BASE, (20, 1)), rng.normal(20 * (np.arange(6000) < 12))])


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: datasets.grid()[0],
        lambda rng: rng.integers(2, size=(400, 2)) * [10, 3] + rng.normal(size=(400, 2)),
        lambda rng: rng.random((400, 3)),
        _weak_signs,
        _one_rare_group,
        _one_wild_cell,
    ],
    ids=[
        "lattice",
        "overlap in one column",
        "no groups at all",
        "weak signs",
        "rare group",
        "wild",
    ],
)
def test_columns_that_may_hold_groups_are_kept(make):
    assert not Table(make(np.random.default_rng(0)), Mixed()).aside


def test_explicit_choices_keep_their_meaning():
    frame = with_unrelated()
    for family in (Gaussian(), Gaussian("auto"), Mixed(real=Gaussian())):
        assert not isinstance(Table(frame, family).columns, Reformed)
    assert Table(frame, Mixed({"age": "real"})).aside == list(UNRELATED)[1:]
    families = Mixed(), Mixed(count=Poisson()), Mixed({"visits": "count"})
    counts = [Table(visits()[0], family).likelihood.parts[1] for family in families]
    assert [isinstance(each, BetaNegativeBinomial) for each in counts] == [True, False, False]


@pytest.mark.parametrize(
    "make",
    [dummies, lambda: dummies(drop_first=True), ratings, spending, CASES["floor"], CASES["cap"]],
)
def test_forms_lose_nothing(make):
    table = Table(frame := make()[0], Mixed())
    assert isinstance(table.columns, Reformed)
    for x in (table.x, table.encode(frame)):
        rows = table.cells(table.columns.restore(np.asarray(x, float)))
        np.testing.assert_allclose(rows.astype(float), frame.astype(float), rtol=1e-4, atol=1e-5)


def test_a_one_hot_block_is_encoded_as_its_category():
    frame = dummies()[0]
    whole = FRAME.assign(colour=pd.from_dummies(frame.iloc[:, 2:]))
    for X in (frame, frame.to_numpy(float)):
        np.testing.assert_array_equal(Table(X, Mixed()).x, Table(whole, Mixed()).x)
    table = Table(frame, Mixed())
    np.testing.assert_allclose(table.encode(frame.assign(colour_red=None)), table.x, atol=1e-6)


def test_summaries_of_an_amount_are_those_of_its_draws():
    rng, columns = np.random.default_rng(0), Table(spending()[0], Mixed()).columns
    mean, covariance = np.array([0.1, -0.2, 0.3]), 0.1 * np.eye(3) + 0.2
    levels = np.eye(2)[rng.choice(2, 400_000, p=[0.3, 0.7])]
    rows = columns.restore(np.hstack([rng.multivariate_normal(mean, covariance, 400_000), levels]))
    found = columns.decode(
        {"mean": mean[None], "covariance": covariance[None], "chances": np.array([[0.3, 0.7]])}
    )
    assert found["spent=0"] == 0.3 and rows[:, 2].min() == 0
    np.testing.assert_allclose(found["mean"][0], rows.mean(0), rtol=0.01)
    np.testing.assert_allclose(found["covariance"][0], np.cov(rows.T), rtol=0.03)


def test_densities_are_in_the_users_units():
    form = Table(spending()[0], Mixed()).columns.forms.parts[2]
    values = np.geomspace(1, 1000, 2000)[:, None]
    slopes = np.gradient(form.encode(values)[:, 0], values[:, 0])
    np.testing.assert_allclose(form.log_remainders(values), np.log(slopes), atol=0.01)
    aside = Aside.of("age", UNRELATED["age"](np.random.default_rng(0), 300) * 1.0)
    every = np.arange(-5000.0, 5000)[:, None]
    assert np.exp(aside.log_remainders(every)).sum() == pytest.approx(1, abs=1e-3)


def test_the_bayes_factor_is_that_of_urns():
    groups, bins = np.array([0, 0, 1, 1, 0, 2, 1]), np.array([0, 0, 1, 2, 0, 1, 1])
    shares = np.bincount(bins) / 7

    def by_urns(concentration):
        urns, total = np.tile(concentration * shares, (3, 1)), 0
        for group, drawn in zip(groups, bins, strict=True):
            total += np.log(urns[group, drawn] / urns[group].sum() / shares[drawn])
            urns[group, drawn] += 1
        return total

    exact = logsumexp([by_urns(c) for c in (1, 4, 16, 64)]) - np.log(4)
    counts = pd.crosstab(groups, bins).to_numpy(float)
    assert dependence.log_bayes_factor(np.pad(counts, (0, 2))) == pytest.approx(exact)
