"""Replace files safely: the earlier one stays whole until then, and a private one private."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make a failed write name `path`, and not a temporary file or none."""
    try:
        yield
    except OSError as error:
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        named = type(cause)(f"cannot write {path}: {cause.strerror or cause}")
        named.errno = cause.errno
        raise named from cause


def move(new: Path, path: Path) -> None:
    """Put `new` at `path`, open to nobody who could not read the file that was there."""
    if path.exists():
        old = path.stat()
        mode = stat.S_IMODE(old.st_mode)
        try:
            if new.stat().st_gid != old.st_gid:
                os.chown(new, -1, old.st_gid)
        except PermissionError:
            mode &= ~stat.S_IRWXG
        new.chmod(mode)
    new.replace(path)


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file beside `path`, which takes its place once it is complete. A new one has `mode`."""
    aside = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    with writing(path):
        aside.touch(0o600 if path.exists() else mode, exist_ok=False)
        try:
            with aside.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            move(aside, path)
        finally:
            aside.unlink(missing_ok=True)
