"""Refuse work that cannot fit in memory, before any of it is done."""

import math
import os


def installed() -> float:
    """The machine's memory in bytes, where the system tells it."""
    known = hasattr(os, "sysconf")
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if known else math.inf


def require(size: float, work: str, remedy: str) -> None:
    """Raise a `MemoryError` if `work` needs more than the machine's memory."""
    if size > installed():
        raise MemoryError(
            f"{work} needs about {size / 1e9:,.1f} GB, and this machine has "
            f"{installed() / 1e9:,.1f} GB; {remedy}"
        )
