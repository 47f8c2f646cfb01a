"""A document-term matrix as checked counts and as tokens, or an error that says what is wrong."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jax import Array
from scipy import sparse

from pdp_jax.support import checks, inputs
from pdp_jax.support.inputs import Rows
from pdp_jax.support.notices import warn

MAX_TOKENS = 2**28


def as_counts(X: Rows, num_words: int | None = None) -> sparse.csr_array:
    """A sparse (documents, words) copy of `X`, which must hold whole numbers from 0 up."""
    matrix = _as_matrix(X)
    if matrix.ndim != 2 or 0 in matrix.shape or (num_words and matrix.shape[1] != num_words):
        raise ValueError(
            f"X must have shape (documents, {num_words or 'words'}), with at least one document; "
            f"got {matrix.shape}"
        )
    counts = sparse.csr_array(matrix, dtype=np.float64, copy=True)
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


def _as_matrix(X: Rows) -> np.ndarray | sparse.sparray:
    if hasattr(X, "sparse") and hasattr(X, "columns"):
        return X.sparse.to_coo()
    if sparse.issparse(X):
        return X
    first = X
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if any(isinstance(cell, str | bytes) for cell in np.asarray(first).flat[:1]):
        raise ValueError(
            "X holds text, not counts; pass a documents x words matrix, such as "
            "sklearn.feature_extraction.text.CountVectorizer().fit_transform(texts)"
        )
    rows = inputs.as_rows(X)
    return rows if np.ndim(X) == 2 else rows[:, 0]


def lengths(counts: sparse.csr_array) -> np.ndarray:
    """The number of tokens in each document."""
    return counts.sum(1).astype(np.int64)


def offsets(sizes: np.ndarray) -> np.ndarray:
    """For runs of these sizes laid end to end, each member's place in its run."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


class Tokens[Vector = Array](NamedTuple):
    """Every token, by document and then by word. `repeats` counts the word's earlier copies."""

    documents: Vector
    words: Vector
    repeats: Vector

    @staticmethod
    def of(counts: sparse.csr_array) -> Tokens[np.ndarray]:
        documents = np.repeat(np.arange(counts.shape[0]), lengths(counts))
        arrays = documents, np.repeat(counts.indices, counts.data), offsets(counts.data)
        return Tokens(*(array.astype(np.int32) for array in arrays))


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


def top_words(counts: np.ndarray, vocabulary: Sequence[str], count: int) -> list[list[str]]:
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
