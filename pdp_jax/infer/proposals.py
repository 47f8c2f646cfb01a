"""For several groups of points at once, a merged and a split version of each.

One version is the chain's state and the other is drawn. What draws them never looks at which is
which, so each is a valid proposal from the other (Jain and Neal, 2007). A group is split in one of
two ways: `_apart` finds clusters that differ, and `_twins` makes clusters that overlap, which is
what lets such clusters merge.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.stats import beta

from pdp_jax.infer import laplace
from pdp_jax.infer.density import Density
from pdp_jax.infer.laplace import Fit, Snapshot
from pdp_jax.infer.sites import Position
from pdp_jax.numerics import variates
from pdp_jax.numerics.pytrees import select, take
from pdp_jax.partitions import counting

_REFINEMENTS = 3
_TWIN_CHANCE = 0.4
_BIRTH_CHANCE = 0.3


class Groups(NamedTuple):
    """G groups of points, each one cluster or two. Split, a group has one anchor on each side.

    Attributes:
        anchors: (G, 2) points.
        active: The groups that take part.
        whole: The groups that are now one cluster.
        host: The slot of the second anchor's side, and of the merged group.
        guest: The slot of the first anchor's side.
        group: (N,) each point's group; G outside the active ones.
    """

    anchors: Array
    active: Array
    whole: Array
    host: Array
    guest: Array
    group: Array

    def of_points(self, values: Array) -> Array:
        """Each point's entry of an array over groups."""
        return values.at[self.group].get(mode="clip")

    def total(self, values: Array) -> Array:
        """Each group's sum of an array over points."""
        return jax.ops.segment_sum(values, self.group, len(self.active))

    def is_anchor(self, which: int) -> Array:
        """(N,) mask of the first or the second anchors."""
        return self.of_points(self.anchors[:, which]) == jnp.arange(len(self.group))

    def with_anchors(self, leaves: Array) -> Array:
        """A mask of the points that go to the guest slot, with the anchors put right."""
        return self.is_anchor(0) | (leaves & ~self.is_anchor(1))

    def labels(self, leaves: Array | bool, others: Array) -> Array:
        """Labels with `leaves` in their guest slots, and `others` outside the groups."""
        inside = jnp.where(leaves, self.of_points(self.guest), self.of_points(self.host))
        return jnp.where(self.group < len(self.active), inside, others)

    def with_sides(self, rows: Array, host: Array, guest: Array) -> Array:
        """(T, P) rows, with those of the active groups' slots replaced."""
        slots = jnp.where(self.active, jnp.stack([self.host, self.guest]), len(rows))
        return rows.at[slots].set(jnp.stack([host, guest]))

    def log_prob(self, leaves: Array, odds: Array) -> Array:
        """(G,) log probability of the sides, if all but the anchors leave with these log odds."""
        free = ~self.is_anchor(0) & ~self.is_anchor(1)
        return self.total(jnp.where(free, jax.nn.log_sigmoid(jnp.where(leaves, odds, -odds)), 0))


class Split(NamedTuple):
    """(N,) who goes to the guest slot, (G, P) parameters, and the (G,) log proposal density."""

    leaves: Array
    host: Array
    guest: Array
    log_prob: Array


class _Scene(NamedTuple):
    density: Density
    position: Position
    labels: Array
    groups: Groups

    @property
    def current(self) -> tuple[Array, Array, Array]:
        """The state's own split, which means something only for groups that are not whole."""
        rows, groups = self.density.rows(self.position), self.groups
        return self.labels == groups.of_points(groups.guest), rows[groups.host], rows[groups.guest]

    def odds(self, rows: Array, prior_odds: Array) -> Array:
        """(N,) log odds of each point's guest slot against its host slot."""
        both = jnp.stack([self.groups.labels(side, self.labels) for side in (True, False)])
        position = self.density.with_rows(self.position, rows)
        guest, host = jax.vmap(self.density.local, (None, 0))(position, both)[0]
        odds = guest - host + self.groups.of_points(prior_odds)
        return jnp.nan_to_num(jnp.clip(odds, -1e3, 1e3))


def _logit(u: Array) -> Array:
    return jnp.log(u / (1 - u))


