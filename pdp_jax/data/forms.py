"""Other forms for a table's columns, in which Gaussians and categories describe them well.

Each maps some of the user's columns to the real and categorical columns that are clustered.
"""

import numpy as np
lazy from scipy import stats

from pdp_jax.data.encoding import Indicators, SideBySide
from pdp_jax.data.resolution import grid
from pdp_jax.likelihoods.base import Columns

type Description = dict[str, np.ndarray]

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)
_KEPT_VALUES = 1000
_MEDIAN = 0.6745  # of half a standard Gaussian


class Form(Columns):
    """Its `decode` takes the means and covariances of its own columns, and every category's chance.

    This base class changes nothing.
    """

    def decode(self, description: Description) -> Description:
        """Also a "slope": the factor on its first column's covariances with other forms'."""
        own = {name: description[name] for name in ("mean", "covariance")}
        return own | {"slope": np.ones(len(own["mean"]))}


class Aside(Form):
    """A column that is not clustered. It follows its own histogram, with heavy tails beyond it.

    Attributes:
        values: Some of its values, evenly spread over their ranks.
        edges: Those of the histogram's bins.
        counts: The rows in each bin.
        moments: Its mean and variance.
    """

    name: str
    values: np.ndarray
    edges: np.ndarray
    counts: np.ndarray
    moments: np.ndarray

    @classmethod
    def of(cls, name: str, values: np.ndarray) -> Aside:
        """From values that differ, with no gaps."""
        ranks = (np.arange(_KEPT_VALUES) + 0.5) / _KEPT_VALUES
        kept = np.quantile(values, ranks, method="inverted_cdf")
        cuts = np.linspace(0, 1, int(2 * len(values) ** (1 / 3)) + 1)
        # No edge falls on a value, so the density of whole numbers is also their probability.
        half = grid(values)[0] / 2
        starts = np.quantile(values, cuts[:-1], method="lower") - half
        edges = np.append(np.unique(starts), values.max() + half)
        moments = np.array([values.mean(), values.var()])
        return cls(name, kept, edges, np.histogram(values, edges)[0], moments)

    @property
    def aside(self) -> list[str]:
        return [self.name]

    def encode(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, :0]

    def restore(self, x: np.ndarray) -> np.ndarray:
        return np.full((len(x), 1), np.nan)

    def simulate(self, x: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self.values, (len(x), 1))

    def log_remainders(self, rows: np.ndarray) -> np.ndarray:
        (values,), (mean, variance) = rows.T, self.moments
        inside = np.pad(self.counts / np.diff(self.edges), 1)[np.searchsorted(self.edges, values)]
        density = (inside + stats.cauchy.pdf(values, mean, variance**0.5)) / (self.counts.sum() + 1)
        return np.where(np.isnan(values), 0, np.log(density))

    def decode(self, description: Description) -> Description:
        ones, (mean, variance) = np.ones((len(description["mean"]), 1)), self.moments
        return {"mean": mean * ones, "covariance": variance * ones[..., None]}


class OneHot(Form):
    """0/1 columns of which at most one is set, as one category.

    Attributes:
        optional: Some rows have none set, which is then the last level.
    """

    columns: Indicators
    optional: bool

    @property
    def levels(self) -> list[str | float]:
        return [*self.columns.names, *["none of these"] * self.optional]

    def encode(self, rows: np.ndarray) -> np.ndarray:
        """A row that shows no one level has the category missing."""
        ones, none = rows == 1, (rows == 0).all(1) & self.optional
        if not self.optional:  # If all the others are 0, a gap hides the 1.
            ones = np.where(ones.any(1, keepdims=True), ones, np.isnan(rows))
        level = np.where(none, rows.shape[1], np.nan)
        return np.where(ones.sum(1) == 1, ones.argmax(1), level)[:, None]

    def restore(self, x: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(x), np.nan, x == np.arange(len(self.columns.names)))

    def decode(self, description: Description) -> Description:
        names = self.columns.names
        ones = np.column_stack([description.pop(f"{names[0]}={name}") for name in self.levels])
        ones = ones[:, : len(names)]
        chances = np.stack([1 - ones, ones], 2).reshape(len(ones), -1)
        return self.columns.decode({"chances": chances})


class Rating(Form):
    """A few values, as categories. Any other counts as the nearest of them."""

    values: np.ndarray

    def encode(self, rows: np.ndarray) -> np.ndarray:
        nearest = np.searchsorted((self.values[1:] + self.values[:-1]) / 2, rows)
        return np.where(np.isnan(rows), np.nan, nearest)

    def restore(self, x: np.ndarray) -> np.ndarray:
        return np.append(self.values, np.nan)[np.nan_to_num(x, nan=-1).astype(int)]


