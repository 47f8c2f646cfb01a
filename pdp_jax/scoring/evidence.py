"""The evidence for each value of r, from the draws of a sweep."""

from collections.abc import Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import logsumexp

from pdp_jax.data.posterior import Draws, Posterior
from pdp_jax.partitions import counting
from pdp_jax.partitions.padding import slots_for
from pdp_jax.support.programs import Program

_NUM_BATCHES = 16


@Program
def _prior_ratios(draws: Draws, order: Array, r: Array, *, num_slots: int) -> Array:
    """For each draw, how much higher its log prior is at `r` than at its own r."""

    def ratio(draw: Draws) -> Array:
        ranks = counting.ranks(draw.labels[order], num_slots)
        laws = jax.tree.map(lambda *both: jnp.stack(both), draw.law.replace(r=r), draw.law)
        terms = jax.vmap(
            lambda law: jnp.append(law.log_terms(ranks), -law.log_constant(len(ranks)))
        )(laws)
        return (terms[0] - terms[1]).sum()

    return lax.map(ratio, draws)


def bridged(powers: np.ndarray, fits: Sequence[Posterior]) -> tuple[np.ndarray, np.ndarray]:
    """log p(X | r) less that of the best r, and the standard error of that difference.

    Only the prior depends on r, so neighbouring values are linked by a geometric bridge (Meng and
    Wong, 1996) between their draws. The error is a jackknife over stretches of the chains.
    """
    order, law = fits[0].order, fits[0].law
    most = int(np.clip(2**21 // len(order), 16, 4000))
    if law.costly_constant:
        most = int(np.clip(2**26 // len(order) ** 2, 8, most))
    count = min(most, fits[0].draws[..., 0].size)
    num_batches, num_slots = min(_NUM_BATCHES, count), max(slots_for(fit.draws) for fit in fits)
    # The first row takes every draw, and each of the others leaves one stretch out.
    taken = np.arange(count) * num_batches // count != np.arange(-1, num_batches)[:, None]

    def half_step(source: int, target: int) -> np.ndarray:
        draws, r = fits[source].pooled().spaced(count), np.asarray(powers[target], law.alpha.dtype)
        ratios = np.asarray(_prior_ratios(draws, order, r, num_slots=num_slots), np.float64)
        return (
            logsumexp(np.where(taken, ratios / 2, -np.inf), 1)
            if count > 1
            else np.append(ratios / 2, np.nan)
        )

    evidence = np.zeros((len(fits), len(taken)))
    for low, high in pairwise(np.argsort(powers)):
        evidence[high] = evidence[low] + half_step(low, high) - half_step(high, low)
    evidence -= evidence[evidence[:, 0].argmax()].copy()
    return evidence[:, 0], np.sqrt(num_batches - 1) * evidence[:, 1:].std(1)
