"""The course of warm-up for a user's model: a trial from each of two starts.

From one cluster, a chain stalls if the clusters share a scale: no single split pays until the scale
has shrunk, and it cannot shrink until many have. From many pieces, it is slow to merge those that
overlap. So, like `fit`, it tries both and goes on from the one with the higher log joint.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from pdp_jax.infer.density import Density
from pdp_jax.infer.laplace import Snapshot
from pdp_jax.numerics import variates
from pdp_jax.numerics.branching import when
from pdp_jax.numerics.pytrees import select

_MIN_MEAN_SIZE = 10
_MIN_TRIAL, _MAX_TRIAL = 10, 200
_MAX_HOLD = 25


class Trials(NamedTuple):
    """The start that is not running, with its mean energy and that of the one that is."""

    wanted: Array
    rival: Snapshot
    rival_energy: Array
    energy: Array


class Course(NamedTuple):
    """What happens when, in a warm-up of `length` steps."""

    density: Density
    length: int

    @property
    def trial(self) -> int:
        return min(self.length // 5, _MAX_TRIAL)

    @property
    def hold(self) -> int:
        return min(self.trial // 4, _MAX_HOLD)

    def holds(self, i: Array, trials: Trials) -> Array:
        """Whether a start's labels stay, so that the continuous sites can come to suit them."""
        second = trials.wanted & (i >= self.trial) & (i < self.trial + self.hold)
        return (i < self.hold) | second

    def advance(
        self, key: Array, i: Array, trials: Trials, current: Snapshot, energy: Array, slopes: Array
    ) -> tuple[Trials, Snapshot]:
        """After step `i`, change over to the other start if it is time."""
        if self.trial < _MIN_TRIAL:
            return trials, current
        cutting = trials.wanted & (i + 1 == self.hold)
        rival = when(cutting, lambda _: _pieces(key, self.density, current, slopes), trials.rival)
        energy = jnp.where(self.holds(i, trials), energy, 0.8 * trials.energy + 0.2 * energy)
        behind = (i + 1 == 2 * self.trial) & ~(energy < trials.rival_energy)
        changed = trials._replace(rival=current, rival_energy=energy), rival
        kept = trials._replace(rival=rival, energy=energy), current
        return select(trials.wanted & ((i + 1 == self.trial) | behind), changed, kept)


def _pieces(key: Array, density: Density, whole: Snapshot, slopes: Array) -> Snapshot:
    """Cut the one cluster in slot 0 by k-means++ seeding on its points' (N, C) gradients.

    Every piece starts with the parameters of the whole, and a quarter of the slots stay empty.
    """
    count = max(1, min(3 * density.num_slots // 4, len(slopes) // _MIN_MEAN_SIZE))
    white = jnp.nan_to_num(slopes * lax.rsqrt((slopes**2).mean(0)))

    def add_seed(carry: tuple[Array, Array], inputs: tuple[Array, ...]) -> tuple[tuple, None]:
        (labels, nearest), (slot, u) = carry, inputs
        # The largest of u^(1 / weight) is a draw in proportion to the weights.
        distance = ((white - white[(jnp.log(u) / nearest).argmax()]) ** 2).sum(1)
        return (jnp.where(distance < nearest, slot, labels), jnp.minimum(distance, nearest)), None

    start = jnp.zeros(len(white), jnp.int32), jnp.full(len(white), 1e30)
    inputs = jnp.arange(count, dtype=jnp.int32), *variates.uniforms(key, (count, len(white)))
    (labels, _), _ = lax.scan(add_seed, start, inputs)
    rows = density.rows(whole.position)
    return Snapshot(density.with_rows(whole.position, rows.at[:count].set(rows[0])), labels)
