"""A folder of files that only this user can have written, of bounded size, which may be lost."""

import contextlib
import hashlib
import os
import stat
from pathlib import Path

import jax

from pdp_jax.support import files

MAX_BYTES = 2**29
_SUFFIX = ".program"
_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path | None:
    """The store, made if need be. None if it is turned off, or cannot be made private."""
    if not jax.config.values["jax_enable_compilation_cache"] or not hasattr(os, "getuid"):
        return None
    parent = jax.config.values["jax_compilation_cache_dir"]
    if not parent or "://" in parent:
        parent = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = Path(parent, "pdp-jax")
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
        found = path.stat()
        if found.st_uid != os.getuid():
            return None
        if stat.S_IMODE(found.st_mode) & 0o077:
            path.chmod(0o700)
    except OSError:
        return None
    return path


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _path(folder: Path, key: str) -> Path:
    return folder / (_digest(key, b"").hex() + _SUFFIX)


def read(folder: Path, key: str) -> bytes | None:
    """What `write` was given for `key`. None if the file is missing, altered or open to others."""
    path = _path(folder, key)
    try:
        with path.open("rb") as file:
            found = os.fstat(file.fileno())
            if found.st_uid != os.getuid() or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                return None
            digest, content = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return content if digest == _digest(key, content) else None


def write(folder: Path, key: str, content: bytes) -> None:
    """Keep `content`, and drop the files that were used longest ago. A failure costs only time."""
    path = _path(folder, key)
    with contextlib.suppress(OSError):
        path.unlink(missing_ok=True)
        with files.replacing(path, 0o600) as file:
            file.write(_digest(key, content) + content)
        # The pattern also takes in what a killed writer left unfinished.
        kept = {path: path.stat() for path in folder.glob(f"*{_SUFFIX}*")}
        total = 0
        for path in sorted(kept, key=lambda path: -kept[path].st_mtime):
            total += kept[path].st_size
            if total > MAX_BYTES:
                path.unlink(missing_ok=True)
