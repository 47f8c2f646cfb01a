"""The probability of documents' words, given their clusters.

Both likelihoods are urns. Token i of a document copies an earlier one, or with probability
b / (b + i) is *drawn* from the cluster, where b is the document concentration; under `Multinomial`
every token is drawn. A cluster's drawn tokens are Dirichlet-multinomial. So given which tokens
were drawn, a latent mask, every word distribution integrates out.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma

from pdp_jax.documents.corpus import Bags, Corpus
from pdp_jax.numerics import variates
from pdp_jax.numerics.metropolis import random_walk
from pdp_jax.numerics.pytrees import Pytree
from pdp_jax.numerics.special import dot, log_rising

# Each concentration has a gamma prior of this shape. Its mean is V for clusters.
PRIOR_SHAPE = 0.5
DOCUMENT_PRIOR_MEAN = 1000.0


class Cells(NamedTuple):
    """Entries of a table of counts: the `base` of each one's word, and its share of the entry.

    `totals` are the table's (T,) sums.
    """

    base: Array
    counts: Array
    shares: Array | float
    totals: Array


class Counts(NamedTuple):
    """Drawn tokens in each of T slots: (V, T) by word, and (T,) in all."""

    words: Array
    totals: Array

    @classmethod
    def of(cls, corpus: Corpus, drawn: Array, labels: Array, num_slots: int) -> Counts:
        """From an (M,) mask and (N,) labels."""
        documents, words, _ = corpus.tokens
        table = jnp.zeros((len(corpus.base), num_slots), jnp.int32)
        table = table.at[words, labels[documents]].add(drawn.astype(jnp.int32))
        return cls(table.astype(corpus.dtype), table.sum(0).astype(corpus.dtype))

    def at_tokens(self, corpus: Corpus, drawn: Array, labels: Array) -> Cells:
        """The entries that are not zero, each shared among its tokens."""
        documents, words, _ = corpus.tokens
        counts = jnp.maximum(self.words[words, labels[documents]], 1)
        return Cells(corpus.base[words], counts, drawn / counts, self.totals)

    def plus(
        self, bags: Bags, document: Array, slots: Array, signs: Array, wanted: Array | bool = True
    ) -> Counts:
        """With a document added to or, for a sign of -1, taken from each of `slots`."""

        def add(table: Array, words: Array, _: Array, mask: Array) -> Array:
            return table.at[words[:, None], slots].add(mask[:, None] * signs)

        totals = self.totals.at[slots].add(wanted * bags.size(document) * signs)
        return Counts(bags.fold(add, self.words, document, wanted), totals)


class WordModel(Pytree):
    """The concentrations, as in `CompoundMultinomial`; that of documents is None for `Multinomial`.

    Attributes:
        learned: The names of those that are not given.
    """

    concentration: Array
    document_concentration: Array | None
    learned: tuple[str, ...] = jax.tree.static()

    def trace(self) -> dict[str, Array]:
        """Scalars to record in `result.posterior`."""
        names = ("concentration", "document_concentration")
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def scores(self, base: Array, counts: Counts, bags: Bags, document: Array, own: Array) -> Array:
        """(T,) log probability of a bag given each slot's others; `own` masks the one it is in."""

        def add(total: Array, words: Array, ranks: Array, mask: Array) -> Array:
            others = counts.words[words] + jnp.where(own, -1 - ranks[:, None], ranks[:, None])
            weights = others + self.concentration * base[words, None]
            logs = jnp.log(jnp.where(mask[:, None], weights, 1))
            return total + dot(jnp.ones_like(ranks), logs)

        size = bags.size(document)
        below = log_rising(counts.totals - own * size + self.concentration, size)
        return bags.fold(add, -below, document)

    def next_token(
        self, weight: Array, total: Array, repeats: Array, position: Array, u: Array
    ) -> tuple[Array, Array]:
        """The log probability of a token's word, and whether it was drawn, sampled by `u`.

        `weight` and `total` are the cluster's counts so far, of the word and of all, with priors.
        """
        if self.document_concentration is None:
            return jnp.log(weight / total), jnp.ones(weight.shape, bool)
        fresh = self.document_concentration * weight / total
        chance = (fresh + repeats) / (self.document_concentration + position)
        return jnp.log(chance), u * (fresh + repeats) <= fresh

    def cluster_terms(self, cells: Cells) -> Array:
        """Terms whose sum is the log probability of the drawn tokens' words."""
        by_word = cells.shares * log_rising(self.concentration * cells.base, cells.counts)
        return jnp.append(by_word, -log_rising(self.concentration, cells.totals))

    def document_terms(self, corpus: Corpus, drawn: Array) -> Array:
        """(N,) log probability of the mask and of the copies' words. `drawn` may be its mean."""
        if self.document_concentration is None:
            return jnp.zeros(len(corpus), corpus.dtype)
        documents, _, repeats = corpus.tokens
        log_copied = jnp.log(jnp.maximum(repeats, 1))
        each = drawn * jnp.log(self.document_concentration) + (1.0 - drawn) * log_copied
        lengths = jnp.diff(corpus.starts).astype(corpus.dtype)
        below = log_rising(self.document_concentration, lengths)
        return jax.ops.segment_sum(each, documents, len(corpus)) - below

    def log_likelihood(self, corpus: Corpus, cells: Cells, drawn: Array) -> Array:
        """log p(words, mask | labels)."""
        return self.cluster_terms(cells).sum() + self.document_terms(corpus, drawn).sum()

    def chance_drawn(self, corpus: Corpus, probability: Array) -> Array:
        """For the tokens of `corpus.again`, given their word's `probability` in their cluster."""
        assert self.document_concentration is not None
        fresh = self.document_concentration * probability
        return fresh / (fresh + jnp.maximum(corpus.tokens.repeats[corpus.again], 1))

    def first_mask(self, corpus: Corpus) -> Array:
        """The mask in which every token that can be a copy is one."""
        return corpus.real & ((corpus.tokens.repeats == 0) | (self.document_concentration is None))

    def redraw(self, key: Array, corpus: Corpus, counts: Counts, labels: Array) -> Array:
        """A new mask. Leaves p(mask | words, labels) invariant.

        The clusters' word distributions are drawn, but only at the words that documents repeat.
        """
        if self.document_concentration is None:
            return corpus.real
        again, (num_words, num_slots) = corpus.again, counts.words.shape
        words, slots = corpus.tokens.words[again], labels[corpus.tokens.documents[again]]
        words = jnp.where(corpus.real[again], words, num_words)
        for_gammas = [(variates.GAMMA_UNIFORMS, size) for size in (len(again), num_slots)]
        u_cell, u_rest, u_mask = variates.uniforms(key, *for_gammas, again.shape)
        # Of the tokens with one word and one slot, the last draws for them all.
        index = jnp.arange(len(again), dtype=jnp.int32)
        speakers = jnp.full(counts.words.shape, -1, jnp.int32).at[words, slots].max(index)
        speaker = speakers[words, slots]
        shapes = counts.words + self.concentration * corpus.base[:, None]
        gammas = variates.gamma(u_cell, shapes[words, slots])
        speaks = (speaker == index) & corpus.real[again]
        rest = variates.gamma(u_rest, jnp.where(speakers < 0, shapes, 0).sum(0))
        totals = rest.at[slots].add(jnp.where(speaks, gammas, 0))
        chances = self.chance_drawn(corpus, gammas[speaker] / totals[slots])
        return corpus.real.at[again].set(corpus.real[again] & (u_mask < chances))

    def _rates(self, corpus: Corpus) -> dict[str, float]:
        means = {"concentration": len(corpus.base), "document_concentration": DOCUMENT_PRIOR_MEAN}
        return {name: PRIOR_SHAPE / means[name] for name in self.learned}

    def log_hyperprior(self, corpus: Corpus) -> Array:
        """Of the logarithms of the learned concentrations."""
        values = [(getattr(self, name), rate) for name, rate in self._rates(corpus).items()]
        return sum((PRIOR_SHAPE * jnp.log(v) - rate * v for v, rate in values), jnp.zeros(()))

    def resample(self, key: Array, corpus: Corpus, cells: Cells, drawn: Array) -> Self:
        """Metropolis steps. Leaves p(concentrations | words, labels, mask) invariant."""
        # A posterior's width depends on the size of the corpus, so steps are long and short.
        scales = jnp.array([[0.7], [0.1], [0.015]], corpus.dtype)
        changes = {}
        for name, own_key in zip(self.learned, jax.random.split(key, 2), strict=False):

            def log_density(position: Array, name: str = name) -> Array:
                moved = self.replace(**{name: jnp.exp(position[0])})
                if name == "concentration":
                    terms = moved.cluster_terms(cells)
                else:
                    terms = moved.document_terms(corpus, drawn)
                return jnp.append(terms, moved.log_hyperprior(corpus))

            start = jnp.log(getattr(self, name))[None]
            changes[name] = jnp.exp(random_walk(own_key, log_density, start, scales)[0][0])
        return self.replace(**changes)

    def maximize(self, corpus: Corpus, counts: Counts, drawn: Array) -> Self:
        """A step of Minka's (2000) fixed point. It raises `log_likelihood` + `log_hyperprior`."""
        changes = {}
        for name, rate in self._rates(corpus).items():
            value = getattr(self, name)
            if name == "concentration":
                prior, sizes = value * corpus.base[:, None], counts.totals
                above = (prior * (digamma(counts.words + prior) - digamma(prior))).sum()
            else:
                above, sizes = drawn.sum(), jnp.diff(corpus.starts)
            below = (digamma(sizes + value) - digamma(value)).sum()
            changes[name] = (above + PRIOR_SHAPE) / (below + rate)
        return self.replace(**changes)

    def expected_logs(self, base: Array, counts: Counts) -> Array:
        """(V, T) the posterior mean of the log probability of each word in each slot."""
        above = digamma(counts.words + self.concentration * base[:, None])
        return above - digamma(counts.totals + self.concentration)
