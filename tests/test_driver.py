"""The driver, on a kernel that only counts."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pdp_jax.kernels.base import Cost, Report
from pdp_jax.priors.laws import SequentialLaw
from pdp_jax.run import driver
from pdp_jax.support import devices


class Count(NamedTuple):
    value: jax.Array
    pace: jax.Array
    slots: jax.Array


@dataclass(frozen=True)
class Counter:
    """Adds alpha at each step. It overflows past its slots, and converges at `goal`."""

    undoes_overflow: bool
    goal: float = np.inf
    noun, remedy = "counters", "count less"

    def init(self, x, law, model, *, num_slots, labels, learn):
        return Count(0 * law.alpha, law.alpha, jnp.zeros(num_slots))

    def step(self, key, state, x, adapt):
        value, room = jnp.minimum(state.value + state.pace, self.goal), len(state.slots)
        kept = {"value": value, "room": room, "drawn": jax.random.uniform(key)}
        return state._replace(value=value), Report(kept, value > room, value == self.goal)

    def grow(self, state, num_slots):
        return state._replace(slots=jnp.zeros((len(state.value), num_slots)))

    def placed(self, x, size):
        return jnp.asarray(x)

    def room(self, x, model, num_clusters):
        return 2 * num_clusters

    def cost(self, x, model, num_runs, num_slots):
        return Cost(1, 1)


def run(kernel, count, **options):
    paces = np.array([1, 1, 2, 3], np.float32)
    seeds = np.arange(8, dtype=np.uint32).reshape(4, 2)
    runs = driver.Runs(kernel, np.zeros((3, 1)), None, SequentialLaw(paces, paces), (), seeds)
    runs.reserve(4)
    states, reports = zip(*runs.advance(runs.start(np.zeros(3)), count, **options), strict=True)
    return states[-1], jax.tree.map(lambda *parts: np.concatenate(parts), *reports)


@pytest.mark.parametrize("undoes", [False, True])
def test_slots_grow_at_one_step_however_runs_are_grouped_and_timed(undoes, monkeypatch):
    drawn = []
    for cores, seconds in ((1, 0), (1, 1e9), (2, 1e9)):
        monkeypatch.setattr(devices, "num_cores", lambda cores=cores: cores)
        monkeypatch.setattr(driver, "_CALL_SECONDS", seconds)
        state, reports = run(Counter(undoes), 8)
        assert state.value.tolist() == [8, 8, 16, 24]
        rooms = [8, 8, 16, 16, 16, 32, 32, 32] if undoes else [8, 8, 8, 16, 16, 16, 32, 32]
        assert (rooms == reports.kept["room"].T).all()
        assert reports.overflow.sum() == (0 if undoes else 2)
        drawn.append(reports.kept["drawn"])
    assert (drawn[0] == drawn[1:]).all() and len(np.unique(drawn[0])) == 32


def test_runs_stop_once_all_have_converged():
    state, reports = run(Counter(True, goal=6), 100)
    assert (state.value == 6).all() and len(reports.converged) == 6
    assert reports.converged.argmax(0).tolist() == [5, 5, 2, 1]


def test_runs_that_are_not_growing_keep_their_slots():
    state, reports = run(Counter(False), 8, growing=False)
    assert state.value.tolist() == [8, 8, 16, 24] and (reports.kept["room"] == 8).all()
