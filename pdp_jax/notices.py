"""Warnings and progress bars."""

import sys
import warnings

from tqdm.auto import tqdm


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called into this package."""
    level = 1
    while sys._getframe(level).f_globals.get("__name__", "").startswith("pdp_jax."):
        level += 1
    warnings.warn(message, category, stacklevel=level + 1)


def progress_bar(wanted: bool | None, total: int | None, description: str) -> tqdm:
    """A bar that, unless told, shows only in a terminal or a notebook."""
    return tqdm(total=total, desc=description, disable=None if wanted is None else not wanted)
