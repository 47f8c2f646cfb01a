"""Numerical tests of a model's structure, at random labels and positions.

They choose which moves run and catch plates of the wrong size. They are evidence and not proof, so
no move relies on them to be exact.
"""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax.gibbs.state import Assignment
from pdp_jax.infer.density import Density, Terms
from pdp_jax.infer.sites import Position, along
from pdp_jax.numerics.pytrees import select, take
from pdp_jax.support.notices import SlowModelWarning

_TRIALS = 6
_TOLERANCE = 1e-4


class Findings(NamedTuple):
    """For each kind of trouble, whether each site shows it.

    Attributes:
        coupled: A point's terms depend on other points' labels, or on slots other than its own.
        unequal: Renumbering the slots changes the site's density.
        missized: (site, axis) is indexed by the labels, but does not have one entry for each slot.
    """

    coupled: dict[str, Array]
    unequal: dict[str, Array]
    missized: dict[tuple[str, int], Array]


def _differs(a: Array, b: Array) -> Array:
    return ~jnp.isclose(a, b, _TOLERANCE, _TOLERANCE, equal_nan=True).all()


def examine(density: Density) -> Findings:
    """Try the model on a few fixed random states."""
    layout, num_slots = density.layout, density.num_slots
    rng = np.random.default_rng(0)
    dtype = jnp.result_type(float)
    positions: dict[str, Any] = {
        name: rng.uniform(-1, 1, (_TRIALS, *shape)).astype(dtype)
        for name, shape in layout.shapes.items()
    }
    orders = np.stack([rng.permutation(num_slots) for _ in range(_TRIALS)]).astype(np.int32)
    counts = np.linspace(1, num_slots, _TRIALS).round().astype(int)
    in_use = (order[:count] for order, count in zip(orders, counts, strict=True))
    labels = np.stack([rng.choice(slots, layout.num_points) for slots in in_use])

    def trial(inputs: tuple[Position, Array, Array]) -> tuple[dict[str, Array], ...]:
        position, labels, order = inputs
        assignment, rows = Assignment.of(labels, num_slots), density.rows(position)
        empty = assignment.sizes == 0
        # The state; with other empty slots; renumbered; and with every point in one slot.
        every_rows = [rows, select(empty, rows[labels[0]], rows), rows[jnp.argsort(order)], rows]
        every_labels = [labels, labels, order[labels], jnp.full_like(labels, labels[0])]

        def terms_of(rows: Array, labels: Array) -> Terms:
            moved = density.with_rows(position, rows)
            return density.terms(moved, assignment._replace(labels=labels))

        every = jax.vmap(terms_of)(jnp.stack(every_rows), jnp.stack(every_labels))
        terms, refilled, renumbered, together = (take(every, i) for i in range(4))
        refilled, shown = density.without(refilled, empty), density.without(terms, empty)
        coupled = {name: _differs(shown[name], refilled[name]) for name in terms}
        for name in layout.point_axes:
            same = jnp.where(labels == labels[0], together[name], terms[name])
            coupled[name] |= _differs(terms[name], same)
        for name in layout.tied:
            coupled[name] |= _differs(terms[name], together[name])
        renumbered |= {name: renumbered[name][order] for name in layout.slot_axes}
        compared = terms.keys() - layout.direct
        return coupled, {name: _differs(terms[name], renumbered[name]) for name in compared}

    coupled, unequal = jax.tree.map(jnp.any, lax.map(trial, (positions, labels, orders)))
    return Findings(coupled, unequal, _missized(density, take(positions, 0)))


def _missized(density: Density, position: Position) -> dict[tuple[str, int], Array]:
    """Find axes whose entry k is used by slot k alone. JAX clamps an index that is too large."""
    layout, num_slots = density.layout, density.num_slots
    axes = [
        (name, axis)
        for name, shape in layout.shapes.items()
        for axis, size in enumerate(shape)
        if size not in (1, num_slots) and num_slots > 1
    ]

    def log_likelihood(position: Position, slot: Array) -> Array:
        labels = jnp.full(layout.num_points, slot)
        terms = density.terms(position, Assignment.of(labels, num_slots))
        sums = (terms[name].sum() for name in (*layout.point_axes, *layout.tied))
        return sum(sums, jnp.zeros(()))

    def entries_used(slot: Array) -> dict[tuple[str, int], Array]:
        slopes = jax.grad(log_likelihood)(position, slot)
        return {(name, axis): along(slopes[name] != 0, axis) > 0 for name, axis in axes}

    found = {}
    used = lax.map(entries_used, jnp.arange(num_slots, dtype=jnp.int32)) if axes else {}
    for key, table in used.items():
        size = min(table.shape)
        found[key] = (table[:size, :size] == np.eye(size)).all() & ~table[size:, 0].any()
    return found


def report(density: Density, findings: Findings) -> None:
    """Raise for a site of the wrong size, and warn of sites that need the slower moves."""
    layout = density.layout
    for (name, axis), found in findings.missized.items():
        if found:
            raise ValueError(
                f"site {name!r} has {layout.shapes[name][axis]} entries for the labels of "
                f"{layout.partition!r} to index, but max_clusters={density.num_slots}; "
                "make its plate that size"
            )
    for flags, fault in (
        (findings.coupled, "does not factorise over points and slots"),
        (findings.unequal, "treats slots unequally"),
    ):
        if names := [repr(name) for name, found in flags.items() if found]:
            warnings.warn(
                f"the model {fault} at site {', '.join(names)}. The posterior stays exact, but "
                "steps are slower and more of them may be needed",
                SlowModelWarning,
                stacklevel=2,
            )
