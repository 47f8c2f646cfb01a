"""The documents of a fit: checked, with a model and coordinates for them."""

import zlib
from collections.abc import Sequence
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from scipy import sparse
lazy from sklearn.feature_extraction.text import TfidfTransformer
lazy from sklearn.utils.extmath import randomized_svd

from pdp_jax.data.base import Data
from pdp_jax.data.words import CompoundMultinomial, Multinomial
from pdp_jax.documents.corpus import Corpus
from pdp_jax.documents.kernel import MOVES
from pdp_jax.documents.model import WordModel
from pdp_jax.kernels.samplers import DocumentSampler, Sampler
from pdp_jax.partitions.summary import largest_first
from pdp_jax.support import checks, inputs
from pdp_jax.support.counts import as_counts, fingerprints, lengths, warn_of_empty
from pdp_jax.support.inputs import Rows

_PSEUDOCOUNT = 0.5
_NUM_FEATURES = 50
_FULL_RUN_TOKENS = 20_000
_MANY_TOKENS = 100_000


class Documents(Data[sparse.csr_array, Corpus, WordModel]):
    """Word counts, and the `base` distribution of the words."""

    def __init__(self, X: Rows, family: Multinomial) -> None:
        self.counts = counts = as_counts(X)
        self.names = inputs.column_names(X)
        warn_of_empty(counts)
        self.num_rows, self.width = counts.shape
        self.checksum = zlib.crc32(self.identity.data)

        compound = isinstance(family, CompoundMultinomial)
        if family.base is None:
            base = (counts > 0 if compound else counts).sum(0) + _PSEUDOCOUNT
        else:
            base = checks.real("base", family.base, "finite and positive")
        if base.shape != (self.width,):
            raise ValueError(
                f"base must have shape ({self.width},), one per word; got {base.shape}"
            )
        self.base = base / base.sum()

        values = {"concentration": float(self.width)}
        if compound:
            values["document_concentration"] = lengths(counts).mean()
        learned = tuple(name for name in values if getattr(family, name) is None)
        for name in values.keys() - learned:
            values[name] = checks.scalar(name, getattr(family, name), "finite and positive")
        arrays = {name: jnp.asarray(value, float) for name, value in values.items()}
        concentrations = arrays["concentration"], arrays.get("document_concentration")
        self.likelihood = WordModel(*concentrations, learned)

    @cached_property
    def empty(self) -> np.ndarray:
        """(N,) mask of the documents with no words."""
        return lengths(self.counts) == 0

    @cached_property
    def identity(self) -> np.ndarray:
        return fingerprints(self.counts)[:, None].astype(np.float64)

    def encode(self, X: Rows) -> sparse.csr_array:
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

    def arranged(self, order: np.ndarray) -> tuple[Corpus, np.ndarray]:
        """The features are the directions of the leading singular vectors."""
        weights = self.weights[order]
        features = weights @ randomized_svd(weights, _NUM_FEATURES, random_state=0)[2].T
        features /= np.linalg.norm(features, axis=1, keepdims=True) + 1e-12
        corpus = Corpus.of(self.counts[order], self.base, features)
        return corpus, np.asarray(corpus.features)

    def sampler(self, moves: Sequence[str] | None) -> Sampler:
        chosen = None if moves is None else checks.moves(moves, MOVES, ", for documents,")
        if chosen == ():
            raise ValueError(f"moves, for documents, must have one of {MOVES}")
        return DocumentSampler(chosen)

    def effort(self) -> tuple[float, bool]:
        return _FULL_RUN_TOKENS / self.counts.sum(), self.counts.sum() > _MANY_TOKENS

    def settled(self, labels: np.ndarray, certainty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Only the prior speaks for a document without words, so it joins the largest cluster."""
        worded, settled = largest_first(labels[~self.empty]), np.zeros_like(labels)
        settled[~self.empty] = worded
        return settled, np.where(self.empty, np.mean(worded == 0), certainty)
