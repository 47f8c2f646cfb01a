"""What the driver needs of a kernel."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array

from pdp_jax.partitions.padding import pad_rows, round_rows
from pdp_jax.priors.laws import Law

_MIN_PADDED_ROWS = 17


class Report[Kept](NamedTuple):
    """What is kept of a step, whether it ran out of slots, and whether more steps are of no use."""

    kept: Kept
    overflow: Array
    converged: Array


class Cost(NamedTuple):
    """About how many numbers some runs hold, and one step works on: None if they take turns."""

    held: int
    working: int | None


class Kernel[State, Kept, X = Any, Model = Any](Protocol):
    """One run at one r, on rows `X` under a likelihood `Model`. Equal kernels share programs.

    Attributes:
        undoes_overflow: A step that ran out of slots is taken again with more.
        noun: What a message calls its runs.
        remedy: What it advises if memory is short.
    """

    undoes_overflow: ClassVar[bool]
    noun: ClassVar[str]
    remedy: ClassVar[str]

    @property
    def init(self) -> Callable[..., State]:
        """A function with the arguments of `gibbs.init`."""

    def step(self, key: Array, state: State, x: X, adapt: Array) -> tuple[State, Report[Kept]]:
        """One iteration."""

    def grow(self, state: State, num_slots: int, /) -> State:
        """A batch of states, with empty slots added."""

    def placed(self, x: X, size: int, /) -> X:
        """The rows on the device, padded to `size` if the kernel takes padding."""

    def room(self, x: X, model: Model, num_clusters: int) -> int:
        """The number of slots for so many clusters. Each new number compiles again."""

    def cost(self, x: X, model: Model, num_runs: int, num_slots: int) -> Cost:
        """The memory that runs with so many slots need."""


def padded_size(num_rows: int, law: Law, learned: tuple[str, ...]) -> int:
    """The number of rows, rounded up if the law allows it."""
    # Z_N depends on N, and the sums for extreme r run backwards from the last row.
    rigid = (law.costly_constant and learned) or not getattr(law, "moderate", True)
    return num_rows if rigid or num_rows < _MIN_PADDED_ROWS else round_rows(num_rows)


def placed_rows(x: np.ndarray | Array, size: int) -> Array:
    """`Kernel.placed` for a table."""
    return jax.device_put(pad_rows(np.asarray(x), size))


def placed_corpus[X](x: X, size: int) -> X:
    """`Kernel.placed` for documents, whose tokens are padded already."""
    return x
