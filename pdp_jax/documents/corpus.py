"""Documents as flat arrays of tokens, for compiled code."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse

from pdp_jax.numerics.pytrees import Pytree
from pdp_jax.partitions.padding import round_up
from pdp_jax.support.counts import Tokens, lengths

CHUNK = 48


class Corpus(Pytree):
    """N documents in M tokens, of which the last are padding, in document N.

    Attributes:
        base: (V,) the corpus's word distribution.
        features: (N, E) coordinates in which similar documents are near.
        tokens: (M,) arrays.
        starts: (N + 1,) each document's first token.
        again: The tokens that repeat a word of their document, padded with the last token.
    """

    base: Array
    features: Array
    tokens: Tokens
    starts: Array
    again: Array

    @classmethod
    def of(
        cls, counts: sparse.csr_array, base: np.ndarray, features: np.ndarray | None = None
    ) -> Corpus:
        """Similar sizes are padded alike, so that they share a compiled program."""
        (documents, words, repeats), count = Tokens.of(counts), counts.shape[0]
        again, size = np.flatnonzero(repeats), round_up(len(words) + CHUNK)

        def padded(array: np.ndarray, size: int, fill: int = 0) -> Array:
            return jnp.asarray(np.pad(array, (0, size - len(array)), constant_values=fill), "int32")

        return cls(
            jnp.asarray(base, float),
            jnp.asarray(np.zeros((count, 0)) if features is None else features, float),
            Tokens(padded(documents, size, count), padded(words, size), padded(repeats, size)),
            jnp.asarray(np.append(0, np.cumsum(lengths(counts))), jnp.int32),
            padded(again, round_up(len(again) + 1), size - 1),
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def dtype(self) -> np.dtype:
        return self.base.dtype

    @property
    def real(self) -> Array:
        """(M,) mask of the tokens that are not padding."""
        return self.tokens.documents < len(self)


class Bags(NamedTuple):
    """The tokens that were drawn from their cluster, packed by document.

    Attributes:
        words: (M,) with V for padding.
        ranks: (M,) how many earlier ones of the document have the same word.
        starts: (N + 1,) each document's first.
    """

    words: Array
    ranks: Array
    starts: Array

    @classmethod
    def of(cls, corpus: Corpus, drawn: Array) -> Bags:
        """From an (M,) mask, which never holds for padding."""
        size = len(drawn)
        before = jnp.cumsum(drawn, dtype=jnp.int32) - drawn
        ranks = before - before[jnp.arange(size) - corpus.tokens.repeats]
        places = jnp.where(drawn, before, size)
        return cls(
            jnp.full(size, len(corpus.base), jnp.int32).at[places].set(corpus.tokens.words),
            jnp.zeros(size, corpus.dtype).at[places].set(ranks.astype(corpus.dtype)),
            before[corpus.starts],
        )

    def size(self, document: Array) -> Array:
        """The number of tokens in a bag."""
        return (self.starts[document + 1] - self.starts[document]).astype(self.ranks.dtype)

    def fold[Tree](
        self,
        update: Callable[[Tree, Array, Array, Array], Tree],
        value: Tree,
        document: Array,
        wanted: Array | bool = True,
    ) -> Tree:
        """`update(value, words, ranks, mask)` for each chunk of a bag, if that is `wanted`."""
        start, stop = self.starts[document], self.starts[document + 1]

        def step(carry: tuple[Array, Tree]) -> tuple[Array, Tree]:
            at, value = carry
            words, ranks = (lax.dynamic_slice_in_dim(a, at, CHUNK) for a in self[:2])
            return at + CHUNK, update(value, words, ranks, jnp.arange(CHUNK) < stop - at)

        return lax.while_loop(lambda carry: wanted & (carry[0] < stop), step, (start, value))[1]
