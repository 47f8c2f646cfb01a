"""Coordinate ascent on a mean-field bound for documents, as pure functions for one r.

Labels, the marks of drawn tokens, and the clusters' word distributions are independent. The prior
has the bound of `pdp_jax.variational`.
"""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import entr

from pdp_jax.documents.corpus import Corpus
from pdp_jax.documents.model import Cells, Counts, WordModel
from pdp_jax.numerics import blocks
from pdp_jax.numerics.blocks import Block
from pdp_jax.numerics.pytrees import Pytree, select
from pdp_jax.priors.laws import Law
from pdp_jax.variational import ascent, tally
from pdp_jax.variational.ascent import Optimum, Summary
from pdp_jax.variational.tally import Bins

_BLOCK_CELLS = 2**17
_TOLERANCE_PER_TOKEN = 1e-5
_MIN_STEP_SIZE = 1e-2


class Guess(NamedTuple):
    """(N, T) probabilities of each document's slot, and (M,) of each token's having been drawn."""

    weights: Array
    drawn: Array


class State(Pytree):
    """One fit: a `guess`, what follows from it, and the `target` to which ascent leads from it."""

    guess: Guess
    summary: Summary
    optimum: Optimum
    target: Guess
    step_size: Array
    learned: tuple[str, ...] = jax.tree.static()


def _soft_counts(corpus: Corpus, guess: Guess) -> Counts:
    def add(table: Array, block: Block) -> Array:
        documents, words = block.of(corpus.tokens.documents), block.of(corpus.tokens.words)
        return table.at[words].add(block.of(guess.drawn, 0)[:, None] * guess.weights[documents])

    empty = jnp.zeros((len(corpus.base), guess.weights.shape[1]), corpus.dtype)
    table = blocks.fold(add, empty, len(guess.drawn), _BLOCK_CELLS // empty.shape[1])
    return Counts(table, table.sum(0))


def _best_mask(corpus: Corpus, model: WordModel, weights: Array, logs: Array) -> Array:
    real = corpus.real.astype(corpus.dtype)
    if model.document_concentration is None:
        return real
    documents, words, again = corpus.tokens.documents, corpus.tokens.words, corpus.again

    def mean_log(token: Array) -> Array:
        return (weights[documents[token]] * logs[words[token]]).sum()

    means = jax.lax.map(mean_log, again, batch_size=_BLOCK_CELLS // weights.shape[1])
    return real.at[again].set(real[again] * model.chance_drawn(corpus, jnp.exp(means)))


def _scores(corpus: Corpus, drawn: Array, logs: Array) -> Array:
    def add(table: Array, block: Block) -> Array:
        documents, words = block.of(corpus.tokens.documents), block.of(corpus.tokens.words)
        return table.at[documents].add(block.of(drawn, 0)[:, None] * logs[words])

    empty = jnp.zeros((len(corpus), logs.shape[1]), corpus.dtype)
    return blocks.fold(add, empty, len(drawn), _BLOCK_CELLS // logs.shape[1])


def _update(
    corpus: Corpus, guess: Guess, law: Law, model: WordModel, learned: tuple[str, ...]
) -> tuple[Summary, Optimum, Guess]:
    """The hyperparameters that suit `guess`, its ELBO with them, and where ascent leads from it."""
    (weights, drawn), bins = guess, Bins(len(corpus), len(corpus))
    counts = _soft_counts(corpus, guess)
    summary = Summary(None, tally.count(bins, weights), tally.entropy(weights))
    model = model.maximize(corpus, counts, drawn)
    law, log_prior, slopes = ascent.best_law(law, learned, bins, summary.tally, ascent.LAW_STEPS)
    entropy = summary.entropy.sum() + (entr(drawn) + entr(1 - drawn)).sum()
    cells = Cells(corpus.base[:, None], counts.words, 1.0, counts.totals)
    elbo = model.log_likelihood(corpus, cells, drawn) + model.log_hyperprior(corpus)

    logs = model.expected_logs(corpus.base, counts)
    drawn = _best_mask(corpus, model, weights, logs)
    logits = _scores(corpus, drawn, logs) + tally.spread(bins, slopes, weights)
    target = Guess(jax.nn.softmax(ascent.logits(summary, logits)), drawn)
    return summary, Optimum(law, cast(Any, model), elbo + entropy + log_prior, slopes), target


def init(
    x: Corpus, law: Law, model: WordModel, *, num_slots: int, labels: Array, learn: tuple[str, ...]
) -> State:
    """The state at `labels`. The first step fills in the rest, so the update compiles only once."""
    weights = jax.nn.one_hot(labels, num_slots, dtype=x.dtype)
    guess = Guess(weights, model.first_mask(x).astype(x.dtype))
    summary = Summary(None, tally.count(Bins(len(x), len(x)), weights), tally.entropy(weights))
    optimum = Optimum(law, cast(Any, model), jnp.full((), -jnp.inf, x.dtype), summary.tally)
    return State(guess, summary, optimum, guess, jnp.ones((), x.dtype), learn)


def step(state: State, x: Corpus) -> tuple[State, Array]:
    """The next state, and whether it is at rest. A step that loses is undone, then shortened."""
    size, (law, model, elbo, _) = state.step_size, state.optimum
    trial = jax.tree.map(lambda a, b: (1 - size) * a + size * b, state.guess, state.target)
    summary, optimum, target = _update(x, trial, law, cast(WordModel, model), state.learned)
    gain = optimum.elbo - elbo
    gained = State(trial, summary, optimum, target, jnp.minimum(2 * size, 1), state.learned)
    state = select(gain > 0, gained, state.replace(step_size=size / 4))
    settled = jnp.abs(gain) < _TOLERANCE_PER_TOKEN * len(trial.drawn) * size
    return state, settled | (state.step_size < _MIN_STEP_SIZE)
