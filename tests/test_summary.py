import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

from pdp_jax.partitions.metrics import agreement
from pdp_jax.partitions.summary import owners, summarize_draws, variation_of_information
from pdp_jax.run import diagnostics


def _loss(labels, draws):
    return np.mean([variation_of_information(np.array(labels), draw) for draw in draws])


def _noisy(rng, truth, count, share):
    draws = np.tile(truth, (count, 1))
    noisy = np.where(
        rng.random(draws.shape) < share, rng.integers(truth.max() + 2, size=draws.shape), draws
    )
    return np.array([rng.permutation(truth.max() + 2)[draw] for draw in noisy])


@pytest.mark.parametrize("seed", range(8))
def test_no_label_has_more_votes_than_a_rows_own(seed):
    rng = np.random.default_rng(seed)
    draws = _noisy(rng, rng.integers(3, size=40), 25, 0.3)
    labels, certainty = summarize_draws(draws)
    votes = np.stack([owners(labels, draw)[draw] for draw in draws])
    shares = (votes[..., None] == np.arange(labels.max() + 1)).mean(0)
    np.testing.assert_allclose(shares.max(1), certainty, atol=1 / len(draws))
    assert _loss(labels, draws) < min(_loss(draw, draws) for draw in draws)


def test_clusters_stay_apart_while_their_borders_slide():
    rng = np.random.default_rng(0)
    borders = np.arange(1, 6) * 100 + rng.normal(0, 30, (100, 5))
    draws = (np.arange(600)[:, None] > borders[:, None]).sum(-1)
    sizes = np.bincount(summarize_draws(draws).labels)
    assert len(sizes) == 6 and sizes.min() > 75


def test_a_cluster_that_every_draw_divides_differently_is_one():
    rng, truth = np.random.default_rng(0), np.repeat([0, 1], 100)
    cores = rng.random((60, 200)) < np.tile(np.linspace(0.2, 0.8, 100), 2)
    assert summarize_draws(2 * truth + cores).labels.tolist() == truth.tolist()


def test_chains_that_divide_a_cluster_differently_leave_it_uncertain():
    whole, divided = np.repeat([0, 0, 1], 20), np.repeat([0, 2, 1], [21, 19, 20])
    labels, certainty = summarize_draws(np.array([whole] * 6 + [divided] * 4), doubtful=True)
    assert labels.tolist() == whole.tolist()
    assert (certainty[21:40] == 0.6).all() and (certainty[40:] == 1).all()


def test_recovers_a_partition_that_no_draw_equals():
    truth = np.repeat([0, 1, 2], [300, 200, 100])
    draws = _noisy(np.random.default_rng(0), truth, 100, 0.1)
    labels, certainty = summarize_draws(draws)
    assert min(variation_of_information(truth, draw) for draw in draws) > 0.2
    assert labels.tolist() == truth.tolist()
    assert (certainty < 1).mean() > 0.9 and certainty.mean() > 0.9


def test_certainty_is_the_share_of_draws_that_agree():
    draws = np.array([[0, 0, 0, 0, 1, 1, 1]] * 3 + [[1, 1, 1, 0, 0, 0, 0]])
    assert summarize_draws(draws).certainty.tolist() == [1, 1, 1, 0.75, 1, 1, 1]


def test_identical_rows_share_a_label():
    draws = np.array([[0, 0, 0, 1, 1, 1]] * 2)
    rows = np.array([[0, 1], [0.0, 2], [0, 2], [-0.0, 2], [5, 5], [6, 6]], np.float32)
    assert summarize_draws(draws, rows).labels.tolist() == [0, 0, 0, 0, 1, 1]


def test_a_row_between_clusters_joins_one_and_is_uncertain():
    draws = np.array([[*np.repeat(range(4), 30), k] for k in range(4)])
    labels, certainty = summarize_draws(draws)
    assert labels.max() == 3 and certainty[-1] == 0.25


def test_metrics():
    a, b = np.random.default_rng(0).integers([[4], [3]], size=(2, 50))
    information = mutual_info_score(a, a) + mutual_info_score(b, b) - 2 * mutual_info_score(a, b)
    scores = agreement(np.array(list("wxyz"), object)[a], b)
    assert scores["nvi"] == pytest.approx(information / np.log(50))
    assert scores["k_error"] == 0.25


def test_diagnostics():
    noise = np.random.default_rng(0).normal(size=(4, 500))
    assert diagnostics.rhat(noise) < 1.02 and diagnostics.ess(noise) > 1500
    assert diagnostics.rhat(noise + np.arange(4)[:, None]) > 1.4
    assert diagnostics.ess(np.repeat(noise[:, :50], 10, 1)) < 400
    assert diagnostics.rhat(np.ones((4, 50))) == 1
    assert diagnostics.rhat(np.repeat([[3], [4]], 50, 1)) == np.inf
