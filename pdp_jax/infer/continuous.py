"""The update of the continuous sites by NumPyro's HMC or NUTS, given the labels.

A slot that is empty in one draw may hold a thousand points in the next, so no fixed mass matrix
suits it. The kernel therefore moves each slot in units of its Laplace approximation, and empty
slots are integrated out and then drawn afresh.
"""

import copy
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro.distributions import ImproperUniform, constraints
from numpyro.infer import HMC, init_to_feasible
from numpyro.infer.hmc import HMCState

from pdp_jax.gibbs.state import Assignment
from pdp_jax.infer.density import Density, Terms, change
from pdp_jax.infer.laplace import Fit
from pdp_jax.infer.sites import Position
from pdp_jax.likelihoods.base import summarize
from pdp_jax.numerics import variates
from pdp_jax.numerics.pytrees import select


def _target(shapes: dict[str, tuple[int, ...]], log_density: Callable[[Position], Array]) -> None:
    """A model with the user's site names, so that the kernel's settings for them still apply."""
    flat = {name: ImproperUniform(constraints.real, (), shape) for name, shape in shapes.items()}
    position = {name: numpyro.sample(name, prior) for name, prior in flat.items()}
    with numpyro.handlers.block():  # The user's model runs inside; its sites are not this one's.
        value = log_density(position)
    numpyro.factor("_log_density", value)


def retargeted(kernel: HMC) -> HMC:
    """A kernel with the same settings, for `init` and `update`."""
    kernel = copy.copy(kernel)
    kernel._model, kernel._init_strategy = _target, init_to_feasible
    kernel._init_fn = kernel._sample_fn = None
    return kernel


def init(key: Array, kernel: HMC, density: Density, num_warmup: int) -> HMCState:
    """The kernel's step size and mass matrix. `update` supplies the position and the density."""

    def standard_normal(position: Position) -> Array:
        return -sum(((value**2).sum() for value in position.values()), jnp.zeros(())) / 2

    return kernel.init(key, num_warmup, None, (density.layout.shapes, standard_normal), {})


def update(
    key: Array,
    kernel: HMC,
    state: HMCState,
    density: Density,
    position: Position,
    assignment: Assignment,
    fit: Fit | None,
    hidden: Array,
) -> tuple[Position, HMCState]:
    """One transition of the kernel. Leaves p(position | labels) invariant, for any model.

    Args:
        key: Random key.
        kernel: From `retargeted`.
        state: Its state.
        density: The model.
        position: The current position.
        assignment: The labels.
        fit: The units of each slot, which must not depend on `position`; None without such sites.
        hidden: (T,) mask of empty slots to integrate out. If the model does depend on them, a
            Metropolis test makes up for it.
    """
    layout, labels, stats = density.layout, assignment.labels, None
    kernel_key, idle_key, draw_key = jax.random.split(key, 3)
    rows = density.rows(position)
    u_idle, u_accept = variates.uniforms(idle_key, rows.shape, ())
    if layout.fixed_stats:
        x, likelihood, _ = density.collapsed(position)
        stats = summarize(likelihood, x, labels, density.num_slots)

    def terms(position: Position) -> Terms:
        every = density.without(density.terms(position, assignment, stats), hidden)
        return {name: value for name, value in every.items() if name not in layout.constant}

    def placed(coordinates: Position) -> Position:
        """Hidden slots copy a cluster: a draw from a vague prior might spoil the gradient."""
        moved = rows if fit is None else rows + fit.scale(density.rows(coordinates))
        return density.with_rows(coordinates, select(hidden, moved[labels[0]], moved))

    def log_density(coordinates: Position) -> Array:
        # The coordinates of hidden slots idle in a standard normal, like the others.
        idle = (hidden[:, None] * density.rows(coordinates) ** 2).sum() / 2
        return change(terms(placed(coordinates)), baseline) - idle

    start = density.with_rows(position, hidden[:, None] * variates.normal(u_idle))
    baseline = terms(placed(start))
    energy, gradient = jax.value_and_grad(lambda coordinates: -log_density(coordinates))(start)
    state = state._replace(z=start, z_grad=gradient, potential_energy=energy, rng_key=kernel_key)
    state = kernel.sample(state, (layout.shapes, log_density), {})
    if fit is None:
        return state.z, state
    end = placed(state.z)
    new = density.redraw(draw_key, end, labels, hidden)
    log_ratio = change(terms(new), terms(end)) - change(terms(position), baseline)
    return select(jnp.log(u_accept) < log_ratio, new, position), state