def _apart(
    key: Array, scene: _Scene, used: Array, reference: Snapshot, floor: Array
) -> tuple[Split, Fit]:
    """Fit each group whole, then refine two sides by turns of fitting and allocation.

    The sides are drawn from the last turn, or else the first anchor leaves alone, which is a
    birth. Their parameters are drawn given the sides. Also returns the fit of the merged labels.
    """
    density, position, labels, groups = scene
    num_slots, (now_leaves, *now_rows) = density.num_slots, scene.current
    side_key, rows_key = jax.random.split(key)
    u_side, u_birth = variates.uniforms(side_key, (_REFINEMENTS + 2, len(labels)), used.shape)
    keeps, alone = (groups.of_points(a) for a in (used & ~groups.whole, u_birth < _BIRTH_CHANCE))

    def refine(carry: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple, tuple]:
        (leaves, start), (stage, u) = carry, inputs
        sides, first = groups.labels(leaves, labels), stage == 0
        wanted = groups.with_sides(jnp.zeros(num_slots, bool), used | first, used & ~first)
        fit, slopes = laplace.fit(density, position, sides, start, floor, wanted)
        host = fit.center[groups.host]
        rows = groups.with_sides(fit.center, host, jnp.where(first, host, fit.center[groups.guest]))
        sizes = counting.sizes(sides, num_slots)
        odds = scene.odds(rows, jnp.log(sizes[groups.guest] / sizes[groups.host]))

        # Before there are two sides to compare, points go to the anchor that pulls the same way.
        white = slopes * groups.of_points(lax.rsqrt(groups.total(slopes**2) + 1e-30))
        near, far = (((white - groups.of_points(white[a])) ** 2).sum(1) for a in groups.anchors.T)
        drawn = jnp.where(first, near < far, _logit(u) < odds)
        drawn = jnp.where(stage < _REFINEMENTS, drawn, jnp.where(keeps, now_leaves, drawn & ~alone))
        return (groups.with_anchors(drawn), rows), (fit, leaves, odds)

    start = jnp.zeros(len(labels), bool), reference.start(density, groups.labels(False, labels))
    _, (fits, sides, odds) = lax.scan(refine, start, (jnp.arange(len(u_side)), u_side))
    leaves = sides[-1]
    by_refining = np.log(1 - _BIRTH_CHANCE) + groups.log_prob(leaves, odds[-2])
    by_birth = jnp.log(_BIRTH_CHANCE * (groups.total(leaves.astype(jnp.int32)) == 1))
    both = take(fits, (-1, jnp.append(groups.host, groups.guest)))
    rows = select(jnp.tile(groups.whole, 2), both.sample(rows_key), jnp.concatenate(now_rows))
    log_prob = jnp.logaddexp(by_refining, by_birth) + both.log_prob(rows).reshape(2, -1).sum(0)
    host, guest = jnp.split(rows, 2)
    return Split(leaves, host, guest, log_prob), take(fits, 0)


def _twins(key: Array, scene: _Scene, used: Array, merged: Fit) -> Split:
    """Draw two sets of parameters around the merged ones, and then the sides given those.

    As in Richardson and Green (1997), a `share` of the weight goes to the guest, and the weighted
    mean of the parameters is kept, up to the error that grows with their squared distance.
    """
    groups, (now_leaves, now_host, now_guest) = scene.groups, scene.current
    uniform_key, rows_key = jax.random.split(key)
    shapes = groups.group.shape, used.shape, used.shape, (variates.GAMMA_UNIFORMS, 2, len(used))
    u_side, u_share, u_distance, u_gamma = variates.uniforms(uniform_key, *shapes)

    def counts(leaves: Array) -> Array:
        return jnp.maximum(groups.total(jnp.stack([leaves, ~leaves], 1).astype(float)), 1).T

    gammas = variates.gamma(u_gamma, counts(now_leaves))
    share = jnp.where(groups.whole, u_share, gammas[0] / gammas.sum(0))
    size = jnp.maximum(groups.total(jnp.ones_like(u_side)), 1)
    distance = size ** (-u_distance / 3)  # in units of what one point can tell apart
    error = jnp.hypot(1, share * (1 - share) * distance**2 * jnp.sqrt(size))
    center, root = take(merged, jnp.tile(groups.host, 2))
    widening = jnp.append(error, distance * jnp.sqrt(size))
    both = Fit(center.at[len(used) :].set(0), root * widening[:, None, None, None])

    now_gap = now_guest - now_host
    now = jnp.concatenate([now_host + share[:, None] * now_gap, now_gap])
    values = select(jnp.tile(groups.whole, 2), both.sample(rows_key), now)
    mean, gap = jnp.split(values, 2)
    host = mean - share[:, None] * gap
    rows = groups._replace(active=groups.active & used).with_sides(merged.center, host, host + gap)
    odds = scene.odds(rows, _logit(share))
    drawn = groups.with_anchors(_logit(u_side) < odds)
    leaves = jnp.where(groups.of_points(groups.whole), drawn, now_leaves)
    log_prob = both.log_prob(values).reshape(2, -1).sum(0) + groups.log_prob(leaves, odds)
    return Split(leaves, host, host + gap, log_prob - beta.logpdf(share, *counts(leaves)))


def versions(
    key: Array,
    density: Density,
    position: Position,
    labels: Array,
    groups: Groups,
    reference: Snapshot,
    floor: Array,
) -> tuple[Array, Split]:
    """The (G, P) merged parameters, and the split, with its log proposal density less theirs."""
    kind_key, apart_key, twin_key, merged_key = jax.random.split(key, 4)
    scene = _Scene(density, position, labels, groups)
    twin = variates.uniforms(kind_key, groups.active.shape)[0] < _TWIN_CHANCE
    apart, merged = _apart(apart_key, scene, ~twin, reference, floor)
    twins = _twins(twin_key, scene, twin, merged)
    merged = take(merged, groups.host)
    rows = select(groups.whole, density.rows(position)[groups.host], merged.sample(merged_key))
    host, guest, log_prob = select(twin, twins[1:], apart[1:])
    leaves = jnp.where(groups.of_points(twin), twins.leaves, apart.leaves)
    return rows, Split(leaves, host, guest, log_prob - merged.log_prob(rows))
