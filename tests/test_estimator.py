"""`PoweredMixture`, streams, and the pictures and exports of a result."""

import io
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from test_fit import BASE, CENTERS, SHORT, TRUTH
from test_tables import survey
lazy import arviz

import pdp_jax
from pdp_jax import PoweredMixture, Stream
from pdp_jax.results.fit import Picture
from pdp_jax.run import driver

pytestmark = pytest.mark.filterwarnings("ignore::pdp_jax.ConvergenceWarning")
FRAME = pd.DataFrame(BASE, columns=["<script>", "$b^$"])


@pytest.fixture(scope="module")
def model():
    return PoweredMixture(**SHORT).fit(FRAME)


@pytest.fixture
def one_height(monkeypatch):
    """Pad small tables as BASE is padded, so that all of one width share a program."""
    monkeypatch.setattr(driver, "padded_size", lambda num_rows, *_: max(num_rows, 512))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [pytest.param(SHORT, marks=pytest.mark.thorough), {"method": "variational"}],
    ids=["gibbs", "variational"],
)
def test_scikit_learns_checks(options, one_height):
    outcomes = check_estimator(PoweredMixture(**options), on_skip=None)
    left = {each["check_name"] for each in outcomes if each["status"] != "passed"}
    assert len(outcomes) > 40 and left <= {"check_array_api_input"}


def test_estimator(model):
    assert adjusted_rand_score(TRUTH, model.labels_) >= 0.97
    assert model.feature_names_in_.tolist() == list(FRAME)
    assert model.covariances_.shape == (model.n_clusters_, 2, 2)
    assert (model.predict_proba(FRAME).argmax(1) == model.predict(FRAME)).all()
    assert model.score(FRAME) == pytest.approx(-np.log(3 * 2 * np.pi * np.e), abs=0.2)
    rows, labels = model.sample(3000)
    np.testing.assert_allclose(np.bincount(labels) / 3000, model.weights_, atol=0.06)
    np.testing.assert_allclose(rows[labels == 0].mean(0), model.means_[0], atol=0.4)
    np.testing.assert_allclose(np.cov(rows[labels == 0].T), model.covariances_[0], atol=0.4)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(FRAME.iloc[:, ::-1])


@pytest.mark.slow
def test_pipeline_and_grid_search(one_height):
    pipeline = make_pipeline(StandardScaler(), PoweredMixture(method="variational"))
    search = GridSearchCV(pipeline, {"poweredmixture__max_clusters": [1, None]}, cv=2)
    with pytest.warns(pdp_jax.ClusterLimitWarning):
        search.fit(BASE)
    assert search.best_params_ == {"poweredmixture__max_clusters": None}
    assert adjusted_rand_score(TRUTH, search.predict(BASE)) >= 0.97


@pytest.mark.parametrize("batch", [1, 50, 2000])
def test_a_stream_opens_clusters_and_keeps_their_numbers(model, batch):
    rng, stream = np.random.default_rng(0), Stream(model.result_)
    truth = rng.integers(6, size=600)
    rows = np.vstack([CENTERS, [[9, 9], [-9, 4], [20, -9]]])[truth] + rng.normal(size=(600, 2))
    labels = np.concatenate([stream.update(rows[i : i + batch]) for i in range(0, 600, batch)])
    assert adjusted_rand_score(truth, labels) > 0.95
    assert (stream.predict(CENTERS) == model.result_.predict(CENTERS)).all()
    assert (stream.sizes == np.bincount(np.append(model.labels_, labels))).all()
    np.testing.assert_allclose(stream.means[stream.predict([[20, -9]])], [[20, -9]], atol=0.4)
    assert stream.score_samples([[20, -9]]) > model.result_.score_samples([[20, -9]]) + 5


def test_partial_fit():
    model = PoweredMixture(**SHORT)
    with pytest.raises(ValueError, match="first batch"):
        model.partial_fit(BASE[:3])
    before = model.partial_fit(BASE).predict(CENTERS)
    model.partial_fit([[np.nan, 8.2], [40, 40], [8, 0]])
    assert model.labels_.tolist() == [before[2], 3, before[1]] and model.n_clusters_ == 4
    assert model.predict([[40, 40]]) == 3


@pytest.mark.slow
def test_a_stream_of_many_new_clusters(one_height):
    rows, truth = pdp_jax.datasets.grid(3000, side=7)
    first = truth % 7 + truth // 7 < 4
    stream = Stream(pdp_jax.fit(rows[first], method="variational"))
    assert adjusted_rand_score(truth[~first], stream.update(rows[~first])) > 0.99


@pytest.mark.thorough
def test_a_stream_of_a_mixed_table(one_height):
    frame = survey()[1]
    model = PoweredMixture(**SHORT).partial_fit(frame[TRUTH < 2]).partial_fit(survey(1)[1])
    assert adjusted_rand_score(TRUTH, model.labels_) > 0.85


@pytest.mark.parametrize("kind", get_args(Picture))
def test_pictures_are_labelled(model, kind):
    figure = model.result_.plot(kind)
    figure.savefig(io.BytesIO())
    assert figure.axes[0].has_data() and figure.axes[0].get_ylabel()


def test_arviz_and_notebooks(model):
    result = model.result_
    exported = result.to_arviz()
    np.testing.assert_array_equal(exported.posterior["r"], result.posterior["r"])
    assert exported.sample_stats["lp"].dims == ("chain", "draw")
    assert "alpha" in arviz.summary(exported).index
    with pytest.warns(UserWarning, match="dropped"):
        page = pdp_jax.fit(FRAME.assign(**{"<b>": 7.0}), **SHORT)._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page
