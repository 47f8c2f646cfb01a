"""The state of one variational fit, and what one step reports."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pdp_jax.likelihoods.base import Likelihood
from pdp_jax.numerics.pytrees import Pytree, pad_to
from pdp_jax.priors.laws import Law
from pdp_jax.variational.ascent import Approximation, Summary


class VariationalState(Pytree):
    """One fit.

    Attributes:
        now: The approximation.
        step_size: The share of a whole update that the weights take next.
        turn: The number of moves tried.
        failures: The number of moves that have failed in a row.
        settled: Plain ascent has stopped gaining.
        move_next: The next step tries a move.
        learned: The names of the parameters of the law that are optimised.
    """

    now: Approximation
    step_size: Array
    turn: Array
    failures: Array
    settled: Array
    move_next: Array
    learned: tuple[str, ...] = jax.tree.static()

    @property
    def weights(self) -> Array:
        """(N, T) probability of each row's being in each slot."""
        return self.now.weights

    @property
    def labels(self) -> Array:
        """(N,) most probable slot of each row."""
        return self.weights.argmax(-1)

    @property
    def law(self) -> Law:
        """The prior on partitions, at its current parameters."""
        return self.now.optimum.law

    @property
    def likelihood(self) -> Likelihood:
        """The cluster likelihood, at its current hyperparameters."""
        return self.now.optimum.likelihood


class VariationalInfo(NamedTuple):
    """Label-free summaries of the state after a step.

    Attributes:
        elbo: The bound, plus the log prior of the learned hyperparameters. Under the exchangeable
            law with r and alpha fixed, the constant log Z_N is left out.
        num_clusters: Open slots.
        num_updates: Passes of coordinate ascent that the step took.
        converged: Neither ascent nor any move gains. Further steps change nothing.
        overflow: A birth found no empty slot where the prior allows another cluster: call `grow`.
    """

    elbo: Array
    num_clusters: Array
    num_updates: Array
    converged: Array
    overflow: Array


def grow(state: VariationalState, num_slots: int) -> VariationalState:
    """The same state, or batch of states, with empty slots added to make `num_slots`.

    Example:
        >>> import jax
        >>> from pdp_jax import Gaussian, PitmanYorProcess, datasets, variational
        >>> x, likelihood, _ = Gaussian().prepare(datasets.diamond(300)[0])
        >>> state = jax.eval_shape(variational.init, x, PitmanYorProcess(1.0, 0.1, 300), likelihood)
        >>> jax.eval_shape(lambda state: variational.grow(state, 64), state).weights.shape
        (300, 64)
    """
    weights, logits, (stats, counts, entropy), optimum, num_rows = state.now
    weights, counts, entropy, slopes = pad_to((weights, counts, entropy, optimum.slopes), num_slots)
    summary = Summary(pad_to(stats, num_slots, state.turn.ndim), counts, entropy)
    logits, optimum = pad_to(logits, num_slots, fill=-jnp.inf), optimum._replace(slopes=slopes)
    return state.replace(now=Approximation(weights, logits, summary, optimum, num_rows))
