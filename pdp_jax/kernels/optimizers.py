"""Variational fits of tables and of documents. Each keeps the ELBO of every step."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from pdp_jax import variational
from pdp_jax.documents import ascent
from pdp_jax.documents.corpus import Corpus
from pdp_jax.documents.model import WordModel
from pdp_jax.kernels.base import Cost, Report, placed_corpus, placed_rows
from pdp_jax.likelihoods.base import Likelihood, stats_size
from pdp_jax.partitions.padding import round_slots
from pdp_jax.variational import VariationalState
from pdp_jax.variational.kernel import Move
from pdp_jax.variational.moves import MIN_SLOTS

_TABLES = 24  # About so many (N, T) arrays are alive in a step.
_STATE_COPIES = 4  # Before and after a call, on the host and on the device.


@dataclass(frozen=True)
class _Variational:
    undoes_overflow: ClassVar[bool] = True
    noun: ClassVar[str] = "variational fits"
    remedy: ClassVar[str] = (
        "use fewer values of r or columns, give a smaller batch_size, or set max_clusters"
    )


@dataclass(frozen=True)
class TableOptimizer(_Variational):
    """The `Kernel` of `pdp_jax.variational`."""

    init, grow = staticmethod(variational.init), staticmethod(variational.grow)
    placed = staticmethod(placed_rows)

    moves: tuple[Move, ...]

    def step(
        self, key: Array, state: VariationalState, x: Array, adapt: Array
    ) -> tuple[VariationalState, Report[Array]]:
        state, info = variational.step(state, x, moves=self.moves)
        return state, Report(info.elbo, info.overflow, info.converged)

    def room(self, x: Array, model: Likelihood, num_clusters: int) -> int:
        return round_slots(1.25 * num_clusters, MIN_SLOTS)

    def cost(self, x: Array, model: Likelihood, num_runs: int, num_slots: int) -> Cost:
        size = stats_size(model, x)
        held = _STATE_COPIES * num_runs * num_slots * (2 * len(x) + size)
        return Cost(held, _TABLES * num_slots * (len(x) + 2 * size))


class DocumentOptimizer(_Variational):
    """The `Kernel` of `pdp_jax.documents.ascent`, which opens no cluster."""

    remedy = "use fewer documents or words, or set max_clusters"
    init, placed = staticmethod(ascent.init), staticmethod(placed_corpus)

    def step(
        self, key: Array, state: ascent.State, x: Corpus, adapt: Array
    ) -> tuple[ascent.State, Report[Array]]:
        state, settled = ascent.step(state, x)
        return state, Report(state.optimum.elbo, jnp.array(False), settled)

    def grow(self, state: ascent.State, num_slots: int) -> ascent.State:
        raise AssertionError("a fit that opens no cluster cannot overflow")

    def room(self, x: Corpus, model: WordModel, num_clusters: int) -> int:
        return round_slots(num_clusters + 1)

    def cost(self, x: Corpus, model: WordModel, num_runs: int, num_slots: int) -> Cost:
        return Cost(_STATE_COPIES * num_runs * num_slots * (2 * len(x) + len(x.base)), None)
