"""A Gaussian's view of rows with gaps: the density of their other cells, and what the gaps may be.

Rows lie along the last axis, where a CPU vectorises. They come in chunks of about equally many
gaps, so that a row pays for its own gaps and not for those of the worst row.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax.numerics.pytrees import in_blocks
from pdp_jax.numerics.special import dot
from pdp_jax.partitions import counting

_MIN_CHUNK, _CHUNK_CELLS = 64, 2**13
_MAX_UNROLLED = 32

_Found = tuple[Array, Array, Array, Array]


class Chunks(NamedTuple):
    """N rows of G blocks of d cells, in B chunks of C.

    Attributes:
        values: (B, G, d, C).
        rows: (B, C) the row in each place, or N for padding.
        places: (N,) the place of each row.
    """

    values: Array
    rows: Array
    places: Array | np.ndarray

    @classmethod
    def of(cls, values: Array, most: int) -> Chunks:
        """From (N, G, d) values, with at `most` so many gaps in a block."""
        count, size = len(values), max(_MIN_CHUNK, _CHUNK_CELLS // values[0].size)
        places: Array | np.ndarray = np.arange(count)
        if most and count > _MIN_CHUNK:
            gaps = jnp.isnan(values).sum(-1, dtype=jnp.int32).max(-1)
            sizes = counting.sizes(gaps, most + 1)
            places = (jnp.cumsum(sizes) - sizes)[gaps] + counting.ranks(gaps, most + 1)
            size = min(size, max(_MIN_CHUNK, count // 6))
        order = jnp.zeros(count, jnp.int32).at[places].set(np.arange(count, dtype="i"))
        rows = in_blocks(order, size, count)
        return cls(jnp.moveaxis(values.at[rows].get(mode="clip"), 1, -1), rows, places)


class Seen(NamedTuple):
    """A chunk under a Gaussian.

    Attributes:
        distance: (G, C) the squared distance of the cells that each row has.
        num_gaps: (G, C) counts.
        log_volume: (C,) half the log determinant of the gaps' conditional covariance.
        values: (G, d, C) with each gap at its conditional mean.
        folded: What `fold` made of that covariance.
    """

    distance: Array
    num_gaps: Array
    log_volume: Array
    values: Array
    folded: Array


def _whitened(root: Array | np.ndarray, vectors: Array) -> Array:
    if root.ndim == 3 and root.shape[1] > 1:
        return dot(root, vectors)
    root = root.reshape(*root.shape[:3], -1)
    if root.shape[1] > _MAX_UNROLLED:
        return (root * vectors[:, None]).sum(2)
    return jnp.asarray(sum(root[:, :, j] * vectors[:, None, j] for j in range(root.shape[1])))


def _total(cells: Array) -> Array:
    """(G, 1, C) sums. XLA fuses a plain sum into its uses, where it is many times slower."""
    if (width := cells.shape[1]) == 1:
        return cells
    return dot(np.ones((len(cells), 1, width), cells.dtype), cells)


def condition(
    gaussian: tuple[Array, Array, Array],
    values: Array,
    most: int,
    fold: Callable[[Array, Array, Array], Array] | None = None,
    folded: Any = None,
) -> Seen:
    """Integrate the gaps out of |root (values - center) - shift|^2.

    That is least squares on the gaps' columns of `root`, here by Gram-Schmidt. The same steps,
    taken on the gaps' unit vectors, give directions whose squares sum to their covariance.

    Args:
        gaussian: Its root, center and shift; with a last axis of C if each row has its own.
        values: (G, d, C) with NaN in the gaps.
        most: No block has more gaps.
        fold: Maps `folded`, a step's number and its (G, d, C) direction to the next `folded`.
            Without it the gaps' means are not computed either.
        folded: Its first value.
    """
    root, (center, shift) = gaussian[0], (a.reshape(*a.shape[:2], -1) for a in gaussian[1:])
    gaps: Any = jnp.isnan(values) if most else np.zeros(values.shape, bool)
    filled, num_gaps = jnp.where(gaps, center, values), _total(gaps.astype(values.dtype))[:, 0]
    white, log_volume = _whitened(root, filled - center) - shift, jnp.zeros_like(values[0, 0])

    def project() -> _Found:
        flags = gaps.astype(values.dtype)
        place = gaps * _whitened(np.tri(gaps.shape[1], dtype=values.dtype)[None], flags)

        def step(i: Array, carry: tuple[list[Array], _Found]) -> tuple[list[Array], _Found]:
            basis, (white, filled, log_volume, folded) = carry
            unit = (place == i + 1).astype(values.dtype)

            def less(j: Array, pair: list[Array]) -> list[Array]:
                share = _total(basis[0][j] * pair[0])
                return [a - share * earlier[j] for a, earlier in zip(pair, basis, strict=True)]

            pair = lax.fori_loop(0, i, less, [_whitened(root, unit), unit][: len(basis)])
            square = _total(pair[0] * pair[0])
            scale = lax.rsqrt(jnp.where(square > 0, square, 1))
            pair = [a * scale for a in pair]
            share = _total(pair[0] * white)
            if fold is not None:
                filled, folded = filled - share * pair[1], fold(folded, i, pair[1])
            basis = [kept.at[i].set(a) for kept, a in zip(basis, pair, strict=True)]
            log_volume += jnp.log(scale[:, 0]).sum(0)
            return basis, (white - share * pair[0], filled, log_volume, folded)

        basis = [jnp.zeros((most, *values.shape), values.dtype)] * (1 if fold is None else 2)
        return lax.fori_loop(0, num_gaps.max().astype(jnp.int32), step, (basis, found))[1]

    found = white, filled, log_volume, folded
    if most:
        white, filled, log_volume, folded = lax.cond(num_gaps.max() > 0, project, lambda: found)
    return Seen(_total(white * white)[:, 0], num_gaps, log_volume, filled, folded)
