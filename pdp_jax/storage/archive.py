"""Saved fits: a zip of one JSON manifest and NumPy arrays. Opening one runs no code of its own.

The manifest describes objects by their kind and fields. The kinds below, and the fields of their
classes, are therefore the format: a change to either needs a new `VERSION` and a migration.
Only a new field whose class has a default for it needs neither.
"""

import dataclasses
import importlib
import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from pdp_jax.support import files

FORMAT, VERSION = "pdp-jax", 1

_HOMES = {
    "approximating": ["MeanField"],
    "chains": ["Phase", "Record"],
    "dataset": ["Dataset"],
    "documents.approximating": ["DocumentMeanField"],
    "documents.data": ["Documents"],
    "documents.families": ["CompoundMultinomial", "Multinomial"],
    "documents.kernel": ["DocumentState"],
    "documents.model": ["WordModel"],
    "documents.results": ["DocumentResult"],
    "gibbs.state": ["Assignment", "GibbsInfo", "GibbsState"],
    "likelihoods.base": ["Columns"],
    "likelihoods.discrete": ["DirichletCategorical", "GammaPoisson"],
    "likelihoods.encoding": ["Indicators", "SideBySide", "Tallies"],
    "likelihoods.gaps": ["GappyWishart", "WeightedMoments"],
    "likelihoods.gaussian": ["Gaussian", "StudentT"],
    "likelihoods.heavy": ["HeavyWishart", "Weighted"],
    "likelihoods.hierarchical": ["HierarchicalWishart"],
    "likelihoods.mixed": ["Categorical", "Mixed", "Poisson"],
    "likelihoods.product": ["Product"],
    "likelihoods.schema": ["Schema"],
    "likelihoods.standardize": ["Standardized"],
    "likelihoods.wishart": ["Moments"],
    "predictive": ["Draws"],
    "priors.laws": ["ExchangeableLaw", "PitmanYorLaw", "SequentialLaw"],
    "results": ["FitResult"],
    "sampling": ["End", "Samples"],
    "streams": ["Seating", "Stream"],
    "sweeps": ["SweepResult"],
}
_MOVED = {
    **{
        n: f"numerics.{n}"
        for n in ["variates", "metropolis", "special", "blocks", "pytrees", "branching"]
    },
    **{n: f"support.{n}" for n in ["checks", "memory", "inputs", "counts", "notices", "files"]},
    "spread": "support.devices",
    "partitions": "partitions.counting",
    **{n: f"partitions.{n}" for n in ["padding", "summary", "metrics"]},
    "model": "priors.arguments",
    "dataset": "data.table",
    "documents.data": "data.documents",
    "documents.families": "data.words",
    **{
        f"likelihoods.{n}": f"data.{n}"
        for n in ["gaussian", "mixed", "schema", "encoding", "standardize", "resolution"]
    },
    **{
        n: f"run.{n}"
        for n in [
            "chains",
            "sampling",
            "approximating",
            "checkpoints",
            "starts",
            "problem",
            "diagnostics",
        ]
    },
    "variational.runs": "run.runs",
    "variational.minibatch": "run.minibatch",
    "variational.readings": "run.readings",
    "documents.approximating": "run.document_approximating",
    "documents.sampling": "run.document_sampling",
    "predictive": "scoring.predictive",
    "documents.predictive": "scoring.documents",
    "results": "results.fit",
    "documents.results": "results.documents",
    "predictions": "results.mixture",
    "sweeps": "results.sweep",
    "comparison": "results.comparison",
    "streams": "results.stream",
    "storage": "storage.archive",
    "estimator": "estimators.mixture",
    "topics.estimator": "estimators.lda",
}
_HOMES["likelihoods.heavy"].pop()
_HOMES["likelihoods.standardize"].append("Weighted")
_KINDS = {
    name: f"pdp_jax.{_MOVED.get(home, home)}" for home, names in _HOMES.items() for name in names
}
_MANIFEST = "manifest.json"
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
    RuntimeError,
)


class _Unopenable(Exception):
    """The file is sound, but something else is needed to open it."""


