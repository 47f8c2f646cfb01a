"""How many chains or fits run at once."""

from jax import Array

MEMORY_BUDGET = 2**30
"""Bytes of working memory for those that run at once, where the device states no limit."""


def batch_size(count: int, cells: int, x: Array) -> int:
    """The most of `count` runs on rows `x` that fit, if each works on so many `cells`."""
    stats = next(iter(x.devices())).memory_stats() or {}
    most = max(1, stats.get("bytes_limit", 2 * MEMORY_BUDGET) // 2 // (cells * x.itemsize))
    # Equal batches share one compiled body.
    return max(size for size in range(1, min(most, count) + 1) if count % size == 0)
