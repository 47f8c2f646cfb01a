"""Share independent runs among all devices, or among the cores of a lone CPU."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pdp_jax.numerics.pytrees import take
from pdp_jax.support.programs import Program

MEMORY_BUDGET = 2**30
"""Bytes of working memory for the runs that go at once, where the device states no limit."""

_FEW = 16
_EACH, _SHARED = PartitionSpec("runs"), PartitionSpec()


def in_batches(function: Callable[[Any], Any], runs: Any, batch_size: int) -> Any:
    """Map over the leading axis, vmapping so many at a time. One at a time needs no `vmap`."""
    return lax.map(function, runs, batch_size=batch_size if batch_size > 1 else None)


def num_cores() -> int:
    """The cores that this process may use."""
    return os.process_cpu_count() or 1


@cache
def _sharded(program: Program, mesh: Mesh, **static: Any) -> Any:
    bound, specs = partial(program.function, **static), (_EACH, _SHARED)
    return jax.jit(
        jax.shard_map(bound, mesh=mesh, in_specs=specs, out_specs=_EACH, check_vma=False)
    )


class Spread:
    """Equal groups of `count` runs on the same rows `x`. Groups never wait for each other.

    XLA uses one core for the small operations of a step, so on a CPU each core has a thread.
    It is as fast to run a few one by one, and then one program serves any number of them.
    """

    def __init__(self, count: int, x: Any) -> None:
        (device,) = jax.tree.leaves(x)[0].devices()
        pinned = jax.config.jax_default_device is not None
        devices = [device] if pinned else jax.devices(device.platform)
        if jax.process_count() == 1:
            devices = devices[:count]
        threaded = len(devices) == 1 and device.platform == "cpu"
        workers = min(count, num_cores()) if threaded else len(devices)
        self.count, self.size, self._workers = count, -(-count // workers), workers
        self._vmapped = device.platform != "cpu" or self.size > _FEW
        if threaded and not self._vmapped:
            self.size = 1
        self._groups = -(-count // self.size) if threaded else len(devices)
        self._mesh = Mesh(np.array(devices), ("runs",)) if len(devices) > 1 else None
        self._x = x if self._mesh is None else self._placed(jax.device_get(x), _SHARED)
        limit = (device.memory_stats() or {}).get("bytes_limit", 2 * MEMORY_BUDGET) // 2
        self._cells = limit // x.dtype.itemsize // (workers if threaded else 1)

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

    def __call__(self, program: Program, runs: Any, **static: Any) -> Any:
        """`program(group, x, **static)` for every group, from and to arrays on the host.

        Every leaf of `runs` and of the result has one entry for each run.
        """
        index = np.minimum(np.arange(self._groups * self.size), self.count - 1)
        if self._mesh is not None:
            placed = self._placed(take(runs, index), _EACH)
            result = _sharded(program, self._mesh, **static)(placed, self._x)
            if jax.process_count() > 1:
                result = multihost_utils.process_allgather(result, tiled=True)
        else:
            groups = [take(runs, part) for part in np.split(index, self._groups)]
            compiled = program.compiled(groups[0], self._x, **static)
            x64 = self._x.dtype == np.float64

            def run(group: Any) -> Any:
                with jax.enable_x64(x64):  # The caller's setting may hold only in its own thread.
                    return jax.device_get(compiled(group, self._x))

            with ThreadPoolExecutor(self._workers) as pool:
                result = jax.tree.map(lambda *parts: np.concatenate(parts), *pool.map(run, groups))
        return take(jax.device_get(result), np.s_[: self.count])
