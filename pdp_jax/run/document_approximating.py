"""`fit` and `sweep` of documents by variational inference.

Under a mean field a document's own rare words tie it to its cluster, so ascent alone hardly moves
it. The clusters therefore come from a few collapsed sweeps and split-merge moves, as a start.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from pdp_jax.data.documents import Documents
from pdp_jax.documents import ascent
from pdp_jax.documents.ascent import Guess
from pdp_jax.documents.corpus import Corpus
from pdp_jax.numerics.pytrees import take
from pdp_jax.priors.laws import Law
from pdp_jax.run import approximating, starts
from pdp_jax.run.approximating import MeanField
from pdp_jax.run.document_sampling import DocumentChains
from pdp_jax.run.problem import Options, Problem, traces
from pdp_jax.scoring.documents import log_joints
from pdp_jax.scoring.predictive import slots_for
from pdp_jax.variational import bound
from pdp_jax.variational.ascent import Optimum, Summary

_START_SWEEPS = 15
_DRAWN_TOKENS = 2**22
_TOLERANCE_PER_TOKEN = 1e-5
_MIN_STEP_SIZE = 1e-2

_update = jax.jit(ascent.update, static_argnames="learned")


class DocumentMeanField(MeanField):
    """The `Inference` of one variational fit of documents."""

    def posterior(self) -> dict[str, np.ndarray]:
        values = log_joints(self._data, self.draws.pooled(), self._order, bool(self._learned))
        return traces(self._data, *self.draws[1:], self.num_clusters_trace, *take(values, None))


def _climb(
    corpus: Corpus,
    labels: Any,
    law: Law,
    model: Any,
    learned: tuple[str, ...],
    max_steps: int,
    report: Callable[[int], object],
) -> tuple[np.ndarray, Summary, Optimum, list[float], bool]:
    """Damped ascent: a step that loses is undone, and the next is shorter."""
    labels, update = (
        np.unique(labels, return_inverse=True)[1],
        partial(_update, corpus, learned=learned),
    )
    num_slots = min(slots_for(labels), law.max_clusters or 2**31)
    guess = Guess(
        np.eye(num_slots, dtype=corpus.dtype)[labels], model.first_mask(corpus).astype(corpus.dtype)
    )
    summary, best, target = update(guess, law, model)
    trace, step_size, settled = [float(best.elbo)], 1.0, False
    while not settled and len(trace) < max_steps:
        trial = Guess(
            *((1 - step_size) * a + step_size * b for a, b in zip(guess, target, strict=True))
        )
        found = update(trial, best.law, best.likelihood)
        gain = float(found[1].elbo) - trace[-1]
        settled = abs(gain) < _TOLERANCE_PER_TOKEN * len(guess.drawn) * step_size
        if gain > 0:
            guess, (summary, best, target) = trial, found
        step_size = min(2 * step_size, 1) if gain > 0 else step_size / 4
        settled |= step_size < _MIN_STEP_SIZE
        trace.append(float(best.elbo))
        report(1)
    return jax.device_get((guess.weights, summary, best, trace, settled))


def run(X: Any, powers: np.ndarray | None, options: Options) -> tuple[Problem, list[MeanField]]:
    """Fit each of `powers`, or once with r learned."""
    for name in ("moves", "batch_size", "num_batches", "schedule"):
        if getattr(options, name) is not None:
            raise ValueError(f"{name} does not apply to a variational fit of documents")
    max_steps = options.count("max_steps", approximating.MAX_STEPS)
    bound.check_r(powers)
    data = Documents(X, options.likelihood)
    num_draws = options.count("num_samples", np.clip(_DRAWN_TOKENS // data.counts.sum(), 16, 1000))
    problem = Problem(data, powers, options)
    corpus, laws, seed = data.corpus(problem.order), problem.laws, int(problem.rng.integers(2**32))

    fits: list[MeanField] = []
    first: list[tuple[Any, Any]]
    with options.bar(None, "steps") as bar:
        if problem.init is None:
            pieces = starts.pieces(np.asarray(corpus.features), laws.max_clusters, problem.rng)
            seeds = np.full((problem.num_fits, 2), seed, np.uint32)
            chains = DocumentChains(
                seeds, laws, problem.learned, data.likelihood, corpus, None, bar.update
            )
            states = chains.warm_up([pieces], _START_SWEEPS, 1)
            first = [
                (state.labels, state.likelihood)
                for state in map(partial(take, states), range(len(seeds)))
            ]
        else:
            first = [(problem.init[problem.order], data.likelihood)] * problem.num_fits
        for i, (labels, model) in enumerate(first):
            weights, summary, optimum, trace, settled = _climb(
                corpus, labels, take(laws, i), model, problem.learned, max_steps, bar.update
            )
            reading = approximating.read(data, weights[np.argsort(problem.order)], num_draws, seed)
            fits.append(DocumentMeanField(problem, reading, summary, optimum, np.array(trace)))
            approximating.check(problem, i, fits[i], settled, max_steps)
    return problem, fits
