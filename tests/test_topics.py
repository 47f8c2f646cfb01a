"""`PoweredLDA`: its sampler and scores against enumeration, and its use as an estimator."""

import itertools
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.special import gammaln, logsumexp, softmax
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

import pdp_jax
from pdp_jax import PoweredLDA
from pdp_jax.support.counts import as_counts
from pdp_jax.topics import held_out, kernel, lanes, runs

COUNTS, TRUTH = pdp_jax.datasets.documents(150, 3, 200)
TINY = as_counts([[2, 1, 0], [0, 1, 2], [1, 0, 0]])
WORDS, OWNERS = np.array([0, 0, 1, 1, 2, 2, 0]), np.array([0, 0, 0, 1, 1, 1, 2])


def log_prior(topics, r, alpha):
    """Eq. 8, unnormalised."""
    ranks = [list(topics[:i]).count(topic) for i, topic in enumerate(topics)]
    return sum(np.log((rank**r if rank else 0) + alpha) for rank in ranks)


def exact_posterior(r, alpha, beta):
    logs = []
    for z in map(np.array, itertools.product(range(2), repeat=7)):
        table = np.bincount(2 * WORDS + z, minlength=6).reshape(3, 2)
        words = gammaln(table + beta).sum() - gammaln(table.sum(0) + 3 * beta).sum()
        logs.append(words + sum(log_prior(z[d == OWNERS], r, alpha) for d in range(3)))
    return softmax(logs)


@pytest.mark.parametrize("crowded", [pytest.param(False, marks=pytest.mark.slow), True])
def test_sampler_matches_enumeration(crowded, monkeypatch):
    """Crowded, documents span chunks and lanes, take turns, and fall in two groups."""
    if crowded:
        for name, value in {
            "CHUNK": 1,
            "_CPU_LANES": 2,
            "_CPU_WINDOW": 2,
            "_TOKENS_FOR_A_CORE": 1,
        }.items():
            monkeypatch.setattr(lanes, name, value)
    powers, groups, found = [-0.5, 0.0, 0.5, 2.0], lanes.lay_out(TINY), []
    weights = np.stack([kernel.topic_weights(r, 0.7, 3) for r in powers])
    for seed in range(8):
        chain, states = runs.Chain(groups, weights, np.full((4, 3, 2), 1 / 3), 0.6, seed), []
        for _ in chain.sweeps(np.ones(1500)):
            topics = np.hstack(
                [np.reshape(np.asarray(g.labels.topics), (4, -1)) for g in chain.groups]
            )
            states.append(topics[topics < 2].reshape(4, 7) @ 2 ** np.arange(7)[::-1])
        found.append([np.bincount(s, minlength=128) / len(s) for s in np.transpose(states[50:])])
    for r, each in zip(powers, np.swapaxes(found, 0, 1), strict=True):
        distance = np.abs(each.mean(0) - exact_posterior(r, 0.7, 0.6)).sum() / 2
        assert distance < 1.4 * np.sqrt(2 / np.pi) * stats.sem(each).sum() / 2 < 0.08
    assert np.abs(exact_posterior(2.0, 0.7, 0.6) - exact_posterior(1.0, 0.7, 0.6)).sum() / 2 > 0.1


def test_one_attempt_at_each_gamma_leaves_a_dirichlet_invariant():
    shapes, count = np.array([0.1, 0.1, 1.1, 6.1]), 200_000
    phi = np.random.default_rng(0).dirichlet(shapes, count).T
    new = jax.jit(kernel.resample_phi)(jax.random.key(0), phi, np.tile(shapes[:, None], count))
    for shape, values in zip(shapes, np.asarray(new), strict=True):
        assert stats.kstest(values, stats.beta(shape, shapes.sum() - shape).cdf).pvalue > 1e-3
    assert abs(np.corrcoef(phi[2], new[2])[0, 1]) < 0.1


@pytest.mark.parametrize("r", [0.0, 1.7])
def test_scores_and_shares_match_enumeration(r):
    phi, words = np.random.default_rng(0).dirichlet(np.ones(3), 3).T, [0, 0, 1, 2, 2]
    every = np.array(list(itertools.product(range(3), repeat=5)))
    priors = np.array([log_prior(z, r, 0.4) for z in every])
    joint = priors + np.log(phi[words, every]).sum(1)
    counts, weights = as_counts([[2, 1, 2]]), kernel.topic_weights(r, 0.4, 5)
    logs = [held_out.log_probabilities(counts, weights, phi, 64, seed)[0] for seed in range(100)]
    ratios = np.exp(logs - logsumexp(joint) + logsumexp(priors))
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < 0.03

    found = [runs.infer(counts, weights, phi, 100, seed)[0] for seed in range(40)]
    exact = softmax(joint) @ (every[..., None] == np.arange(3)).sum(1)
    assert (np.abs(np.mean(found, 0) - exact) < 4 * stats.sem(found)).all()


