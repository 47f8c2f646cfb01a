"""Likelihoods side by side: within a cluster, each group of columns is independent of the rest."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pdp_jax.likelihoods.base import Cells, Likelihood, cells_of

type Parts = tuple[object, ...]


class Product(Likelihood[Parts, Parts], Cells[Parts]):
    """Statistics, parameters and predictors are tuples, with an entry for each part.

    Attributes:
        parts: The likelihoods.
        widths: The number of encoded columns that each takes.
    """

    parts: tuple[Likelihood, ...]
    widths: tuple[int, ...] = jax.tree.static()

    def cut[Rows: (Array, np.ndarray)](self, x: Rows) -> list[Rows]:
        """The columns of each part."""
        edges = itertools.pairwise(np.cumsum((0, *self.widths)))
        return [x[..., start:stop] for start, stop in edges]

    def _keys(self, key: Array) -> Array:
        return jax.random.split(key, len(self.parts))

    def _each(self, method: str, *own: Iterable[object], **shared: object) -> tuple[Any, ...]:
        parts = map(cells_of, self.parts) if hasattr(Cells, method) else self.parts
        calls = zip(parts, *own, strict=True)
        return tuple(getattr(part, method)(*arguments, **shared) for part, *arguments in calls)

    def _sum(self, method: str, *own: Iterable[object], **shared: object) -> Array:
        return jax.tree.reduce(jnp.add, self._each(method, *own, **shared))

    @property
    def latent(self) -> bool:
        return any(cells_of(part).latent for part in self.parts)

    def statistics(self, row: Array) -> Parts:
        return self._each("statistics", self.cut(row))

    def combine(self, stats: Parts, other: Parts, sign: int = 1) -> Parts:
        return self._each("combine", stats, other, sign=sign)

    def accumulate(self, x: Array, labels: Array, num_slots: int) -> Parts:
        return self._each("accumulate", self.cut(x), labels=labels, num_slots=num_slots)

    def accumulate_after(self, stats: Parts, x: Array, labels: Array, num_slots: int) -> Parts:
        own = stats, self.cut(x)
        return self._each("accumulate_after", *own, labels=labels, num_slots=num_slots)

    def weigh(self, x: Array, weights: Array) -> Parts:
        return self._each("weigh", self.cut(x), weights=weights)

    def times(self, stats: Parts, factor: Array) -> Parts:
        return self._each("times", stats, factor=factor)

    def adopt(self, stats: Parts) -> Parts:
        return self._each("adopt", stats)

    def log_marginal(self, stats: Parts) -> Array:
        return self._sum("log_marginal", stats)

    def sample_parameters(self, key: Array, stats: Parts) -> Parts:
        return self._each("sample_parameters", self._keys(key), stats)

    def log_likelihood(self, parameters: Parts, row: Array) -> Array:
        return self._sum("log_likelihood", parameters, self.cut(row))

    def predictor(self, stats: Parts, *, normalized: bool = False) -> Parts:
        return self._each("predictor", stats, normalized=normalized)

    def member_predictor(self, stats: Parts) -> Parts:
        return self._each("member_predictor", stats)

    def both_predictors(self, stats: Parts) -> tuple[Parts, Parts]:
        outside, inside = zip(*self._each("both_predictors", stats), strict=True)
        return outside, inside

    def log_predictive(self, predictor: Parts, row: Array) -> Array:
        return self._sum("log_predictive", predictor, self.cut(row))

    def log_member_predictive(self, predictor: Parts, row: Array) -> Array:
        return self._sum("log_member_predictive", predictor, self.cut(row))

    def likelihood_scores(self, parameters: Parts, x: Array, used: Array | None = None) -> Array:
        return self._sum("likelihood_scores", parameters, self.cut(x), used=used)

    def predictive_scores(self, predictors: Parts, x: Array, used: Array | None = None) -> Array:
        return self._sum("predictive_scores", predictors, self.cut(x), used=used)

    def expected_scores(self, expectations: Parts, x: Array, used: Array | None = None) -> Array:
        return self._sum("expected_scores", expectations, self.cut(x), used=used)

    def expectation(self, stats: Parts) -> Parts:
        return self._each("expectation", stats)

    def expected_log_likelihood(self, expectation: Parts, row: Array) -> Array:
        return self._sum("expected_log_likelihood", expectation, self.cut(row))

    def resample_latent(self, key: Array, parameters: Parts, x: Array, labels: Array) -> Self:
        own = self._keys(key), parameters, self.cut(x)
        return self.replace(parts=self._each("resample_latent", *own, labels=labels))

    def maximize_latent(self, stats: Parts, x: Array, weights: Array) -> Self:
        own = stats, self.cut(x)
        return self.replace(parts=self._each("maximize_latent", *own, weights=weights))

    def complete(self, key: Array, parameters: Parts, x: Array, labels: Array) -> Array:
        own = self._keys(key), parameters, self.cut(x)
        return jnp.hstack(self._each("complete", *own, labels=labels))

    def impute(self, key: Array, parameters: Parts, x: Array, labels: Array) -> Array:
        own = self._keys(key), parameters, self.cut(x)
        return jnp.hstack(self._each("impute", *own, labels=labels))

    def initialize(self, stats: Parts) -> Self:
        return self.replace(parts=self._each("initialize", stats))

    def resample(self, key: Array, stats: Parts, parameters: Parts) -> Self:
        return self.replace(parts=self._each("resample", self._keys(key), stats, parameters))

    def maximize(self, stats: Parts) -> Self:
        return self.replace(parts=self._each("maximize", stats))

    def with_hyperpriors(self, sample: Callable[..., Array]) -> Self:
        return self.replace(parts=self._each("with_hyperpriors", sample=sample))

    def log_hyperprior(self) -> Array:
        return self._sum("log_hyperprior")

    def trace(self) -> dict[str, Array]:
        return {name: value for part in self._each("trace") for name, value in part.items()}

    def describe(self, stats: Parts) -> dict[str, Array]:
        return {name: a for part in self._each("describe", stats) for name, a in part.items()}
