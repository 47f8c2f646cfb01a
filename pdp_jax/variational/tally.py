"""All that the prior needs to know of soft labels: a few sums over stretches of the sequence.

The first rows get a *bin* each. After those, a bin's width doubles whenever the position does, so
the number of bins grows as the square root of N.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax.numerics import blocks
from pdp_jax.numerics.blocks import Block
from pdp_jax.numerics.pytrees import take
from pdp_jax.numerics.special import dot

_MIN_BITS = 6
_BLOCK_CELLS = 2**16


class Bins(NamedTuple):
    """The bins of a sequence of `size` rows, of which all after `num_points` are padding."""

    size: int
    num_points: Array | int

    @property
    def _bits(self) -> int:
        """There are 2^bits bins of each width."""
        return max(_MIN_BITS, (self.size.bit_length() - 3) // 2)

    @property
    def _edges(self) -> np.ndarray:
        index = np.arange(self.size.bit_length() << self._bits)
        ends = np.cumsum(2 ** np.maximum((index >> self._bits) - 1, 0))
        return np.concatenate([[0], ends[ends < self.size], [self.size]]).astype(np.int32)

    @property
    def num_bins(self) -> int:
        return len(self._edges) - 1

    @property
    def widths(self) -> Array:
        """(B,) the number of rows in each bin."""
        return jnp.diff(jnp.minimum(self._edges, self.num_points))

    def locate(self, positions: Array) -> tuple[Array, Array]:
        """The bin of each int32 position, and the share of that bin that comes after it."""
        shift = jnp.maximum(31 - self._bits - lax.clz(positions), 0)
        start = positions >> shift << shift
        stop = jnp.minimum(start + (1 << shift), self.num_points)
        later = (stop - 1 - positions).astype(float) / jnp.maximum(stop - start, 1)
        return (shift << self._bits) + (positions >> shift), later


class Tally(NamedTuple):
    """(B, T) sums over each bin of the probabilities p that its rows are in each slot.

    Attributes:
        count: Of p.
        later: Of p times the share of the bin that comes after the row.
        variance: Of p (1 - p).
        log_none: Of log(1 - p).
    """

    count: Array  # type: ignore[assignment]
    later: Array
    variance: Array
    log_none: Array


def _terms(weights: Array, later: Array) -> Tally:
    below_one = jnp.minimum(weights, 1 - jnp.finfo(weights.dtype).eps)
    # A weight of 1 would give an infinite logarithm. The slope is kept, so that its row can leave.
    log_none = jnp.log1p(-lax.stop_gradient(below_one) - (weights - lax.stop_gradient(weights)))
    return Tally(weights, weights * later[:, None], weights * (1 - weights), log_none)


def _fold[Tree](add: Callable[[Tree, Block], Tree], total: Tree, weights: Array) -> Tree:
    return blocks.fold(add, total, len(weights), max(64, _BLOCK_CELLS // weights.shape[1]))


def count(bins: Bins, weights: Array, positions: Array | None = None) -> Tally:
    """The tally of (C, T) weights of the rows at `positions`; by default, of the whole sequence."""

    def add(total: Tally, block: Block) -> Tally:
        index, later = bins.locate(block.positions if positions is None else block.of(positions))
        terms = _terms(block.of(weights, 0), later)
        return jax.tree.map(lambda sums, term: sums.at[index].add(term), total, terms)

    empty = jnp.zeros((bins.num_bins, weights.shape[1]), weights.dtype)
    return _fold(add, Tally(empty, empty, empty, empty), weights)


def entropy(weights: Array) -> Array:
    """(T,) each slot's part in the entropy of the labels."""

    def add(total: Array, block: Block) -> Array:
        part = block.of(weights, 0)
        terms = part * jnp.log(jnp.where(part > 0, part, 1))
        return total - dot(jnp.ones(block.size, part.dtype), terms)

    return _fold(add, jnp.zeros_like(weights[0]), weights)


def of_copies(bins: Bins, weights: Array) -> Tally:
    """The tally if every row has the same (T,) weights."""
    widths = jnp.asarray(bins.widths, weights.dtype)
    terms = _terms(weights[None], (widths - 1) / (2 * widths))
    return Tally(*(widths[:, None] * term for term in terms))


def spread(bins: Bins, slopes: Tally, weights: Array) -> Array:
    """Turn a function's derivatives in the tally into its (C, T) derivatives in the weights."""
    index, later = bins.locate(jnp.arange(len(weights), dtype=jnp.int32))
    return jax.vjp(lambda weights: _terms(weights, later), weights)[1](take(slopes, index))[0]
