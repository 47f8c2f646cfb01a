"""A zip of one JSON manifest and NumPy arrays. Opening one runs no code of its own."""

import dataclasses
import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import sparse

from pdp_jax.storage import version1
from pdp_jax.storage.schema import KINDS, VERSION
from pdp_jax.storage.version1 import Json
from pdp_jax.support import files

_FORMAT, _MANIFEST = "pdp-jax", "manifest.json"
_NAMES = {kind.cls: name for name, kind in KINDS.items()}
_ZIP_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError


class _Unopenable(Exception):
    """The file is sound, but something else is needed to open it."""


class _Writer:
    """Turns values into JSON. An array that is shared is stored once."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._arrays: dict[int, tuple[Json, object]] = {}

    def put(self, value: object) -> Json:
        cls = type(value)
        if value is None or cls in (bool, int, float, str):
            return value
        if cls in _NAMES:
            names = KINDS[_NAMES[cls]].attributes
            fields = {name: self.put(getattr(value, own)) for name, own in names.items()}
            return {"kind": _NAMES[cls], "fields": fields}
        if isinstance(value, list | tuple) and not hasattr(value, "_asdict"):
            items = [self.put(item) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, Mapping):
            return {"dict": self.put([list(pair) for pair in value.items()])}
        if isinstance(value, np.dtype):
            return {"dtype": value.str}
        if isinstance(value, sparse.csr_array):
            return {"sparse": self.put([(value.data, value.indices, value.indptr), value.shape])}
        if hasattr(value, "__array__"):
            if id(value) not in self._arrays:
                self._arrays[id(value)] = self._array(value), value
            return self._arrays[id(value)][0]
        if not (hasattr(value, "_asdict") or dataclasses.is_dataclass(value)):
            raise ValueError(f"cannot save a {cls.__name__}; make it a dataclass")
        fields = value._asdict() if hasattr(value, "_asdict") else vars(value)
        kept = (name for name in fields if not isinstance(getattr(cls, name, 0), cached_property))
        return {"class": cls.__name__, "fields": {name: self.put(fields[name]) for name in kept}}

    def _array(self, value: object) -> Json:
        name, array = f"{len(self._archive.filelist)}.npy", np.asarray(value)
        once = array[(*(np.s_[:] if stride else np.s_[:1] for stride in array.strides), ...)]
        with self._archive.open(name, "w", force_zip64=True) as file:
            np.lib.format.write_array(file, once, allow_pickle=False)
        return {"array": name, "shape": array.shape, "scalar": isinstance(value, np.generic)}


class _Reader:
    """The inverse of `_Writer`. It builds only the schema's classes, and the user's `classes`."""

    def __init__(self, archive: zipfile.ZipFile, classes: Iterable[type]) -> None:
        self._archive, self._classes = archive, {cls.__name__: cls for cls in classes}
        self._arrays: dict[str, np.ndarray] = {}

    def get(self, node: Json) -> Json:
        match node:
            case list():
                return [self.get(item) for item in node]
            case {"tuple": items}:
                return tuple(self.get(items))
            case {"dict": pairs}:
                return dict(self.get(pairs))
            case {"dtype": name}:
                return np.dtype(name)
            case {"sparse": parts}:
                return sparse.csr_array(*self.get(parts))
            case {"array": name, "shape": shape, "scalar": scalar}:
                array = self._array(name)
                array = array if array.shape == tuple(shape) else np.broadcast_to(array, shape)
                return array[()] if scalar else array
            case {"kind": name, "fields": fields}:
                if name not in KINDS or not fields.keys() <= KINDS[name].attributes.keys():
                    raise _Unopenable(f"holds a newer kind of {name!r}; upgrade pdp_jax")
                own = KINDS[name].attributes
                stated = {own[key]: self.get(value) for key, value in fields.items()}
                return _built(KINDS[name].cls, {**KINDS[name].absent, **stated})
            case {"class": name, "fields": fields}:
                if name not in self._classes:
                    raise _Unopenable(
                        f"needs your class {name}; list it in load(path, classes=...)"
                    )
                stated = {key: self.get(value) for key, value in fields.items()}
                return _built(self._classes[name], stated)
        return node

    def _array(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            with self._archive.open(name) as file:
                self._arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
                file.read()  # The checksum is tested at the end.
        return self._arrays[name]


def _built(cls: type, values: dict[str, object]) -> object:
    if hasattr(cls, "_make"):
        return cls(**values)
    made: object = object.__new__(cls)
    vars(made).update(values)
    return made


def save(value: object, path: str | os.PathLike[str]) -> None:
    """Write beside `path`, then move into place: an earlier file stays whole until this one is."""
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: there is no folder {path.parent}")
    with (
        files.replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        manifest = {"format": _FORMAT, "version": VERSION, "content": _Writer(archive).put(value)}
        archive.writestr(_MANIFEST, json.dumps(manifest))


def _content(manifest: Json) -> Json:
    if manifest["format"] != _FORMAT:
        raise ValueError(f"its format is {manifest['format']!r}")
    if (version := manifest["version"]) > VERSION:
        raise _Unopenable(
            f"has format version {version}, and this pdp_jax reads up to {VERSION}; upgrade pdp_jax"
        )
    content = version1.translated(manifest) if version == 1 else manifest["content"]
    if content is None:
        raise _Unopenable("is a checkpoint of an earlier pdp_jax, and only that one can finish it")
    return content


def read(path: str | os.PathLike[str], classes: Iterable[type] = ()) -> object:
    """Whatever `save` was given."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _Reader(archive, classes).get(_content(json.loads(archive.read(_MANIFEST))))
        except _Unopenable as error:
            raise ValueError(f"{path} {error}") from None
        except (*_ZIP_DAMAGE, LookupError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"{path} is damaged, or is not a saved fit ({error})") from None
