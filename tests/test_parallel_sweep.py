"""The parallel sweep in several blocks and in the default mix, and slots that grow in mid-run."""

import itertools
from functools import partial

import jax
import numpy as np
import oracles
import pytest
from jax import lax
from oracles import NIW, POINTS, assert_matches
from scipy.special import softmax

import pdp_jax
from pdp_jax import gibbs
from pdp_jax.gibbs import parallel

NUM_CHAINS = 16
NUM_STEPS = 1500
WARMUP = 50
LOG_LIKELIHOODS = oracles.log_likelihoods(POINTS)


def _keys(seed):
    return jax.random.split(jax.random.key(seed), NUM_CHAINS)


def _starter(rows, r, alpha, num_slots):
    """The prepared rows, and a function from labels to the state of one chain."""
    x, likelihood, _ = pdp_jax.Gaussian(**NIW).prepare(rows)
    # Every r here is moderate, and saying so spares compiling the sums in logs.
    law = pdp_jax.PoweredDirichletProcess(alpha, r, len(rows)).law.replace(moderate=True)

    def start(labels):
        return gibbs.init(x, law, likelihood, num_slots=num_slots, labels=labels)

    return x, jax.jit(start)


def test_sweep_in_several_blocks_is_exact_given_the_parameters(monkeypatch):
    """Seven points in blocks of three, so the last is mostly padding. One slot of four is empty."""
    monkeypatch.setattr(parallel, "_BLOCK_CELLS", 3 * 4)
    rows = np.vstack([POINTS, [[0.4, 0.9], [-0.5, -0.3]]])
    centres, occupied = np.array([[-0.5, 0], [0.5, 0.5], [0.7, 0], [1.8, 0.9]]), (0, 2, 3)
    block_sizes = set()

    def log_likelihood(block):
        return -1.5 * ((block - centres[:, None]) ** 2).sum(-1)

    def watched(block):
        block_sizes.add(len(block))
        return log_likelihood(block)

    @jax.jit  # A new function, so no trace with the usual block size can be reused.
    @partial(jax.vmap, in_axes=(0, None, None, None))
    def run(key, law, start, fraction):
        def step(assignment, key):
            assignment, _ = parallel.sweep(key, law, watched, rows, assignment, fraction)
            return assignment, assignment.labels

        return lax.scan(step, start, jax.random.split(key, 10_000))[1][WARMUP:]

    # A partition's likelihood is the sum over the ways to give its clusters the occupied slots.
    every, scores = np.array(oracles.partitions(7)), log_likelihood(rows)
    reachable = every.max(1) + 1 == len(occupied)
    slots = np.array(list(itertools.permutations(occupied)))[:, every[reachable]]
    marginals = np.logaddexp.reduce(scores[slots, np.arange(7)].sum(-1))

    for seed, (r, fraction) in enumerate([(-1.0, 1.0), (2.5, 0.7)]):
        state = _starter(rows, r, 0.8, len(centres))[1](np.resize(occupied, 7))
        draws = np.asarray(run(_keys(seed), state.law, state.assignment, fraction))
        assert block_sizes == {3}
        exact = np.zeros(len(every))
        exact[reachable] = softmax(
            marginals + [oracles.sequential(z, 0.8, r) for z in every[reachable]]
        )
        assert_matches(draws, exact)


@jax.jit(static_argnames="moves")
def _sample(keys, states, x, broken, moves=None):
    """Run a batch of chains. If `broken`, the parallel sweep accepts whatever it proposes.

    The fault is switched by a traced value, so sound and broken chains share one program.
    """

    def step(state, key):
        state, info = gibbs.step(key, state, x, moves=moves)
        return state, (state.labels, info)

    def chain(key, state):
        return lax.scan(step, state, jax.random.split(key, NUM_STEPS))

    select = parallel.select
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parallel, "select", lambda accept, *pair: select(accept | broken, *pair))
        return jax.vmap(chain)(keys, states)


def _chains(r, alpha, num_slots):
    """The prepared `POINTS`, a batch of states, and the posterior."""
    x, start = _starter(POINTS, r, alpha, num_slots)
    states = jax.vmap(start)(np.zeros((NUM_CHAINS, len(POINTS)), int))
    exact = oracles.posterior(partial(oracles.sequential, alpha=alpha, r=r), LOG_LIKELIHOODS)
    return x, states, exact


@pytest.mark.slow
def test_default_mix_shows_a_fault_in_the_parallel_sweep():
    """The sweep's proposals are nearly exact, and the other moves undo most of what is left.

    For r > 0, chains that accept them all barely differ from sound ones. With r and alpha as here
    they end 0.05 from the posterior in total variation, and sound chains 0.01.
    """
    x, states, exact = _chains(-1.0, 0.1, len(POINTS))
    sound, broken = (
        np.asarray(_sample(_keys(0), states, x, fault)[1][0])[:, WARMUP:] for fault in (False, True)
    )
    assert_matches(sound, exact)
    with pytest.raises(AssertionError):
        assert_matches(broken, exact)


@pytest.mark.slow
def test_chains_that_overflow_are_exact_once_grown():
    r, alpha, num_slots = 0.5, 2.0, 3
    x, states, exact = _chains(r, alpha, num_slots)
    fits = np.max(oracles.partitions(len(POINTS)), 1) < num_slots
    assert exact[~fits].sum() > 0.2

    # One move compiles in half the time. The default mix takes over once the slots have grown.
    states, (draws, info) = _sample(_keys(1), states, x, False, ("collapsed",))
    assert info.overflow.any(1).all()
    assert_matches(np.asarray(draws)[:, WARMUP:], exact * fits / exact[fits].sum())

    # The moves soon recount, which would hide a bad state from the draws. So check it directly.
    grown = gibbs.grow(states, len(POINTS))
    fresh = jax.vmap(_starter(POINTS, r, alpha, len(POINTS))[1])(states.labels)
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-4), grown, fresh)

    _, (draws, info) = _sample(_keys(2), grown, x, False)
    assert (info.num_clusters.max(1) > num_slots).all()
    assert not info.overflow.any()
    assert_matches(np.asarray(draws)[:, WARMUP:], exact)
