"""Proposals that change the number of clusters. Each gives new soft labels for ascent to refine.

None depends on the number of empty slots, as long as there are enough. Each has three `attempt`s,
which are taken in turn. The last is bold: it ignores the gains, because a learned cluster scale
that suits the present clusters can keep every single merge or split from paying.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pdp_jax.likelihoods.base import Stats, cells_of, expected_scores, summarize_soft
from pdp_jax.numerics.branching import when
from pdp_jax.numerics.pytrees import take, zeros_like
from pdp_jax.numerics.special import dot, whitener
from pdp_jax.variational import bound, tally
from pdp_jax.variational.ascent import Approximation

ATTEMPTS = 3
BOLD = 2
MIN_SLOTS = 32
"""Room for a bold birth, which doubles up to half so many clusters."""

_REFINEMENTS = 4
_POWER_STEPS = 4
_MAX_WHITENED = 64


class _Candidates(NamedTuple):
    """For each of T slots, two clusters to replace it and its `partner`; one may be empty.

    Attributes:
        weights: (N, 2T) their soft labels.
        stats: Their 2T statistics.
        partner: (T,) the slot itself, for a birth.
        allowed: (T,) mask.
        bold: Take all that are allowed.
    """

    weights: Array
    stats: Stats
    partner: Array
    allowed: Array
    bold: Array


def _side_by_side(*trees: Stats, axis: int = 0) -> Stats:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves, axis), *trees)


def _merges(now: Approximation, attempt: Array) -> _Candidates:
    """Join each cluster to the one that best explains its rows; at attempt 1, the next best."""
    weights, stats, is_open = now.weights, now.summary.stats, now.summary.sizes > 0
    slots = jnp.arange(len(is_open))
    affinity = dot(weights.T, jnp.where(jnp.isfinite(now.logits), now.logits, 0))
    affinity = jnp.where(is_open & (slots != slots[:, None]), affinity, -jnp.inf)
    passed_over = (attempt == 1) & (slots == affinity.argmax(1)[:, None])
    affinity = jnp.where(passed_over, -jnp.inf, affinity)
    partner = affinity.argmax(1)
    joined = jax.vmap(now.optimum.likelihood.combine)(stats, take(stats, partner))
    both = jnp.pad(jnp.minimum(weights + weights[:, partner], 1), ((0, 0), (0, len(slots))))
    stats, allowed = _side_by_side(joined, zeros_like(joined)), affinity.max(1) > -jnp.inf
    return _Candidates(both, stats, partner, is_open & allowed, attempt == BOLD)


def _stretched(points: tuple[Array, Array], residuals: Array, metric: Array) -> list[Array]:
    """No one metric finds every split, so there are three.

    Lengths stay as they are; or are in units of each column's spread within clusters; or are
    multiplied by the precision within clusters, which shows long clusters lying side by side.
    """
    size, width = residuals.shape
    variances = dot(jnp.ones(size, residuals.dtype), residuals**2) / size + 1e-10
    scales = jnp.where(metric > 0, lax.rsqrt(variances), 1)
    if width > _MAX_WHITENED:
        return [a * scales for a in points]
    root = whitener(dot(residuals.T, residuals) / size + jnp.diag(1e-5 * variances))
    stretch = jnp.where(metric == 2, dot(root.T, root) * variances.min(), jnp.diag(scales))
    return [dot(a, stretch) for a in points]


def _cuts(now: Approximation, x: Array, attempt: Array, turn: Array) -> Array:
    """(N, T) a first guess at the rows that leave each slot.

    By `attempt`: one end of its longest axis, its least likely row, or one end of any axis.
    """
    weights, x = now.weights, jnp.nan_to_num(x) if cells_of(now.optimum.likelihood).latent else x
    centers = dot(weights.T, x) / jnp.maximum(now.summary.sizes, 1e-30)[:, None]
    residuals = now.real * (x - dot(weights, centers))
    x, centers = _stretched((x, centers), residuals, (turn // ATTEMPTS + attempt) % 3)

    def along(axes: Array) -> Array:
        return dot(x, axes.T) - (centers * axes).sum(1)

    def lengthen(_: Array, axes: Array) -> Array:
        pulls = weights * along(axes)
        axes = dot(pulls.T, x) - pulls.sum(0)[:, None] * centers
        return axes / (jnp.abs(axes).max(1, keepdims=True) + 1e-30)

    # A multiplicative hash picks other rows at each turn, and spares compiling a generator.
    index = jnp.arange(len(x), dtype=jnp.uint32)[:, None]
    luck = (index + 1) * (turn.astype(jnp.uint32) + 1) * jnp.uint32(0x9E3779B1)
    appeal = jnp.where(attempt == 1, -now.logits, luck)
    rows = jnp.where(weights > weights.max(0) / 2, appeal, -jnp.inf).argmax(0)
    axes = lax.fori_loop(0, _POWER_STEPS * (attempt == 0), lengthen, x[rows] - centers)
    # A cut through the centre would halve the middle one of three groups.
    reach = ((x[rows] - centers) * axes).sum(1)
    beyond = along(axes) * reach > reach**2 / 2
    return jnp.where(attempt == 1, jnp.arange(len(x))[:, None] == rows, beyond)


def _births(now: Approximation, x: Array, attempt: Array, turn: Array) -> _Candidates:
    """Fit two clusters to the rows of each one."""
    weights, likelihood, is_open = now.weights, now.optimum.likelihood, now.summary.sizes > 0
    num_slots = len(is_open)
    bold = (attempt == BOLD) & (2 * is_open.sum() <= min(MIN_SLOTS, num_slots))
    rounds = jnp.where(bold, 0, _REFINEMENTS)

    def halves(leaving: Array) -> Array:
        return jnp.hstack([weights * (1 - leaving), weights * leaving])

    def sizes(both: Array) -> Array:
        return dot(jnp.ones(len(x), x.dtype), both)

    def refine(i: Array, carry: tuple[Array, Stats]) -> tuple[Array, Stats]:
        both = carry[0]
        stats = summarize_soft(likelihood, x, both)

        def reassign() -> Array:
            scores = expected_scores(likelihood, stats, x) + jnp.log(sizes(both) + 1e-30)
            odds = scores[:, num_slots:] - scores[:, :num_slots]
            return halves(jnp.where(jnp.isnan(odds), 0, jax.nn.sigmoid(odds)))

        return lax.cond(i < rounds, reassign, lambda: both), stats

    start = halves(_cuts(now, x, attempt, turn)), _side_by_side(*[now.summary.stats] * 2)
    both, stats = lax.fori_loop(0, rounds + 1, refine, start)
    real = (sizes(both) > 0.5).reshape(2, -1).all(0)
    return _Candidates(both, stats, jnp.arange(num_slots), real, bold)


def _gains(now: Approximation, candidates: _Candidates, merging: Array) -> Array:
    """(T,) how the ELBO would change with each candidate alone."""
    (law, likelihood, *_), (stats, counts, entropies) = now.optimum, now.summary
    bins, num_slots = now.bins, len(entropies)
    own = jax.vmap(likelihood.log_marginal)(_side_by_side(stats, candidates.stats))
    own += jnp.append(entropies, tally.entropy(candidates.weights))
    counts = _side_by_side(counts, tally.count(bins, candidates.weights), axis=1)
    shares = bound.shares(law, bound.moments(counts))

    def change(leaf: Array) -> Array:
        old, first, second = jnp.split(leaf, 3, -1)
        return first + second - old - merging * old[..., candidates.partner]

    def totals(leaf: Array) -> Array:
        """With each candidate, and then with none."""
        old = leaf[..., :num_slots].sum(-1, keepdims=True)
        return jnp.concatenate([old + change(leaf), old], -1)

    added = jnp.append(jnp.full(num_slots, 1 - 2 * merging), 0)
    log_prior = jax.vmap(lambda total, size: bound.log_prior(law, bins, total, size), -1)
    priors = log_prior(jax.tree.map(totals, shares), (now.summary.sizes > 0).sum() + added)
    return change(own) + priors[:-1] - priors[-1]


def _apply(now: Approximation, candidates: _Candidates, merging: Array) -> tuple[Array, Array]:
    """Take the candidates that gain, or else the best, if they do not clash and have room."""
    gains, partner = _gains(now, candidates, merging), candidates.partner
    gains = jnp.where(candidates.allowed & ~jnp.isnan(gains), gains, -jnp.inf)
    order, slots = jnp.argsort(-gains), jnp.arange(len(gains))
    chosen = (gains > -jnp.inf) & (candidates.bold | (gains > 0) | (slots == order[0]))
    is_open = now.summary.sizes > 0

    def claim(carry: tuple[Array, Array], slot: Array) -> tuple[tuple[Array, Array], Array]:
        taken, free = carry
        pair, spare = (slots == slot) | (slots == partner[slot]), free.argmax()
        done = chosen[slot] & ~(taken & pair).any() & (merging | free.any())
        homes = jnp.where(done, jnp.stack([partner[slot], spare]), -1)
        return (taken | pair & done, free & (slots != homes[1])), homes

    (taken, _), homes = lax.scan(claim, (jnp.zeros_like(is_open), ~is_open), order)
    homes = jnp.zeros_like(homes).at[order].set(homes).T.ravel()
    arrivals = dot(candidates.weights, jax.nn.one_hot(homes, len(slots)))
    return jnp.where(taken, 0, now.weights) + arrivals, ~merging & (chosen & ~taken).any()


def _delete(now: Approximation, attempt: Array) -> Array:
    """Give the rows of one cluster to the rest: the first, second or third least missed."""
    is_open = jnp.isfinite(now.logits[0])
    missed = jnp.where(is_open, -now.summary.tally.log_none.sum(0), jnp.inf)
    gone = ((missed < missed[:, None]).sum(1) == attempt) & (is_open.sum() > 1)
    return now.real * jax.nn.softmax(jnp.where(gone, -jnp.inf, now.logits))


def propose(
    now: Approximation, x: Array, flags: dict[str, Array], turn: Array
) -> tuple[Array, Array]:
    """The weights after the move whose flag is set, and whether a birth ran out of empty slots.

    `turn` is the number of times that the move has been tried.
    """
    attempt = turn % ATTEMPTS
    weights = when(flags.get("delete"), lambda _: _delete(now, attempt), now.weights)
    result, no = (weights, jnp.array(False)), jnp.array(False)
    if not flags.keys() & {"merge", "birth"}:
        return result

    def merge_or_birth(_: object) -> tuple[Array, Array]:
        blank = zeros_like(jax.eval_shape(_merges, now, attempt))
        candidates = when(flags.get("merge"), lambda _: _merges(now, attempt), blank)
        candidates = when(flags.get("birth"), lambda _: _births(now, x, attempt, turn), candidates)
        return _apply(now, candidates, flags.get("merge", no))

    return when(flags.get("merge", no) | flags.get("birth", no), merge_or_birth, result)
