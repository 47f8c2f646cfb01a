"""A document-term matrix as checked counts and as tokens, or an error that says what is wrong."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pdp_jax.support import checks, inputs
from pdp_jax.support.notices import warn

MAX_TOKENS = 2**28


def as_counts(X: Any, num_words: int | None = None) -> sparse.csr_array:
    """A sparse (documents, words) copy of `X`, which must hold whole numbers from 0 up."""
    if hasattr(X, "sparse") and hasattr(X, "columns"):
        X = X.sparse.to_coo()
    if not sparse.issparse(X):
        if _is_text(X):
            raise ValueError(
                "X holds text, not counts; pass a documents x words matrix, such as "
                "sklearn.feature_extraction.text.CountVectorizer().fit_transform(texts)"
            )
        rows = inputs.as_rows(X)
        X = rows if np.ndim(X) == 2 else rows[:, 0]
    if X.ndim != 2 or 0 in X.shape or X.shape[1] != (num_words or X.shape[1]):
        raise ValueError(
            f"X must have shape (documents, {num_words or 'words'}), with at least one document; "
            f"got {X.shape}"
        )
    counts = sparse.csr_array(X, dtype=np.float64, copy=True)
    counts.sum_duplicates()
    counts.eliminate_zeros()
    whole = np.isfinite(counts.data) & (counts.data > 0) & (counts.data == np.floor(counts.data))
    if not whole.all():
        at = whole.argmin()
        row = np.searchsorted(counts.indptr, at, "right") - 1
        advice = "; word counts are whole numbers from 0 up, not weights such as tf-idf"
        raise inputs.CellError(counts.data[at], row, counts.indices[at], advice)
    if (total := counts.data.sum()) > MAX_TOKENS:
        raise ValueError(f"X holds {total:,.0f} tokens; the limit is {MAX_TOKENS:,}")
    return counts.astype(np.int32)


def _is_text(X: Any) -> bool:
    while isinstance(X, list | tuple) and X:
        X = X[0]
    return any(isinstance(cell, str | bytes) for cell in np.asarray(X).flat[:1])


def lengths(counts: sparse.csr_array) -> np.ndarray:
    """The number of tokens in each document."""
    return counts.sum(1).astype(np.int64)


def offsets(sizes: np.ndarray) -> np.ndarray:
    """For runs of these sizes laid end to end, each member's place in its run."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


class Tokens(NamedTuple):
    """Every token, by document and then by word. `repeats` counts the word's earlier copies."""

    documents: Any
    words: Any
    repeats: Any

    @classmethod
    def of(cls, counts: sparse.csr_array) -> Tokens:
        documents = np.repeat(np.arange(counts.shape[0]), lengths(counts))
        arrays = documents, np.repeat(counts.indices, counts.data), offsets(counts.data)
        return cls(*(array.astype(np.int32) for array in arrays))


def fingerprints(counts: sparse.csr_array) -> np.ndarray:
    """A hash of each document, to give it the same random numbers in any company."""
    return (counts @ np.random.default_rng(0).integers(2**52, size=counts.shape[1])) % 2**52


def warn_of_empty(counts: sparse.csr_array) -> np.ndarray:
    """The mask of documents with no words. Some are worth a warning, and all an error."""
    empty = lengths(counts) == 0
    if empty.all():
        raise ValueError("X has no words: every count is 0")
    if empty.any():
        warn(
            f"{empty.sum():,} of the {len(empty):,} documents have no words, the first at row "
            f"{empty.argmax()}; their results say nothing about them",
            UserWarning,
        )
    return empty


def top_words(counts: Any, vocabulary: Sequence[str], count: int) -> list[list[str]]:
    """For each row of (K, V) counts, the words that add most to its divergence from their sum."""
    if isinstance(vocabulary, str | Mapping) or len(vocabulary) != counts.shape[1]:
        raise ValueError(
            f"vocabulary must list the {counts.shape[1]:,} words in the order of the columns, "
            "like a CountVectorizer's get_feature_names_out()"
        )
    count, names, overall = checks.count("count", count), np.asarray(vocabulary), counts.sum(0)
    tops = []
    for row in counts:
        words = np.flatnonzero(row > 0)
        gain = row[words] * np.log(row[words] / overall[words] * overall.sum() / (row.sum() or 1))
        order = np.lexsort((-row[words], -gain.round(6)))
        tops.append([str(name) for name in names[words[order[:count]]]])
    return tops
