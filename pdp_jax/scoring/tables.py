"""What the draws of a fit say about the rows of a table, new or fitted."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from pdp_jax.data.posterior import Draws, Posterior
from pdp_jax.data.table import Table
from pdp_jax.likelihoods import base
from pdp_jax.likelihoods.base import Likelihood, Stats, cells_of, densities, summarize_observed
from pdp_jax.likelihoods.gaps import allowing
from pdp_jax.numerics.pytrees import take
from pdp_jax.partitions import counting
from pdp_jax.partitions.padding import pad_rows, round_slots, slots_for, with_slots
from pdp_jax.partitions.summary import owners
from pdp_jax.priors.laws import Law
from pdp_jax.scoring.predictive import Predictive, joining
from pdp_jax.support.programs import Program

_BLOCK_CELLS = 2**18


@Program
def _summarize(likelihood: Likelihood, x: Array, labels: Array, *, num_slots: int) -> Stats:
    return summarize_observed(likelihood, x, labels, num_slots)


class _Mixture(NamedTuple):
    likelihood: Likelihood
    predictors: object
    log_weights: Array
    occupied: Array
    stats: Stats

    def log_joint(self, rows: Array) -> Array:
        scores = cells_of(self.likelihood).predictive_scores(self.predictors, rows)
        return scores + self.log_weights[:, None]


def _mixture(law: Law, likelihood: Likelihood, stats: Stats, sizes: Array) -> _Mixture:
    predictors = densities(likelihood, stats)
    return _Mixture(likelihood, predictors, law.log_shares(sizes), sizes > 0, stats)


@Program
def _mixtures(x: Array, draws: Draws[Likelihood], *, num_slots: int) -> _Mixture:
    def mixture(draw: Draws[Likelihood]) -> _Mixture:
        labels, law, likelihood = draw
        stats = summarize_observed(likelihood, x, labels, num_slots)
        return _mixture(law, likelihood, stats, counting.sizes(labels, num_slots))

    return lax.map(mixture, draws)


@Program
def _only_mixture(law: Law, likelihood: Likelihood, stats: Stats, sizes: Array) -> _Mixture:
    return take(_mixture(law, likelihood, stats, sizes), None)


@Program
def _imputed(mixtures: _Mixture, draw: Array, key: Array, rows: Array) -> tuple[Array, Array]:
    """Under one mixture, an occupied slot for each row, and the row with its gaps drawn there."""
    mixture, keys = take(mixtures, draw), jax.random.split(key, 3)
    cells = cells_of(mixture.likelihood)
    slot_keys = jax.random.split(keys[1], len(mixture.occupied))
    slots = jax.random.categorical(keys[0], joining(mixture, rows), 0)
    stats = jax.vmap(cells.adopt)(mixture.stats)
    parameters = jax.vmap(mixture.likelihood.sample_parameters)(slot_keys, stats)
    return slots, cells.impute(keys[2], parameters, rows, slots)


class TablePredictive(Predictive[np.ndarray, Array]):
    """The distribution of one more row of a table."""

    def __init__(self, mixtures: _Mixture, owner: np.ndarray, num_clusters: int) -> None:
        super().__init__(owner, num_clusters, mixtures.log_weights.dtype)
        self._mixtures = mixtures

    @classmethod
    def of_slots(
        cls, law: Law, likelihood: Likelihood, stats: Stats, sizes: np.ndarray, owner: np.ndarray
    ) -> Self:
        """From one set of occupied slots."""
        stats, sizes, owner = with_slots((stats, sizes, owner), round_slots(len(sizes) + 1))
        return cls(_only_mixture(law, likelihood, stats, sizes), owner[None], owner.max() + 1)

    def _blocks(self, x: np.ndarray) -> Iterator[tuple[_Mixture, Array, int]]:
        mixtures = self._mixtures._replace(likelihood=allowing(self._mixtures.likelihood, x))
        size = 64 if len(x) <= 256 else max(64, _BLOCK_CELLS // (self._owner.shape[1] * x.shape[1]))
        for start in range(0, len(x), size):
            block = x[start : start + size].astype(self._owned.dtype)
            yield mixtures, jax.device_put(pad_rows(block, size)), len(block)

    def impute(self, x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """One draw of each row's summary cluster, and of the rows with their gaps filled."""
        labels, filled = [], []
        for mixtures, rows, length in self._blocks(x):
            draw, key = rng.integers(len(self._owner)), jax.random.key(rng.integers(2**31))
            slots, drawn = jax.device_get(_imputed(mixtures, draw, key, rows))
            labels.append(self._owner[draw, slots[:length]])
            filled.append(drawn[:length])
        return np.concatenate(labels), np.concatenate(filled, dtype=np.float64)


