"""Share independent runs among all devices, or among the cores of a lone CPU."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pdp_jax.numerics.pytrees import take

MEMORY_BUDGET = 2**30
"""Bytes of working memory for the runs that go at once, where the device states no limit."""

_FEW = 4
_EACH, _SHARED = PartitionSpec("runs"), PartitionSpec()


def in_batches(function: Callable[[Any], Any], runs: Any, batch_size: int) -> Any:
    """Map over the leading axis, vmapping so many at a time. One at a time needs no `vmap`."""
    return lax.map(function, runs, batch_size=batch_size if batch_size > 1 else None)


def num_cores() -> int:
    """The cores that this process may use."""
    return os.process_cpu_count() or 1


@cache
def _program(function: Callable[..., Any], mesh: Mesh | None, **static: Any) -> Any:
    bound: Callable[..., Any] = partial(function, **static)
    if mesh is not None:
        specs = _EACH, _SHARED
        bound = jax.shard_map(bound, mesh=mesh, in_specs=specs, out_specs=_EACH, check_vma=False)
    return jax.jit(bound)


def _compile(lowered: Any) -> Any:
    """On another thread, so that Ctrl-C need not wait for it."""
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(lowered.compile).result()
    finally:
        pool.shutdown(wait=False)


class Spread:
    """Equal groups of `count` runs on the same rows `x`. Groups never wait for each other.

    XLA uses one core for the small operations of a step, so on a CPU each group has a thread.
    """

    def __init__(self, count: int, x: Any) -> None:
        (device,) = jax.tree.leaves(x)[0].devices()
        pinned = jax.config.jax_default_device is not None
        devices = [device] if pinned else jax.devices(device.platform)
        if jax.process_count() == 1:
            devices = devices[:count]
        threaded = len(devices) == 1 and device.platform == "cpu"
        self.count, self.size = count, -(-count // (num_cores() if threaded else len(devices)))
        self._groups = -(-count // self.size) if threaded else len(devices)
        # A CPU runs a few as fast in turn, and they compile a quarter faster without `vmap`.
        self._vmapped = device.platform != "cpu" or self.size > _FEW
        self._mesh = Mesh(np.array(devices), ("runs",)) if len(devices) > 1 else None
        self._x = x if self._mesh is None else self._placed(jax.device_get(x), _SHARED)
        limit = (device.memory_stats() or {}).get("bytes_limit", 2 * MEMORY_BUDGET) // 2
        self._cells = limit // x.dtype.itemsize // (self._groups if threaded else 1)

    def batch_size(self, cells: int) -> int:
        """How many runs of a group fit in memory at once, if each works on so many `cells`."""
        most = min(max(1, self._cells // cells), self.size) if self._vmapped else 1
        # Equal batches share one compiled body.
        return max(size for size in range(1, most + 1) if self.size % size == 0)

    def agree(self, value: int) -> int:
        """The least `value` among the processes, which must all make the same calls."""
        if self._mesh is None or jax.process_count() == 1:
            return value
        return int(multihost_utils.process_allgather(np.int32(value)).min())

    def _placed(self, tree: Any, spec: PartitionSpec) -> Any:
        assert self._mesh is not None
        sharding = NamedSharding(self._mesh, spec)
        return jax.tree.map(
            lambda a: jax.make_array_from_callback(a.shape, sharding, a.__getitem__), tree
        )

    def __call__(self, function: Callable[..., Any], runs: Any, **static: Any) -> Any:
        """`function(group, x, **static)` for every group, from and to arrays on the host.

        Every leaf of `runs` and of the result has one entry for each run.
        """
        index = np.minimum(np.arange(self._groups * self.size), self.count - 1)
        program = _program(function, self._mesh, **static)
        if self._mesh is not None:
            result = program(self._placed(take(runs, index), _EACH), self._x)
            if jax.process_count() > 1:
                result = multihost_utils.process_allgather(result, tiled=True)
        elif self._groups == 1:
            result = program(runs, self._x)
        else:
            groups = [(take(runs, part), self._x) for part in np.split(index, self._groups)]
            compiled, x64 = _compile(program.lower(*groups[0])), self._x.dtype == np.float64

            def run(arguments: tuple[Any, Array]) -> Any:
                with jax.enable_x64(x64):  # The caller's setting may hold only in its own thread.
                    return jax.device_get(compiled(*arguments))

            with ThreadPoolExecutor(self._groups) as pool:
                result = jax.tree.map(lambda *parts: np.concatenate(parts), *pool.map(run, groups))
        return take(jax.device_get(result), np.s_[: self.count])
