"""Refuse work that cannot fit in memory, before any of it is done."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # cgroup versions 2 and 1


def _container_limits() -> Iterator[int]:
    """Those of this process's control groups, and of every group above them."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller in _LIMIT_FILES:
            group = PurePosixPath(name).relative_to("/")
            for folder in (group, *group.parents):
                path = _GROUPS / controller / folder / _LIMIT_FILES[controller]
                with contextlib.suppress(OSError, ValueError):  # No file, or "max": no limit.
                    yield int(path.read_text())


def available() -> float:
    """The bytes that this process may use: the machine's, or its container's if that has fewer."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_container_limits()])


def require(size: float, work: str, remedy: str) -> None:
    """Raise a `MemoryError` if `work` needs more memory than is available."""
    if size > (limit := available()):
        raise MemoryError(
            f"{work} needs about {size / 1e9:,.1f} GB, and this process may use "
            f"{limit / 1e9:,.1f} GB; {remedy}"
        )


@contextlib.contextmanager
def guarded(remedy: str) -> Iterator[None]:
    """Turn a device's report that it is out of memory into a `MemoryError` with the remedy."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        report = str(error).partition("\n")[0]
        if not re.match("RESOURCE_EXHAUSTED|[A-Z_]+: .*Out of memory", report):
            raise
        raise MemoryError(f"the device ran out of memory ({report}); {remedy}") from None