class TableScorer:
    """The `Scorer` of a table's posterior."""

    def __init__(self, data: Table, found: Posterior[Likelihood]) -> None:
        self._data, self._found = data, found

    @cached_property
    def clusters(self) -> tuple[Likelihood, Stats]:
        """A likelihood, and statistics that start with those of the summary's clusters."""
        found = self._found
        if (soft := found.soft) is not None:
            return found.optimum[1], take(soft.stats, np.resize(soft.homes, len(soft.sizes)))
        likelihood = jax.tree.map(partial(np.median, axis=0), found.pooled().spaced(101).likelihood)
        labels = found.labels.astype(np.int32)
        return likelihood, _summarize(
            likelihood, self._data.x, labels, num_slots=slots_for(labels, 32)
        )

    @cached_property
    def predictive(self) -> TablePredictive:
        found = self._found
        if (soft := found.soft) is not None:
            slots = take((soft.stats, soft.sizes, soft.owner), soft.sizes > 0)
            return TablePredictive.of_slots(*found.optimum, *slots)
        # The fewer the rows, the more the draws differ, and the cheaper they are to average.
        draws = found.pooled().spaced(int(np.clip(2**15 // len(found.labels), 16, 2048)))
        num_slots = slots_for(draws.labels)
        owner = np.stack([owners(found.labels, draw, num_slots) for draw in draws.labels])
        mixtures = _mixtures(self._data.x, draws, num_slots=num_slots)
        return TablePredictive(mixtures, owner, found.labels.max() + 1)

    def left_out(self) -> np.ndarray:
        data, soft, width = self._data, self._found.soft, self._data.encoded_width
        count = min(data.num_rows, 2000 if width <= 50 else 200)
        points = np.random.default_rng(0).choice(data.num_rows, count, replace=False)
        x = data.read(points)
        if soft and soft.batched:  # Among so many rows, one has no effect on its own density.
            return self.predictive.log_density(x)[None] + data.columns.log_jacobians(x)
        draws = self._found.pooled().spaced(int(np.clip(2**22 // (count * width**2), 16, 128)))
        logs = _left_out(data.x, draws, points, num_slots=slots_for(draws.labels, 32))
        return np.asarray(logs, np.float64) + data.columns.log_jacobians(x)

    def log_likelihoods(self) -> Array:
        draws = self._found.draws[0]
        return _log_likelihoods(
            self._found.optimum[1], self._data.x, draws, num_slots=slots_for(draws)
        )


@Program
def _log_likelihoods(likelihood: Likelihood, x: Array, draws: Array, *, num_slots: int) -> Array:
    stats = partial(summarize_observed, likelihood, x, num_slots=num_slots)
    return lax.map(lambda labels: jax.vmap(likelihood.log_marginal)(stats(labels)).sum(), draws)


@Program
def _left_out(x: Array, draws: Draws[Likelihood], points: Array, *, num_slots: int) -> Array:
    def held_out(draw: Draws[Likelihood]) -> Array:
        labels, law, likelihood = draw
        cells = cells_of(likelihood)
        stats = summarize_observed(likelihood, x, labels, num_slots)
        sizes, slots = counting.sizes(labels, num_slots), jnp.arange(num_slots)

        def one(inputs: tuple[Array, Array, Array]) -> Array:
            row, label, scores = inputs
            cluster = take(stats, label[None])
            alone = cells.accumulate_after(cluster, row[None], jnp.zeros(1, label.dtype), 1)
            rest = jax.vmap(partial(likelihood.combine, sign=-1))(cluster, alone)
            own = cells.predictive_scores(densities(likelihood, rest), row[None])[0, 0]
            shares = law.log_shares(sizes - (slots == label))
            return logsumexp(jnp.where(slots == label, own, scores) + shares)

        scores = cells.predictive_scores(densities(likelihood, stats), x[points]).T
        inputs = (x[points], labels[points], scores)
        return lax.map(one, inputs, batch_size=base.block_size(likelihood, x))

    return lax.map(held_out, draws)
