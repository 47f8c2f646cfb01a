"""Gaussian clusters under a normal-inverse-Wishart prior.

The D columns form G independent blocks of d columns: one block for a full covariance, D blocks of
one for a diagonal. Vectors have shape (G, d) and matrices (G, d, d).
"""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import digamma

from pdp_jax.likelihoods.base import Likelihood
from pdp_jax.numerics import variates
from pdp_jax.numerics.special import diagonal, dot, log_det, log_rising, squared_distance, whitener

_PRODUCT_WIDTHS = range(5, 16)  # Too short for an outer product to vectorise, and not cheap.


class Moments(NamedTuple):
    """A cluster's rows. They are kept centred, because raw sums of squares cancel in float32."""

    count: Array  # type: ignore[assignment]
    mean: Array
    scatter: Array

    @property
    def mass(self) -> Array:
        """The rows' total weight in the mean and the scatter."""
        return self.count


class Parameters(NamedTuple):
    """A Gaussian under which root (x - center) - shift is standard normal."""

    root: Array
    center: Array
    shift: Array
    log_peak: Array


class Predictor(NamedTuple):
    """The density exp(log_peak) prod_blocks (1 + |root (x - center)|^2)^-power.

    For a row inside the cluster, the factors are (1 - |root (x - center)|^2)^power.
    """

    root: Array
    center: Array
    power: Array
    log_peak: Array


def outer(vector: Array) -> Array:
    return vector[..., :, None] * vector[..., None, :]


def diagonal_matrix(vector: Array) -> Array:
    return vector[..., None] * jnp.eye(vector.shape[-1], dtype=vector.dtype)


