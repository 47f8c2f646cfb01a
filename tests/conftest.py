"""Most of the tests' time is compilation, so each program is compiled once in a run, and lightly.

Workers, notebooks and child processes inherit the settings through the environment.
"""

import gc
import os
import tempfile

import jax
import pytest

from pdp_jax.support import programs


def pytest_configure(config):
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="pdp-jax-programs-")
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # XLA's own passes all run. LLVM's higher levels cost a tenth more, and gain nothing here.
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
    gc.set_threshold(100_000)  # Tracing makes many objects, and little garbage.


@pytest.fixture
def unoptimized(monkeypatch):
    """For a test that hardly runs its programs: they compile a third sooner, and run far slower."""
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="module", autouse=True)
def _release_compiled_programs():
    yield
    programs.forget()
    gc.collect()
