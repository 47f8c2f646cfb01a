"""Kernels that change their method with the size of their input."""

import jax
import numpy as np
import pytest

from pdp_jax.numerics import special, variates


@pytest.mark.parametrize("size", [1, 5, 32, 33, 100, 1300])
def test_a_categorical_draw_inverts_the_running_sum(size):
    rng = np.random.default_rng(size)
    weights = rng.exponential(size=(size, 500)) * (rng.random((size, 500)) < 0.5)
    weights[rng.integers(size, size=500), np.arange(500)] = 1
    u = np.append(rng.random(498), [2**-24, 1 - 2**-24])
    drawn = np.asarray(jax.jit(variates.categorical)(u, weights))
    own, below = (a[drawn, np.arange(500)] / weights.sum(0) for a in (weights, weights.cumsum(0)))
    assert (own > 0).all() and (below - own < u + 1e-5).all() and (u < below + 1e-5).all()


@pytest.mark.parametrize("size", [1, 3, 12, 13, 40])
def test_a_whitener_inverts_its_matrix_or_else_the_diagonal(size):
    factor = (
        np.random.default_rng(size).normal(size=(size, 3 * size))
        * 10.0 ** np.linspace(-3, 3, size)[:, None]
    )
    matrix, singular = factor @ factor.T, np.full((size, size), 4.0)
    root, diagonal = np.asarray(jax.jit(special.whitener)(np.stack([matrix, singular])))
    np.testing.assert_allclose(root @ matrix @ root.T, np.eye(size), atol=1e-4)
    assert (np.triu(root, 1) == 0).all()
    np.testing.assert_allclose(diagonal, np.eye(size) / 2, atol=1e-6)
