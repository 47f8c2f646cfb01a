"""What a fit needs of its rows, whether they are a table or documents."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from pdp_jax.kernels.samplers import Sampler
from pdp_jax.support.inputs import Rows


class Data[Encoded, Arranged, Model](ABC):
    """Checked rows in the caller's order. The defaults suit values that have no units.

    Attributes:
        names: Those of the columns, if they have any.
        likelihood: For the encoded rows.
        checksum: Of the rows' values.
    """

    num_rows: int
    width: int
    names: list[str] | None
    likelihood: Model
    checksum: int

    @property
    @abstractmethod
    def identity(self) -> np.ndarray:
        """A row for each row, equal only where they are."""

    @abstractmethod
    def encode(self, X: Rows) -> Encoded:
        """New rows as the likelihood takes them."""

    @abstractmethod
    def arranged(self, order: np.ndarray) -> tuple[Arranged, np.ndarray]:
        """A kernel's `x` for the rows in this order, and (N, E) features that place them."""

    @abstractmethod
    def sampler(self, moves: Sequence[str] | None) -> Sampler:
        """The Gibbs kernel with these moves."""

    @abstractmethod
    def effort(self) -> tuple[float, bool]:
        """The share of these rows that a full-length run suits, and whether they are very many."""

    @property
    def dropped(self) -> dict[str, str]:
        """The columns that are not used, each with the reason."""
        return {}

    @property
    def kinds(self) -> dict[str, str]:
        """The kind of each column that is used, where columns have kinds."""
        return {}

    @property
    def aside(self) -> list[str]:
        """The columns that are described, but not clustered."""
        return []

    def relevance(self, labels: np.ndarray) -> dict[str, float]:
        """For each column of a table, the probability that its law differs among these clusters."""
        return {}

    def log_jacobian(self, observed: bool) -> float:
        """What puts a log density of all the rows, or of their `observed` cells, in their units."""
        return 0.0

    def to_score(self, X: Rows) -> tuple[Encoded, np.ndarray | float]:
        """New rows encoded, and what makes their log densities those of `X`."""
        return self.encode(X), 0.0

    def settled(self, labels: np.ndarray, certainty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A summary partition and its certainty, as users get them."""
        return labels, certainty
