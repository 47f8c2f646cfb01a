"""`PoweredMixture`: `fit` in the style of scikit-learn."""

import copy
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from pdp_jax.data.mixed import Mixed
from pdp_jax.data.words import Multinomial
from pdp_jax.fitting import fit
from pdp_jax.likelihoods.base import Family
from pdp_jax.priors.arguments import LawName
from pdp_jax.results.mixture import Imputation, Predictions
from pdp_jax.results.stream import Stream
from pdp_jax.run.problem import Method, Order
from pdp_jax.support.inputs import Rows

_MIN_FIRST_BATCH = 10


class PoweredMixture(ClusterMixin, BaseEstimator):
    """A mixture that learns its number of clusters, under a Powered Dirichlet Process prior.

    The arguments are those of `pdp_jax.fit`, with `random_state` for its seed, and a `likelihood`
    of None for its default.

    Attributes:
        result_: The `FitResult` of `fit`, or of the first `partial_fit`.
        stream_: The `Stream` that later calls of `partial_fit` have grown; else None.
        labels_: (N,) the cluster of each row of the latest call.
        n_clusters_: Their number, K.
        weights_: (K,) each cluster's share of all the rows.

    Example:
        >>> from pdp_jax import PoweredMixture, datasets
        >>> X, _ = datasets.diamond(300)
        >>> PoweredMixture().fit(X).means_.shape
        (10, 2)
    """

    def __init__(
        self,
        r: float | None = None,
        alpha: float | None = None,
        *,
        law: LawName = "sequential",
        discount: float | None = None,
        max_clusters: int | None = None,
        likelihood: Family | Multinomial | None = None,
        method: Method = "gibbs",
        order: Order = "shuffled",
        num_chains: int | None = None,
        num_warmup: int | None = None,
        num_samples: int | None = None,
        max_steps: int | None = None,
        batch_size: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        progress: bool | None = False,
    ) -> None:
        self.r, self.alpha, self.law, self.discount = r, alpha, law, discount
        self.max_clusters, self.likelihood, self.method = max_clusters, likelihood, method
        self.order, self.num_chains, self.num_warmup = order, num_chains, num_warmup
        self.num_samples, self.max_steps, self.batch_size = num_samples, max_steps, batch_size
        self.random_state, self.progress = random_state, progress

    def _checked(self, X: Rows, reset: bool) -> np.ndarray | pd.DataFrame:
        """A data frame keeps its types, and so does an array if the likelihood may want them."""
        if not reset:
            check_is_fitted(self)
        dtype = "numeric" if self.likelihood is None else None
        frame = hasattr(X, "columns")
        return validate_data(
            self, X, reset=reset, skip_check_array=frame, dtype=dtype, ensure_all_finite="allow-nan"
        )

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    @property
    def _current(self) -> Predictions:
        check_is_fitted(self)
        return self.result_ if self.stream_ is None else self.stream_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def _noted(self, labels: np.ndarray) -> Self:
        sizes = self._current.sizes
        self.labels_, self.n_clusters_, self.weights_ = labels, len(sizes), sizes / sizes.sum()
        return self

    def fit(self, X: Rows, y: None = None) -> Self:
        """Cluster the rows of an array or a data frame. Missing cells are allowed. Returns self."""
        options = self.get_params(deep=False)
        del options["random_state"]
        options["likelihood"] = Mixed() if self.likelihood is None else self.likelihood
        self.result_ = fit(self._checked(X, reset=True), **options, seed=self._seed())
        self.stream_: Stream | None = None
        return self._noted(self.result_.labels)

    def partial_fit(self, X: Rows, y: None = None) -> Self:
        """Add rows in order, as `Stream.update` does, and return self. The first call is `fit`."""
        if not hasattr(self, "result_"):
            if (num_rows := len(self._checked(X, reset=True))) < _MIN_FIRST_BATCH:
                raise ValueError(
                    f"the first batch sets the columns' scales, so it needs {_MIN_FIRST_BATCH} "
                    f"rows or more, and is better with some hundreds; got {num_rows}"
                )
            return self.fit(X)
        stream = Stream(self.result_) if self.stream_ is None else copy.copy(self.stream_)
        labels, self.stream_ = stream.update(self._checked(X, reset=False)), stream
        return self._noted(labels)

    @property
    def means_(self) -> np.ndarray:
        """(K, D) the clusters' means."""
        return self._current.means

    @property
    def covariances_(self) -> np.ndarray:
        """(K, D, D) the clusters' covariances."""
        return self._current.covariances

    def predict(self, X: Rows) -> np.ndarray:
        """(M,) the most probable cluster of each row."""
        return self._current.predict(self._checked(X, reset=False))

    def predict_proba(self, X: Rows) -> np.ndarray:
        """(M, K) the probability of each cluster, given that the row joins one."""
        return self._current.predict_proba(self._checked(X, reset=False))

    def score_samples(self, X: Rows) -> np.ndarray:
        """(M,) the posterior predictive log density of each row."""
        return self._current.score_samples(self._checked(X, reset=False))

    def score(self, X: Rows, y: None = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """(M, D) simulated rows, and the (M,) cluster of each."""
        return self._current.sample(n_samples, self._seed())

    def impute(self, X: Rows, num_draws: int = 100) -> Imputation:
        """An `Imputation` of the rows, with each missing cell drawn `num_draws` times."""
        return self._current.impute(self._checked(X, reset=False), num_draws, self._seed())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
