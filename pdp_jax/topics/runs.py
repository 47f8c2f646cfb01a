"""Run the topic sampler: groups of documents on a CPU's cores, and values of r under `vmap`."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from pdp_jax.support import memory
from pdp_jax.support.counts import fingerprints
from pdp_jax.support.programs import Program
from pdp_jax.topics import kernel
from pdp_jax.topics.kernel import Labels
from pdp_jax.topics.lanes import HostLanes, Lanes, lay_out

REMEDY = "lower num_topics, or use fewer words, documents or values of r"
_BYTES_PER_TOKEN = 40  # To lay the tokens out.
_WORKING_BYTES, _KEPT_BYTES = 24, 16  # For each topic of each word and each document.


def require_memory(counts: sparse.csr_array, num_topics: int, num_fits: int) -> None:
    """Refuse topic models that cannot be held."""
    cells = num_topics * sum(counts.shape)
    size = _BYTES_PER_TOKEN * int(counts.sum()) + cells * (_WORKING_BYTES + _KEPT_BYTES * num_fits)
    corpus = "{:,} documents of {:,} words".format(*counts.shape)
    memory.require(size, f"Keeping {num_fits * num_topics:,} topics for {corpus}", REMEDY)


class Averages(NamedTuple):
    """Mean topic counts of (R, V, K) words and (R, D, K) documents, for R values of r."""

    words: np.ndarray
    documents: np.ndarray


class _Group(NamedTuple):
    """Some documents' labels, their word counts if needed, and their summed topic counts."""

    labels: Labels
    words: Array | None
    total: Array


@Program
@partial(jax.vmap, in_axes=(None, None, 0))
def _start(key: Array, lanes: Lanes, phi: Array) -> _Group:
    labels = kernel.first_labels(jax.random.fold_in(key, 0), lanes, phi)
    total = jnp.zeros(labels.counts.shape, phi.dtype)
    return _Group(labels, kernel.count_words(lanes, labels, phi), total)


@partial(Program, donated=2)
@partial(jax.vmap, in_axes=(None, None, 0, 0, 0, None, None))
def _relabel(
    key: Array, lanes: Lanes, group: _Group, phi: Array, weights: Array, turn: Array, kept: Array
) -> _Group:
    key = jax.random.fold_in(key, 2 * turn + 1)
    labels = kernel.relabel(key, lanes, group.labels, phi, weights, turn)
    words = None if group.words is None else kernel.count_words(lanes, labels, phi)
    return _Group(labels, words, group.total + kept * labels.counts)


@Program
@partial(jax.vmap, in_axes=(None, 0, 0, 0, None, None, None))
def _resample(
    key: Array, phi: Array, parts: list[Array], total: Array, beta: Array, turn: Array, kept: Array
) -> tuple[Array, Array]:
    counts = sum(parts[1:], parts[0])
    phi = kernel.resample_phi(jax.random.fold_in(key, 2 * turn + 2), phi, counts + beta)
    return phi, total + kept * counts


class Chain:
    """The state of the sampler for R values of r.

    Args:
        groups: From `lay_out`.
        weights: (R, longest + 1) from `topic_weights`.
        phi: (R, V, K) word distributions to start from.
        beta: The Dirichlet prior on each entry of `phi`; None holds `phi` still.
    """

    def __init__(
        self,
        groups: list[HostLanes],
        weights: np.ndarray,
        phi: np.ndarray,
        beta: float | None,
        seed: int,
    ) -> None:
        self.lanes, self.key, self.beta = jax.device_put(groups), jax.random.key(seed), beta
        self.weights, self.phi = weights, jnp.asarray(phi, float)
        self.groups = [_start(self.key, lanes, self.phi) for lanes in self.lanes]
        if beta is None:
            self.groups = [group._replace(words=None) for group in self.groups]
        self._words, self._turn, self._x64 = 0 * self.phi, 0, self.phi.dtype == np.float64

    def _advance(self, weights: Array, kept: float, lanes: Lanes, group: _Group) -> _Group:
        with jax.enable_x64(self._x64):  # The caller's setting may hold only in its own thread.
            settings = self.phi, weights, np.int32(self._turn), kept
            return jax.block_until_ready(_relabel(self.key, lanes, group, *settings))

    def sweeps(self, strengths: Iterable[float], kept: float = 0.0) -> Iterator[None]:
        """A sweep for each strength, added to the averages with weight `kept`.

        At strength 1 the target is the posterior. At 0, any r above 1 is lowered to 1.
        """
        plain = np.minimum(self.weights, self.weights[:, :1] + np.arange(self.weights.shape[1]))
        with ThreadPoolExecutor(len(self.lanes)) as pool:
            each: Callable = pool.map if len(self.lanes) > 1 else map
            for strength in strengths:
                weights = (plain * (self.weights / plain) ** strength).astype(self.phi.dtype)
                advance = partial(self._advance, weights, kept)
                self.groups = list(each(advance, self.lanes, self.groups))
                if self.beta is not None:
                    parts = [group.words for group in self.groups]
                    self.phi, self._words = _resample(
                        self.key, self.phi, parts, self._words, self.beta, self._turn, kept
                    )
                self._turn += 1
                yield

    def averages(self, num_sweeps: int, report: Callable[[int], object]) -> Averages:
        """Over the second half of so many sweeps.

        A large r would hold each document to the topic that it first chanced on, so it is brought
        in slowly, once the topics have formed.
        """
        rising = np.linspace(-1, 1.25, num_sweeps // 2).clip(0, 1)
        count = num_sweeps - len(rising)
        for _ in chain(self.sweeps(rising), self.sweeps(np.ones(count), 1 / count)):
            report(len(self.weights))
        documents = [np.asarray(group.total, np.float64)[:, :-1] for group in self.groups]
        return Averages(np.asarray(self._words, np.float64), np.concatenate(documents, 1))


def learn(
    counts: sparse.csr_array,
    weights: np.ndarray,
    num_topics: int,
    beta: float,
    num_sweeps: int,
    seed: int,
    report: Callable[[int], object],
) -> Averages:
    """Fit topics for each row of `weights`. A CPU gains nothing from `vmap`, so they take turns."""
    groups, found = lay_out(counts), []
    for part in np.split(weights, len(weights) if jax.default_backend() == "cpu" else 1):
        phi = np.full((len(part), counts.shape[1], num_topics), 1 / counts.shape[1])
        found.append(Chain(groups, part, phi, beta, seed).averages(num_sweeps, report))
    return Averages(*map(np.concatenate, zip(*found, strict=True)))


def infer(
    counts: sparse.csr_array, weights: np.ndarray, phi: np.ndarray, num_sweeps: int, seed: int
) -> np.ndarray:
    """(D, K) mean topic counts given `phi`. Each document's depend on that document alone."""
    fixed = Chain(lay_out(counts, fingerprints(counts)), weights[None], phi[None], None, seed)
    return fixed.averages(num_sweeps, lambda _: None).documents[0]
