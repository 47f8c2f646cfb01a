"""`PoweredLDA`, in the style of scikit-learn."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from pdp_jax.support import checks, memory
from pdp_jax.support.counts import as_counts, lengths, top_words, warn_of_empty
from pdp_jax.support.inputs import Rows
from pdp_jax.support.notices import progress_bar
from pdp_jax.topics import held_out, runs
from pdp_jax.topics.kernel import topic_weights

_MAX_LOG_WEIGHT = 70  # Sums of weights must stay within float32.
_TRANSFORM_SWEEPS = 100


class PoweredLDA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Latent Dirichlet allocation in which a token takes topic k with weight n_k^r + alpha.

    n_k is the number of the document's other tokens in that topic (Eq. 8 of the paper). r = 1 is
    plain LDA; above 1 a document keeps to fewer topics. The fit is by exact MCMC.

    Args:
        num_topics: The number of topics, K.
        r: The power.
        alpha: The weight of a topic that the document does not yet use.
        beta: The Dirichlet prior on each word of each topic.
        num_sweeps: Passes over the tokens. The second half are averaged.
        num_particles: For each document that is scored.
        random_state: Fixes the fit, the transforms and the scores.
        progress: Whether to show a bar. By default, only in a terminal or a notebook.

    Attributes:
        components_: (K, V) mean count of each word in each topic, plus `beta`.
        document_topics_: (D, K) mean share of each fitted document's tokens in each topic.
        empty_: (D,) mask of the fitted documents that have no words. Their shares are all 1 / K.

    Example:
        >>> from pdp_jax import PoweredLDA, datasets
        >>> counts, _ = datasets.documents(60, num_clusters=3, num_words=50)
        >>> PoweredLDA(3, r=1.5, num_sweeps=50).fit(counts).document_topics_.shape
        (60, 3)
    """

    def __init__(
        self,
        num_topics: int = 10,
        r: float = 1.0,
        *,
        alpha: float = 1.0,
        beta: float = 0.1,
        num_sweeps: int = 1000,
        num_particles: int = 64,
        random_state: int | np.random.RandomState | None = 0,
        progress: bool | None = None,
    ) -> None:
        self.num_topics, self.r, self.alpha, self.beta = num_topics, r, alpha, beta
        self.num_sweeps, self.num_particles = num_sweeps, num_particles
        self.random_state, self.progress = random_state, progress

    def fit(self, X: Rows, y: None = None) -> Self:
        """Learn topics from (documents, words) counts, sparse or dense. Returns self."""
        self._fit_each(X, self._counts(X, 1), [self])
        return self

    def sweep(self, X: Rows, r: ArrayLike) -> list[Self]:
        """A fitted copy for each value of `r`. On a GPU they are one vmapped program."""
        powers = checks.powers(r)
        counts = self._counts(X, len(powers))  # Refuses too many values before they are cloned.
        models = [clone(self).set_params(r=float(power)) for power in powers]
        self._fit_each(X, counts, models)
        return models

    def _counts(self, X: Rows, num_fits: int) -> sparse.csr_array:
        counts = as_counts(X)
        runs.require_memory(counts, checks.count("num_topics", self.num_topics), num_fits)
        return counts

    def _fit_each(self, X: Rows, counts: sparse.csr_array, models: Sequence[Self]) -> None:
        num_topics = int(self.num_topics)
        beta = checks.scalar("beta", self.beta, "finite and positive")
        num_sweeps = checks.count("num_sweeps", self.num_sweeps)
        weights = np.stack([model._weights(counts) for model in models])
        empty = warn_of_empty(counts)
        seed = int(check_random_state(self.random_state).randint(2**31))
        bar = progress_bar(self.progress, num_sweeps * len(models), "sweeps")
        with bar, memory.guarded(runs.REMEDY):
            found = runs.learn(counts, weights, num_topics, beta, num_sweeps, seed, bar.update)
        for model, words, documents in zip(models, *found, strict=True):
            order = np.argsort(-words.sum(0), kind="stable")
            model.components_ = words.T[order] + beta
            model.document_topics_, model.empty_ = _shares(documents[:, order]), empty
            model._n_features_out, model._seed = num_topics, seed
            # Keep the number and any names of the columns, as scikit-learn does.
            validate_data(model, X, reset=True, skip_check_array=True)

    def _weights(self, counts: sparse.csr_array) -> np.ndarray:
        r, longest = checks.scalar("r", self.r), max(lengths(counts).max(), 1)
        alpha = checks.scalar("alpha", self.alpha, "finite and positive")
        if r * math.log(longest) > _MAX_LOG_WEIGHT:
            raise ValueError(
                f"r must be at most {_MAX_LOG_WEIGHT / math.log(longest):.1f} "
                f"for a document of {longest:,} tokens; got {r:g}"
            )
        return topic_weights(r, alpha, longest)

    def _given(self, X: Rows) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        check_is_fitted(self)
        counts = as_counts(X, self.n_features_in_)
        validate_data(self, X, reset=False, skip_check_array=True)
        runs.require_memory(counts, len(self.components_), 1)
        return counts, self._weights(counts), self.components_.T / self.components_.sum(1)

    def transform(self, X: Rows) -> np.ndarray:
        """(D, K) mean share of each document's tokens in each topic; all 1 / K if it is empty."""
        with memory.guarded(runs.REMEDY):
            return _shares(runs.infer(*self._given(X), _TRANSFORM_SWEEPS, self._seed))

    def score_samples(self, X: Rows) -> np.ndarray:
        """(D,) log probability of each document's sequence of words, given its length.

        It is a particle estimate, which errs on the low side with few `num_particles`.
        """
        num_particles = checks.count("num_particles", self.num_particles)
        with memory.guarded(runs.REMEDY):
            return held_out.log_probabilities(*self._given(X), num_particles, self._seed)

    def score(self, X: Rows, y: None = None) -> float:
        """The log probability of the documents per word. It can be compared across r."""
        counts = as_counts(X)
        if not counts.nnz:
            raise ValueError("X has no words to score")
        return float(self.score_samples(X).sum() / counts.sum())

    def perplexity(self, X: Rows) -> float:
        """The perplexity per word, exp(-`score`). Lower is better."""
        return math.exp(-self.score(X))

    def top_words(self, vocabulary: Sequence[str], count: int = 10) -> list[list[str]]:
        """For each topic, the words that most mark it out. `vocabulary` names the columns."""
        check_is_fitted(self)
        return top_words(self.components_ - self.beta, vocabulary, count)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags


def _shares(counts: np.ndarray) -> np.ndarray:
    counts = np.where(counts.any(1, keepdims=True), counts, 1)
    return counts / counts.sum(1, keepdims=True)
