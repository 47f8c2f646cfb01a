"""The result of one fit of documents."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pdp_jax.partitions.summary import largest_first
from pdp_jax.results.fit import FitResult
from pdp_jax.scoring import documents as predictive
from pdp_jax.scoring.documents import DocumentPredictive, HeldOut
from pdp_jax.support import checks
from pdp_jax.support.counts import top_words
lazy from pdp_jax.run.document_sampling import DocumentChains

_LOO_DOCUMENTS = 500


class DocumentResult(FitResult):
    """A `FitResult` whose rows are documents.

    Attributes:
        empty: (N,) mask of the documents with no words. They count in no cluster's size. Only the
            prior speaks for them, so they are labelled 0, with that cluster's share as certainty.
    """

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.empty: np.ndarray = self._data.empty
        labels, self.labels = self.labels, np.zeros_like(self.labels)
        self.labels[~self.empty] = largest_first(labels[~self.empty])
        self.certainty = np.where(self.empty, self.sizes[0] / self.sizes.sum(), self.certainty)

    @property
    def sizes(self) -> np.ndarray:
        """(K,) the number of documents in each cluster, without those that have no words."""
        return np.bincount(self.labels[~self.empty])

    def summary(self) -> str:
        """A few lines on the clusters, and a table of what was learned."""
        heading, _, rest = super().summary().partition("\n")
        apart = f"; rows without words: {self.empty.sum():,}" if self.empty.any() else ""
        return f"{heading}{apart}\n{rest}"

    def _chains_type(self) -> Any:
        return DocumentChains

    @property
    def _members(self) -> sparse.csr_array:
        rows = np.arange(len(self.labels))
        return sparse.csr_array((np.ones(len(rows), int), (self.labels, rows)))

    @cached_property
    def clusters(self) -> dict[str, np.ndarray]:
        """ "word_counts": (K, V) the tokens of each word in each cluster of `labels`."""
        return {"word_counts": (self._members @ self._data.counts).toarray()}

    def top_words(self, vocabulary: Sequence[str], count: int = 10) -> list[list[str]]:
        """The words that most mark out each cluster, by the documents that use them."""
        return top_words((self._members @ (self._data.counts > 0)).toarray(), vocabulary, count)

    def typical_documents(self, count: int = 3) -> list[np.ndarray]:
        """For each cluster, the rows that are most like its mean, by the cosine of tf-idf."""
        weights, count = self._data.weights.tocoo(), checks.count("count", count)
        means = (self._members @ weights).toarray()[self.labels[weights.row], weights.col]
        nearness = np.bincount(weights.row, weights.data * means, len(self.labels))
        order = np.lexsort((-nearness, self.labels))
        groups = np.split(order[~self.empty[order]], np.cumsum(self.sizes)[:-1])
        return [rows[:count] for rows in groups]

    @cached_property
    def _predictive(self) -> Any:
        return DocumentPredictive(self._data, self._found.draws.pooled(), self.labels)

    def held_out(self, X: Any, num_particles: int = 16, seed: int = 0) -> HeldOut:
        """The log probability of new documents, read left to right after the fitted ones.

        Unlike in `score_samples`, each may open a cluster or join one that another has opened.
        """
        settings = checks.count("num_particles", num_particles, 2), checks.count("seed", seed, 0)
        return predictive.held_out(
            self._data, self._found.draws.pooled(), self._data.encode(X), *settings
        )

    @cached_property
    def loo(self) -> float:
        """The mean leave-one-out log probability of up to 500 documents."""
        rows = np.random.default_rng(0).permutation(len(self.labels))[:_LOO_DOCUMENTS]
        return float(predictive.leave_one_out(self._data, self._found.draws.pooled(), rows).mean())
