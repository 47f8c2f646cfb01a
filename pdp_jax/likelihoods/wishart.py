"""Gaussian clusters under a normal-inverse-Wishart prior.

The D columns form G independent blocks of d columns: one block for a full covariance, D blocks of
one for a diagonal. Vectors have shape (G, d) and matrices (G, d, d).
"""

import math
from collections.abc import Callable
from dataclasses import field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from numpyro import distributions as dist

from pdp_jax import variates
from pdp_jax.likelihoods.base import Likelihood
from pdp_jax.metropolis import random_walk
from pdp_jax.pytrees import STATIC
from pdp_jax.special import log_det, log_rising, squared_distance, whitener

# Hyperpriors, for columns of unit spread. docs/model.md gives the reasons.
VARIANCE_PRIOR = (0.5, 0.5)  # shape and rate of a gamma, on each diagonal entry of scale / nu
KAPPA_PRIOR = (0.5, 5.0)  # shape and rate of a gamma
NU_PRIOR = (1.0, 1.5)  # mean and sd of a normal, on log(nu - d - 1)
NU_CUT = 4  # in sds. The marginal multiplies rounding error by nu, so nu must stay bounded.


class Moments(NamedTuple):
    """A cluster's rows. They are kept centred, because raw sums of squares cancel in float32."""

    count: Array  # type: ignore[assignment]
    mean: Array
    scatter: Array


class Parameters(NamedTuple):
    """A Gaussian under which root (x - center) - shift is standard normal."""

    root: Array
    center: Array
    shift: Array
    log_peak: Array


class StudentT(NamedTuple):
    """The density exp(log_peak) prod_blocks (1 + |root (x - center)|^2)^-power."""

    root: Array
    center: Array
    power: Array
    log_peak: Array


def _outer(vector: Array) -> Array:
    return vector[..., :, None] * vector[..., None, :]


def _diagonal_matrix(vector: Array) -> Array:
    return vector[..., None] * jnp.eye(vector.shape[-1], dtype=vector.dtype)