@pytest.mark.parametrize("num_topics", [1, 6, 7])
def test_normalizer_of_plain_lda(num_topics):
    exact = gammaln(0.3 * num_topics + np.arange(301)) - gammaln(0.3 * num_topics)
    found = held_out.log_normalizers(kernel.topic_weights(1, 0.3, 300), num_topics)
    np.testing.assert_allclose(found, exact, atol=1e-8)


def test_sweep_recovers_topics_and_takes_awkward_documents():
    rows = np.pad(COUNTS.toarray(), ((0, 2), (0, 1)))
    rows[-1] = np.random.default_rng(0).multinomial(5000, rows.sum(0) / rows.sum())
    with pytest.warns(UserWarning, match="1 of the 152 documents have no words"):
        models = PoweredLDA(3, num_sweeps=200).sweep(rows, [0.0, 1.0, 1.5])
    purity = [model.document_topics_[:150].max(1).mean() for model in models]
    assert purity == sorted(purity) and [model.r for model in models] == [0, 1, 1.5]
    model = pickle.loads(pickle.dumps(models[2]))
    assert adjusted_rand_score(TRUTH, model.document_topics_[:150].argmax(1)) > 0.95
    assert np.flatnonzero(model.empty_).tolist() == [150]
    np.testing.assert_allclose(model.components_.sum(0), rows.sum(0) + 3 * 0.1, rtol=1e-4)

    new = sparse.csr_array(np.vstack([rows[[*range(7), 150, 151]], np.arange(201) == 200]))
    twice = sparse.vstack([new, new])
    shares, scores = model.transform(new), model.score_samples(new)
    np.testing.assert_array_equal(shares[:7].argmax(1), model.document_topics_[:7].argmax(1))
    np.testing.assert_allclose(shares[7], 1 / 3)
    np.testing.assert_array_equal(model.transform(twice)[10:], shares)
    assert np.isfinite(scores).all() and scores[7] == pytest.approx(0, abs=1e-9)
    assert model.score(twice) == pytest.approx(model.score(new), rel=1e-9)
    assert model.score(rows[:150]) > models[0].score(rows[:150])


@pytest.mark.slow
@pytest.mark.parametrize(("num_topics", "x64"), [(2, True), (70, False)])
def test_in_a_pipeline(num_topics, x64):
    texts = [
        "goal match team goal win",
        "team win match",
        "oven flour bake",
        "bake flour bread oven",
    ] * 20
    with jax.enable_x64(x64):
        pipeline = make_pipeline(
            CountVectorizer(), PoweredLDA(num_topics, 1.5, alpha=0.01, num_sweeps=200)
        )
        topics = pipeline.fit_transform(texts).argmax(1)
        assert np.isfinite(pipeline.score(texts))
    tops = pipeline[1].top_words(pipeline[0].get_feature_names_out(), 2)
    assert set(tops[topics[0]]) <= set(texts[0].split()) and set(tops[topics[3]]) <= set(
        texts[3].split()
    )
    assert len(pipeline.get_feature_names_out()) == num_topics


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ("a bare string", {}, "holds text"),
        (COUNTS, {"num_topics": 0}, "num_topics"),
        (COUNTS, {"r": np.nan}, "r must be finite"),
        (COUNTS, {"r": 30}, "r must be at most"),
        (COUNTS, {"alpha": 0}, "alpha"),
        (COUNTS, {"beta": -1}, "beta"),
    ],
)
def test_bad_input(X, options, message):
    with pytest.raises(ValueError, match=message):
        PoweredLDA(**options).fit(X)


def test_feature_names_are_checked():
    frame = pd.DataFrame(pdp_jax.datasets.documents(60, 2, 100, 40)[0].toarray()).add_prefix("w")
    model = pdp_jax.PoweredLDA(2, num_sweeps=4).fit(frame)
    assert model.feature_names_in_.tolist() == list(frame)
    for method in (model.transform, model.score_samples, model.score):
        with pytest.raises(ValueError, match="same order"):
            method(frame.iloc[:, ::-1])
    assert not hasattr(model.fit(frame.to_numpy()), "feature_names_in_")