class _Writer:
    """Numbers each array and object, so that one which is shared is stored once."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive, self.nodes = archive, list[Any]()
        self._seen: dict[int, tuple[int, Any]] = {}

    def put(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) is list:
            return [self.put(item) for item in value]
        if id(value) not in self._seen:
            node = self._node(value)
            self._seen[id(value)] = len(self.nodes), value
            self.nodes.append(node)
        return {"node": self._seen[id(value)][0]}

    def _node(self, value: Any) -> dict[str, Any]:
        kind = type(value)
        if kind is tuple:
            return {"tuple": self.put(list(value))}
        if isinstance(value, Mapping):
            return {"dict": self.put([list(pair) for pair in value.items()])}
        if isinstance(value, np.dtype):
            return {"dtype": value.str}
        if sparse.issparse(value):
            return {"sparse": self.put([(value.data, value.indices, value.indptr), value.shape])}
        if hasattr(value, "__array__"):
            return self._array(np.asarray(value)) | {"scalar": isinstance(value, np.generic)}
        ours = _KINDS.get(kind.__name__) == kind.__module__
        if not (ours or hasattr(value, "_asdict") or dataclasses.is_dataclass(value)):
            raise ValueError(f"cannot save a {kind.__name__}; make it a dataclass")
        fields = value._asdict() if hasattr(value, "_asdict") else vars(value)
        kept = {
            k: v for k, v in fields.items() if not isinstance(getattr(kind, k, 0), cached_property)
        }
        return {
            "kind" if ours else "class": kind.__name__,
            "fields": {k: self.put(v) for k, v in kept.items()},
        }

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        name = f"{len(self.archive.filelist)}.npy"
        once = array[(*(np.s_[:] if stride else np.s_[:1] for stride in array.strides), ...)]
        with self.archive.open(name, "w", force_zip64=True) as file:
            np.lib.format.write_array(file, once, allow_pickle=False)
        return {"array": name, "shape": array.shape}


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, classes: Iterable[type]) -> None:
        self.archive, self.nodes = archive, list[Any]()
        self._classes = {kind.__name__: kind for kind in classes}

    def get(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.get(item) for item in value]
        return self.nodes[value["node"]] if isinstance(value, dict) else value

    def build(self, node: dict[str, Any]) -> Any:
        if "array" in node:
            with self.archive.open(node["array"]) as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
                file.read()  # The checksum is tested at the end.
            if array.shape != tuple(node["shape"]):
                array = np.broadcast_to(array, node["shape"])
            return array[()] if node["scalar"] else array
        if "fields" not in node:
            ((name, content),) = node.items()
            makers: Any = {"tuple": tuple, "dict": dict, "dtype": np.dtype}
            return (makers | {"sparse": lambda a: sparse.csr_array(*a)})[name](self.get(content))
        if "kind" in node:
            kind = getattr(importlib.import_module(_KINDS[node["kind"]]), node["kind"])
        elif (kind := self._classes.get(node["class"])) is None:
            raise _Unopenable(
                f"needs your class {node['class']}; list it in load(path, classes=...)"
            )
        fields = {name: self.get(value) for name, value in node["fields"].items()}
        if issubclass(kind, tuple):
            return kind(**fields)
        made: Any = object.__new__(kind)
        vars(made).update(fields)
        return made


def save(value: Any, path: str | os.PathLike) -> None:
    """Write beside `path`, then move into place: an earlier file stays whole until this one is."""
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: there is no folder {path.parent}")
    with (
        files.replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        writer = _Writer(archive)
        manifest = {"format": FORMAT, "version": VERSION, "root": writer.put(value)}
        archive.writestr(_MANIFEST, json.dumps(manifest | {"nodes": writer.nodes}))


def read(path: str | os.PathLike, classes: Iterable[type] = ()) -> Any:
    """Whatever `save` was given."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                manifest, reader = json.loads(archive.read(_MANIFEST)), _Reader(archive, classes)
                if manifest["format"] != FORMAT:
                    raise ValueError(f"its format is {manifest['format']!r}")
                if manifest["version"] > VERSION:
                    raise _Unopenable(
                        f"has format version {manifest['version']}, and this pdp_jax reads up to "
                        f"{VERSION}; upgrade pdp_jax"
                    )
                for node in manifest["nodes"]:
                    reader.nodes.append(reader.build(node))
                return reader.get(manifest["root"])
        except _Unopenable as error:
            raise ValueError(f"{path} {error}") from None
        except (*_DAMAGE, OSError) as error:
            raise ValueError(f"{path} is damaged, or is not a saved fit ({error})") from None


def load(path: str | os.PathLike, classes: Iterable[type] = ()) -> Any:
    """The fit, sweep or stream that was saved at `path`.

    Args:
        path: A file from `save`.
        classes: Your own `Likelihood` and any dataclass or named tuple that it uses.
    """
    value = read(path, classes)
    if not hasattr(value, "save"):
        raise ValueError(f"{path} is the checkpoint of an unfinished fit; run that fit again")
    return value
