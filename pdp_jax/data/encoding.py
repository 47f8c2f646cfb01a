"""From a table's numbers to the rows of a `Product`: real columns, then categories, then counts."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args

import jax.numpy as jnp
import numpy as np
from jax import Array

from pdp_jax.likelihoods import discrete, dispersed
from pdp_jax.likelihoods.base import Columns, Prepared
from pdp_jax.likelihoods.product import Product
from pdp_jax.support.inputs import CellError

Kind = Literal["real", "categorical", "count"]
KINDS = get_args(Kind)
MAX_COUNT = 100_000  # The terms of a log probability grow with the count, and cancel in float32.
_PSEUDOCOUNT = 0.5


class Indicators(Columns):
    """A 0/1 column for each of the `levels` of each column."""

    names: Sequence[str]
    levels: Sequence[Sequence[str | float]]

    def _cut(self, x: np.ndarray) -> list[np.ndarray]:
        return np.split(x, np.cumsum([len(levels) for levels in self.levels])[:-1], 1)

    def encode(self, rows: np.ndarray) -> np.ndarray:
        pairs = zip(rows.T, self.levels, strict=True)
        return np.hstack([a[:, None] == np.arange(len(levels)) for a, levels in pairs], dtype=float)

    def restore(self, x: np.ndarray) -> np.ndarray:
        return np.column_stack([np.where(a.any(1), a.argmax(1), np.nan) for a in self._cut(x)])

    def decode(self, description: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Each level's chance under "column=level". Only levels that are numbers have a mean."""
        shares: dict[str, np.ndarray] = {}
        moments = []
        tables = self._cut(description["chances"])
        for name, levels, chances in zip(self.names, self.levels, tables, strict=True):
            shown = [f"{level:.15g}" if isinstance(level, float) else level for level in levels]
            shares |= {f"{name}={level}": p for level, p in zip(shown, chances.T, strict=True)}
            values = np.array([np.nan if isinstance(v, str) else v for v in levels], float)
            mean = chances @ values
            moments.append((mean, (chances * (values - mean[:, None]) ** 2).sum(1)))
        means, variances = np.transpose(moments, (1, 2, 0))
        covariance = np.where(np.eye(len(moments), dtype=bool), variances[..., None], 0)
        return {"mean": means, "covariance": covariance} | shares


