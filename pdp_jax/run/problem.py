"""What both methods start from: the checked arguments, the encoded rows, and a prior for each r."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from tqdm.auto import tqdm

from pdp_jax.data.gaussian import Gaussian
from pdp_jax.data.table import Dataset
from pdp_jax.data.words import Multinomial
from pdp_jax.likelihoods.base import Likelihood
from pdp_jax.priors.arguments import make_laws
from pdp_jax.priors.laws import Law
from pdp_jax.support import checks, inputs, memory
from pdp_jax.support.notices import progress_bar, warn

ONLY_FOR = {
    "gibbs": ("num_chains", "num_warmup", "thin", "checkpoint"),
    "variational": ("max_steps", "batch_size", "num_batches", "schedule"),
}
_BYTES_PER_CELL = 32  # The rows, and the copies made to check, scale and shuffle them.


@dataclass(frozen=True)
class Options:
    """The arguments of `fit` after X and r."""

    alpha: float | None
    law: str
    discount: float | None
    max_clusters: int | None
    likelihood: Any
    method: str
    moves: Sequence[str] | None
    order: str
    init: Any
    num_chains: int | None
    num_warmup: int | None
    num_samples: int | None
    thin: int | None
    max_steps: int | None
    batch_size: int | None
    num_batches: int | None
    schedule: Callable[[Any], Any] | None
    seed: int
    progress: bool | None
    checkpoint: Any

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Options:
        """Pick the options out of a call's arguments."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})

    def __post_init__(self) -> None:
        checks.choice("method", self.method, ONLY_FOR)
        checks.choice("order", self.order, ("shuffled", "given"))
        if not isinstance(self.likelihood, Multinomial):
            checks.family(self.likelihood)
        checks.count("seed", self.seed, 0)
        for method, names in ONLY_FOR.items():
            for name in names:
                if method != self.method and getattr(self, name) is not None:
                    raise ValueError(f"{name} applies only to method={method!r}")

    def count(self, name: str, default: float, minimum: int = 1) -> int:
        """The integer option `name`, or else `default`."""
        value = getattr(self, name)
        return int(default) if value is None else checks.count(name, value, minimum)

    def bar(self, total: int | None, description: str) -> tqdm:
        """A progress bar, hidden unless it is wanted."""
        return progress_bar(self.progress, total, description)


class Problem:
    """One fit for each of `powers`, or one with r learned.

    `X` is the user's rows, or `Documents`.

    Attributes:
        order: (N,) the order in which the prior sees the rows.
        sample: With a `sample_size`, so many random rows in that order; `data` then has no copy.
        laws: The prior, with parameters of shape (num_fits,).
        learned: Those of its parameters that are not given.
        init: The user's starting labels, as integers.
    """

    def __init__(
        self, X: Any, powers: np.ndarray | None, options: Options, sample_size: int | None = None
    ) -> None:
        self.powers, self.options = powers, options
        self.num_fits = 1 if powers is None else len(powers)
        self.rng = np.random.default_rng(options.seed)
        prepared = isinstance(options.likelihood, Multinomial)
        shape = (X.num_rows, 0) if prepared else inputs.as_cells(X).shape
        num_rows = shape[0]
        if sample_size is None:
            memory.require(
                _BYTES_PER_CELL * shape[0] * shape[1],
                "A fit of {:,} x {:,} values".format(*shape),
                "use method='variational' with a batch_size, or fit a sample and predict the rest",
            )
        self._given: dict[str, Any] = {
            name: None if value is None else checks.scalar(name, value)
            for name, value in (("alpha", options.alpha), ("discount", options.discount))
        }
        self.laws, self.learned = make_laws(
            options.law, self._given | {"r": powers}, options.max_clusters, num_rows, self.num_fits
        )
        self.init = None
        if options.init is not None:
            self.init = inputs.as_labels("init", options.init, num_rows)
            if self.init.max() >= (options.max_clusters or num_rows):
                raise ValueError(f"init has more clusters than max_clusters={options.max_clusters}")

        shuffled = options.order == "shuffled"
        self.order = self.rng.permutation(num_rows) if shuffled else np.arange(num_rows)
        self.sample = None
        if sample_size is not None:
            self.sample = self.order[np.sort(self.rng.choice(num_rows, sample_size, replace=False))]
        self.data: Any = X if prepared else Dataset(X, options.likelihood, self.sample)
        self.likelihood = self.data.likelihood
        for name, reason in self.data.columns.dropped.items():
            warn(f"column {name} is dropped: it is {reason}", UserWarning)

    def model(self, index: int) -> dict[str, Any]:
        """The arguments that define the model of one fit. None stands for a learned value."""
        given = {
            name: getattr(self.options, name) for name in ("law", "max_clusters", "likelihood")
        }
        if isinstance(family := getattr(self.data, "family", None), Gaussian):
            given["likelihood"] = family  # Mixed() on real columns is this same model.
        r = None if self.powers is None else float(self.powers[index])
        return {"r": r, **self._given, **given}

    def where(self, index: int) -> str:
        """Words that tell one fit from the others."""
        return "" if self.powers is None else f" at r={self.powers[index]:g}"


def traces(
    data: Dataset,
    law: Law,
    likelihood: Likelihood,
    num_clusters: ArrayLike,
    log_joint: ArrayLike,
    log_likelihood: ArrayLike,
    observed: bool = False,
) -> dict[str, np.ndarray]:
    """`FitResult.posterior`, from (chains, samples) values for the encoded rows."""
    units = data.log_jacobian(observed)
    return jax.device_get(
        {
            **{name: getattr(law, name) for name in law.parameter_names},
            "num_clusters": num_clusters,
            "log_joint": log_joint + units,
            "log_likelihood": log_likelihood + units,
            **likelihood.trace(),
        }
    )