class NormalInverseWishart(Likelihood):
    """Sigma ~ InverseWishart(nu, scale), mu ~ Normal(mean, Sigma / kappa), x ~ Normal(mu, Sigma).

    Attributes:
        blur: The variance, in each column, of the unknown error in a recorded value. A row's log
            likelihood is averaged over that error, which subtracts trace(blur / Sigma) / 2. It
            stays conjugate, and repeated rows cannot shrink a cluster below this variance.
        learned: Which of "scale", "kappa" and "nu" `resample` updates.
    """

    mean: Array
    kappa: Array
    nu: Array
    scale: Array
    blur: Array
    learned: tuple[str, ...] = field(default=(), metadata=STATIC)

    @property
    def _width(self) -> int:
        return self.mean.shape[-1]

    def statistics(self, row: Array) -> Moments:
        one = jnp.ones((), row.dtype)
        return Moments(one, row.reshape(self.mean.shape), jnp.zeros_like(self.scale))

    def combine(self, stats: Moments, other: Moments, sign: int = 1) -> Moments:
        count = stats.count + sign * other.count
        share = sign * other.count / jnp.maximum(count, 1)
        delta = other.mean - stats.mean
        scatter = stats.scatter + sign * other.scatter + stats.count * share * _outer(delta)
        if sign < 0:  # Rounding must not leave a negative variance, or anything in an empty slot.
            variances = jnp.diagonal(scatter, axis1=-2, axis2=-1)
            scatter = (scatter - _diagonal_matrix(jnp.minimum(variances, 0))) * (count > 1)
        return Moments(count, (stats.mean + share * delta) * (count > 0), scatter)

    def accumulate(self, x: Array, labels: Array, num_slots: int) -> Moments:
        totals = jax.ops.segment_sum(
            jnp.pad(x, ((0, 0), (1, 0)), constant_values=1), labels, num_slots
        )
        count = totals[:, 0]
        mean = (totals[:, 1:] / jnp.maximum(count, 1)[:, None]).reshape(-1, *self.mean.shape)
        delta = x.reshape(-1, *self.mean.shape) - mean.at[labels].get(mode="clip")
        return Moments(count, mean, jax.ops.segment_sum(_outer(delta), labels, num_slots))

    def _posterior(self, stats: Moments) -> Self:
        kappa = self.kappa + stats.count
        delta = self.mean - stats.mean
        spread = stats.count * (self.kappa / kappa * _outer(delta) + _diagonal_matrix(self.blur))
        return self.replace(
            mean=stats.mean + self.kappa / kappa * delta,
            kappa=kappa,
            nu=self.nu + stats.count,
            scale=self.scale + stats.scatter + spread,
        )

    def log_marginal(self, stats: Moments) -> Array:
        posterior = self._posterior(stats)
        gammas = log_rising((self.nu - jnp.arange(self._width)) / 2, stats.count / 2).sum()
        before, after = whitener(self.scale), whitener(posterior.scale)
        volume = stats.count * math.log(math.pi) + jnp.log1p(stats.count / self.kappa)
        return (
            len(self.mean) * gammas
            + self.nu * log_det(after, before)
            + stats.count * log_det(after)
            - self.mean.size / 2 * volume
        )

    def predictor(self, stats: Moments, *, normalized: bool = False) -> StudentT:
        posterior = self._posterior(stats)
        root = whitener(posterior.scale + _diagonal_matrix(self.blur))
        shrink = posterior.kappa / (posterior.kappa + 1)
        log_peak = (
            len(self.mean) * log_rising((posterior.nu + 1 - self._width) / 2, self._width / 2)
            + self.mean.size / 2 * jnp.log(shrink / math.pi)
            + log_det(root)
        )
        if not normalized:
            log_peak += posterior.nu * log_det(root, whitener(posterior.scale))
        return StudentT(root * jnp.sqrt(shrink), posterior.mean, (posterior.nu + 1) / 2, log_peak)

    def log_predictive(self, predictor: StudentT, row: Array) -> Array:
        distance = squared_distance(predictor.root, row.reshape(self.mean.shape), predictor.center)
        return predictor.log_peak - predictor.power * jnp.log1p(distance).sum()

    def sample_parameters(self, key: Array, stats: Moments) -> Parameters:
        posterior = self._posterior(stats)
        u_gamma, u_root, u_mean = variates.uniforms(
            key, (variates.GAMMA_UNIFORMS, *self.mean.shape), self.scale.shape, self.mean.shape
        )
        # Bartlett's decomposition, ordered so that the root of the precision is lower-triangular.
        freedom = posterior.nu - jnp.arange(self._width)[::-1]
        chi = jnp.sqrt(jnp.maximum(2 * variates.gamma(u_gamma, freedom / 2), 1e-30))
        bartlett = jnp.tril(variates.normal(u_root), -1) + _diagonal_matrix(chi)
        root = jnp.matmul(bartlett, whitener(posterior.scale), precision="highest")
        log_peak = (
            log_det(root)
            - (root**2 * self.blur[:, None, :]).sum() / 2
            - self.mean.size / 2 * math.log(2 * math.pi)
        )
        shift = variates.normal(u_mean) / jnp.sqrt(posterior.kappa)
        return Parameters(root, posterior.mean, shift, log_peak)

    def log_likelihood(self, parameters: Parameters, row: Array) -> Array:
        root, center, shift, log_peak = parameters
        distance = squared_distance(root, row.reshape(self.mean.shape), center, shift)
        return log_peak - distance.sum() / 2

    def sample_row(self, key: Array, parameters: Parameters) -> Array:
        root, center, shift, _ = parameters
        white = shift + jax.random.normal(key, shift.shape)
        return (center + solve_triangular(root, white[..., None], lower=True)[..., 0]).ravel()

    def with_hyperpriors(self, sample: Callable[[str, dist.Distribution], Array]) -> Self:
        kappa, nu, scale = self.kappa, self.nu, self.scale
        if "kappa" in self.learned:
            kappa = sample("kappa", dist.Gamma(*KAPPA_PRIOR))
        if "nu" in self.learned:
            mean, sd = NU_PRIOR
            prior = dist.TruncatedNormal(mean, sd, low=mean - NU_CUT * sd, high=mean + NU_CUT * sd)
            nu = self._width + 1 + jnp.exp(sample("log_excess_nu", prior))
        if "scale" in self.learned:
            variance = sample("variance", dist.Gamma(*VARIANCE_PRIOR).expand([self.mean.size]))
            scale = _diagonal_matrix(nu * variance.reshape(self.mean.shape))
        return self.replace(kappa=kappa, nu=nu, scale=scale, learned=())

    def initialize(self, stats: Moments) -> Self:
        if "scale" not in self.learned:
            return self
        freedom = jnp.maximum(stats.count - 1, 0).sum()
        pooled = jnp.diagonal(stats.scatter.sum(0), axis1=-2, axis2=-1) / jnp.maximum(freedom, 1)
        variance = jnp.where(freedom > 0, jnp.minimum(pooled, 1), 1) + self.blur
        started = self.replace(scale=_diagonal_matrix(self.nu * variance))
        if "kappa" in self.learned:
            return started.replace(kappa=self.kappa * variance.mean())
        return started

    def resample(self, key: Array, stats: Moments, parameters: Parameters) -> Self:
        gibbs_key, nu_key = jax.random.split(key)
        updated = self._resample_given_parameters(gibbs_key, stats.count > 0, parameters)
        return updated._resample_nu(nu_key, stats) if "nu" in self.learned else updated

    def _resample_given_parameters(self, key: Array, used: Array, parameters: Parameters) -> Self:
        """Gibbs steps for the scale and kappa, whose conditionals are gamma distributions."""
        u_scale, u_kappa = variates.uniforms(
            key, (variates.GAMMA_UNIFORMS, *self.mean.shape), (variates.GAMMA_UNIFORMS,)
        )
        changes = {}
        if "scale" in self.learned:
            precision = jnp.where(used[:, None, None], (parameters.root**2).sum(-2), 0).sum(0)
            draw = variates.gamma(u_scale, VARIANCE_PRIOR[0] + used.sum() * self.nu / 2)
            changes["scale"] = _diagonal_matrix(
                draw / (VARIANCE_PRIOR[1] / self.nu + precision / 2)
            )
        if "kappa" in self.learned:
            root, center, shift, _ = parameters
            distance = jnp.where(used[:, None], squared_distance(root, self.mean, center, shift), 0)
            draw = variates.gamma(u_kappa, KAPPA_PRIOR[0] + used.sum() * self.mean.size / 2)
            changes["kappa"] = draw / (KAPPA_PRIOR[1] + distance.sum() / 2)
        return self.replace(**changes)

    def _resample_nu(self, key: Array, stats: Moments) -> Self:
        """Metropolis steps with the clusters' parameters integrated out, at a fixed scale / nu."""
        floor = self._width + 1

        def at(position: Array) -> Any:
            nu = floor + jnp.exp(position[0])
            ratio = nu / self.nu if "scale" in self.learned else 1
            return self.replace(nu=nu, scale=self.scale * ratio)

        def log_density(position: Array) -> Array:
            z = (position - NU_PRIOR[0]) / NU_PRIOR[1]
            log_prior = jnp.where(jnp.abs(z) <= NU_CUT, -(z**2) / 2, -jnp.inf)
            return jnp.append(jax.vmap(at(position).log_marginal)(stats), log_prior)

        start = jnp.log(self.nu - floor)[None]
        return at(random_walk(key, log_density, start, jnp.array([[0.8], [0.1]]))[0])

    def trace(self) -> dict[str, Array]:
        return {"kappa": self.kappa, "nu": self.nu}

    def describe(self, stats: Moments) -> dict[str, Array]:
        posterior = self._posterior(stats)
        # The posterior mean, kept finite where a given nu is so small that it has none.
        blocks = posterior.scale / jnp.maximum(posterior.nu - self._width - 1, 1)
        covariance = blocks[0] if len(blocks) == 1 else jnp.diag(blocks.ravel())
        return {"mean": posterior.mean.ravel(), "covariance": covariance}
