"""Carry a fit from a sample of the rows to all of them, holding one batch in memory at a time.

Stochastic steps (Hoffman, Blei, Wang and Paisley, 2013) move each cluster's statistics towards
those of random batches. Then one pass labels every row and gives the ELBO. Rows that fit no
cluster, of groups too rare for the sample, get clusters of their own if that raises the ELBO.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pdp_jax.data.table import Table
from pdp_jax.likelihoods.base import Likelihood, Stats, cells_of, expected_scores, summarize_soft
from pdp_jax.numerics.pytrees import select, take
from pdp_jax.partitions.padding import pad_rows, with_slots
from pdp_jax.priors.laws import Law, SequentialLaw
from pdp_jax.run.climbing import Search
from pdp_jax.run.readings import Fitted, Reading
from pdp_jax.support.programs import Program
from pdp_jax.variational import ascent, tally
from pdp_jax.variational.ascent import Approximation, Summary
from pdp_jax.variational.tally import Bins, Tally

_ROWS_PER_COLUMN = 10  # A cluster is estimated from no fewer, because noise narrows it for good.
_LAW_PERIOD = 20
_MAX_STRAYS = 4096
_SPARE_SLOTS = 16
_PASS_CELLS = 2**21


class _Clusters(NamedTuple):
    """Estimates for the whole data: each slot's statistics, share of the rows and log weight."""

    law: Law
    likelihood: Likelihood
    stats: Stats
    shares: Array
    pull: Array


@Program
def _reweighed(
    now: _Clusters, law_steps: Array | int, *, bins: Bins, learned: tuple[str, ...]
) -> _Clusters:
    """With new hyperparameters and log weights, as if every row's soft label were the shares."""
    counts, transpose = jax.vjp(partial(tally.of_copies, bins), now.shares)
    summary = Summary(now.stats, counts, jnp.zeros_like(now.shares))
    best = ascent.optimize(now.law, now.likelihood, learned, bins, summary, law_steps)
    pull = ascent.logits(summary, transpose(best.slopes)[0] / bins.num_points)
    return now._replace(law=best.law, likelihood=best.likelihood, pull=pull)


def _logits(now: _Clusters, x: Array) -> tuple[Array, Array]:
    scores = jnp.where(now.pull > -jnp.inf, expected_scores(now.likelihood, now.stats, x), -jnp.inf)
    return scores + now.pull, scores


@Program
def _blend(now: _Clusters, x: Array, rate: Array, moving: Array, *, num_rows: int) -> _Clusters:
    """One stochastic step. The rarer a cluster, the more batches it is averaged over."""
    weights, times = jax.nn.softmax(_logits(now, x)[0]), jax.vmap(now.likelihood.times)
    rates = moving * rate * jnp.minimum(now.shares * len(x) / (_ROWS_PER_COLUMN * x.shape[1]), 1)
    batch = times(summarize_soft(now.likelihood, x, weights), rates * num_rows / len(x))
    stats = jax.vmap(now.likelihood.combine)(times(now.stats, 1 - rates), batch)
    shares = now.shares + rates * (weights.mean(0) - now.shares)
    return now._replace(stats=stats, shares=shares / shares.sum())


@partial(Program, donated=1)
def _label(
    now: _Clusters, total: Summary, x: Array, positions: Array, *, bins: Bins
) -> tuple[Summary, Array, Array]:
    """Add a block to `total`; also its weights and its strays. Position -1 marks padding."""
    logits, scores = _logits(now, x)
    weights = jax.nn.softmax(logits) * (positions >= 0)[:, None]
    part = ascent.summarize(now.likelihood, bins, x, weights, jnp.maximum(positions, 0))
    stats = jax.vmap(now.likelihood.combine)(total.stats, part.stats)
    total = Summary(stats, *jax.tree.map(jnp.add, total[1:], part[1:]))
    alone = now.likelihood.predictor(jax.tree.map(lambda a: jnp.zeros_like(a[0]), stats))
    new = cells_of(now.likelihood).predictive_scores(take(alone, None), x)[0]
    return total, weights, new > (scores + jnp.log(now.shares * bins.num_points)).max(1)


@Program
def _optimize(
    law: Law, likelihood: Likelihood, total: Summary, *, bins: Bins, learned: tuple[str, ...]
) -> ascent.Optimum:
    return ascent.optimize(law, likelihood, learned, bins, total, ascent.LAW_STEPS)


