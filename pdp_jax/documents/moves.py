"""The moves on documents' labels. Each leaves p(partition | words, mask) invariant."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn, random

from pdp_jax.documents.corpus import Bags, Corpus
from pdp_jax.documents.model import Counts, WordModel
from pdp_jax.gibbs.anchors import choose_anchors, log_anchor_ratio
from pdp_jax.gibbs.state import Assignment
from pdp_jax.gibbs.visits import Turns, Visits, choose, relabel
from pdp_jax.numerics import variates
from pdp_jax.numerics.pytrees import select
from pdp_jax.priors.laws import Law

_Tallies = tuple[Array, Counts]
_Sides = tuple[Counts, Array, Array, Array]


def sweep(
    key: Array,
    law: Law,
    model: WordModel,
    corpus: Corpus,
    bags: Bags,
    counts: Counts,
    assignment: Assignment,
    fraction: Array,
) -> tuple[Assignment, Array, Array]:
    """`visits.relabel` for documents, one at a time. `counts` are those of `assignment`."""

    def visit(carry: _Tallies, turn: Turns) -> tuple[_Tallies, Visits]:
        (sizes, counts), document, old = carry, turn.points[0], turn.old[0]
        scores = model.scores(corpus.base, counts, bags, document, jnp.arange(len(sizes)) == old)
        seen = choose(law, sizes, scores[:, None], turn)
        pair, signs = jnp.stack([old, seen.labels[0]]), jnp.array([-1, 1], jnp.int32)
        counts = counts.plus(bags, document, pair, signs.astype(corpus.dtype), pair[0] != pair[1])
        return (sizes.at[pair].add(signs), counts), seen

    scan = partial(lax.scan, visit, (assignment.sizes, counts))
    return relabel(key, law, assignment, scan, len(corpus), 1, fraction)


def _allocate(
    key: Array, model: WordModel, corpus: Corpus, bags: Bags, anchors: Array, labels: Array
) -> tuple[Array, Array]:
    """Divide the anchors' clusters in two, a document at a time (Dahl, 2003).

    Two clusters are divided as they now are.

    Returns:
        The mask of the second anchor's side, and the log of the likelihood ratio of the two sides
        to their union, over the probability of proposing them.
    """
    size, (first, second) = len(labels), labels[anchors]
    u_order, u_side = variates.uniforms(key, (2,), (size,))
    tour = variates.scattered_order(u_order, size, np.arange(size))
    queued = ((labels == first) | (labels == second)).at[anchors].set(False)[tour]
    queue = jnp.append(anchors, tour[jnp.flatnonzero(queued, size=size)])

    def add(i: Array, carry: _Sides) -> _Sides:
        (counts, sizes, sides, gain), document = carry, queue[i]
        scores = model.scores(corpus.base, counts, bags, document, jnp.zeros(3, bool))
        log_chances = nn.log_softmax(scores[:2] + jnp.log(jnp.maximum(sizes, 1)))
        drawn = jnp.log(u_side[i]) < log_chances[1]
        side = jnp.where(first == second, drawn, labels[document] == second)
        side = jnp.where(i < 2, i, side).astype(jnp.int32)
        gain += scores[side] - scores[2] - jnp.where(i < 2, 0, log_chances[side])
        counts = counts.plus(bags, document, jnp.append(side, 2), jnp.ones(2, corpus.dtype))
        return counts, sizes.at[side].add(1), sides.at[document].set(side == 1), gain

    zeros = partial(jnp.zeros, dtype=corpus.dtype)
    empty = Counts(zeros((len(corpus.base), 3)), zeros(3))
    start = empty, zeros(2), jnp.zeros(size, bool), zeros(())
    return lax.fori_loop(0, queued.sum() + 2, add, start)[2:]


def split_or_merge(
    law: Law, model: WordModel, corpus: Corpus, bags: Bags, assignment: Assignment, key: Array
) -> tuple[Assignment, tuple[Array, Array]]:
    """One proposal. Also returns whether it was accepted, or refused for want of a slot."""
    anchor_key, allocation_key, accept_key = random.split(key, 3)
    labels, ranks, sizes = assignment
    (anchors,) = choose_anchors(anchor_key, corpus.features, assignment, 1)
    sides, gain = _allocate(allocation_key, model, corpus, bags, anchors, labels)
    first, second = labels[anchors]
    splits, spare = first == second, sizes.argmin().astype(jnp.int32)
    proposal = Assignment.of(jnp.where(sides, jnp.where(splits, spare, first), labels), len(sizes))
    log_ratio = (law.log_terms(proposal.ranks) - law.log_terms(ranks)).sum()
    before = sizes[first], assignment.num_clusters
    anchor_ratio = log_anchor_ratio(*before, proposal.sizes[first], proposal.num_clusters)
    log_ratio += jnp.where(splits, gain, -gain) + anchor_ratio
    cramped = splits & (sizes[spare] > 0)
    accept = ~cramped & (jnp.log(variates.uniforms(accept_key, ())[0]) < log_ratio)
    overflow = cramped & (len(sizes) != law.max_clusters)
    return select(accept, proposal, assignment), (accept, overflow)
