"""One chain on documents, as pure `init` and `step` functions like those of `pdp_jax.gibbs`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from pdp_jax.documents import moves as label_moves
from pdp_jax.documents.corpus import Bags, Corpus
from pdp_jax.documents.model import Counts, WordModel
from pdp_jax.gibbs.kernel import finish_step, first_tuning
from pdp_jax.gibbs.schedule import Move
from pdp_jax.gibbs.state import Assignment, GibbsInfo, GibbsState
from pdp_jax.priors.laws import Law

MOVES: tuple[Move, ...] = ("collapsed", "split_merge")
_SLOTS_FOR_A_PROPOSAL = 8


class DocumentState(GibbsState):
    """Its `likelihood` is a `WordModel`, and it keeps no `stats`.

    Attributes:
        drawn: (M,) the tokens that came from their cluster, and are not copies.
    """

    likelihood: Any
    drawn: Array


def init(
    x: Corpus, law: Law, model: WordModel, *, num_slots: int, labels: Array, learn: Sequence[str]
) -> DocumentState:
    """The state at `labels`."""
    assignment, tuning = Assignment.of(labels, num_slots), first_tuning(learn, x.dtype)
    return DocumentState(assignment, None, law, model, tuning, tuple(learn), model.first_mask(x))


def step(
    key: Array, state: DocumentState, x: Corpus, *, moves: Sequence[str] | None, adapt: Array
) -> tuple[DocumentState, GibbsInfo]:
    """With `adapt=0`, leaves the posterior of partition, mask and hyperparameters invariant."""
    assignment, law, model, moves = state.assignment, state.law, state.likelihood, moves or MOVES
    num_slots, overflow, acceptance = assignment.num_slots, jnp.array(False), {}
    keys = jax.random.split(key, 4 + -(-num_slots // _SLOTS_FOR_A_PROPOSAL))

    counts = Counts.of(x, state.drawn, assignment.labels, num_slots)
    drawn = model.redraw(keys[0], x, counts, assignment.labels)
    bags = Bags.of(x, drawn)
    if "collapsed" in moves and len(x) > 1:
        counts = Counts.of(x, drawn, assignment.labels, num_slots)
        fraction = jnp.exp(state.tuning["collapsed"])
        assignment, acceptance["collapsed"], overflow = label_moves.sweep(
            keys[1], law, model, x, bags, counts, assignment, fraction
        )
    if "split_merge" in moves and len(x) > 1:
        move = partial(label_moves.split_or_merge, law, model, x, bags)
        assignment, outcomes = lax.scan(move, assignment, keys[4:])
        accepted, cramped = outcomes
        acceptance["split_merge"], overflow = accepted.mean(dtype=x.dtype), overflow | cramped.any()

    labels = assignment.labels
    cells = Counts.of(x, drawn, labels, num_slots).at_tokens(x, drawn, labels)
    model = model.resample(keys[2], x, cells, drawn)
    moved = state.replace(assignment=assignment, likelihood=model, drawn=drawn)
    log_likelihood = model.log_likelihood(x, cells, drawn)
    return finish_step(keys[3], moved, log_likelihood, overflow, acceptance, adapt)