class NormalInverseWishart(Likelihood[Moments, Parameters]):
    """Sigma ~ InverseWishart(nu, scale), mu ~ Normal(mean, Sigma / kappa), x ~ Normal(mu, Sigma).

    Attributes:
        blur: The variance, in each column, of the unknown error in a recorded value. A row's log
            likelihood is averaged over that error, which subtracts trace(blur / Sigma) / 2. It
            stays conjugate, and repeated rows cannot shrink a cluster below this variance.
    """

    mean: Array
    kappa: Array
    nu: Array
    scale: Array
    blur: Array

    @property
    def width(self) -> int:
        """The number of columns in a block."""
        return self.mean.shape[-1]

    def statistics(self, row: Array) -> Moments:
        one = jnp.ones((), row.dtype)
        return Moments(one, row.reshape(self.mean.shape), jnp.zeros_like(self.scale))

    def combine(self, stats: Moments, other: Moments, sign: int = 1) -> Moments:
        count, mass = stats.count + sign * other.count, stats.mass + sign * other.mass
        share = sign * other.mass / jnp.where(mass > 0, mass, 1)
        delta = other.mean - stats.mean
        scatter = stats.scatter + sign * other.scatter + stats.mass * share * outer(delta)
        if sign < 0:  # Rounding must not leave a negative variance, or anything in an empty slot.
            scatter = (scatter - diagonal_matrix(jnp.minimum(diagonal(scatter), 0))) * (count > 1)
        return Moments(count, (stats.mean + share * delta) * (count > 0), scatter)

    def accumulate(self, x: Array, labels: Array, num_slots: int) -> Moments:
        padded = jnp.pad(x, ((0, 0), (1, 0)), constant_values=1)
        totals = jax.ops.segment_sum(padded, labels, num_slots)
        count = totals[:, 0]
        mean = (totals[:, 1:] / jnp.maximum(count, 1)[:, None]).reshape(-1, *self.mean.shape)
        delta = x.reshape(-1, *self.mean.shape) - mean.at[labels].get(mode="clip")
        if self.width not in _PRODUCT_WIDTHS:
            return Moments(count, mean, jax.ops.segment_sum(outer(delta), labels, num_slots))
        # Copying each factor of the lower triangle by a matrix product gives long rows to multiply.
        (i, j), eye = np.tril_indices(self.width), np.eye(self.width, dtype=x.dtype)
        left, right = (dot(delta[:, 0], eye[:, k]) for k in (i, j))
        entry = np.empty(eye.shape, int)
        entry[i, j] = entry[j, i] = np.arange(len(i))
        triangle = jax.ops.segment_sum(left * right, labels, num_slots)
        return Moments(count, mean, triangle[:, None, entry])

    def weigh(self, x: Array, weights: Array) -> Moments:
        count = dot(jnp.ones(len(x), x.dtype), weights)
        mean = dot(weights.T, x) / jnp.maximum(count, 1e-30)[:, None]
        mean, rows = (a.reshape(-1, *self.mean.shape) for a in (mean, x))
        # Centring one factor is enough for float32, and leaves one product for all the slots.
        # The column of ones gives the weighted sum of that factor, which is zero but for rounding.
        centred = weights.T[:, None, None] * (jnp.moveaxis(rows, 0, -1) - mean[..., None])
        padded = jnp.pad(rows, ((0, 0), (0, 0), (1, 0)), constant_values=1)
        sums = jnp.einsum("tgic,cgj->tgij", centred, padded, precision="highest")
        scatter = sums[..., 1:] - sums[..., :1] * mean[..., None, :]
        return Moments(count, mean, (scatter + scatter.swapaxes(-1, -2)) / 2)

    def times(self, stats: Moments, factor: Array) -> Moments:
        return Moments(stats.count * factor, stats.mean, stats.scatter * factor)

    def _posterior(self, stats: Moments) -> Self:
        kappa = self.kappa + stats.mass
        delta = self.mean - stats.mean
        spread = stats.mass * self.kappa / kappa * outer(delta)
        spread += stats.count * diagonal_matrix(self.blur)
        return self.replace(
            mean=stats.mean + self.kappa / kappa * delta,
            kappa=kappa,
            nu=self.nu + stats.count,
            scale=self.scale + stats.scatter + spread,
        )

    def log_marginal(self, stats: Moments) -> Array:
        posterior = self._posterior(stats)
        gammas = log_rising((self.nu - jnp.arange(self.width)) / 2, stats.count / 2).sum()
        before, after = whitener(self.scale), whitener(posterior.scale)
        volume = stats.count * math.log(math.pi) + jnp.log1p(stats.mass / self.kappa)
        total = len(self.mean) * gammas + self.nu * log_det(after, before)
        return total + stats.count * log_det(after) - self.mean.size / 2 * volume

    def _roots(self, stats: Moments) -> Array:
        """Whiteners of the posterior scale with one row's blur less, as it is, and with more."""
        scale, blur = self._posterior(stats).scale, diagonal_matrix(self.blur)
        step = np.arange(-1, 2, dtype=scale.dtype)[:, None, None, None]
        # Without its only row, a cluster has the prior's scale.
        return whitener(jnp.where((step < 0) & (stats.count <= 1), self.scale, scale + step * blur))

    def _log_peak_of_t(self, kappa: Array, nu: Array, root: Array) -> Array:
        gammas = len(self.mean) * log_rising((nu + 1 - self.width) / 2, self.width / 2)
        return gammas + self.mean.size / 2 * jnp.log(kappa / (kappa + 1) / math.pi) + log_det(root)

    def predictor(self, stats: Moments, *, normalized: bool = False) -> Predictor:
        if not normalized:
            return self.both_predictors(stats)[0]
        posterior = self._posterior(stats)
        return self._joining(posterior, whitener(posterior.scale + diagonal_matrix(self.blur)), 0)

    def _joining(self, posterior: Self, root: Array, offset: Array | float) -> Predictor:
        log_peak = self._log_peak_of_t(posterior.kappa, posterior.nu, root) + offset
        root *= jnp.sqrt(posterior.kappa / (posterior.kappa + 1))
        return Predictor(root, posterior.mean, (posterior.nu + 1) / 2, log_peak)

    def log_predictive(self, predictor: Predictor, row: Array) -> Array:
        distance = squared_distance(predictor.root, row.reshape(self.mean.shape), predictor.center)
        return predictor.log_peak - predictor.power * jnp.log1p(distance).sum()

    def member_predictor(self, stats: Moments) -> Predictor:
        return self.both_predictors(stats)[1]

    def both_predictors(self, stats: Moments) -> tuple[Predictor, Predictor]:
        """A member is scored by the matrix determinant lemma, with no factorisation of its own."""
        posterior, (less, now, more) = self._posterior(stats), self._roots(stats)
        others = jnp.maximum(stats.count - 1, 0)
        kappa, nu = self.kappa + others, self.nu + others
        log_peak = self._log_peak_of_t(kappa, nu, now) + nu * log_det(now, less)
        less *= jnp.where(others > 0, jnp.sqrt((kappa + 1) / kappa), 0)
        outside = self._joining(posterior, more, posterior.nu * log_det(more, now))
        return outside, Predictor(less, posterior.mean, nu / 2, log_peak)

    def log_member_predictive(self, predictor: Predictor, row: Array) -> Array:
        share = squared_distance(predictor.root, row.reshape(self.mean.shape), predictor.center)
        most = 1 - jnp.finfo(share.dtype).eps
        return predictor.log_peak + predictor.power * jnp.log1p(-jnp.minimum(share, most)).sum()

    def sample_parameters(self, key: Array, stats: Moments) -> Parameters:
        posterior = self._posterior(stats)
        shapes = (variates.GAMMA_UNIFORMS, *self.mean.shape), self.scale.shape, self.mean.shape
        u_gamma, u_root, u_mean = variates.uniforms(key, *shapes)
        # Bartlett's decomposition, ordered so that the root of the precision is lower-triangular.
        freedom = posterior.nu - jnp.arange(self.width)[::-1]
        chi = jnp.sqrt(jnp.maximum(2 * variates.gamma(u_gamma, freedom / 2), 1e-30))
        bartlett = jnp.tril(variates.normal(u_root), -1) + diagonal_matrix(chi)
        root = dot(bartlett, whitener(posterior.scale))
        shift = variates.normal(u_mean) / jnp.sqrt(posterior.kappa)
        return Parameters(root, posterior.mean, shift, self._log_peak(root, log_det(root)))

    def _log_peak(self, root: Array, log_det_root: Array) -> Array:
        blurred = (root**2 * self.blur[:, None, :]).sum()
        return log_det_root - (blurred + self.mean.size * math.log(2 * math.pi)) / 2

    def log_likelihood(self, parameters: Parameters, row: Array) -> Array:
        root, center, shift, log_peak = parameters
        distance = squared_distance(root, row.reshape(self.mean.shape), center, shift)
        return log_peak - distance.sum() / 2

    def sample_row(self, key: Array, parameters: Parameters) -> Array:
        root, center, shift, _ = parameters
        white = shift + jax.random.normal(key, shift.shape)
        return (center + solve_triangular(root, white[..., None], lower=True)[..., 0]).ravel()

    def mean_precision(self, stats: Moments) -> tuple[Self, Array, Array]:
        """The posterior, a root of its mean precision, and its mean log determinant of that."""
        posterior = self._posterior(stats)
        root = whitener(posterior.scale) * jnp.sqrt(posterior.nu)
        return posterior, root, 2 * log_det(root) - self.log_det_shortfall(posterior.nu)

    def log_det_shortfall(self, nu: Array) -> Array:
        """log det E[precision] - E[log det precision], under a Wishart with `nu` degrees."""
        return len(self.mean) * (jnp.log(nu / 2) - digamma((nu - jnp.arange(self.width)) / 2)).sum()

    def expectation(self, stats: Moments) -> Parameters:
        posterior, root, mean_log_det = self.mean_precision(stats)
        log_peak = self._log_peak(root, mean_log_det / 2) - self.mean.size / 2 / posterior.kappa
        return Parameters(root, posterior.mean, jnp.zeros_like(self.mean), log_peak)

    def expected_log_likelihood(self, expectation: Parameters, row: Array) -> Array:
        return self.log_likelihood(expectation, row)

    def describe(self, stats: Moments) -> dict[str, Array]:
        posterior = self._posterior(stats)
        # The posterior mean, kept finite where a given nu is so small that it has none.
        blocks = posterior.scale / jnp.maximum(posterior.nu - self.width - 1, 1)
        covariance = blocks[0] if len(blocks) == 1 else jnp.diag(blocks.ravel())
        return {"mean": posterior.mean.ravel(), "covariance": covariance}
