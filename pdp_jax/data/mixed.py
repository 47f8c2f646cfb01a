"""Tables of categories, counts and measurements, as users name their likelihoods."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import ArrayLike

from pdp_jax.data.encoding import KINDS, Kind
from pdp_jax.data.gaussian import Gaussian
from pdp_jax.likelihoods.base import Prepared
from pdp_jax.support import checks, inputs
lazy from pdp_jax.data.schema import Schema


class _OfTables(ABC):
    @abstractmethod
    def bind(self, X: ArrayLike) -> Gaussian | Schema:
        """The family for this table, with the kind and the levels of each column settled."""

    def prepare(self, rows: ArrayLike, names: Sequence[str] | None = None) -> Prepared:
        """Return a table's encoded rows, the likelihood for them, and the encoding."""
        family = self.bind(rows)
        numbers = rows if isinstance(family, Gaussian) else family.numbers(rows)
        names = names or inputs.column_names(rows)
        return family.prepare(inputs.as_rows(numbers, names, gaps=True), names)


@dataclass(frozen=True)
class _Discrete(_OfTables):
    concentration: float | None = None

    def __post_init__(self) -> None:
        if self.concentration is not None:
            checks.scalar("concentration", self.concentration, "finite and positive")


@dataclass(frozen=True)
class Categorical(_Discrete):
    """Independent columns of categories: text, booleans, or numbers that are codes.

    A cluster's chances in a column are Dirichlet(concentration * the column's own shares).

    Args:
        concentration: How near clusters are to the whole column; None learns it for each column.

    Example:
        >>> import pandas as pd
        >>> from pdp_jax import Categorical
        >>> Categorical().bind(pd.DataFrame({"pet": ["dog", "cat", "dog"]})).levels
        [['cat', 'dog']]
    """

    def bind(self, X: ArrayLike) -> Schema:
        """The family for this table, with every column categorical and its levels settled."""
        return Schema.of(X, Mixed(categorical=self), "categorical")


@dataclass(frozen=True)
class Poisson(_Discrete):
    """Independent columns of counts.

    A cluster's rate in a column is Gamma(concentration, rate concentration / the column's mean).

    Args:
        concentration: How near clusters are to the whole column; None learns it for each column.

    Example:
        >>> import numpy as np
        >>> from pdp_jax import Poisson
        >>> Poisson().bind(np.array([[0, 3], [2, 7]])).kinds
        ['count', 'count']
    """

    def bind(self, X: ArrayLike) -> Schema:
        """The family for this table, with every column a count."""
        return Schema.of(X, Mixed(count=self), "count")


@dataclass(frozen=True)
class Mixed(_OfTables):
    """A product over columns, each of the kind that its type and values suggest.

    In a data frame, text, booleans, categories and 0/1 columns are "categorical", and integers
    that look like counts are "count". Other columns, and all those of an array, are "real".

    Unless `real` is chosen, a fit also tailors the columns that `columns` does not name: it sets
    aside those that show no sign of groups, and allows for spikes, skew and one-hot blocks.

    Args:
        columns: "real", "categorical" or "count" for any column, by name or, in an array, position.
        real: A `Gaussian` or a `StudentT`, for the real columns together. By default their
            covariance is full up to 50 of them, and reduced above.
        categorical: For the categorical columns.
        count: For the counts. By default they are negative binomial, or `Poisson()` if `columns`
            names one.

    Example:
        >>> import pandas as pd
        >>> from pdp_jax import Mixed
        >>> table = pd.DataFrame({"age": [31.5, 40.0], "pet": ["dog", "cat"], "visits": [2, 5]})
        >>> Mixed({"visits": "count"}).bind(table).kinds
        ['real', 'categorical', 'count']
    """

    columns: Mapping[Any, Kind] | None = None
    real: Gaussian = Gaussian("auto")  # noqa: RUF009 (frozen)
    categorical: Categorical = Categorical()
    count: Poisson | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.columns, Mapping | None):
            raise ValueError(f"columns must be like {{'age': 'real'}}; got {self.columns!r}")
        for name, kind in (self.columns or {}).items():
            checks.choice(f"the kind of column {name}", kind, KINDS)
        for name, family in zip(KINDS, (Gaussian, Categorical, Poisson), strict=True):
            value = getattr(self, name)
            if not isinstance(value, family) and (name != "count" or value is not None):
                raise ValueError(f"{name} must be like {family.__name__}(); got {value!r}")

    def bind(self, X: ArrayLike) -> Gaussian | Schema:
        """The family for this table, with each column's kind settled; `real` if all are real."""
        if not self.columns and not hasattr(X, "columns"):
            return self.real._suited(inputs.as_cells(X).shape[1])
        schema = Schema.of(X, self, None)
        real = self.real._suited(schema.kinds.count("real"))
        if set(schema.kinds) == {"real"}:
            return real
        count = self.count or (Poisson() if "count" in (self.columns or {}).values() else None)
        return replace(schema, families=replace(self, real=real, count=count))
