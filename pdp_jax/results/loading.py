"""From a posterior, or a file, to the result that users get."""

import os
from collections.abc import Iterable

from pdp_jax.data.base import Data
from pdp_jax.data.documents import Documents
from pdp_jax.results.documents import DocumentResult
from pdp_jax.results.fit import FitResult
from pdp_jax.results.stream import Stream
from pdp_jax.results.sweep import SweepResult
from pdp_jax.storage.saved import Fit, Saved, Seating, Sweep
lazy from pdp_jax.storage import archive


def result_of(data: Data, fit: Fit) -> FitResult:
    """The kind of result that suits `data`."""
    return (DocumentResult if isinstance(data, Documents) else FitResult)(data, *fit)


def load(
    path: str | os.PathLike[str], classes: Iterable[type] = ()
) -> FitResult | SweepResult | Stream:
    """Open a file that this or any earlier release saved.

    Args:
        path: A file from `save`.
        classes: Your own `Likelihood` and any dataclass or named tuple that it uses.

    Returns:
        The fit, sweep or stream that was saved.

    Example:
        >>> from pdp_jax import datasets, fit, load
        >>> X, _ = datasets.diamond(300)
        >>> fit(X).save("fit.npz")
        >>> load("fit.npz").labels.shape
        (300,)
    """
    match archive.read(path, classes):
        case Saved(data, Fit() as fit):
            return result_of(data, fit)
        case Saved(data, Sweep(r, fits, labels)):
            return SweepResult(r, [result_of(data, fit) for fit in fits], labels)
        case Saved(data, Seating() as seating):
            stream = object.__new__(Stream)
            stream._data, stream._now = data, seating
            return stream
    raise ValueError(f"{path} is the checkpoint of an unfinished fit; run that fit again")
