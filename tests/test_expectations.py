"""Prior expectations against enumeration, and against known values at large N."""

import numpy as np
import oracles
import pytest

from pdp_jax import (
    ExchangeablePoweredProcess,
    PitmanYorProcess,
    PoweredDirichletProcess,
    alpha_for,
    expected_cluster_sizes,
    expected_num_clusters,
)

EVERY = oracles.partitions(6)
SIZES = np.array([np.bincount(np.bincount(z), minlength=7) for z in EVERY])
PRIORS = {
    "sequential": PoweredDirichletProcess,
    "exchangeable": ExchangeablePoweredProcess,
    "pitman-yor": PitmanYorProcess,
}


@pytest.mark.parametrize(
    ("law", "value", "limit", "exact"),
    [
        ("sequential", 1.0, (), "both"),
        ("sequential", 0.0, (), "count"),
        ("sequential", 0.0, (3,), "count"),
        ("sequential", 0.5, (), "neither"),
        ("exchangeable", 0.5, (), "both"),
        ("exchangeable", 2.0, (), "both"),
        ("pitman-yor", 0.4, (), "both"),
        ("pitman-yor", 0.4, (3,), "neither"),
    ],
)
def test_against_enumeration(law, value, limit, exact):
    prior = PRIORS[law](1.5, value, 6, *limit)
    truth = np.exp([oracles.PRIORS[law](z, 1.5, value, *limit) for z in EVERY]) @ SIZES
    count, sizes = expected_num_clusters(prior, 20_000), expected_cluster_sizes(prior, 20_000)
    assert (count.error == 0, not sizes.error.any()) == (exact != "neither", exact == "both")
    assert abs(count.value - truth.sum()) < 4 * count.error + 1e-6
    assert (np.abs(sizes.value - truth) < 4 * sizes.error + 1e-6).all() and sizes.error.max() < 0.01


def test_many_points():
    harmonic = (2 / (2 + np.arange(10**6))).sum()
    assert expected_num_clusters(PoweredDirichletProcess(2.0, 1.0, 10**6)).value == pytest.approx(
        harmonic
    )
    uniform = expected_num_clusters(PoweredDirichletProcess(2.0, 0.0, 10**5)).value
    assert uniform == pytest.approx(np.sqrt(4e5), rel=0.005)
    for r in (0.0, 1.5):
        sizes = expected_cluster_sizes(ExchangeablePoweredProcess(2.0, r, 2000)).value
        assert sizes @ np.arange(2001) == pytest.approx(2000)


@pytest.mark.parametrize(
    ("law", "value"),
    [
        ("sequential", 1.0),
        ("sequential", 0.0),
        ("sequential", 0.5),
        ("exchangeable", 0.5),
        ("pitman-yor", 0.2),
    ],
)
def test_alpha_gives_the_wanted_clusters(law, value):
    given = {"r": None, "discount": value} if law == "pitman-yor" else {"r": value}
    alpha = alpha_for(8, num_points=100, law=law, **given)
    ends = [
        expected_num_clusters(
            PRIORS[law](alpha.value + 4 * side * alpha.error, value, 100), 8000, 1
        )
        for side in (-1, 1)
    ]
    assert ends[0].value - 1e-4 < 8 < ends[1].value + 1e-4 and alpha.error < 0.05 * alpha.value


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: alpha_for(100, 1.0, 100), "between 1 and 100"),
        (lambda: alpha_for(5, None, 100), "takes r"),
        (lambda: alpha_for(2, None, 100, law="pitman-yor", discount=0.5), "no alpha gives 2"),
        (lambda: expected_num_clusters(PoweredDirichletProcess(1.0, np.ones(2), 5)), "scalar"),
        (lambda: expected_num_clusters(ExchangeablePoweredProcess(1.0, 0.5, 10**6)), "limited to"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