@Program
def _scaled(likelihood: Likelihood, stats: Stats, factors: Array) -> Stats:
    return jax.vmap(likelihood.times)(stats, factors)


class Extension(NamedTuple):
    """How to go from the sample to the whole.

    Attributes:
        positions: (N,) each row's place in the sequence.
        rates: The weight of each minibatch.
        search: How the sample was fitted. It also reports batches and blocks.
    """

    data: Table
    positions: np.ndarray
    learned: tuple[str, ...]
    batch_size: int
    rates: np.ndarray
    num_draws: int
    search: Search

    def __call__(self, sampled: Approximation) -> Fitted:
        """The fit of all rows that grows from the fit of the sample."""
        num_rows, rng = self.data.num_rows, np.random.default_rng(self.search.seed)
        bins, sizes = Bins(num_rows, num_rows), sampled.summary.sizes
        num_clusters, limit = int((sizes > 0).sum()), sampled.optimum.law.max_clusters
        num_slots = min(-(-num_clusters // 8) * 8 + _SPARE_SLOTS, limit or num_rows)
        stats, sizes = with_slots(take((sampled.summary.stats, sizes), sizes > 0), num_slots)
        moving = sizes >= _ROWS_PER_COLUMN * self.data.encoded_width
        factors = np.where(moving, num_rows / sizes.sum(), 1).astype(sizes.dtype)
        law, likelihood = sampled.optimum[:2]
        stats = _scaled(likelihood, stats, factors)
        now = _Clusters(law, likelihood, stats, sizes / sizes.sum(), sizes)
        now = _reweighed(now, ascent.LAW_STEPS, bins=bins, learned=self.learned)
        for i, rate in enumerate(self.rates, 1):
            x = self.data.read(np.sort(rng.integers(num_rows, size=self.batch_size)))
            now = _blend(now, x, rate, moving, num_rows=num_rows)
            now = _reweighed(
                now, ascent.LAW_STEPS * (i % _LAW_PERIOD == 0), bins=bins, learned=self.learned
            )
            now.pull.block_until_ready()
            self.search.report(1)

        first, strays = self._pass(now)
        if not len(strays) or num_clusters == num_slots:
            return first
        chosen = strays[np.argsort(self.positions[strays])[:_MAX_STRAYS]]
        one = jnp.ones(1, self.data.dtype)
        law = SequentialLaw(one, one, max_clusters=num_slots - num_clusters, moderate=True)
        born = self.search.best(self.data.read(chosen), law)[0].state.now.summary
        added = with_slots(take((born.stats, born.sizes), born.sizes > 0), num_slots, num_clusters)
        stats, sizes = select(
            added[1] > 0,
            (added[0], added[1] * len(strays) / len(chosen)),
            (first.summary.stats, first.summary.sizes),
        )
        now = _Clusters(*first.optimum[:2], stats, sizes / sizes.sum(), sizes)
        second = self._pass(_reweighed(now, ascent.LAW_STEPS, bins=bins, learned=self.learned))[0]
        return second if second.optimum.elbo > first.optimum.elbo else first

    def _pass(self, now: _Clusters) -> tuple[Fitted, np.ndarray]:
        """Label every row, in the order of the file. Also returns the rows that fit no cluster."""
        num_rows, num_slots = self.data.num_rows, len(now.shares)
        bins = Bins(num_rows, num_rows)
        reading = Reading(num_rows, num_slots, self.num_draws, self.search.seed)
        size = min(num_rows, _PASS_CELLS // max(num_slots, self.data.width))
        counts = Tally(*np.zeros((4, bins.num_bins, num_slots), self.data.dtype))
        total = Summary(jax.tree.map(np.zeros_like, now.stats), counts, jnp.zeros_like(now.shares))
        strays = []
        for start in range(0, num_rows, size):
            block = np.s_[start : start + size]
            x, length = self.data.read(block), min(size, num_rows - start)
            positions = np.pad(self.positions[block], (0, size - length), constant_values=-1)
            total, weights, stray = _label(now, total, pad_rows(x, size), positions, bins=bins)
            reading.add(start, np.asarray(weights)[:length])
            strays.append(start + np.flatnonzero(np.asarray(stray)[:length]))
            self.search.report(1)
        optimum = _optimize(now.law, now.likelihood, total, bins=bins, learned=self.learned)
        return Fitted(reading, *jax.device_get((total, optimum))), np.concatenate(strays)
