"""Tables as people have them: mixed types, missing cells and outliers."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score
from test_fit import BASE, CENTERS, SHORT, TRUTH, assert_right

import pdp_jax
from pdp_jax import Categorical, Gaussian, Mixed, Poisson, StudentT, fit

pytestmark = pytest.mark.filterwarnings("ignore::pdp_jax.ConvergenceWarning")
each_method = pytest.mark.parametrize("method", ["gibbs", "variational"])


def survey(seed=0):
    """No one column tells the three groups apart, and a tenth of the cells are missing."""
    rng = np.random.default_rng(seed)
    colour = np.where(rng.random(300) < 0.97, TRUTH == 2, rng.integers(3, size=300))
    frame = pd.DataFrame(
        {
            "height": 170 + 30 * (TRUTH == 1) + 3 * rng.normal(size=300),
            "weight": 60 + 20 * (TRUTH > 0) + 3 * rng.normal(size=300),
            "colour": np.array(["red", "=blue", "<script>"])[colour],
            "visits": pd.array(rng.poisson(np.array([1, 1, 12])[TRUTH]), "Int64"),
            "member": pd.array(rng.random(300) < 0.5, "boolean"),
        }
    )
    return frame, frame.mask(rng.random(frame.shape) < 0.1)


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        ([0.5, 1, 2, 3], "real"),
        ([0, 1, 1, 0], "categorical"),
        ([0.0, 1.0, np.nan, 0.0], "categorical"),
        ([True, False, True, True], "categorical"),
        (["a", "b", None, "a"], "categorical"),
        (pd.Categorical([10, 20, 30, 10]), "categorical"),
        ([0, 1, 5, 0], "count"),
        ([0, np.nan, 5, 0], "count"),
        ([0.0, 1.0, 5.0, 0.0], "real"),
        ([31, 45, 52, 40], "real"),
        ([0, 1, 5000, 0], "real"),
        (["1.5", "2", "3", None], "real"),
        (["a", "a", "a", "a"], "constant"),
        ([None] * 4, "empty"),
    ],
)
def test_kinds_follow_types(column, kind):
    frame = pd.DataFrame({"x": column, "other": list("abab")})
    assert Mixed().bind(frame).kinds[0] == kind
    if kind != "empty":
        assert Mixed({"x": "categorical"}).bind(frame).kinds[0] == "categorical"


@pytest.mark.parametrize(
    ("X", "likelihood", "message"),
    [
        (pd.DataFrame({"x": ["1", "2", "?"], "y": list("aab")}), Mixed(), "column x"),
        (
            pd.DataFrame({"x": pd.to_datetime([1, 2]), "y": [0.5, 2]}),
            Mixed(),
            "column x .*datetime",
        ),
        (pd.DataFrame({"x": [f"w{i}" for i in range(30)]}), Mixed(), "no column to cluster"),
        (BASE, Mixed({"z": "count"}), r"names the columns \['z'\]"),
        ([[1, 2], [3, -1]], Poisson(), "-1 at row 1, column 1"),
        ([[1, 2.5], [3, 1]], Poisson(), "2.5 at row 0, column 1"),
        (pd.DataFrame({"x": ["1", ".", ".", ".", "2"]}), Mixed(), r"column x .*'\.'"),
        (pd.DataFrame({"x": ["01", "001", "2"]}), Mixed(), "'01' and '001'.*'categorical'"),
        (BASE, Categorical(), "300 categories"),
    ],
)
def test_bad_columns_are_named(X, likelihood, message):
    with pytest.raises(ValueError, match=message):
        fit(X, likelihood=likelihood)


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_dependent_column_fills_a_gap_in_its_sources(noise):
    total = 5 + BASE @ [2, -1] + noise * np.random.default_rng(0).normal(size=300)
    rows = np.column_stack([BASE, total])
    rows[:10, 0] = rows[5:20, 1] = rows[19:30, 2] = np.nan
    x, _, columns = Gaussian().prepare(rows)
    expected = BASE.copy()
    expected[5:10] = expected[19, 1] = np.nan
    np.testing.assert_allclose(columns.restore(np.asarray(x, float))[:, :2], expected, atol=0.01)


def test_long_codes_keep_their_own_names():
    columns = Categorical().prepare(pd.DataFrame({"code": [1234567, 1234568, np.nan]})).columns
    described = columns.decode({"chances": np.array([[0.25, 0.75]])})
    assert described["code=1234567"] == 0.25 and described["code=1234568"] == 0.75


def test_codes_that_floats_would_merge_stay_apart():
    accounts = [9007199254740993000 + i for i in (0, 1, 2, 0)]
    frame = pd.DataFrame({"code": ["1.1", "1.10", "01", "001"], "account": accounts})
    schema = Categorical().bind(frame)
    assert [len(levels) for levels in schema.levels] == [4, 3]
    assert schema.cells(schema.numbers(frame)).tolist() == frame.to_numpy().tolist()


def test_bad_families_are_named():
    for make, message in [
        (lambda: Mixed({"x": "text"}), "kind of column x"),
        (lambda: Mixed(real=Poisson()), "real must"),
        (lambda: StudentT(df=2), "df must"),
        (lambda: Categorical(0), "concentration must"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()


@pytest.mark.parametrize("seed", range(5))
def test_encoding_ignores_units_offsets_and_the_names_of_categories(seed):
    rng, frame = np.random.default_rng(seed), survey(seed)[1]
    factors, offsets = 10 ** rng.uniform(-6, 6, 2), rng.normal(size=2) * 1e3
    other = frame.assign(colour=frame["colour"].map({"red": "z", "=blue": "b", "<script>": "a"}))
    other[["height", "weight"]] = (frame[["height", "weight"]] + offsets) * factors
    (x, a, columns), (y, b, other_columns) = (Mixed().prepare(f) for f in (frame, other))
    np.testing.assert_allclose(x, y, atol=1e-4)
    assert columns.log_jacobian - other_columns.log_jacobian == pytest.approx(np.log(factors).sum())
    np.testing.assert_allclose(a.parts[0].blur, b.parts[0].blur, rtol=1e-3)
    schema = Mixed().bind(frame)
    np.testing.assert_allclose(
        columns.restore(np.asarray(x, float)), schema.numbers(frame), rtol=1e-5
    )


@pytest.mark.slow
@each_method
def test_a_mixed_table_with_gaps(method):
    whole, frame = survey()
    frame["name"] = [f"person {i}" for i in range(300)]
    with pytest.warns(UserWarning, match="column name is dropped"):
        result = fit(frame, method=method)
    assert adjusted_rand_score(TRUTH, result.labels) > 0.93 and result.sizes[:3].sum() > 295
    assert list(result.column_kinds.values()) == [
        "real",
        "real",
        "categorical",
        "count",
        "categorical",
    ]
    third = np.bincount(result.labels[TRUTH == 2]).argmax()
    np.testing.assert_allclose(result.means[third], [170, 80, np.nan, 12, 0.5, np.nan], atol=1)
    assert result.clusters["colour==blue"][third] > 0.9
    assert (result.predict(frame.drop(columns="name")) == result.labels).mean() > 0.98
    assert result.loo == pytest.approx(result.score_samples(frame).mean(), abs=0.2)
    with pytest.warns(UserWarning, match="never saw"):
        unseen = result.score_samples(frame[:3].assign(colour="green"))
    np.testing.assert_allclose(unseen, result.score_samples(frame[:3].assign(colour=None)))

    filled, sd, draws = result.impute(frame)
    gaps = frame.isna()
    assert not filled.isna().any(axis=None) and filled["name"].equals(frame["name"])
    assert filled["height"][~gaps["height"]].equals(frame["height"].dropna())
    assert (filled["colour"] == whole["colour"])[gaps["colour"]].mean() > 0.85
    errors = ((filled["weight"] - whole["weight"]) / sd[:, 1])[gaps["weight"]]
    assert 0.6 < errors.std() < 1.4 and np.median(sd[gaps["weight"], 1]) < 4
    assert set(draws[:, :, 2].ravel()) == set(whole["colour"])

    rows, labels = result.sample(2000)
    np.testing.assert_allclose(
        rows[labels == third][:, [0, 1, 3]].mean(0).astype(float), [170, 80, 12], atol=1.5
    )
    assert result.plot().axes[0].collections


@pytest.mark.slow
@each_method
def test_a_row_is_clustered_on_the_columns_it_has(method):
    rows = np.where(np.random.default_rng(0).random(BASE.shape) < 0.15, np.nan, BASE)
    result = fit(np.ma.masked_invalid(rows), method=method)
    exact = np.exp(np.nansum(stats.norm.logpdf(rows[:, None] - CENTERS), 2))
    exact /= exact.sum(1, keepdims=True)
    clear = exact.max(1) > 0.99
    assert adjusted_rand_score(TRUTH[clear], result.labels[clear]) >= 0.97
    torn = np.isclose(exact.max(1), 0.5, atol=0.01)
    assert torn.sum() > 30 and abs(result.certainty[torn].mean() - 0.5) < 0.1
    assert result.num_clusters == 3


@pytest.mark.thorough
@each_method
def test_a_coin_flip_column_is_categorical(method):
    coin = np.random.default_rng(2).integers(2, size=300)
    result = fit(pd.DataFrame(BASE).assign(coin=coin), method=method)
    assert result.column_kinds["coin"] == "categorical"
    assert_right(result)


@pytest.mark.thorough
@each_method
def test_categories_or_counts_alone(method):
    rng = np.random.default_rng(0)
    answers = np.where(
        rng.random((300, 12)) < 0.8,
        rng.integers(4, size=(3, 12))[TRUTH],
        rng.integers(4, size=(300, 12)),
    )
    result = fit(np.array(list("abcd"))[answers], likelihood=Categorical(), method=method)
    assert adjusted_rand_score(TRUTH, result.labels) >= 0.97
    assert result.plot().axes[0].images
    assert_right(
        fit(rng.poisson(rng.gamma(1, 20, (3, 6))[TRUTH]), likelihood=Poisson(), method=method)
    )


@pytest.mark.slow
@each_method
def test_heavy_tails_need_no_clusters_of_their_own(method):
    rng = np.random.default_rng(0)
    rows = 2 * CENTERS[TRUTH] + stats.multivariate_t(np.zeros(2), df=3).rvs(300, rng)
    assert fit(rows, likelihood=Gaussian(), method=method).num_clusters > 3
    heavy, light = (fit(X, likelihood=StudentT(), method=method) for X in (rows, BASE))
    assert_right(heavy)
    assert np.median(heavy.posterior["df"]) <= 4 and np.median(light.posterior["df"]) >= 22


@pytest.mark.thorough
def test_learned_tails_cost_nothing_on_many_gaussian_rows():
    rows, truth = pdp_jax.datasets.blobs(30_000, 1, 5, 8)
    assert_right(fit(rows, likelihood=StudentT(), method="variational"), truth)


@pytest.mark.slow
@each_method
def test_a_row_with_nothing_measured_is_no_cluster(method):
    frame = survey()[1]
    frame.iloc[7] = None
    result = fit(frame, method=method)
    assert result.labels[7] < 3 and 0.25 < result.certainty[7] < 0.5


@pytest.mark.thorough
def test_gaps_in_minibatches():
    rows, truth = pdp_jax.datasets.blobs(20_000, num_columns=4, num_clusters=4)
    rows[::7, 1], rows[12_345, :3] = np.nan, np.nan
    result = fit(rows, method="variational", batch_size=512, num_batches=20)
    assert adjusted_rand_score(truth, result.labels) > 0.99 and np.isfinite(result.elbo)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_fits_ignore_units_offsets_and_the_numbering_of_labels(seed):
    rng = np.random.default_rng(seed)
    factors, offsets = 10 ** rng.uniform(-6, 6, 2), rng.normal(size=2) * 1e5
    plain = fit(BASE, init=TRUTH, **SHORT)
    moved = fit(
        (BASE + offsets) * factors, init=np.array(list("zab"))[rng.permutation(3)][TRUTH], **SHORT
    )
    assert adjusted_rand_score(plain.labels, moved.labels) > 0.98
    scores = moved.score_samples((BASE + offsets) * factors) + np.log(factors).sum()
    assert np.abs(scores - plain.score_samples(BASE)).mean() < 0.05
