"""`fit` and `sweep` of documents by MCMC."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pdp_jax.data.documents import Documents
from pdp_jax.documents import kernel
from pdp_jax.documents.corpus import Corpus
from pdp_jax.run import sampling
from pdp_jax.run.chains import STATE_COPIES, Chains
from pdp_jax.run.problem import Options, Problem
from pdp_jax.run.sampling import Samples
from pdp_jax.support import checks

_FULL_RUN_TOKENS = 20_000
_MANY_TOKENS = 100_000
_MIN_SLOTS = 32


class DocumentChains(Chains):
    """Chains on a `Corpus`. They take turns, since `vmap` would copy the counts at every step."""

    kernel = kernel

    def _placed(self, x: Any) -> Corpus:
        return x

    @classmethod
    def arranged(cls, data: Documents, order: np.ndarray) -> tuple[Corpus, Any]:
        corpus = data.corpus(order)
        return corpus, corpus.features

    def _room(self, num_clusters: int) -> float:
        """Texts fall into many small clusters, and each new number of slots compiles again."""
        return max(_MIN_SLOTS, 2 * num_clusters, 2 * len(self.x) ** 0.5)

    def _held_cells(self) -> int:
        """Each state has a mask of the tokens, and a step counts every word in every slot."""
        state = 2 * len(self.x) + len(self.x.tokens.words) // 4
        return STATE_COPIES * len(self.seeds) * state + self.num_slots * len(self.x.base)

    def _batch_size(self) -> int:
        return 1


def _check_moves(moves: Sequence[str] | str | None) -> tuple[str, ...] | None:
    if moves is None:
        return None
    moves = (moves,) if isinstance(moves, str) else tuple(moves)
    for move in moves or [None]:
        checks.choice("each of moves, for documents,", move, kernel.MOVES)
    return moves


def run(X: Any, powers: np.ndarray | None, options: Options) -> tuple[Problem, list[Samples]]:
    """Sample for each of `powers`, or once with r learned."""
    moves = _check_moves(options.moves)
    data = Documents(X, options.likelihood)
    problem, num_tokens = Problem(data, powers, options), data.counts.sum()
    share = _FULL_RUN_TOKENS / num_tokens
    length = sampling.run_length(options, data.num_rows, share, num_tokens > _MANY_TOKENS)
    return problem, sampling.sample(problem, DocumentChains, moves, length)
