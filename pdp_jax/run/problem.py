"""What both methods start from: the checked arguments, the encoded rows, and a prior for each r."""

import os
from collections.abc import Callable, Sequence
from typing import Literal, TypedDict, get_args

import numpy as np
from numpy.typing import ArrayLike

from pdp_jax.data.base import Data
from pdp_jax.data.documents import Documents
from pdp_jax.data.forms import Reformed
from pdp_jax.data.gaussian import Gaussian
from pdp_jax.data.table import Table
from pdp_jax.data.words import Multinomial
from pdp_jax.gibbs import schedule as gibbs
from pdp_jax.likelihoods.base import Family
from pdp_jax.priors.arguments import LawName, make_laws
from pdp_jax.support import checks, inputs, memory
from pdp_jax.support.inputs import Rows
from pdp_jax.support.notices import warn
from pdp_jax.variational import kernel as variational

Method = Literal["gibbs", "variational"]
Order = Literal["shuffled", "given"]
Move = Literal[gibbs.Move, variational.Move]

ONLY_FOR = {
    "gibbs": ("num_chains", "num_warmup", "thin", "checkpoint"),
    "variational": ("max_steps", "batch_size", "num_batches", "schedule"),
}
_BYTES_PER_CELL = 32  # The rows, and the copies made to check, scale and shuffle them.


class Options(TypedDict, total=False):
    """The keyword arguments of `fit`."""

    law: LawName
    discount: float | None
    max_clusters: int | None
    likelihood: Family | Multinomial
    method: Method
    moves: Move | Sequence[Move] | None
    order: Order
    init: ArrayLike | None
    num_chains: int | None
    num_warmup: int | None
    num_samples: int | None
    thin: int | None
    max_steps: int | None
    batch_size: int | None
    num_batches: int | None
    schedule: Callable[[int], ArrayLike] | None
    seed: int
    progress: bool | None
    checkpoint: str | os.PathLike[str] | None


class Problem:
    """One fit of `X` for each of `powers`, or one with r learned. `read` completes it.

    Attributes:
        order: (N,) the order in which the prior sees the rows.
        sample: If `read` was given a size, so many random rows in that order.
        laws: The prior, with parameters of shape (num_fits,).
        learned: Those of its parameters that are not given.
        init: The user's starting labels, as integers.
    """

    order: np.ndarray
    sample: np.ndarray | None = None
    init: np.ndarray | None = None

    def __init__(
        self, X: Rows, powers: np.ndarray | None, alpha: float | None, options: Options
    ) -> None:
        checks.choice("method", options["method"], ONLY_FOR)
        checks.choice("order", options["order"], get_args(Order))
        self.rng = np.random.default_rng(checks.count("seed", options["seed"], 0))
        for method, names in ONLY_FOR.items():
            for name in names:
                if method != options["method"] and options.get(name) is not None:
                    raise ValueError(f"{name} applies only to method={method!r}")
        self.X, self.powers, self.options = X, powers, options
        self._family = options["likelihood"]
        self.num_fits = 1 if powers is None else len(powers)
        self._given = {
            name: None if value is None else checks.scalar(name, value)
            for name, value in (("alpha", alpha), ("discount", options["discount"]))
        }

    def count(self, name: str, default: float, minimum: int = 1) -> int:
        """The integer option `name`, or else `default`."""
        value = self.options.get(name)
        return int(default) if value is None else checks.count(name, value, minimum)

    def read(self) -> Data:
        """The rows, as the likelihood says that they are."""
        family = self.options["likelihood"]
        return self.documents(family) if isinstance(family, Multinomial) else self.table(family)

    def documents(self, family: Multinomial) -> Documents:
        """`read`, for documents."""
        data = Documents(self.X, family)
        self._arrange(data.num_rows)
        return data

    def table(self, family: Family, sample_size: int | None = None) -> Table:
        """`read`, for a table. With a `sample_size`, its rows are not copied."""
        checks.family(family)
        num_rows, width = inputs.as_cells(self.X).shape
        if sample_size is None:
            memory.require(
                _BYTES_PER_CELL * num_rows * width,
                f"A fit of {num_rows:,} x {width:,} values",
                "use method='variational' with a batch_size, or fit a sample and predict the rest",
            )
        self._arrange(num_rows)
        if sample_size is not None:
            self.sample = self.order[np.sort(self.rng.choice(num_rows, sample_size, replace=False))]
        data = Table(self.X, family, self.sample)
        if isinstance(data.family, Gaussian) and not isinstance(data.columns, Reformed):
            self._family = data.family  # Mixed() on plain real columns is this same model.
        for name, reason in data.dropped.items():
            warn(f"column {name} is dropped: it is {reason}", UserWarning)
        return data

    def _arrange(self, num_rows: int) -> None:
        options, limit = self.options, self.options["max_clusters"]
        given = {"r": self.powers, **self._given}
        self.laws, self.learned = make_laws(options["law"], given, limit, num_rows, self.num_fits)
        if options["init"] is not None:
            self.init = inputs.as_labels("init", options["init"], num_rows)
            if self.init.max() >= (limit or num_rows):
                raise ValueError(f"init has more clusters than max_clusters={limit}")
        shuffled = options["order"] == "shuffled"
        self.order = self.rng.permutation(num_rows) if shuffled else np.arange(num_rows)

    def model(self, index: int) -> dict[str, object]:
        """`Posterior.model` of one fit."""
        r = None if self.powers is None else float(self.powers[index])
        prior = {"law": self.options["law"], "max_clusters": self.options["max_clusters"]}
        return {"r": r, **self._given, **prior, "likelihood": self._family}