class Tallies(Columns):
    """Counts over their `unit`, and then whether each is present."""

    names: Sequence[str]
    unit: np.ndarray

    def encode(self, rows: np.ndarray) -> np.ndarray:
        counts = np.nan_to_num(rows)
        if (bad := (counts < 0) | (counts > MAX_COUNT) | (counts % 1 != 0)).any():
            row, column = np.argwhere(bad)[0].tolist()
            advice = f", but a count is a whole number from 0 to {MAX_COUNT:,}; treat it as real"
            raise CellError(rows[row, column], row, self.names[column], advice)
        return np.hstack([counts / self.unit, ~np.isnan(rows)])

    def restore(self, x: np.ndarray) -> np.ndarray:
        scaled, present = np.split(x, 2, 1)
        return np.where(present > 0, np.round(scaled * self.unit), np.nan)

    def decode(self, description: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        rates = description["rate"]
        variances = description.get("count_variance", rates)
        return {"mean": rates, "covariance": variances[..., None] * np.eye(rates.shape[1])}


class SideBySide(Columns):
    """The encoding of each part of a `Product`.

    Attributes:
        places: For each part, the user's columns that it takes.
        widths: For each part, its number of encoded columns.
        unused: The columns that no part takes, each with the reason.
        size: The number of the user's columns.
    """

    parts: Sequence[Columns]
    places: Sequence[np.ndarray]
    widths: Sequence[int]
    unused: dict[str, str]
    size: int

    def _cut(self, x: np.ndarray) -> Iterator[tuple[Columns, np.ndarray]]:
        blocks = np.split(x, np.cumsum(self.widths)[:-1], 1)
        return zip(self.parts, blocks, strict=True)

    def encode(self, rows: np.ndarray) -> np.ndarray:
        pairs = zip(self.parts, self.places, strict=True)
        return np.hstack([part.encode(rows[:, places]) for part, places in pairs])

    def to_fit(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        pairs = zip(self.parts, self.places, strict=True)
        return np.hstack([part.to_fit(rows[:, places], rng) for part, places in pairs])

    def _joined(self, blocks: list[np.ndarray]) -> np.ndarray:
        rows = np.full((len(blocks[0]), self.size), np.nan)
        rows[:, np.concatenate(self.places)] = np.hstack(blocks)
        return rows

    def restore(self, x: np.ndarray) -> np.ndarray:
        return self._joined([part.restore(own) for part, own in self._cut(x)])

    def simulate(self, x: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        pairs = zip(self._cut(x), self.places, strict=True)
        return self._joined([part.simulate(own, rows[:, at], rng) for (part, own), at in pairs])

    def log_remainders(self, rows: np.ndarray) -> np.ndarray:
        pairs = zip(self.parts, self.places, strict=True)
        return np.sum([part.log_remainders(rows[:, places]) for part, places in pairs], 0)

    @property
    def log_jacobian(self) -> float:
        return sum(part.log_jacobian for part in self.parts)

    def log_jacobians(self, x: np.ndarray) -> np.ndarray:
        return np.sum([part.log_jacobians(own) for part, own in self._cut(x)], 0)

    @property
    def dropped(self) -> dict[str, str]:
        own = {name: why for part in self.parts for name, why in part.dropped.items()}
        return self.unused | own

    def decode(self, description: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        count = len(next(iter(description.values())))
        mean = np.full((count, self.size), np.nan)
        covariance = np.tile(np.diag(mean[0]), (count, 1, 1))
        shares: dict[str, np.ndarray] = {}
        for part, places in zip(self.parts, self.places, strict=True):
            own = part.decode(description)
            mean[:, places] = own.pop("mean")
            covariance[:, places[:, None], places] = own.pop("covariance")
            shares |= own
        return {"mean": mean, "covariance": covariance} | shares


def _concentration(given: float | None, count: int) -> tuple[Array, bool]:
    value = np.exp(discrete.CONCENTRATION_PRIOR[0]) if given is None else given
    return jnp.asarray(np.full(count, value), float), given is None


def _categories(given: float | None, rows: np.ndarray, columns: Indicators) -> Prepared:
    sizes = tuple(map(len, columns.levels))
    x = columns.encode(rows)
    totals = np.split(x.sum(0) + _PSEUDOCOUNT, np.cumsum(sizes)[:-1])
    base = jnp.asarray(np.concatenate([total / total.sum() for total in totals]), float)
    likelihood = discrete.DirichletCategorical(*_concentration(given, len(sizes)), base, sizes)
    return Prepared(jnp.asarray(x, float), likelihood, columns)


def _counts(family: Any, rows: np.ndarray, names: list[str]) -> Prepared:
    """`family` is a `Poisson`, or None for counts that may vary more."""
    present = np.ma.masked_invalid(rows)
    columns = Tallies(names, np.maximum(present.std(0).filled(1), 1))
    x = columns.encode(rows)
    mean = (np.nansum(rows, 0) + _PSEUDOCOUNT) / np.maximum(present.count(0), 1)
    concentration, learned = _concentration(family and family.concentration, len(names))
    likelihood = discrete.GammaPoisson(
        concentration, learned, jnp.asarray(mean, float), jnp.asarray(columns.unit, float)
    )
    if family is None:
        shape = jnp.asarray(np.full(len(names), dispersed.SHAPES[-1]), float)
        likelihood = dispersed.BetaNegativeBinomial(**vars(likelihood), shape=shape)
    return Prepared(jnp.asarray(x, float), likelihood, columns)


def prepare(
    families: Any, kinds: list[str], levels: list[Any], rows: np.ndarray, names: Sequence[str]
) -> Prepared:
    """Encode each kind of column by its own member of `families`, a `Mixed`."""
    parts, places = [], []
    for kind in KINDS:
        if not (own := [i for i, name in enumerate(kinds) if name == kind]):
            continue
        cells, titles = rows[:, own], [names[i] for i in own]
        if kind == "real":
            parts.append(families.real.prepare(cells, titles))
        elif kind == "count":
            parts.append(_counts(families.count, cells, titles))
        else:
            indicators = Indicators(titles, [levels[i] for i in own])
            parts.append(_categories(families.categorical.concentration, cells, indicators))
        places.append(np.array(own))
    blocks, likelihoods, columns = zip(*parts, strict=True)
    widths = tuple(x.shape[1] for x in blocks)
    unused = {name: why for name, why in zip(names, kinds, strict=True) if why not in KINDS}
    joined = SideBySide(columns, places, widths, unused, len(kinds))
    return Prepared(jnp.asarray(np.hstack(blocks)), Product(likelihoods, widths), joined)
