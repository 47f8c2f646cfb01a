"""The record of one fit: plain arrays on the host, with rows in the caller's order."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from pdp_jax.gibbs import GibbsInfo, GibbsState
from pdp_jax.likelihoods.base import Stats
from pdp_jax.numerics.pytrees import take
from pdp_jax.priors.laws import Law


def spaced(count: int, most: int) -> np.ndarray:
    """At most `most` of `count` positions, evenly spread."""
    return np.linspace(0, count - 1, min(most, count)).astype(int)


class Draws[Model](NamedTuple):
    """Labels and the hyperparameters that go with them, along one leading axis."""

    labels: Any  # NumPy's on the host, and JAX's in compiled code
    law: Law
    likelihood: Model

    def spaced(self, most: int) -> Self:
        """At most `most` draws, evenly spread over the chains and their length."""
        return take(self, spaced(len(self.labels), most))


class Chains(NamedTuple):
    """What a Gibbs fit reported of each sample, and what its chains need to go on."""

    info: GibbsInfo
    seeds: np.ndarray
    states: GibbsState
    moves: tuple[str, ...] | None
    num_warmup: int


class Soft(NamedTuple):
    """The T slots of a variational fit.

    Attributes:
        elbo_trace: In the data's units.
        stats: Each slot's expected statistics; None for documents.
        sizes: (T,) its expected number of rows.
        homes: (K,) the slot of each cluster of the summary.
        owner: (T,) the cluster that each slot belongs to.
        learned: The parameters of the prior that were optimised.
        batched: Whether the fit went by minibatches.
    """

    elbo_trace: np.ndarray
    stats: Stats
    sizes: np.ndarray
    homes: np.ndarray
    owner: np.ndarray
    learned: tuple[str, ...]
    batched: bool


@dataclass(frozen=True)
class Posterior[Model = Any]:
    """What either method found. It has `chains` or is `soft`; `FitResult` explains the rest.

    Attributes:
        model: The arguments of `fit` that define the model. None stands for a learned value.
        law: With leading axes (chains, samples), like `likelihood`.
    """

    model: dict[str, object]
    order: np.ndarray
    labels: np.ndarray
    certainty: np.ndarray
    draws: np.ndarray
    law: Law
    likelihood: Model
    thin: int = 1
    chains: Chains | None = None
    soft: Soft | None = None

    @property
    def num_clusters(self) -> np.ndarray:
        """(chains, samples) the number in each sample."""
        return np.asarray(self.chains.info.num_clusters) if self.chains else self.draws.max(-1) + 1

    @property
    def optimum(self) -> tuple[Law, Model]:
        """The hyperparameters of a variational fit, which all its draws share."""
        return take((self.law, self.likelihood), np.s_[0, 0, ...])

    def pooled(self) -> Draws[Model]:
        """The stored draws of all chains."""
        draws = Draws(self.draws, *take((self.law, self.likelihood), np.s_[:, :: self.thin]))
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), draws)
