"""One variational fit, as pure `init` and `step` functions with a fixed number of slots."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from pdp_jax.likelihoods.base import Likelihood
from pdp_jax.numerics.pytrees import select, zeros_like
from pdp_jax.partitions.padding import PADDING
from pdp_jax.priors.distributions import PartitionDistribution, as_law
from pdp_jax.priors.laws import Law
from pdp_jax.support import checks
from pdp_jax.variational import ascent, bound
from pdp_jax.variational import moves as proposals
from pdp_jax.variational.ascent import Approximation
from pdp_jax.variational.state import VariationalInfo, VariationalState
from pdp_jax.variational.tally import Bins

Move = Literal["merge", "birth", "delete"]
MOVES = get_args(Move)
_TOLERANCE_PER_ROW = 1e-5
_MIN_TOLERANCE = 1e-3
_MIN_STEP_SIZE = 1e-2
_CELLS_PER_ROUND, _MAX_ROUNDS = 2**16, 4  # Small data can afford to try every move more often.
_NEW_GROUND = 100  # Plain ascent that gains so many tolerances makes failed moves worth a retry.


def check_moves(moves: Sequence[str] | str | None) -> tuple[Move, ...]:
    """The chosen moves in a fixed order."""
    return MOVES if moves is None else checks.moves(moves, MOVES, ", for a variational fit,")


def check_likelihood(likelihood: Likelihood) -> None:
    """Refuse a likelihood for which the default methods would fit some other model."""
    kind = type(likelihood)
    for own, needs in (
        ("combine", ("weigh", "times", "expectation", "expected_log_likelihood")),
        ("resample", ("maximize", "log_hyperprior")),
    ):
        missing = [name for name in needs if getattr(kind, name) is getattr(Likelihood, name)]
        if missing and getattr(kind, own) is not getattr(Likelihood, own):
            raise ValueError(
                f"{kind.__name__} defines {own}, so a variational fit needs it to define "
                f"{' and '.join(missing)} too"
            )


def elbo(
    x: Array, prior: PartitionDistribution | Law, likelihood: Likelihood, weights: ArrayLike
) -> Array:
    """A lower bound on log p(x), for labels drawn independently with (N, T) `weights`.

    Each cluster's parameters take their best distribution. At weights of 0 and 1, on up to 128
    rows, this is the log joint of the slot form with T slots.

    Example:
        >>> import numpy as np
        >>> import jax
        >>> from pdp_jax import Gaussian, PoweredDirichletProcess, datasets, variational
        >>> x, likelihood, _ = Gaussian().prepare(datasets.diamond(300)[0])
        >>> prior, weights = PoweredDirichletProcess(1.0, 0.5, 300), np.full((300, 4), 0.25)
        >>> jax.eval_shape(variational.elbo, x, prior, likelihood, weights).shape
        ()
    """
    law, weights = as_law(prior, len(x)), jnp.asarray(weights, x.dtype)
    bound.check_r(getattr(law, "r", None))
    check_likelihood(likelihood)
    most_slots, bins = law.max_clusters or math.inf, Bins(len(x), len(x))
    if weights.ndim != 2 or len(weights) != len(x) or weights.shape[1] > most_slots:
        raise ValueError(
            f"weights must have shape ({len(x)}, slots), with no more slots than max_clusters; "
            f"got {weights.shape}"
        )
    summary = ascent.summarize(likelihood, bins, x, weights)
    evidence = jax.vmap(likelihood.log_marginal)(summary.stats) + summary.entropy
    log_prior = bound.of_tally(law, bins, summary.tally, weights.shape[1])
    return evidence.sum() + log_prior - law.log_constant(len(x))


def init(
    x: Array,
    prior: PartitionDistribution | Law,
    likelihood: Likelihood,
    *,
    num_slots: int = 32,
    labels: ArrayLike | None = None,
    learn: Sequence[str] = (),
) -> VariationalState:
    """The state from which one fit starts. The arguments are as for `gibbs.init`, with 0 <= r <= 2.

    Example:
        >>> import jax
        >>> from pdp_jax import Gaussian, PoweredDirichletProcess, datasets, variational
        >>> x, likelihood, _ = Gaussian().prepare(datasets.diamond(300)[0])
        >>> prior = PoweredDirichletProcess(1.0, 0.5, len(x))
        >>> jax.eval_shape(variational.init, x, prior, likelihood).weights.shape
        (300, 32)
    """
    law = as_law(prior, len(x), learn)
    bound.check_r(getattr(law, "r", None))
    check_likelihood(likelihood)
    num_slots = min(checks.count("num_slots", num_slots), law.max_clusters or num_slots)
    labels = jnp.zeros(len(x), jnp.int32) if labels is None else jnp.asarray(labels, jnp.int32)
    weights = jax.nn.one_hot(labels, num_slots, dtype=x.dtype)
    # The first step fills in the rest, so that the update is compiled only once.
    bins = Bins(len(x), len(x))
    summary = zeros_like(jax.eval_shape(lambda: ascent.summarize(likelihood, bins, x, weights)))
    optimum = ascent.Optimum(law, likelihood, jnp.full((), -jnp.inf, x.dtype), summary.tally)
    zero, no = jnp.zeros((), jnp.int32), jnp.array(False)
    now = Approximation(weights, jnp.log(weights), summary, optimum, (labels < PADDING).sum())
    return VariationalState(now, jnp.ones((), x.dtype), zero, zero, no, no, tuple(learn))


def tolerance(x: Array) -> float:
    """The least gain in the ELBO that counts, with room for the rounding of its terms."""
    rounding = 2 * float(jnp.finfo(x.dtype).eps) * (x.size + len(x) * math.log(len(x)))
    return max(_MIN_TOLERANCE, _TOLERANCE_PER_ROW * len(x)) + rounding


class _Climb(NamedTuple):
    count: Array  # type: ignore[assignment]
    going: Array
    weights: Array
    now: Approximation
    step_size: Array
    settled: Array


def _towards_logits(now: Approximation, step_size: Array) -> Array:
    target = jnp.where(now.real, jax.nn.softmax(now.logits), 0)
    return (1 - step_size) * now.weights + step_size * target


def step(
    state: VariationalState,
    x: Array,
    *,
    moves: Sequence[Move] | Move | None = None,
    max_updates: ArrayLike = 10,
) -> tuple[VariationalState, VariationalInfo]:
    """A few passes of coordinate ascent, on every other step from a move. The ELBO never falls.

    Args:
        state: From `init` or an earlier step.
        x: The rows that `init` was given.
        moves: Some of "merge", "birth" and "delete"; None is all, and () none. Static.
        max_updates: The most passes in a step. A move is undone unless it has gained by then.

    Returns:
        The new state, and a report on it.

    Example:
        >>> import jax
        >>> from pdp_jax import Gaussian, PitmanYorProcess, datasets, variational
        >>> x, likelihood, _ = Gaussian().prepare(datasets.diamond(300)[0])
        >>> state = jax.eval_shape(variational.init, x, PitmanYorProcess(1.0, 0.1, 300), likelihood)
        >>> state, info = jax.eval_shape(variational.step, state, x)  # or jax.jit
    """
    chosen, old = check_moves(moves), state.now
    rounds = min(max(_CELLS_PER_ROUND // x.size, 1), _MAX_ROUNDS)
    patience = proposals.ATTEMPTS * len(chosen) * rounds
    fresh, old_elbo = old.optimum.elbo == -jnp.inf, old.optimum.elbo
    least_gain = tolerance(x)
    moving = state.move_next & (state.failures < patience)
    active = moving | ~state.settled

    turn, kind = divmod(state.turn, max(len(chosen), 1))
    bold = moving & (turn % proposals.ATTEMPTS == proposals.BOLD)
    flags: dict[str, Array] = {move: moving & (kind == index) for index, move in enumerate(chosen)}
    proposed, wanted_more = proposals.propose(old, x, flags, turn)
    weights = jnp.where(moving, proposed, _towards_logits(old, state.step_size))
    num_open = (old.summary.sizes > 0).sum()
    changed = (weights.sum(0) > 0).sum() != num_open

    def climb(last: _Climb) -> _Climb:
        first, before = last.count == 0, last.now.optimum
        law_steps = ascent.LAW_STEPS * (first & ~fresh)
        restart = first & (fresh | bold)
        new = ascent.update(last.now, last.weights, state.learned, x, law_steps, restart)
        jumped = first & (moving | fresh)
        gain = jnp.where(jumped, jnp.inf, new.optimum.elbo - before.elbo)
        now = select(gain > 0, new, last.now)
        step_size = jnp.where(gain > 0, jnp.minimum(2 * last.step_size, 1), last.step_size / 4)
        settled = (jnp.abs(gain) < least_gain * last.step_size) | (step_size < _MIN_STEP_SIZE)
        # Gains shrink, so a move that cannot catch up at the present rate never will.
        left = max_updates - last.count - 1
        hopeful = (gain <= 0) | (now.optimum.elbo + left * gain >= old_elbo)
        going = (left > 0) & ~settled & (hopeful | ~moving)
        step_size = jnp.where(settled | jumped, 1, step_size)
        weights = _towards_logits(now, step_size)
        return _Climb(last.count + 1, going, weights, now, step_size, settled)

    going = active & (changed | ~moving)
    first = _Climb(jnp.zeros((), jnp.int32), going, weights, old, state.step_size, state.settled)
    last = lax.while_loop(lambda now: now.going, climb, first)

    gain = last.now.optimum.elbo - old_elbo
    reshaped = (last.now.summary.sizes > 0).sum() != num_open
    succeeded = (gain > least_gain) & (reshaped | (gain > _NEW_GROUND * least_gain))
    kept = ~moving | (gain > 0)
    now, step_size = select(kept, (last.now, last.step_size), (old, state.step_size))
    # The law is optimised at the start of a step, so only a step that gains nothing proves rest.
    settled = jnp.where(moving, state.settled & ~succeeded, last.settled & (gain < 2 * least_gain))
    failures = jnp.where(succeeded, 0, state.failures + moving)
    turns, move_next = state.turn + moving, ~moving | settled
    new = VariationalState(now, step_size, turns, failures, settled, move_next, state.learned)
    num_clusters = (now.summary.sizes > 0).sum(dtype=jnp.int32)
    converged = settled & (failures >= patience)
    overflow = wanted_more & (weights.shape[1] != state.law.max_clusters)
    return new, VariationalInfo(now.optimum.elbo, num_clusters, last.count, converged, overflow)
