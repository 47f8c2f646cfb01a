"""The probability of a new document given one state of the clusters, a token at a time.

Under `CompoundMultinomial` it sums over which tokens were drawn. Sampling that in turn, from its
conditional, gives an unbiased estimate; under `Multinomial` the value is exact.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from pdp_jax.documents.corpus import Bags, Corpus
from pdp_jax.documents.model import Counts, WordModel
from pdp_jax.numerics import variates
from pdp_jax.partitions import counting
from pdp_jax.priors.laws import Law

_MASK_SWEEPS = 8

type _Reading[Tree] = tuple[Array, Tree, Array, Array]


class Urns(NamedTuple):
    """One state of T slots: their counts, their numbers of documents, and the hyperparameters."""

    counts: Counts
    sizes: Array
    law: Law
    model: WordModel


def restore(
    key: Array, corpus: Corpus, draw: tuple[Array, Law, WordModel], num_slots: int
) -> tuple[Urns, Array]:
    """The urns of a stored draw, and its mask. Masks are not stored, so one is sampled afresh."""
    labels, law, model = draw

    def redraw(i: Array, drawn: Array) -> Array:
        counts = Counts.of(corpus, drawn, labels, num_slots)
        return model.redraw(jax.random.fold_in(key, i), corpus, counts, labels)

    drawn = lax.fori_loop(0, _MASK_SWEEPS, redraw, model.first_mask(corpus))
    counts = Counts.of(corpus, drawn, labels, num_slots)
    return Urns(counts, counting.sizes(labels, num_slots), law, model), drawn


def _read[Tree](
    key: Array,
    urns: Urns,
    new: Corpus,
    document: Array,
    stream: Array,
    slots: Array | slice,
    keep: Callable[[Tree, Array, Array], Tree],
    kept: Tree,
) -> tuple[Array, Tree]:
    """The log probability of a document's words in `slots`. `keep` folds over (word, drawn)."""
    (table, totals), model = urns.counts, urns.model
    start, stop = new.starts[document], new.starts[document + 1]

    def token(i: Array, carry: _Reading[Tree]) -> _Reading[Tree]:
        log_sum, kept, of_word, in_all = carry
        word, repeats = new.tokens.words[start + i], new.tokens.repeats[start + i]
        before = table[word, slots] + model.concentration * new.base[word]
        of_word, u = jnp.where(repeats > 0, of_word, before), variates.uniform_at(key, stream + i)
        log_p, drawn = model.next_token(of_word, in_all, repeats, i, u)
        return log_sum + log_p, keep(kept, word, drawn), of_word + drawn, in_all + drawn

    zeros = jnp.zeros_like(totals[slots])
    first = zeros, kept, zeros, totals[slots] + model.concentration
    return lax.fori_loop(jnp.zeros_like(start), stop - start, token, first)[:2]


def log_joint(key: Array, urns: Urns, new: Corpus, document: Array, stream: Array) -> Array:
    """(T,) log probability that a document of `new` takes each slot and has its words."""
    log_words = _read(key, urns, new, document, stream, slice(None), lambda *_: None, None)[0]
    return log_words + urns.law.log_shares(urns.sizes)


def in_turn(key: Array, urns: Urns, new: Corpus) -> tuple[Array, Array]:
    """One particle, in which each new document joins or opens a cluster before the next is read.

    Returns:
        (M,) logs of factors whose product is an unbiased estimate of the documents' probability,
        and whether the slots ran out.
    """
    token_key, slot_key = jax.random.split(key)

    def keep(added: Array, word: Array, drawn: Array) -> Array:
        return added.at[word].add(drawn.astype(added.dtype))

    def add(urns: Urns, document: Array) -> tuple[Urns, tuple[Array, Array]]:
        stream = new.starts[document]
        joint = log_joint(token_key, urns, new, document, stream)
        slot = variates.categorical(variates.uniform_at(slot_key, document), jax.nn.softmax(joint))
        # The same random numbers give the same drawn tokens again, for this slot alone.
        nothing = jnp.zeros_like(new.base)
        _, added = _read(token_key, urns, new, document, stream, slot, keep, nothing)
        table, totals = urns.counts
        counts = Counts(table.at[:, slot].add(added), totals.at[slot].add(added.sum()))
        full = (urns.sizes > 0).all() & (len(urns.sizes) != urns.law.max_clusters)
        grown = urns._replace(counts=counts, sizes=urns.sizes.at[slot].add(1))
        return grown, (logsumexp(joint), full)

    factors, full = lax.scan(add, urns, jnp.arange(len(new)))[1]
    return factors, full.any()


def left_out(
    key: Array, urns: Urns, corpus: Corpus, drawn: Array, labels: Array, documents: Array
) -> Array:
    """The log probability of each of these fitted `documents`, given all the others."""
    bags, minus = Bags.of(corpus, drawn), -jnp.ones(1, corpus.dtype)

    def one(counts: Counts, document: Array) -> tuple[Counts, Array]:
        slot = labels[document, None]
        counts = counts.plus(bags, document, slot, minus)
        rest = urns._replace(counts=counts, sizes=urns.sizes.at[slot].add(-1))
        density = logsumexp(log_joint(key, rest, corpus, document, corpus.starts[document]))
        # Waiting for the density lets XLA restore the counts in place.
        return rest.counts.plus(bags, document, slot, -minus, ~jnp.isnan(density)), density

    return lax.scan(one, urns.counts, documents)[1]
