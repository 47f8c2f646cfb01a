"""A Gaussian approximation to the parameters of every slot, given labels.

It proposes parameters for new clusters and sets the scale for NUTS, so it must not look at the
slots' current parameters. Newton's method starts from a *reference* state instead, which follows
the chain in warm-up and is then frozen.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax.infer.density import Density
from pdp_jax.infer.sites import Position
from pdp_jax.numerics import variates
from pdp_jax.numerics.pytrees import select
from pdp_jax.numerics.special import log_det, whitener

_MAX_DENSE = 32
_DIAGONAL_PROBES = 16
_MAX_STEPS = 12
_STEP_LENGTHS = 4.0 ** np.arange(1, -5, -1)
_TOLERANCE = 0.25  # nats
_FREEDOM = 6
_PRIOR_DRAWS = 32


class Snapshot(NamedTuple):
    """A state of the chain."""

    position: Position
    labels: Array

    def start(self, density: Density, labels: Array) -> Array:
        """(T, P) for each slot, the parameters of this state's cluster that it overlaps most."""
        shape = density.num_slots, density.num_slots
        overlaps = jnp.zeros(shape, jnp.int32).at[labels, self.labels].add(1)
        source = jnp.where(overlaps.any(1), overlaps.argmax(1), self.labels[0])
        return density.rows(self.position)[source]


class Fit(NamedTuple):
    """For each slot, a centre (P,) and a root (G, d, d) of G independent blocks of covariance."""

    center: Array
    root: Array

    def scale(self, white: Array) -> Array:
        """Turn (T, P) steps of unit variance into steps with this covariance."""
        blocks = white.reshape(self.root.shape[:-1])
        return (self.root * blocks[..., None]).sum(-2).reshape(white.shape)

    def sample(self, key: Array) -> Array:
        """Draw from the Student-t with this centre and scale; the tails allow for skew."""
        for_radius = _FREEDOM // 2, len(self.center), 1
        u_normal, u_radius = variates.uniforms(key, self.center.shape, for_radius)
        chi_squared = -2 * jnp.log(u_radius).sum(0)
        white = variates.normal(u_normal) / jnp.sqrt(chi_squared / _FREEDOM)
        return self.center + self.scale(white)

    def log_prob(self, rows: Array) -> Array:
        """(T,) log density of `sample`."""
        width = rows.shape[1]
        delta = (rows - self.center).reshape(self.root.shape[:-1])

        def eliminate(delta: Array, column: tuple[Array, Array]) -> tuple[Array, Array]:
            i, root_row = column
            white = delta[..., i] / root_row[..., i]
            return delta - white[..., None] * root_row, white

        columns = jnp.arange(delta.shape[-1]), jnp.moveaxis(self.root, -2, 0)
        squares = (lax.scan(eliminate, delta, columns, reverse=True)[1] ** 2).sum((0, 2))
        constant = math.lgamma((_FREEDOM + width) / 2) - math.lgamma(_FREEDOM / 2)
        constant -= width / 2 * math.log(_FREEDOM * math.pi)
        tail = (_FREEDOM + width) / 2 * jnp.log1p(squares / _FREEDOM)
        return constant - jax.vmap(log_det)(self.root) - tail


def num_probes(width: int) -> int:
    """The products with the Hessian in one step of Newton's method."""
    return width if width <= _MAX_DENSE else _DIAGONAL_PROBES


