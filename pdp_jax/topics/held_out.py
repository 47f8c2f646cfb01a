"""The probability of a document's words given the topics, for any r.

For r != 1 the prior on a document's first few topics depends on its length, so their predictive
probabilities do not multiply to the whole. Instead a particle filter sums the unnormalised
product over all the tokens' topics, and the result is divided by the exact normaliser.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse
from scipy.special import gammaln

from pdp_jax.numerics import variates
from pdp_jax.support.counts import Tokens, fingerprints, lengths
from pdp_jax.support.programs import Program

MAX_LENGTH = 20_000
_BATCH_CELLS = 2**15


def log_normalizers(weights: np.ndarray, num_topics: int) -> np.ndarray:
    """For each length from 0, the log of the sum over topics z of prod_k prod_{j < n_k} weights[j].

    That is length! times a coefficient in the K-th power of a series, found by squaring.
    """
    log_factorials = gammaln(np.arange(len(weights)) + 1)
    series = np.append(0, np.cumsum(np.log(weights[:-1]))) - log_factorials

    def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        terms = (a[: n + 1] + b[n::-1] for n in range(len(a)))
        return np.array([(top := t.max()) + np.log(np.exp(t - top).sum()) for t in terms])

    power = series
    for bit in bin(num_topics)[3:]:
        power = product(power, power)
        power = product(power, series) if bit == "1" else power
    return power + log_factorials


@Program
def _log_sums(
    key: Array, words: Array, phi: Array, weights: Array, documents: Array, *, num_particles: int
) -> Array:
    return jax.vmap(lambda each: _log_sum(key, words, phi, weights, each, num_particles))(documents)


def _log_sum(
    key: Array, words: Array, phi: Array, weights: Array, document: Array, num_particles: int
) -> Array:
    """The log of an unbiased estimate of the unnormalised sum, for one document."""
    start, length, stream = document
    num_topics, particles = phi.shape[1], jnp.arange(num_particles)

    def add(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        counts, log_sum = carry
        joint = weights[counts] * phi[words[start + i]]
        sums = jnp.cumsum(joint.T.ravel())
        # One systematic draw chooses both the particles that go on and their topics. It
        # runs topic by topic, or else equal particles would all take the same one.
        marks = (particles + variates.uniform_at(key, stream + i)) * (sums[-1] / num_particles)
        topics, parents = divmod(jnp.searchsorted(sums[:-1], marks), num_particles)
        counts = counts[parents] + (topics[:, None] == jnp.arange(num_topics))
        return counts, log_sum + jnp.log(sums[-1] / num_particles)

    first = jnp.zeros((num_particles, num_topics), jnp.int32), jnp.zeros((), phi.dtype)
    return lax.fori_loop(jnp.zeros_like(length), length, add, first)[1]


def log_probabilities(
    counts: sparse.csr_array, weights: np.ndarray, phi: np.ndarray, num_particles: int, seed: int
) -> np.ndarray:
    """(D,) log p(words | length, phi). Each document's depends on that document alone."""
    length, tokens = lengths(counts), Tokens.of(counts)
    if length.max() > MAX_LENGTH:
        raise ValueError(
            f"row {length.argmax()} of X has {length.max():,} tokens; scores take time that grows "
            f"with the square of the length, and are limited to {MAX_LENGTH:,}"
        )
    # The filter does best if a word's copies are spread through the document.
    luck = np.random.default_rng(0).random(counts.shape[1])[tokens.words] + 0.618 * tokens.repeats
    words = tokens.words[np.lexsort((luck % 1, tokens.documents))]
    words = np.pad(words, (0, 2 ** len(words).bit_length() - len(words)))
    table = np.pad(weights, (0, MAX_LENGTH + 1 - len(weights)), "edge")
    shared = jax.random.key(seed), *jax.device_put((words, phi, table))
    each = np.stack([np.cumsum(length) - length, length, fingerprints(counts)], 1).astype(np.int32)

    size = max(1, _BATCH_CELLS // (num_particles * phi.shape[1]))
    order = np.argsort(length)
    padded = np.pad(each[order], ((-len(order) % size, 0), (0, 0)))
    batches = padded.reshape(-1, size, 3)
    sums = [_log_sums(*shared, batch, num_particles=num_particles) for batch in batches]
    log_sums = np.concatenate(sums, dtype=np.float64)[-len(order) :][np.argsort(order)]
    return log_sums - log_normalizers(weights, phi.shape[1])[length]
