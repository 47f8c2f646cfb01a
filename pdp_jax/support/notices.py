"""Warnings and progress bars."""

import os
import warnings

from tqdm.auto import tqdm

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class ConvergenceWarning(UserWarning):
    """The chains disagree, or a variational fit has not come to rest."""


class ClusterLimitWarning(UserWarning):
    """Some draws hold `max_clusters` clusters, so the limit shapes the result."""


class MismatchWarning(UserWarning):
    """Two fits that are compared are not of the same model, or not of the same rows."""


class SlowModelWarning(UserWarning):
    """A model ties its points together or treats slots unequally, so it needs slower moves."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called into this package."""
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE,))


def progress_bar(wanted: bool | None, total: int | None, description: str) -> tqdm:
    """A bar that, unless told, shows only in a terminal or a notebook."""
    return tqdm(total=total, desc=description, disable=None if wanted is None else not wanted)