def prior_precision(key: Array, density: Density, reference: Snapshot) -> Array:
    """(P,) roughly one over the prior variance of each of a slot's parameters."""
    every = jnp.ones(density.num_slots, bool)
    keys = jax.random.split(key, -(-_PRIOR_DRAWS // density.num_slots))
    rows = jax.vmap(lambda key: density.rows(density.redraw(key, *reference, every)))(keys)
    # The clusters count too, because a very vague prior may round every draw to one value.
    used = density.rows(reference.position)[reference.labels]
    deviations = (jnp.abs(a - rows.mean((0, 1))).mean(0) for a in (jnp.vstack(rows), used))
    return jnp.clip(2 / math.pi / jnp.maximum(*deviations) ** 2, 1e-30, 1e30)


class _Search(NamedTuple):
    """Newton's method is about to try `rows`, whose log density is `gain` above that of `best`."""

    steps: Array
    best: Fit
    rows: Array
    gain: Array
    going: Array
    slopes: Array


def fit(
    density: Density, position: Position, labels: Array, start: Array, floor: Array, wanted: Array
) -> tuple[Fit, Array]:
    """Run Newton's method on all slots at once.

    A slot stops when the Laplace estimate of its evidence stops rising. Its density alone may rise
    without bound, as when a cluster of one point shrinks its variance.

    Args:
        density: The model.
        position: Gives the sites that all slots share.
        labels: (N,) slots.
        start: (T, P) first guess.
        floor: From `prior_precision`.
        wanted: (T,) mask of the slots to optimise.

    Returns:
        The fit, and (N, C) derivatives of each point's log likelihood near its slot's centre.
    """
    num_slots, width = start.shape
    probes = np.arange(width) % num_probes(width) == np.arange(num_probes(width))[:, None]

    def local(rows: Array) -> tuple[Array, Array]:
        return density.local(density.with_rows(position, rows), labels)

    def total(rows: Array) -> tuple[Array, tuple[Array, Array]]:
        points, slots = local(rows)
        return points.sum() + slots.sum(), (points, slots)

    def improve(search: _Search) -> _Search:
        count, best, rows, gain, going, _ = search
        # Slots do not interact, so one product moves the same coordinate in all of them.
        (gradient, values), linear = jax.linearize(jax.grad(total, has_aux=True), rows)
        product = jax.vmap(lambda probe: linear(jnp.tile(probe, (num_slots, 1))))
        bends, (slopes, _) = product(probes.astype(rows.dtype))
        spread = jax.ops.segment_sum(slopes.T**2, labels, num_slots)
        precision = _precision(-bends.swapaxes(0, 1), spread, floor)
        here = Fit(rows, whitener(precision, indefinite=True))
        better = going & (gain + jax.vmap(log_det)(here.root, best.root) > 0)
        best = select(better | (count == 0), here, best)

        white = (here.root * gradient.reshape(*here.root.shape[:2], 1, -1)).sum(-1)
        trials = rows + _STEP_LENGTHS[:, None, None] * here.scale(white.reshape(rows.shape))

        def rise(trial: Array) -> Array:
            points, slots = jax.tree.map(jnp.subtract, local(trial), values)
            return slots + jax.ops.segment_sum(points, labels, num_slots)

        rises = jnp.nan_to_num(jax.vmap(rise)(trials), nan=-1, posinf=-1)
        gain = rises.max(0)
        going &= (better | (count == 0)) & (gain > _TOLERANCE)
        rows = select(going, trials[rises.argmax(0), jnp.arange(num_slots)], best.center)
        return _Search(count + 1, best, rows, gain, going, slopes.T)

    blocks = (1, width, width) if len(probes) == width else (width, 1, 1)
    blank = Fit(start, jnp.ones((num_slots, *blocks)))
    slopes = jnp.zeros((len(labels), len(probes)))
    first = _Search(jnp.array(0), blank, start, jnp.zeros(num_slots), wanted, slopes)
    last = lax.while_loop(
        lambda now: (now.steps == 0) | (now.going.any() & (now.steps < _MAX_STEPS)), improve, first
    )
    return last.best, last.slopes


def _precision(products: Array, spread: Array, floor: Array) -> Array:
    """Blocks with a positive diagonal, from (T, C, P) products with minus the Hessian.

    Where the likelihood has no curvature, as for an absolute error, the `spread` of the points'
    gradients stands in for it.
    """
    num_probes, width = products.shape[1:]
    products, index = jnp.nan_to_num(products, posinf=0, neginf=0), np.arange(width)
    diagonal = jnp.abs(products[:, index % num_probes, index])
    if num_probes < width:
        return jnp.maximum(diagonal, floor)[..., None, None]
    flat = jnp.maximum(jnp.maximum(diagonal, floor), jnp.nan_to_num(spread, posinf=0))
    diagonal = jnp.where(diagonal > 2 * floor, diagonal, flat)
    return jnp.where(np.eye(width, dtype=bool), diagonal[..., None], products)[:, None]
