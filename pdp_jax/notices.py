"""Warnings and progress bars."""

import os
import warnings

from tqdm.auto import tqdm


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called into this package."""
    warnings.warn(message, category, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))


def progress_bar(wanted: bool | None, total: int | None, description: str) -> tqdm:
    """A bar that, unless told, shows only in a terminal or a notebook."""
    return tqdm(total=total, desc=description, disable=None if wanted is None else not wanted)
