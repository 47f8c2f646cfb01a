"""Powered Dirichlet Process clustering on JAX and NumPyro."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pdp_jax import datasets as datasets
    from pdp_jax import gibbs as gibbs
    from pdp_jax import variational as variational
    from pdp_jax.comparison import Comparison as Comparison
    from pdp_jax.comparison import compare as compare
    from pdp_jax.diagnostics import ClusterLimitWarning as ClusterLimitWarning
    from pdp_jax.diagnostics import ConvergenceWarning as ConvergenceWarning
    from pdp_jax.diagnostics import MismatchWarning as MismatchWarning
    from pdp_jax.diagnostics import SlowModelWarning as SlowModelWarning
    from pdp_jax.documents.families import CompoundMultinomial as CompoundMultinomial
    from pdp_jax.documents.families import Multinomial as Multinomial
    from pdp_jax.documents.results import DocumentResult as DocumentResult
    from pdp_jax.estimator import PoweredMixture as PoweredMixture
    from pdp_jax.fitting import fit as fit
    from pdp_jax.fitting import sweep as sweep
    from pdp_jax.infer.collapsed import Collapsed as Collapsed
    from pdp_jax.infer.guide import PDPGuide as PDPGuide
    from pdp_jax.infer.kernel import PDPGibbs as PDPGibbs
    from pdp_jax.infer.objective import PDPELBO as PDPELBO
    from pdp_jax.infer.switching import relabel as relabel
    from pdp_jax.likelihoods.base import Likelihood as Likelihood
    from pdp_jax.likelihoods.gaussian import Gaussian as Gaussian
    from pdp_jax.likelihoods.gaussian import StudentT as StudentT
    from pdp_jax.likelihoods.mixed import Categorical as Categorical
    from pdp_jax.likelihoods.mixed import Mixed as Mixed
    from pdp_jax.likelihoods.mixed import Poisson as Poisson
    from pdp_jax.priors.distributions import (
        ExchangeablePoweredProcess as ExchangeablePoweredProcess,
    )
    from pdp_jax.priors.distributions import PitmanYorProcess as PitmanYorProcess
    from pdp_jax.priors.distributions import PoweredDirichletProcess as PoweredDirichletProcess
    from pdp_jax.priors.expectations import alpha_for as alpha_for
    from pdp_jax.priors.expectations import expected_cluster_sizes as expected_cluster_sizes
    from pdp_jax.priors.expectations import expected_num_clusters as expected_num_clusters
    from pdp_jax.results import FitResult as FitResult
    from pdp_jax.storage import load as load
    from pdp_jax.streams import Stream as Stream
    from pdp_jax.sweeps import SweepResult as SweepResult
    from pdp_jax.topics.estimator import PoweredLDA as PoweredLDA

# Names load on first use, so that `pdp-jax --help` does not wait for JAX.
_HOMES = {
    "Categorical": "likelihoods.mixed",
    "ClusterLimitWarning": "diagnostics",
    "Collapsed": "infer.collapsed",
    "Comparison": "comparison",
    "CompoundMultinomial": "documents.families",
    "ConvergenceWarning": "diagnostics",
    "DocumentResult": "documents.results",
    "ExchangeablePoweredProcess": "priors.distributions",
    "FitResult": "results",
    "Gaussian": "likelihoods.gaussian",
    "Likelihood": "likelihoods.base",
    "MismatchWarning": "diagnostics",
    "Mixed": "likelihoods.mixed",
    "Multinomial": "documents.families",
    "PDPELBO": "infer.objective",
    "PDPGibbs": "infer.kernel",
    "PDPGuide": "infer.guide",
    "PitmanYorProcess": "priors.distributions",
    "Poisson": "likelihoods.mixed",
    "PoweredDirichletProcess": "priors.distributions",
    "PoweredLDA": "topics.estimator",
    "PoweredMixture": "estimator",
    "SlowModelWarning": "diagnostics",
    "Stream": "streams",
    "StudentT": "likelihoods.gaussian",
    "SweepResult": "sweeps",
    "alpha_for": "priors.expectations",
    "compare": "comparison",
    "datasets": "datasets",
    "expected_cluster_sizes": "priors.expectations",
    "expected_num_clusters": "priors.expectations",
    "fit": "fitting",
    "gibbs": "gibbs",
    "load": "storage",
    "relabel": "infer.switching",
    "sweep": "fitting",
    "variational": "variational",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_HOMES[name]}")
    return module if name == _HOMES[name] else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
