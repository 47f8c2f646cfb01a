"""Document clustering as users meet it: recovery, awkward documents, bad input, and memory."""

import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import pdp_jax
from pdp_jax import CompoundMultinomial, Multinomial
from pdp_jax.data.documents import Documents

pytestmark = pytest.mark.filterwarnings("ignore::pdp_jax.ConvergenceWarning")

COUNTS, TRUTH = pdp_jax.datasets.documents(150, 3, 200)
WORDS = [f"w{i}" for i in range(203)]
QUICK = {"num_warmup": 60, "num_samples": 40, "num_chains": 2}


def _awkward():
    """Three more words that no document uses, two empty documents, and one of 5,000 tokens."""
    rows = np.pad(COUNTS.toarray(), ((0, 3), (0, 3)))
    pooled = rows[:150][TRUTH[0] == TRUTH].sum(0)
    rows[-1] = np.random.default_rng(0).multinomial(5000, pooled / pooled.sum())
    return sparse.coo_matrix(rows)


@pytest.mark.parametrize("method", ["gibbs", pytest.param("variational", marks=pytest.mark.slow)])
def test_awkward_documents(method):
    options = QUICK if method == "gibbs" else {}
    with pytest.warns(
        UserWarning, match="2 of the 153 documents have no words, the first at row 150"
    ):
        result = pdp_jax.fit(_awkward(), likelihood=CompoundMultinomial(), method=method, **options)
    assert result.num_clusters == 3 and adjusted_rand_score(TRUTH, result.labels[:150]) > 0.97
    assert (
        np.flatnonzero(result.empty).tolist() == [150, 151]
        and result.labels[-1] == result.labels[0]
    )
    assert result.sizes.tolist() == np.bincount(np.delete(result.labels, [150, 151])).tolist()
    assert result.certainty[150] == pytest.approx(result.sizes[0] / 151)
    assert 50 < result.posterior["document_concentration"].mean() < 200  # It is 100.
    members = _awkward().toarray()[(result.labels == 1) & ~result.empty]
    np.testing.assert_allclose(result.means[1], members.mean(0), rtol=1e-5)
    assert not hasattr(result, "covariances")
    for k, (words, rows) in enumerate(
        zip(result.top_words(WORDS, 3), result.typical_documents(), strict=True)
    ):
        used = (COUNTS[:, [WORDS.index(word) for word in words]] > 0).toarray()
        assert (used[result.labels[:150] == k].mean(0) > 1.5 * used.mean(0)).all()
        assert (result.labels[rows] == k).all() and len(rows) == 3

    new = np.vstack([_awkward().toarray()[[*range(7), 150, 152]], np.arange(203) >= 200])
    scores = result.score_samples(new)
    assert np.isfinite(scores).all() and scores[7] == pytest.approx(0, abs=1e-5)
    np.testing.assert_allclose(
        result.score_samples(np.vstack([new, new])[::-1])[:10], scores[::-1], rtol=1e-6
    )
    np.testing.assert_array_equal(result.predict(new[:7]), result.labels[:7])
    np.testing.assert_allclose(result.predict_proba(new).sum(1), 1)
    with pytest.raises(ValueError, match=r"\(documents, 203\).*got \(150, 200\)"):
        result.predict(COUNTS)


def test_frames_of_counts_are_matched_by_name():
    frame = pd.DataFrame(COUNTS.toarray(), columns=WORDS[:200])
    data = Documents(frame, Multinomial())
    assert (data.encode(frame.iloc[:, ::-1]) != COUNTS).nnz == 0
    with pytest.raises(ValueError, match=r"lacks 1 fitted words, such as \['w7'\]"):
        data.encode(frame.rename(columns={"w7": "other"}))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gibbs", "variational"])
