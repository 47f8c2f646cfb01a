"""A file that holds the progress of a run, so that the same run can go on after it is stopped."""

import os
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Self

import jax
import numpy as np

from pdp_jax.numerics.pytrees import classes
from pdp_jax.run.phases import Phase
lazy from pdp_jax.storage import archive

_SECONDS = 5.0
_MAX_SHARE = 0.05  # of the time, spent on writing


class ForeignCheckpoint(ValueError):
    """The file is not the progress of this run."""


def _fingerprint(settings: object) -> int:
    leaves, structure = jax.tree.flatten(settings)
    total = zlib.crc32(str(structure).encode())
    for leaf in leaves:
        total = zlib.crc32(np.asarray(leaf).tobytes(), total)
    return total


class Checkpoint:
    """Keeps `journal` on disk now and then, and on Ctrl-C. A run that ends removes the file.

    Args:
        path: The file, or None to keep nothing.
        settings: A tree of everything that determines the run.
        example: Gives a state, which shows the classes that the file may hold.
        report: Called with the number of iterations just finished.
    """

    def __init__(
        self,
        path: str | os.PathLike | None,
        settings: object,
        example: Callable[[], object],
        report: Callable[[int], object],
    ) -> None:
        self._path, self._report = None if path is None else Path(path), report
        self.journal: list[Phase] = []
        if self._path is None:
            return
        self._fingerprint = _fingerprint(settings)
        if self._path.exists():
            try:
                saved = archive.read(self._path, classes(jax.tree.structure(example())))
            except ValueError as error:
                raise ForeignCheckpoint(f"{error}; delete it to start afresh") from None
            if not isinstance(saved, dict) or saved["fingerprint"] != self._fingerprint:
                raise ForeignCheckpoint(
                    f"{path} is not a checkpoint of these rows and options; "
                    "repeat the earlier ones, or delete it to start afresh"
                )
            self.journal = [Phase(*phase) for phase in saved["journal"]]
        self._write()  # A path that cannot be written fails now.

    def _write(self) -> None:
        assert self._path is not None
        began, journal = time.monotonic(), [tuple(phase.joined()) for phase in self.journal]
        archive.save({"fingerprint": self._fingerprint, "journal": journal}, self._path)
        self._due = began + max(_SECONDS, (time.monotonic() - began) / _MAX_SHARE)

    def report(self, count: int) -> None:
        """Note that the journal has gained so many iterations."""
        if self._path is not None and time.monotonic() >= self._due:
            self._write()
        self._report(count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._path is not None and kind is KeyboardInterrupt:
            self._write()
        elif self._path is not None and kind in (None, FloatingPointError):
            self._path.unlink(missing_ok=True)
