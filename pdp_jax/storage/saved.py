"""What a file holds."""

from typing import Any, NamedTuple

import numpy as np

from pdp_jax.data.base import Data
from pdp_jax.data.posterior import Posterior
from pdp_jax.likelihoods.base import Likelihood, Stats
from pdp_jax.priors.laws import Law


class Fit(NamedTuple):
    """One fit, and the time that it took."""

    posterior: Posterior
    seconds: float


class Sweep(NamedTuple):
    """A fit for each r, and any true labels."""

    r: np.ndarray
    fits: list[Fit]
    labels: np.ndarray | None


class Seating(NamedTuple):
    """A stream's clusters in the leading slots, and empty ones after them."""

    law: Law
    likelihood: Likelihood
    stats: Stats
    sizes: Any  # NumPy's on the host, and JAX's in compiled code


class Saved(NamedTuple):
    """The fitted rows, and one result of them."""

    data: Data
    result: Fit | Sweep | Seating