def test_short_texts_in_a_sweep(method):
    rng, truth = np.random.default_rng(0), np.arange(400) % 4
    rows = rng.multinomial(8, rng.dirichlet(np.full(300, 0.05), 4)[truth])
    options = {
        "likelihood": Multinomial(),
        "method": method,
        **(QUICK if method == "gibbs" else {}),
    }
    results = pdp_jax.sweep(sparse.csr_array(rows), [0.5, 1.0], labels=truth, **options)
    table = results.table()
    assert (table["ari"] > 0.97).all() and np.isfinite(table[["loo", "log_evidence"]]).all(
        axis=None
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "law", ["exchangeable", pytest.param("pitman-yor", marks=pytest.mark.thorough)]
)
def test_both_methods_agree_under_other_laws_in_float64(law):
    with jax.enable_x64():
        options = {"law": law, "likelihood": CompoundMultinomial()}
        fits = [
            pdp_jax.fit(COUNTS, **options, **QUICK),
            pdp_jax.fit(COUNTS, **options, method="variational", num_samples=50),
        ]
        comparison = pdp_jax.compare(*fits, COUNTS[:20])
        assert np.isfinite(fits[1].held_out(COUNTS[:20])).all()
    assert comparison.ari > 0.97 and not comparison.differences


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gibbs", "variational"])
@pytest.mark.parametrize(
    "rows",
    [
        pytest.param([[2, 1]], id="one"),
        pytest.param([[3]] * 20, id="one word", marks=pytest.mark.thorough),
        pytest.param([[1, 0, 4]] * 30, id="copies", marks=pytest.mark.thorough),
    ],
)
def test_degenerate_corpora(rows, method):
    result = pdp_jax.fit(rows, likelihood=CompoundMultinomial(), method=method)
    assert result.num_clusters == 1 and np.isfinite(result.score_samples(rows)).all()


@pytest.mark.slow
def test_held_out_documents_can_outgrow_the_slots():
    result = pdp_jax.fit(9 * np.eye(40)[[0, 0, 1]], 1.0, 5.0, likelihood=Multinomial(1.0), **QUICK)
    new = 9 * np.eye(40)[2:]
    once, twice = result.held_out(new), result.held_out(np.vstack([new, new]))
    # Each copy finds its original's cluster, so it costs little more than the choice among 40.
    assert -38 * 6 < twice.log_probability - once.log_probability < -38 * np.log(40)


@pytest.mark.thorough
def test_no_dense_documents_by_words_array():
    rng, shape = np.random.default_rng(0), (3000, 200_000)
    cells = (
        np.repeat(np.arange(3000), 5),
        rng.integers(20, size=15_000) + np.repeat(np.arange(3000) % 2, 5) * 100_000,
    )
    tracemalloc.start()
    result = pdp_jax.fit(
        sparse.coo_array((np.ones(15_000), cells), shape),
        likelihood=Multinomial(),
        num_warmup=4,
        num_samples=2,
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < np.prod(shape) and len(result.labels) == 3000


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ("a bare string", {}, "holds text.*CountVectorizer"),
        (["one text", "another"], {}, "holds text"),
        ([["a", "list"], ["of", "token", "lists"]], {}, "holds text"),
        (sparse.csr_array([[1, 0], [0, 0.5]]), {}, "0.5 at row 1, column 1.*tf-idf"),
        ([[1, -2]], {}, "-2 at row 0, column 1"),
        ([[1, np.nan]], {}, "nan at row 0, column 1"),
        ([[1, 2], [3]], {}, "same number of values"),
        ([1, 2], {}, r"shape \(documents, words\)"),
        (sparse.csr_array((0, 4)), {}, "at least one document"),
        ([[0, 0]], {}, "no words"),
        ([[1e12, 1]], {}, "the limit is"),
        (COUNTS, {"likelihood": pdp_jax.Gaussian()}, "CompoundMultinomial"),
        (COUNTS, {"likelihood": Multinomial(0)}, "concentration must be finite and positive"),
        (COUNTS, {"likelihood": Multinomial(base=[1, 2])}, r"base must have shape \(200,\)"),
        (COUNTS, {"moves": "parallel"}, "moves, for documents"),
        (COUNTS, {"method": "variational", "batch_size": 9}, "batch_size does not apply"),
    ],
)
def test_bad_input(X, options, message):
    with pytest.raises(ValueError, match=message):
        pdp_jax.fit(X, **{"likelihood": CompoundMultinomial()} | options)
