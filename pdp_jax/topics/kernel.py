"""One chain of the topic model, as pure functions.

A document's topics z have probability proportional to the product, over topics k and over
j < n_k, of f(j) + alpha, where f(j) = j^r and f(0) = 0. Given the topics' word distributions,
documents are independent, so each lane resamples a token of its own document at the same time.
A sweep is `resample_phi`, given `count_words`, and then `relabel`.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax.numerics import variates
from pdp_jax.topics.lanes import Lanes

_UNROLLED_TOPICS = 64


class Labels(NamedTuple):
    """The topic of each token of some `Lanes`, or K for padding, and (D + 1, K) counts of them."""

    topics: Array
    counts: Array


def topic_weights(r: float, alpha: float, longest: int) -> np.ndarray:
    """f(n) + alpha for n from 0 to `longest`."""
    return np.append(0, np.arange(1.0, longest + 1) ** r) + alpha


def _rows(table: Array, index: Array) -> Array:
    return table.at[index].get(mode="clip", wrap_negative_indices=False)


def _uniforms(key: Array, streams: Array, chunk: int) -> Array:
    return variates.uniform_at(key, streams * chunk + np.arange(chunk, dtype=np.int32)[:, None])


def _draw(u: Array, weights: Array) -> Array:
    """Indices along the first axis. Written out, the running sum is one vectorised loop."""
    if len(weights) > _UNROLLED_TOPICS:
        return variates.categorical(u, weights)
    sums = [weights[0]]
    for row in weights[1:]:
        sums.append(sums[-1] + row)
    threshold = u * sums[-1]
    passed = ((total < threshold).astype(jnp.int32) for total in sums[:-1])
    return sum(passed, jnp.zeros_like(u, jnp.int32))


def first_labels(key: Array, lanes: Lanes, phi: Array) -> Labels:
    """Each token's topic, drawn by its word alone."""
    num_words, num_topics = phi.shape

    def draw(inputs: tuple[Array, Array]) -> Array:
        words, u = inputs
        return jnp.where(words < num_words, _draw(u, phi[words].T), num_topics)

    topics = lax.map(draw, (lanes.words.T, _uniforms(key, lanes.streams, lanes.words.shape[1]))).T
    counts = jnp.zeros((len(lanes.sizes), num_topics), jnp.int32)
    return Labels(topics, counts.at[lanes.owners[:, None], topics].add(1))


def relabel(
    key: Array, lanes: Lanes, labels: Labels, phi: Array, weights: Array, turn: Array
) -> Labels:
    """A Gibbs step for each token in the windows of this `turn`.

    Leaves p(topics | words, phi) invariant. `weights` come from `topic_weights`.
    """
    num_topics, width = phi.shape[1], lanes.documents.shape[1]
    slots, lane = jnp.arange(num_topics, dtype=jnp.int32)[:, None], np.arange(width, dtype=np.int32)
    sizes = jnp.maximum(lanes.sizes, 1)
    opening = turn % sizes * lanes.windows

    def weight(counts: Array, topic: Array) -> Array:
        return _rows(weights, _rows(counts.ravel(), topic * width + lane))

    # A token is counted at the start of the next step, or else XLA would draw it once a topic.
    def token(carry: tuple[Array, ...], inputs: tuple[Array, ...]) -> tuple[tuple, Array]:
        (counts, priors, last), (old, words, u) = carry, inputs
        counts += (slots == last).astype(jnp.int32) - (slots == old)
        priors = jnp.where(slots == last, weight(counts, last), priors)
        priors = jnp.where(slots == old, weight(counts, old), priors)
        new = jnp.where(old < num_topics, _draw(u, priors * _rows(phi, words).T), old)
        return (counts, priors, new), new

    def chunk(labels: Labels, inputs: tuple[Array, Array]) -> tuple[Labels, None]:
        documents, places = inputs
        chunks = lanes.first[documents] + (opening[documents] + places) % sizes[documents]
        counts = _rows(labels.counts, documents).T
        tokens = _rows(labels.topics, chunks).T, _rows(lanes.words, chunks).T
        start = counts, _rows(weights, counts), jnp.full(width, num_topics, jnp.int32)
        u = _uniforms(key, lanes.streams[chunks], lanes.words.shape[1])
        (counts, _, last), topics = lax.scan(token, start, (*tokens, u))
        counts = labels.counts.at[documents].set((counts + (slots == last)).T)
        return Labels(labels.topics.at[chunks].set(topics.T), counts), None

    return lax.scan(chunk, labels, (lanes.documents, lanes.places))[0]


def count_words(lanes: Lanes, labels: Labels, phi: Array) -> Array:
    """(V, K) the tokens of each word in each topic."""
    cells = lanes.words * phi.shape[1] + labels.topics
    counts = jnp.zeros(phi.size, jnp.int32).at[cells].add(1, wrap_negative_indices=False)
    return counts.reshape(phi.shape)


def resample_phi(key: Array, phi: Array, shapes: Array) -> Array:
    """Leaves each column's Dirichlet(shapes) distribution invariant.

    A column times an independent gamma total is a set of independent gammas. Each gets one attempt
    at a fresh draw, and keeps its value the few times in a hundred that the attempt fails.
    """
    phi, shapes = phi.T, shapes.T  # The long axis must be last to vectorise.
    for_totals = variates.GAMMA_UNIFORMS, len(phi), 1
    u_total, u_normal, u_accept, u_scale = variates.uniforms(key, for_totals, *[phi.shape] * 3)
    kept = phi * variates.gamma(u_total, shapes.sum(1, keepdims=True))
    fresh, accepted = variates.gamma_attempt(u_normal, u_accept, u_scale, shapes)
    gammas = jnp.where(accepted, fresh, kept)
    return (gammas / jnp.maximum(gammas.sum(1, keepdims=True), jnp.finfo(phi.dtype).tiny)).T