class Amount(Form):
    """A real column, and if it has `spikes`, a category for which of them a cell is at, if any.

    The real cell of a row at a spike is missing.

    Attributes:
        unit: The real column is asinh(value / unit); or if this is None, the value.
        tails: A value at a limit stands for one beyond it, by half a Gaussian with these sds.
        limits: No value lies outside these two.
        whole: Values are whole numbers.
    """

    name: str
    spikes: np.ndarray
    unit: float | None
    tails: np.ndarray
    limits: np.ndarray
    whole: bool

    @property
    def levels(self) -> list[str | float]:
        return [*(f"{spike:.15g}" for spike in self.spikes), "other"]

    def _values(self, real: np.ndarray) -> np.ndarray:
        values = real if self.unit is None else self.unit * np.sinh(np.clip(real, -300, 300))
        return np.clip(values, *self.limits)

    def _tails(self, rows: np.ndarray) -> np.ndarray:
        """(N, 1) the signed sd of the tail that each cell stands for, or 0."""
        low, high = (rows <= self.limits[0]), (rows >= self.limits[1])
        return high * self.tails[1] - low * self.tails[0]

    def encode(self, rows: np.ndarray) -> np.ndarray:
        return self._encoded(rows + _MEDIAN * self._tails(rows))

    def to_fit(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._encoded(rows + np.abs(rng.normal(size=rows.shape)) * self._tails(rows))

    def _encoded(self, rows: np.ndarray) -> np.ndarray:
        real = rows if self.unit is None else np.arcsinh(rows / self.unit)
        if not self.spikes.size:
            return real
        at = rows == self.spikes
        spiked = at.any(1, keepdims=True)
        level = np.where(spiked, at.argmax(1, keepdims=True), len(self.spikes))
        return np.hstack([np.where(spiked, np.nan, real), np.where(np.isnan(rows), np.nan, level)])

    def restore(self, x: np.ndarray) -> np.ndarray:
        values = self._values(x[:, :1])
        for level, spike in enumerate(self.spikes):
            values = np.where(x[:, 1:] == level, spike, values)
        return values.round() if self.whole else values

    def log_remainders(self, rows: np.ndarray) -> np.ndarray:
        if self.unit is None:
            tails = np.abs(self._tails(rows))[:, 0]
            return np.log(np.where(tails > 0, tails / stats.halfnorm.pdf(_MEDIAN), 1))
        absent = np.isnan(rows) | np.isin(rows, self.spikes)
        return np.where(absent, 0, -np.log(np.hypot(rows, self.unit)))[:, 0]

    def decode(self, description: Description) -> Description:
        """By Gauss-Hermite quadrature over each cluster's real column."""
        center, spread = description["mean"][:, :1], np.sqrt(description["covariance"][:, 0, :1])
        values, weights = self._values(center + spread * _NODES), _WEIGHTS / _WEIGHTS.sum()
        chances = np.ones_like(center)
        if self.spikes.size:
            chances = np.column_stack([description[f"{self.name}={each}"] for each in self.levels])
        weights = np.hstack([chances[:, :-1], chances[:, -1:] * weights])
        points = np.hstack([np.tile(self.spikes, (len(values), 1)), values])
        mean = (weights * points).sum(1, keepdims=True)
        variance = (weights * (points - mean) ** 2).sum(1)
        slope = (weights[:, len(self.spikes) :] * values) @ _NODES / spread[:, 0]
        return {"mean": mean, "covariance": variance[:, None, None], "slope": slope}


class Reformed(Columns):
    """The user's rows are put in their `forms`, and then encoded by `inner`.

    Attributes:
        typical: The mean over the fitted rows of the forms' `log_remainders`.
    """

    forms: SideBySide
    inner: Columns
    typical: float

    def encode(self, rows: np.ndarray) -> np.ndarray:
        return self.inner.encode(self.forms.encode(rows))

    def to_fit(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.inner.encode(self.forms.to_fit(rows, rng))

    def restore(self, x: np.ndarray) -> np.ndarray:
        return self.forms.restore(self.inner.restore(x))

    def simulate(self, x: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.forms.simulate(self.inner.simulate(x, self.forms.encode(rows), rng), rows, rng)

    @property
    def log_jacobian(self) -> float:
        return self.inner.log_jacobian + self.typical

    def log_jacobians(self, x: np.ndarray) -> np.ndarray:
        return self.inner.log_jacobians(x) + self.typical

    def log_remainders(self, rows: np.ndarray) -> np.ndarray:
        return self.forms.log_remainders(rows) - self.typical

    @property
    def dropped(self) -> dict[str, str]:
        return self.inner.dropped

    @property
    def aside(self) -> list[str]:
        return [name for form in self.forms.parts for name in form.aside]

    def decode(self, description: Description) -> Description:
        shares = self.inner.decode(description)
        inner_mean, inner_covariance = shares.pop("mean"), shares.pop("covariance")
        count, size = len(inner_mean), self.forms.size
        mean, slopes = np.empty((count, size)), np.zeros((count, size))
        blocks, sources = np.zeros((count, size, size)), np.zeros(size, int)
        starts = np.cumsum([0, *self.forms.widths])
        for i, (form, places) in enumerate(zip(self.forms.parts, self.forms.places, strict=True)):
            own = np.s_[starts[i] : starts[i + 1]]
            shares |= {"mean": inner_mean[:, own], "covariance": inner_covariance[:, own, own]}
            found = form.decode(shares)
            mean[:, places] = found.pop("mean")
            blocks[:, places[:, None], places] = found.pop("covariance")
            if "slope" in found:
                slopes[:, places[0]], sources[places] = found.pop("slope"), starts[i]
            shares |= found
        across = np.nan_to_num(inner_covariance)[:, sources[:, None], sources]
        across *= slopes[:, :, None] * slopes[:, None] * (1 - np.eye(size))
        return shares | {"mean": mean, "covariance": blocks + across}
