"""The result of one fit of documents."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from pdp_jax.data.documents import Documents
from pdp_jax.results.fit import FitResult
from pdp_jax.scoring.documents import DocumentScorer, HeldOut, held_out
from pdp_jax.support import checks
from pdp_jax.support.counts import top_words
from pdp_jax.support.inputs import Rows


class DocumentResult(FitResult):
    """A `FitResult` whose rows are documents.

    Example:
        >>> from pdp_jax import CompoundMultinomial, datasets, fit
        >>> counts, _ = datasets.documents(40, 2, 50, 20)
        >>> result = fit(counts, likelihood=CompoundMultinomial())
        >>> result.means.shape == (result.num_clusters, 50)
        True
    """

    _data: Documents

    @property
    def empty(self) -> np.ndarray:
        """(N,) mask of the documents with no words, which count in no cluster's size.

        Only the prior speaks for them, so they are labelled 0, with its share as their certainty.
        """
        return self._data.empty

    @property
    def sizes(self) -> np.ndarray:
        """(K,) the number of documents in each cluster, without those that have no words."""
        return np.bincount(self.labels[~self.empty])

    def summary(self) -> str:
        """A few lines on the clusters, and a table of what was learned."""
        heading, _, rest = super().summary().partition("\n")
        apart = f"; rows without words: {self.empty.sum():,}" if self.empty.any() else ""
        return f"{heading}{apart}\n{rest}"

    @property
    def _members(self) -> sparse.csr_array:
        rows = np.arange(len(self.labels))
        return sparse.csr_array((np.ones(len(rows), int), (self.labels, rows)))

    @cached_property
    def clusters(self) -> dict[str, np.ndarray]:
        """Under "word_counts", (K, V) the tokens of each word in each cluster of `labels`."""
        return {"word_counts": (self._members @ self._data.counts).toarray()}

    @property
    def means(self) -> np.ndarray:
        """(K, V) the mean count of each word in a document of each cluster."""
        return self.clusters["word_counts"] / np.maximum(self.sizes, 1)[:, None]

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
    def _scorer(self) -> DocumentScorer:
        return DocumentScorer(self._data, self._found)

    def held_out(self, X: Rows, num_particles: int = 16, seed: int = 0) -> HeldOut:
        """The log probability of new documents, read left to right after the fitted ones.

        Unlike in `score_samples`, each may open a cluster or join one that another has opened.
        """
        settings = checks.count("num_particles", num_particles, 2), checks.count("seed", seed, 0)
        return held_out(self._data, self._found.pooled(), self._data.encode(X), *settings)
