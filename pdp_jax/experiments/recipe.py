"""The sampler of Poux-Medard, Velcin and Loudcher (2023), from the pure functions of `gibbs`.

It takes textbook collapsed sweeps and nothing else, so it leaves invariant the posterior under the
exchangeable law. It mixes slowly, and the paper scores its last state.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax import ExchangeablePoweredProcess, Gaussian, Likelihood, gibbs

type Ends = tuple[np.ndarray, np.ndarray]

_LEG = 50
_SLOTS = np.sort(np.outer(2 ** np.arange(30), [3, 4]), None)


@dataclass(frozen=True)
class Recipe:
    """The paper's settings for one data set.

    Attributes:
        sd: The prior's guess at a cluster's standard deviation, in the data's units.
        distance: Its guess at the distance of a cluster from the origin.
        sweeps: The length of a run.
        start: The number of random clusters that a run starts from.
    """

    sd: float
    distance: float
    sweeps: int
    start: int = 1

    def likelihood(self, num_columns: int) -> Gaussian:
        """Gaussian clusters with every hyperparameter fixed."""
        nu = num_columns + 3
        return Gaussian(mean=0, kappa=(self.sd / self.distance) ** 2, nu=nu, scale=nu * self.sd**2)

    def run(self, rows: np.ndarray, r: float, runs: int, seed: int) -> Ends:
        """The last labels of independent runs, (runs, N), and log p(rows | labels) for each."""
        x, likelihood, columns = self.likelihood(rows.shape[1]).prepare(rows)
        seeds = np.random.SeedSequence(seed).spawn(runs)
        pool = ThreadPoolExecutor(os.process_cpu_count())
        try:
            ends = list(pool.map(partial(self._run, np.asarray(x), likelihood, r), seeds))
        finally:
            pool.shutdown(cancel_futures=True)
        labels, log_likelihoods = map(np.array, zip(*ends, strict=True))
        return labels, log_likelihoods + len(rows) * columns.log_jacobian

    def _run(
        self, x: np.ndarray, likelihood: Likelihood, r: float, seed: np.random.SeedSequence
    ) -> tuple[np.ndarray, float]:
        """Each leg has a fresh order of the rows, and few spare slots, since each costs time."""
        rng = np.random.default_rng(seed)
        labels, most = rng.integers(self.start, size=len(x)), max(self.start, 10)
        for done in range(0, self.sweeps, _LEG):
            order, key = rng.permutation(len(x)), rng.integers(2**32, dtype=np.uint32)
            start = np.unique(labels[order], return_inverse=True)[1].astype(np.int32)
            leg = partial(_leg, key, x[order], likelihood, r, start, min(_LEG, self.sweeps - done))
            for num_slots in _SLOTS[np.searchsorted(_SLOTS, int(1.15 * most) + 1) :]:
                labels[order], fit, most = jax.device_get(leg(int(num_slots)))
                if most < num_slots:
                    break
        return labels, float(fit)


@partial(jax.jit, static_argnames="num_slots")
def _leg(
    seed: Array,
    x: Array,
    likelihood: Likelihood,
    r: float,
    labels: Array,
    length: int,
    num_slots: int,
) -> tuple[Array, Array, Array]:
    """The last labels, their log likelihood, and the most slots that were seen in use."""
    prior = ExchangeablePoweredProcess(1.0, r, len(x))

    def sweep(i: Array, carry: tuple[gibbs.GibbsState, Array]) -> tuple[gibbs.GibbsState, Array]:
        key = jax.random.fold_in(jax.random.key(seed), i)
        state, info = gibbs.step(key, carry[0], x, moves="collapsed")
        used = jnp.where(info.overflow, num_slots, info.num_clusters)
        return state, jnp.maximum(carry[1], used)

    state = gibbs.init(x, prior, likelihood, num_slots=num_slots, labels=labels)
    state, most = lax.fori_loop(0, length, sweep, (state, jnp.zeros((), int)))
    return state.labels, jax.vmap(likelihood.log_marginal)(state.stats).sum(), most
