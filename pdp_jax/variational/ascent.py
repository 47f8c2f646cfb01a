"""One round of coordinate ascent: from soft labels to all else that is best for them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from pdp_jax.likelihoods.base import Likelihood, Stats, cells_of, expected_scores, summarize_soft
from pdp_jax.numerics.pytrees import select
from pdp_jax.priors.hyperpriors import HYPERPRIORS
from pdp_jax.priors.laws import Law
from pdp_jax.variational import bound, tally
from pdp_jax.variational.tally import Bins, Tally

LAW_STEPS = 20
_EM_STEPS = 2
_LEAST_COUNT = 0.05  # A slot with less closes; the labelling term repays far more than that loses.

# Rprop uses only signs, so it minds neither the scale of N nor the bound's corner at r = 1.
_OPTIMIZER = optax.scale_by_rprop(0.1, eta_minus=0.4, eta_plus=1.4, max_step_size=0.5)

_Search = tuple[dict[str, Array], optax.OptState, tuple[Law, Array, bound.Moments]]


class Summary(NamedTuple):
    """Sums over rows that, with the hyperparameters, determine the ELBO."""

    stats: Stats
    tally: Tally
    entropy: Array

    @property
    def sizes(self) -> Any:
        """(T,) expected number of rows in each slot; a NumPy array once the fit is on the host."""
        return self.tally.count.sum(-2)


class Optimum(NamedTuple):
    """The hyperparameters that suit a `Summary`, the ELBO, and its derivatives in the tally."""

    law: Law
    likelihood: Likelihood
    elbo: Array
    slopes: Tally


class Approximation(NamedTuple):
    """Soft labels and what follows from them.

    Attributes:
        weights: (N, T) probability of each row's being in each slot. A closed slot has none.
        logits: (N, T) their logarithms after a whole step of ascent, up to a constant in each row.
        num_rows: The rows that are not padding.
    """

    weights: Array
    logits: Array
    summary: Summary
    optimum: Optimum
    num_rows: Array

    @property
    def bins(self) -> Bins:
        return Bins(len(self.weights), self.num_rows)

    @property
    def real(self) -> Array:
        """(N, 1) mask of the rows that are not padding."""
        return jnp.arange(len(self.weights))[:, None] < self.num_rows


def summarize(
    likelihood: Likelihood, bins: Bins, x: Array, weights: Array, positions: Array | None = None
) -> Summary:
    """The summary of rows `x`, which are at `positions` or else are the whole sequence."""
    stats = summarize_soft(likelihood, x, weights)
    return Summary(stats, tally.count(bins, weights, positions), tally.entropy(weights))


def best_law(
    law: Law, learned: tuple[str, ...], bins: Bins, counts: Tally, num_steps: Array | int
) -> tuple[Law, Array, Tally]:
    """The best law among the start and `num_steps` of the optimiser, its bound and its slopes."""
    priors = {name: HYPERPRIORS.on(name) for name in learned}
    num_open = (counts.count.sum(0) > 0).sum()
    moments, transpose = jax.vjp(bound.moments, counts)

    def objective(position: dict[str, Array], moments: bound.Moments) -> tuple[Array, Law]:
        moved = law.replace(**{name: priors[name].to_value(v) for name, v in position.items()})
        value = bound.log_prior(moved, bins, bound.shares(moved, moments).total(), num_open)
        value += sum(priors[name].log_density(v) for name, v in position.items())
        return value - (moved.log_constant(bins.size) if learned else 0), moved

    evaluate = jax.value_and_grad(objective, (0, 1), has_aux=True)
    if not learned:
        (value, _), (_, slopes) = evaluate({}, moments)
        return law, value, transpose(slopes)[0]

    def improve(_: Array, carry: _Search) -> _Search:
        position, state, best = carry
        (value, moved), (gradient, slopes) = evaluate(position, moments)
        # The updates that Optax returns lag one step; its state holds the present ones.
        state = _OPTIMIZER.update(gradient, state)[1]
        position = dict(optax.apply_updates(position, state.prev_updates))
        if "r" in position:
            position["r"] = jnp.clip(position["r"], *bound.R_RANGE)
        return position, state, select(value > best[1], (moved, value, slopes), best)

    start = {name: prior.to_position(getattr(law, name)) for name, prior in priors.items()}
    first = start, _OPTIMIZER.init(start), (law, jnp.full_like(law.alpha, -jnp.inf), moments)
    law, value, slopes = lax.fori_loop(0, num_steps + 1, improve, first)[2]
    return law, value, transpose(slopes)[0]


def optimize(
    law: Law,
    likelihood: Likelihood,
    learned: tuple[str, ...],
    bins: Bins,
    summary: Summary,
    law_steps: Array | int,
) -> Optimum:
    """Raise the ELBO by the hyperparameters: those `learned` of the law, and the likelihood's."""
    stats = summary.stats
    likelihood = lax.fori_loop(0, _EM_STEPS, lambda _, now: now.maximize(stats), likelihood)
    law, log_prior, slopes = best_law(law, learned, bins, summary.tally, law_steps)
    evidence = jnp.where(summary.sizes > 0, jax.vmap(likelihood.log_marginal)(stats), 0)
    elbo = (evidence + summary.entropy).sum() + likelihood.log_hyperprior() + log_prior
    return Optimum(law, likelihood, elbo, slopes)


def logits(summary: Summary, values: Array) -> Array:
    """Values along an axis of slots, with those that have drained closed."""
    return jnp.where(summary.sizes > _LEAST_COUNT, values, -jnp.inf)


def update(
    old: Approximation,
    weights: Array,
    learned: tuple[str, ...],
    x: Array,
    law_steps: Array | int,
    fresh: Array,
) -> Approximation:
    """The approximation with new `weights`. If `fresh`, the likelihood starts afresh too."""
    law, likelihood = old.optimum[:2]
    likelihood = cells_of(likelihood).maximize_latent(old.summary.stats, x, old.weights)
    summary = summarize(likelihood, old.bins, x, weights)
    likelihood = select(fresh, likelihood.initialize(summary.stats), likelihood)
    optimum = optimize(law, likelihood, learned, old.bins, summary, law_steps)
    scores = expected_scores(optimum.likelihood, summary.stats, x)
    pull = tally.spread(old.bins, optimum.slopes, weights)
    return Approximation(weights, logits(summary, scores + pull), summary, optimum, old.num_rows)
