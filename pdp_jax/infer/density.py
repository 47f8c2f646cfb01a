"""A model's log joint, as terms for each point and each slot."""

import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from pdp_jax.gibbs.state import Assignment
from pdp_jax.infer import sites
from pdp_jax.infer.layout import Layout
from pdp_jax.infer.sites import Model, Position, Site
from pdp_jax.likelihoods.base import Prepared, Stats, summarize
from pdp_jax.priors.laws import Law

type Terms = dict[str, Array]
"""For each site, a vector whose sum is its log density: (N,) by point, (T,) by slot, or any."""


class Density:
    """The joint density of labels and an unconstrained position.

    The *rows* of a position are its per-slot sites side by side, with shape (T, `width`).
    """

    def __init__(self, model: Model, layout: Layout, num_slots: int) -> None:
        self.model, self.layout, self.num_slots = model, layout, num_slots
        sizes = {name: math.prod(layout.shapes[name]) for name in layout.slot_axes}
        self._widths = {name: size // num_slots for name, size in sizes.items()}
        self.width = sum(self._widths.values())
        # The moves call these many times; under `jit` the user's Python runs once for each.
        self.terms, self.local = jax.jit(self._terms), jax.jit(self._local)

    def trace(self, position: Position, labels: Array) -> dict[str, Site]:
        """Run the model."""
        values = {self.layout.partition: labels}
        return sites.run(self.model, values, lambda site: position.get(site["name"]))

    def law(self, position: Position) -> Law:
        """The prior on partitions."""
        return self._unlabelled(position)[self.layout.partition]["fn"].law

    def collapsed(self, position: Position) -> Prepared:
        """The rows and the likelihood of the `Collapsed` site."""
        site = self._unlabelled(position)[self.layout.direct[0]]
        return site["fn"].prepare(site["value"])

    def _unlabelled(self, position: Position) -> dict[str, Site]:
        return self.trace(position, jnp.zeros(self.layout.num_points, jnp.int32))

    def _vector(self, site: Site, position: Position) -> Array:
        terms = sites.log_terms(site, position)
        axis = (self.layout.point_axes | self.layout.slot_axes).get(site["name"])
        return terms.ravel() if axis is None else sites.along(terms, axis)

    def _terms(self, position: Position, assignment: Assignment, stats: Stats = None) -> Terms:
        """Every site's terms. `stats` spares recounting those of the `Collapsed` site."""
        terms, labels = {}, assignment.labels
        for name, site in self.trace(position, labels).items():
            if name == self.layout.partition:
                law = site["fn"].law
                rest = law.log_labelling(assignment.num_clusters)
                rest -= law.log_constant(self.layout.num_points)
                terms[name] = jnp.append(law.log_terms(assignment.ranks), rest)
            elif name in self.layout.direct:
                x, likelihood, columns = site["fn"].prepare(site["value"])
                own = summarize(likelihood, x, labels, self.num_slots) if stats is None else stats
                marginals = jax.vmap(likelihood.log_marginal)(own)
                terms[name] = jnp.append(marginals, len(x) * columns.log_jacobian)
            elif site["type"] == "sample":
                terms[name] = self._vector(site, position)
        return terms

    def _local(self, position: Position, labels: Array) -> tuple[Array, Array]:
        """The (N,) log likelihood of the points, and the (T,) log prior of the slots."""
        trace = self.trace(position, labels)

        def total(names: Iterable[str], size: int) -> Array:
            return sum((self._vector(trace[name], position) for name in names), jnp.zeros(size))

        layout = self.layout
        return total(layout.point_axes, len(labels)), total(layout.slot_axes, self.num_slots)

    def table(self, position: Position, slots: ArrayLike | None = None) -> Array:
        """(N, T) log likelihood of each point in each slot, found by putting all points there.

        A slot whose draw from a vague prior lies beyond floating point takes no points.
        With `slots`, only their columns are computed.
        """

        def column(slot: Array) -> Array:
            points, slots = self.local(position, jnp.full(self.layout.num_points, slot))
            return jnp.where(jnp.isfinite(slots[slot]), points, -jnp.inf)

        wanted = jnp.arange(self.num_slots) if slots is None else jnp.asarray(slots)
        table = lax.map(column, wanted.astype(jnp.int32)).T
        return jnp.where(jnp.isnan(table), -jnp.inf, table)

    def without(self, terms: Terms, slots: Array) -> Terms:
        """The terms, less the prior of the `slots` in a mask."""
        return terms | {name: jnp.where(slots, 0, terms[name]) for name in self.layout.slot_axes}

    def rows(self, position: Position) -> Array:
        """The per-slot sites as one (T, width) array."""
        parts = [
            jnp.moveaxis(position[name], axis, 0).reshape(self.num_slots, -1)
            for name, axis in self.layout.slot_axes.items()
        ]
        return jnp.concatenate([jnp.zeros((self.num_slots, 0)), *parts], 1)

    def with_rows(self, position: Position, rows: Array) -> Position:
        """The position with its per-slot sites replaced."""
        position, start = dict(position), 0
        for name, axis in self.layout.slot_axes.items():
            shape, stop = self.layout.shapes[name], start + self._widths[name]
            part = rows[:, start:stop].reshape(-1, *shape[:axis], *shape[axis + 1 :])
            position[name], start = jnp.moveaxis(part, 0, axis), stop
        return position

    def redraw(self, key: Array, position: Position, labels: Array, slots: Array) -> Position:
        """Draw the `slots` in a mask from their prior.

        Each site is drawn given those before it, so in any model the density of the draw is just
        the terms that `without` removes.
        """
        position, axes = dict(position), self.layout.slot_axes
        keys = dict(zip(axes, jax.random.split(key, len(axes)), strict=True))

        def draw(site: Site) -> Array | None:
            name = site["name"]
            if name in axes:
                try:
                    value = site["fn"].sample(keys[name], site["kwargs"].get("sample_shape", ()))
                except NotImplementedError:
                    raise ValueError(
                        f"site {name!r} needs a proper prior with a sample method: "
                        "empty slots are drawn from it"
                    ) from None
                # A very vague prior draws values that round to the edge of its support.
                drawn = jnp.nan_to_num(sites.transform(site).inv(value), posinf=80, neginf=-80)
                mask = slots.reshape(-1, *[1] * (drawn.ndim - axes[name] - 1))
                position[name] = jnp.where(mask, drawn, position[name])
            return position.get(name)

        sites.run(self.model, {self.layout.partition: labels}, draw)
        return position


def change(new: Terms, old: Terms) -> Array:
    """The rise in log density, summed term by term because float32 loses it in two totals.

    A term that is finite in neither, which only an empty slot's can be, has not changed.
    """
    rise = jnp.zeros(())
    for name in new:
        finite = jnp.isfinite(new[name]) | jnp.isfinite(old[name])
        rise += jnp.where(finite, new[name] - old[name], 0).sum()
    return rise
