"""Compiled programs that outlive the process.

JAX's own cache finds a program by its traced form, and tracing a sampler takes seconds. These are
found by all that the tracing depends on: the source, the settings, and the arguments' types.
"""

import contextlib
import hashlib
import inspect
import os
import pickle
import secrets
import sys
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable

from pdp_jax.numerics.branching import is_traced
from pdp_jax.numerics.pytrees import classes
from pdp_jax.support import store

_PACKAGE = Path(__file__).parent.parent
_TRACED_LIBRARIES = ("jax", "jaxlib", "numpyro", "optax", "numpy", "scipy")
_MAX_LOADED = 128


@cache
def _origin() -> str:
    """The code that makes programs, and the machine that they are made for."""
    source = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*.py")):
        source.update(path.read_bytes())
    device = jax.devices()[0]
    machine = device.device_kind, device.client.platform_version, os.process_cpu_count()
    instructions = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    versions = sys.version, *map(metadata.version, _TRACED_LIBRARIES)
    flags = os.environ.get("XLA_FLAGS")
    return repr((source.hexdigest(), versions, machine, instructions, flags))


def _is_storable(arguments: tuple[Any, ...], static: dict[str, Hashable]) -> bool:
    """A user's class may change unseen, and a stored program knows only the default device."""
    leaves, structure = jax.tree.flatten(arguments)
    kinds = *classes(structure), *map(type, static.values())
    own = all(kind.__module__.partition(".")[0] in ("pdp_jax", "builtins") for kind in kinds)
    devices = {
        device for leaf in leaves if isinstance(leaf, jax.Array) for device in leaf.devices()
    }
    usual = jax.config.jax_default_device is None and devices <= {jax.devices()[0]}
    return own and usual and jax.process_count() == 1


def _compile(lowered: jax.stages.Lowered, **options: int) -> jax.stages.Compiled:
    """On another thread, so that Ctrl-C need not wait for it."""
    if jax.default_backend() == "cpu" and not jax.config.values["jax_disable_most_optimizations"]:
        # Hundreds of small loops compile sooner at LLVM's first level, and run no slower.
        options["xla_backend_optimization_level"] = 1
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(lowered.compile, options or None).result()
    finally:
        pool.shutdown(wait=False)


def _load(content: bytes) -> jax.stages.Compiled | None:
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        code, inputs, outputs = pickle.loads(content)
        return serialize_executable.deserialize_and_load(
            code, inputs, outputs, execution_devices=jax.devices()[:1]
        )
    return None


@lru_cache(_MAX_LOADED)
def _loaded(key: str) -> list[jax.stages.Compiled]:
    """Room in memory for one program."""
    return []


def forget() -> None:
    """Drop the programs in memory, JAX's own too."""
    _loaded.cache_clear()
    jax.clear_caches()


class Program[Result]:
    """`jax.jit` of a function whose keyword-only arguments are static, kept in the store."""

    def __init__(self, function: Callable[..., Result], donated: int | tuple[()] = ()) -> None:
        static = inspect.getfullargspec(function).kwonlyargs
        self.function = function
        self._jitted = jax.jit(function, static_argnames=static, donate_argnums=donated)

    def __call__(self, *arguments: Any, **static: Hashable) -> Result:
        if is_traced(arguments) or not _is_storable(arguments, static):
            return self._jitted(*arguments, **static)
        return self.compiled(*arguments, **static)(*arguments)

    def compiled(self, *arguments: Any, **static: Hashable) -> jax.stages.Compiled:
        """The program for arguments of these types."""
        lower = partial(self._jitted.lower, *arguments, **static)
        if not _is_storable(arguments, static):
            return _compile(lower())
        key = self._key(arguments, static)
        if not (held := _loaded(key)):
            held.append(_stored(key, lower))
        return held[0]

    def _key(self, arguments: tuple[Any, ...], static: dict[str, Hashable]) -> str:
        leaves, structure = jax.tree.flatten(arguments)
        name = self.function.__module__, self.function.__qualname__
        settings = [item for item in sorted(jax.config.values.items()) if item[1]]
        types = [jax.typeof(leaf) for leaf in leaves]
        return repr((_origin(), settings, name, sorted(static.items()), structure, types))


def _stored(key: str, lower: Callable[[], jax.stages.Lowered]) -> jax.stages.Compiled:
    if (folder := store.folder()) is None:
        return _compile(lower())
    content = store.read(folder, key)
    if content is None or (compiled := _load(content)) is None:
        # A program that comes out of JAX's own cache serialises without its machine code. A new
        # value for an option that these programs never use keeps that cache from answering.
        compiled = _compile(lower(), xla_cpu_collective_timeout_seconds=1 + secrets.randbits(30))
        store.write(folder, key, pickle.dumps(serialize_executable.serialize(compiled)))
    return compiled
