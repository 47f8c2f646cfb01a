"""Gibbs sampling of tables and of documents."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from pdp_jax import gibbs
from pdp_jax.documents import kernel as documents
from pdp_jax.documents.corpus import Corpus
from pdp_jax.documents.kernel import DocumentState
from pdp_jax.documents.model import WordModel
from pdp_jax.gibbs import GibbsInfo, GibbsState
from pdp_jax.gibbs.schedule import Move, schedule
from pdp_jax.kernels.base import Cost, Kernel, Report, placed_corpus, placed_rows
from pdp_jax.likelihoods.base import Likelihood, block_size, stats_size
from pdp_jax.partitions.padding import round_slots
from pdp_jax.priors.laws import Law

_STATE_COPIES = 6  # One for each phase of the warm-up, and those on their way to the device.


class Iteration(NamedTuple):
    """What is kept of one. Leaves gain leading axes for chains and iterations."""

    labels: Any
    law: Law
    likelihood: Likelihood
    info: GibbsInfo

    @property
    def length(self) -> int:
        """The number of iterations, given leading axes (chains, iterations)."""
        return self.info.log_joint.shape[1]


class Sampler(Kernel[Any, Iteration], Protocol):
    """Either kernel of this module."""

    @property
    def moves(self) -> tuple[Move, ...] | None: ...


def _reported[State: GibbsState](state: State, info: GibbsInfo) -> tuple[State, Report[Iteration]]:
    kept = Iteration(state.labels, state.law, state.likelihood, info)
    return state, Report(kept, info.overflow, jnp.array(False))


@dataclass(frozen=True)
class _Gibbs:
    undoes_overflow: ClassVar[bool] = False
    noun: ClassVar[str] = "chains"
    remedy: ClassVar[str] = (
        "use fewer values of r, rows or columns, lower num_chains, or set max_clusters"
    )
    grow = staticmethod(gibbs.grow)

    moves: tuple[Move, ...] | None


class TableSampler(_Gibbs):
    """The `Kernel` of `pdp_jax.gibbs`."""

    init, placed = staticmethod(gibbs.init), staticmethod(placed_rows)

    def step(
        self, key: Array, state: GibbsState, x: Array, adapt: Array
    ) -> tuple[GibbsState, Report[Iteration]]:
        return _reported(*gibbs.step(key, state, x, moves=self.moves, adapt=adapt))

    def room(self, x: Array, model: Likelihood, num_clusters: int) -> int:
        """Where a slot costs little, there are many to spare."""
        least = 32 if stats_size(model, x) <= 64 and len(x) <= 2**14 else 16
        return min(round_slots(1.25 * num_clusters, least), len(x))

    def cost(self, x: Array, model: Likelihood, num_runs: int, num_slots: int) -> Cost:
        size, block = stats_size(model, x), min(len(x), block_size(model, x))
        working = len(x) * (2 * num_slots + 60) + 16 * size * (num_slots + block // 4)
        working += schedule(self.moves, len(x), num_slots, size).scan_length * num_slots * size
        return Cost(_STATE_COPIES * num_runs * (2 * len(x) + num_slots * size), working)


class DocumentSampler(_Gibbs):
    """The `Kernel` of `pdp_jax.documents.kernel`."""

    init, placed = staticmethod(documents.init), staticmethod(placed_corpus)

    def step(
        self, key: Array, state: DocumentState, x: Corpus, adapt: Array
    ) -> tuple[DocumentState, Report[Iteration]]:
        return _reported(*documents.step(key, state, x, moves=self.moves, adapt=adapt))

    def room(self, x: Corpus, model: WordModel, num_clusters: int) -> int:
        """Texts fall into many small clusters."""
        return min(round_slots(2 * max(num_clusters, len(x) ** 0.5), 32), len(x))

    def cost(self, x: Corpus, model: WordModel, num_runs: int, num_slots: int) -> Cost:
        """A step counts every word in every slot, and `vmap` would copy those counts each time."""
        state = 2 * len(x) + len(x.tokens.words) // 4
        return Cost(_STATE_COPIES * num_runs * state + num_slots * len(x.base), None)
