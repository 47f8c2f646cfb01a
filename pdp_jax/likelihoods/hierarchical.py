"""Learning the hyperparameters of Gaussian clusters: their priors, draws, and modes."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist

from pdp_jax.likelihoods.wishart import Moments, NormalInverseWishart, Parameters, diagonal_matrix
from pdp_jax.numerics import variates
from pdp_jax.numerics.metropolis import random_walk
from pdp_jax.numerics.pytrees import select, zeros_like
from pdp_jax.numerics.special import diagonal, log_det, squared_distance, whitener

# Hyperpriors, for columns of unit spread. docs/model.md gives the reasons.
VARIANCE_PRIOR = (0.5, 0.5)  # shape and rate of a gamma, on each diagonal entry of scale / nu
KAPPA_PRIOR = (0.5, 5.0)  # shape and rate of a gamma
NU_PRIOR = (1.0, 1.5)  # mean and sd of a normal, on log(nu - d - 1)
NU_CUT = 4  # in sds. The marginal multiplies rounding error by nu, so nu must stay bounded.

_NU_GRID = 97
# Many large clusters of one shape press nu against its cut, where only tiny steps pass.
_NU_STEPS = (1.5, 0.8, 0.4, 0.1, 0.02, 0.005)
_SCALE_STEPS = 4


def _crossing(grid: Array, values: Array) -> Array:
    """Where `values` turn from positive to negative; an end of the grid if they do not."""
    i = jnp.clip((values > 0).sum() - 1, 0, len(grid) - 2)
    before, after = jnp.maximum(values[i], 0), jnp.minimum(values[i + 1], 0)
    return grid[i] + (grid[i + 1] - grid[i]) * before / jnp.maximum(before - after, 1e-30)


class HierarchicalWishart(NormalInverseWishart):
    """A normal-inverse-Wishart likelihood with priors on some hyperparameters.

    Attributes:
        learned: Those hyperparameters, out of "scale", "kappa" and "nu".
    """

    learned: tuple[str, ...] = jax.tree.static(default=())

    def with_hyperpriors(self, sample: Callable[[str, dist.Distribution], Array]) -> Self:
        kappa, nu, scale = self.kappa, self.nu, self.scale
        if "kappa" in self.learned:
            kappa = sample("kappa", dist.Gamma(*KAPPA_PRIOR))
        if "nu" in self.learned:
            mean, sd = NU_PRIOR
            prior = dist.TruncatedNormal(mean, sd, low=mean - NU_CUT * sd, high=mean + NU_CUT * sd)
            nu = self.width + 1 + jnp.exp(sample("log_excess_nu", prior))
        if "scale" in self.learned:
            variance = sample("variance", dist.Gamma(*VARIANCE_PRIOR).expand([self.mean.size]))
            scale = diagonal_matrix(nu * variance.reshape(self.mean.shape))
        return self.replace(kappa=kappa, nu=nu, scale=scale, learned=())

    def initialize(self, stats: Moments) -> Self:
        if "scale" not in self.learned:
            return self
        freedom = jnp.maximum(stats.count - 1, 0).sum()
        pooled = diagonal(stats.scatter.sum(0)) / jnp.maximum(freedom, 1)
        variance = jnp.where(freedom > 0, jnp.minimum(pooled, 1), 1) + self.blur
        started = self.replace(scale=diagonal_matrix(self.nu * variance))
        if "kappa" in self.learned:
            return started.replace(kappa=self.kappa * variance.mean())
        return started

    def resample(self, key: Array, stats: Moments, parameters: Parameters) -> HierarchicalWishart:
        gibbs_key, nu_key = jax.random.split(key)
        updated = self._resample_given_parameters(gibbs_key, stats.count > 0, parameters)
        return updated._walk(nu_key, stats) if "nu" in self.learned else updated

    def _resample_given_parameters(self, key: Array, used: Array, parameters: Parameters) -> Self:
        """Gibbs steps for the scale and kappa, whose conditionals are gamma distributions."""
        attempts = (variates.GAMMA_UNIFORMS,)
        u_scale, u_kappa = variates.uniforms(key, attempts + self.mean.shape, attempts)
        changes = {}
        if "scale" in self.learned:
            precision = jnp.where(used[:, None, None], (parameters.root**2).sum(-2), 0).sum(0)
            draw = variates.gamma(u_scale, VARIANCE_PRIOR[0] + used.sum() * self.nu / 2)
            changes["scale"] = diagonal_matrix(draw / (VARIANCE_PRIOR[1] / self.nu + precision / 2))
        if "kappa" in self.learned:
            root, center, shift, _ = parameters
            distance = jnp.where(used[:, None], squared_distance(root, self.mean, center, shift), 0)
            draw = variates.gamma(u_kappa, KAPPA_PRIOR[0] + used.sum() * self.mean.size / 2)
            changes["kappa"] = draw / (KAPPA_PRIOR[1] + distance.sum() / 2)
        return self.replace(**changes)

    def _walk(self, key: Array, stats: Moments) -> HierarchicalWishart:
        """Metropolis steps on nu and on scale / nu, with the clusters' parameters integrated out.

        At a large nu the scale and the drawn covariances pin each other, so Gibbs steps creep.
        """
        floor, size, free_scale = self.width + 1, self.mean.size, "scale" in self.learned

        def at(position: Array) -> HierarchicalWishart:
            nu = floor + jnp.exp(position[0])
            factors = jnp.exp(position[1:]).reshape(*self.mean.shape, 1) * nu / self.nu
            return self.replace(nu=nu, scale=self.scale * factors if free_scale else self.scale)

        def log_density(position: Array) -> Array:
            moved, z = at(position), (position[0] - NU_PRIOR[0]) / NU_PRIOR[1]
            log_prior = jnp.where(jnp.abs(z) <= NU_CUT, -(z**2) / 2, -jnp.inf)
            if free_scale:
                variance = diagonal(moved.scale).ravel() / moved.nu
                log_prior += (VARIANCE_PRIOR[0] * position[1:] - VARIANCE_PRIOR[1] * variance).sum()
            return jnp.append(jax.vmap(moved.log_marginal)(stats), log_prior)

        steps = jnp.asarray(np.outer(_NU_STEPS, np.arange(1 + size) == 0))
        if free_scale and size <= _SCALE_STEPS:
            # The log of a variance that all N rows share is known to sqrt(2 / N).
            columns = np.resize(np.eye(1 + size)[1:], (_SCALE_STEPS, 1 + size))
            steps = jnp.vstack([steps, columns * 2.4 * jnp.sqrt(2 / stats.count.sum())])
        start = jnp.append(jnp.log(self.nu - floor), jnp.zeros(size))
        return at(random_walk(key, log_density, start, steps)[0])

    def log_hyperprior(self) -> Array:
        def log_gamma(value: Array, shape: float, rate: float) -> Array:
            return (shape * jnp.log(value) - rate * value).sum()

        total = jnp.zeros(())
        if "scale" in self.learned:
            total += log_gamma(diagonal(self.scale) / self.nu, *VARIANCE_PRIOR)
        if "kappa" in self.learned:
            total += log_gamma(self.kappa, *KAPPA_PRIOR)
        if "nu" in self.learned:
            total += -(((jnp.log(self.nu - self.width - 1) - NU_PRIOR[0]) / NU_PRIOR[1]) ** 2) / 2
        return total

    def maximize(self, stats: Moments) -> Self:
        """One step of EM, to the mode of the hyperparameters' logarithms."""
        used = stats.count > 0
        count = used.sum()

        def moments(stats: Moments) -> tuple[Array, Array, Array]:
            posterior, root, mean_log_det = self.mean_precision(stats)
            distance = squared_distance(root, self.mean, posterior.mean).sum()
            return (root**2).sum(-2), mean_log_det, distance + self.mean.size / posterior.kappa

        each = jax.vmap(moments)(stats)
        precision, mean_log_det, distance = (a.sum(0) for a in select(used, each, zeros_like(each)))

        def variance(nu: Array) -> Array:
            return (VARIANCE_PRIOR[0] + count * nu / 2) / (VARIANCE_PRIOR[1] + nu * precision / 2)

        def slope(position: Array) -> Array:
            """The objective's derivative in log(nu - d - 1), with the best scale for that nu."""
            nu = self.width + 1 + jnp.exp(position)
            if "scale" in self.learned:
                best = variance(nu)
                fit = (count * (1 + jnp.log(best)) - best * precision).sum()
            else:
                fit = -count * (2 * log_det(whitener(self.scale)) + self.mean.size * jnp.log(nu))
            fit += mean_log_det + count * self.log_det_shortfall(nu)
            return jnp.exp(position) * fit / 2 - (position - NU_PRIOR[0]) / NU_PRIOR[1] ** 2

        kappa, nu, scale = self.kappa, self.nu, self.scale
        if "nu" in self.learned:
            grid = NU_PRIOR[0] + NU_PRIOR[1] * jnp.linspace(-NU_CUT, NU_CUT, _NU_GRID)
            nu = self.width + 1 + jnp.exp(_crossing(grid, jax.vmap(slope)(grid)))
        if "scale" in self.learned:
            scale = diagonal_matrix(nu * variance(nu))
        if "kappa" in self.learned:
            kappa = (KAPPA_PRIOR[0] + count * self.mean.size / 2) / (KAPPA_PRIOR[1] + distance / 2)
        return self.replace(kappa=kappa, nu=nu, scale=scale)

    def trace(self) -> dict[str, Array]:
        return {"kappa": self.kappa, "nu": self.nu}
