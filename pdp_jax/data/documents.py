"""The documents of a fit: checked, with a model and coordinates for them."""

import zlib
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import sparse
lazy from sklearn.feature_extraction.text import TfidfTransformer
lazy from sklearn.utils.extmath import randomized_svd

from pdp_jax.data.words import CompoundMultinomial, Multinomial
from pdp_jax.documents.corpus import Corpus
from pdp_jax.documents.model import WordModel
from pdp_jax.likelihoods.base import Columns
from pdp_jax.support import checks, inputs
from pdp_jax.support.counts import as_counts, fingerprints, lengths, warn_of_empty

_PSEUDOCOUNT = 0.5
_NUM_FEATURES = 50


class Documents:
    """Counts in the caller's order, with the attributes of a `Dataset` that results need."""

    columns = Columns()
    names: list[str] | None = None

    def __init__(self, X: Any, family: Multinomial) -> None:
        self.counts = counts = as_counts(X)
        self.names = inputs.column_names(X)
        self.empty = warn_of_empty(counts)
        self.num_rows, self.width = counts.shape
        self.identity = fingerprints(counts)[:, None].astype(np.float64)
        self.checksum = zlib.crc32(self.identity.data)

        compound = isinstance(family, CompoundMultinomial)
        if family.base is None:
            base = (counts > 0 if compound else counts).sum(0) + _PSEUDOCOUNT
        elif (base := checks.real("base", family.base, "finite and positive")).shape != (
            self.width,
        ):
            raise ValueError(
                f"base must have shape ({self.width},), one per word; got {base.shape}"
            )
        self.base = base / base.sum()

        starts = {"concentration": self.width, "document_concentration": lengths(counts).mean()}
        given = {name: getattr(family, name) for name in starts if hasattr(family, name)}
        values = {
            name: starts[name]
            if value is None
            else checks.scalar(name, value, "finite and positive")
            for name, value in given.items()
        }
        self.likelihood = WordModel(
            jnp.asarray(values["concentration"], float),
            jnp.asarray(values["document_concentration"], float) if compound else None,
            tuple(name for name, value in given.items() if value is None),
        )

    def log_jacobian(self, observed: bool) -> float:
        """Counts have no units."""
        return 0.0

    def encode(self, X: Any) -> sparse.csr_array:
        """New documents, checked against the vocabulary. Data frames are matched by name."""
        names = inputs.column_names(X)
        if names and self.names and names != self.names:
            places = {name: place for place, name in enumerate(names)}
            if missing := [name for name in self.names if name not in places]:
                raise ValueError(f"X lacks {len(missing):,} fitted words, such as {missing[:5]}")
            return as_counts(X, self.width)[:, [places[name] for name in self.names]]
        return as_counts(X, self.width)

    @cached_property
    def weights(self) -> sparse.csr_array:
        """Tf-idf vectors of unit length."""
        return sparse.csr_array(TfidfTransformer(sublinear_tf=True).fit_transform(self.counts))

    @cached_property
    def unshuffled(self) -> Corpus:
        """The documents in the caller's order."""
        return Corpus.of(self.counts, self.base)

    def corpus(self, order: np.ndarray) -> Corpus:
        """The documents in `order`, with the directions of their leading singular vectors."""
        weights = self.weights[order]
        features = weights @ randomized_svd(weights, _NUM_FEATURES, random_state=0)[2].T
        features /= np.linalg.norm(features, axis=1, keepdims=True) + 1e-12
        return Corpus.of(self.counts[order], self.base, features)
