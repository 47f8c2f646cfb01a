"""All that the prior needs to know of soft labels: a few sums over stretches of the sequence.

The first rows get a *bin* each. After those, a bin's width doubles whenever the position does, so
the number of bins grows as the square root of N.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_MIN_BITS = 6


class Bins(NamedTuple):
    """The bins of a sequence of `num_points`."""

    num_points: int

    @property
    def _bits(self) -> int:
        """There are 2^bits bins of each width."""
        return max(_MIN_BITS, (self.num_points.bit_length() - 3) // 2)

    @property
    def widths(self) -> np.ndarray:
        """(B,) the number of rows in each bin."""
        index = np.arange(self.num_points.bit_length() << self._bits)
        ends = np.cumsum(2 ** np.maximum((index >> self._bits) - 1, 0))
        widths = np.diff(np.minimum(ends, self.num_points), prepend=0)
        return widths[widths > 0]

    def locate(self, positions: Array) -> tuple[Array, Array]:
        """The bin of each int32 position, and the share of that bin that comes after it."""
        shift = jnp.maximum(31 - self._bits - lax.clz(positions), 0)
        start = positions >> shift << shift
        stop = jnp.minimum(start + (1 << shift), self.num_points)
        later = (stop - 1 - positions).astype(float) / (stop - start)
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


def count(bins: Bins, weights: Array, positions: Array | None = None) -> Tally:
    """The tally of (C, T) weights of the rows at `positions`; by default, of the whole sequence."""
    every = jnp.arange(bins.num_points, dtype=jnp.int32)
    index, later = bins.locate(every if positions is None else positions)
    size = len(bins.widths)
    return Tally(*(jax.ops.segment_sum(term, index, size) for term in _terms(weights, later)))


def of_copies(bins: Bins, weights: Array) -> Tally:
    """The tally if every row has the same (T,) weights."""
    widths = jnp.asarray(bins.widths, weights.dtype)
    terms = _terms(weights[None], (widths - 1) / (2 * widths))
    return Tally(*(widths[:, None] * term for term in terms))


def spread(bins: Bins, slopes: Tally, weights: Array) -> Array:
    """Turn a function's derivatives in the tally into its (C, T) derivatives in the weights."""
    return jax.vjp(lambda weights: count(bins, weights), weights)[1](slopes)[0]
