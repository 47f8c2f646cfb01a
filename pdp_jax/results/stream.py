"""Carry a fit forward over rows as they arrive.

This approximates the posterior by one partition that never looks back: earlier rows keep their
clusters, and each new row takes its most probable seat under the prior's own sequential weights.
Only the clusters' statistics are kept, so a row's cost does not grow with the rows before it.
"""

from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln

from pdp_jax.likelihoods.base import Likelihood, Stats, block_size, cells_of, densities
from pdp_jax.likelihoods.gaps import allowing
from pdp_jax.numerics.pytrees import take
from pdp_jax.partitions.padding import pad_rows, round_slots, with_slots
from pdp_jax.results.fit import FitResult
from pdp_jax.results.mixture import Predictions
from pdp_jax.scoring.tables import TablePredictive
from pdp_jax.storage.saved import Saved, Seating
from pdp_jax.support.inputs import Rows
from pdp_jax.support.programs import Program

_FEW_ROWS, _MANY_ROWS = 64, 1024
_STALE = 8  # A cluster is scored again once it has grown by one part in so many.
_MIN_SLOTS = 16


def _with_room(now: Seating, order: np.ndarray) -> Seating:
    """The clusters in this `order`, and enough empty slots."""
    clusters = take(jax.device_get((now.stats, now.sizes)), order)
    return Seating(*now[:2], *with_slots(clusters, round_slots(len(order) + 2, _MIN_SLOTS)))


@Program
def _seat(now: Seating, x: Array, count: Array) -> tuple[Seating, Array, Array]:
    """Seat the first `count` rows, or as many as the slots allow; their labels, and how many."""
    law, likelihood, cells = now.law, now.likelihood, cells_of(now.likelihood)
    index, slots = jnp.arange(len(x)), jnp.arange(len(now.sizes))
    type Carry = tuple[Stats, Array, Array, Array]

    def next_rows(carry: Carry) -> Carry:
        stats, sizes, labels, start = carry
        num_clusters = (sizes > 0).sum()
        opening = jnp.where(slots == num_clusters, law.log_open(num_clusters), -jnp.inf)
        weights = jnp.where(sizes > 0, law.log_join(jnp.maximum(sizes, 1)), opening)
        scores = cells.predictive_scores(densities(likelihood, stats), x, slots <= num_clusters)
        best, waiting = (scores + weights[:, None]).argmax(0), (index >= start) & (index < count)
        joined = jnp.cumsum((slots[:, None] == best) & waiting, 1)[best, index]
        stop = jnp.where(waiting & (joined > sizes[best] // _STALE), index + 1, count).min()
        taken = jnp.where(waiting & (index < stop), best, len(slots))
        added = cells.accumulate_after(stats, x, taken, len(slots))
        stats = jax.vmap(likelihood.combine)(stats, added)
        return stats, sizes.at[taken].add(1), jnp.where(waiting, best, labels), stop

    first = now.stats, now.sizes, jnp.zeros_like(index), jnp.zeros((), index.dtype)
    stats, sizes, labels, done = lax.while_loop(
        lambda carry: (carry[3] < count) & (carry[1][-1] == 0), next_rows, first
    )
    return Seating(law, likelihood.maximize(stats), stats, sizes), labels, done


@Program
def _merged(now: Seating, slot: Array) -> tuple[Seating, Array, Array]:
    """With `slot` merged into the earlier cluster that suits it best; that one, and the gain.

    The prior's part is that of a Dirichlet process, which needs no history.
    """
    law, likelihood, stats, sizes = now
    unions = jax.vmap(likelihood.combine, (0, None))(stats, take(stats, slot))
    before, after = (jax.vmap(likelihood.log_marginal)(each) for each in (stats, unions))
    gains = after - before - before[slot] - jnp.log(law.alpha)
    gains += gammaln(sizes + sizes[slot] + 0.0) - gammaln(sizes + 0.0) - gammaln(sizes[slot] + 0.0)
    gains = jnp.where((jnp.arange(len(sizes)) < slot) & (sizes > 0), gains, -jnp.inf)
    home = gains.argmax()
    stats = jax.tree.map(lambda a, b: a.at[home].set(b[home]).at[slot].set(0), stats, unions)
    sizes = sizes.at[home].add(sizes[slot]).at[slot].set(0)
    return Seating(law, likelihood, stats, sizes), home, gains[home]


class Stream(Predictions):
    """The clusters of a fit, ready for more rows. They keep their numbers; new ones follow.

    It has the fit's `predict`, `score_samples`, `means`, `save` and so on, for all rows so far.
    The columns' scales and categories, r and alpha stay as the fit had them.

    Example:
        >>> from pdp_jax import Stream, datasets, fit
        >>> X, _ = datasets.diamond(300)
        >>> stream = Stream(fit(X))
        >>> stream.update(X[:20]).shape, int(stream.sizes.sum())
        ((20,), 320)
    """

    def __init__(self, result: FitResult) -> None:
        if not isinstance(result, FitResult):
            raise ValueError(f"result must be one fit, like fit(X); got {type(result).__name__}")
        self._data = result._table("Stream")
        laws = result._found.pooled().law
        law = jax.tree.map(lambda leaf: np.median(leaf).astype(leaf.dtype), laws)
        start = Seating(law, *result._clusters, result.sizes.astype(np.int32))
        self._now = _with_room(start, np.arange(result.num_clusters))

    @property
    def sizes(self) -> np.ndarray:
        """(K,) the number of rows in each cluster."""
        return self._now.sizes[self._now.sizes > 0].astype(np.int64)

    @property
    def _clusters(self) -> tuple[Likelihood, Stats]:
        return self._now.likelihood, self._now.stats

    @cached_property
    def _predictive(self) -> TablePredictive:
        own = np.arange(self.num_clusters)
        return TablePredictive.of_slots(*self._now[:2], *take(self._now[2:], own), own)

    def _saved(self) -> Saved:
        return Saved(self._data, self._now)

    def update(self, X: Rows) -> np.ndarray:
        """Add rows in the order given, and return their (M,) clusters."""
        data, rng = self._table("a stream"), np.random.default_rng(int(self.sizes.sum()))
        x = data.columns.to_fit(data.rows(X), rng).astype(self._now.law.alpha.dtype)
        likelihood, known = allowing(self._now.likelihood, x), self.num_clusters
        stats = cells_of(likelihood).adopt(self._now.stats)
        now = self._now._replace(likelihood=likelihood, stats=stats)
        size = _FEW_ROWS if len(x) <= 4 * _FEW_ROWS else min(_MANY_ROWS, block_size(likelihood, x))
        labels, start = np.empty(len(x), np.int64), 0
        while start < len(x):
            rows = x[start : start + size]
            now, seats, done = jax.device_get(_seat(now, pad_rows(rows, size), len(rows)))
            labels[start : start + done] = seats[:done]
            start += done
            if now.sizes[-1]:
                now = _with_room(now, np.arange(len(now.sizes)))

        # A row that opened a cluster may turn out to belong with others.
        homes = np.arange(np.count_nonzero(now.sizes))
        for slot in reversed(range(known, len(homes))):
            merged, home, gain = jax.device_get(_merged(now, slot))
            if gain > 0:
                now, homes[homes == slot] = merged, home
        kept, numbers = np.unique(homes, return_inverse=True)
        self._now = _with_room(now, kept)
        vars(self).pop("_predictive", None)
        return numbers[labels]
