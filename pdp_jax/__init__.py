"""Powered Dirichlet Process clustering on JAX and NumPyro."""

# Names load on first use, so that `pdp-jax --help` does not wait for JAX.
lazy from pdp_jax import datasets as datasets
lazy from pdp_jax import gibbs as gibbs
lazy from pdp_jax import variational as variational
lazy from pdp_jax.data.gaussian import Gaussian as Gaussian
lazy from pdp_jax.data.gaussian import StudentT as StudentT
lazy from pdp_jax.data.mixed import Categorical as Categorical
lazy from pdp_jax.data.mixed import Mixed as Mixed
lazy from pdp_jax.data.mixed import Poisson as Poisson
lazy from pdp_jax.data.words import CompoundMultinomial as CompoundMultinomial
lazy from pdp_jax.data.words import Multinomial as Multinomial
lazy from pdp_jax.estimators.lda import PoweredLDA as PoweredLDA
lazy from pdp_jax.estimators.mixture import PoweredMixture as PoweredMixture
lazy from pdp_jax.fitting import fit as fit
lazy from pdp_jax.fitting import sweep as sweep
lazy from pdp_jax.infer.collapsed import Collapsed as Collapsed
lazy from pdp_jax.infer.guide import PDPGuide as PDPGuide
lazy from pdp_jax.infer.kernel import PDPGibbs as PDPGibbs
lazy from pdp_jax.infer.objective import PDPELBO as PDPELBO
lazy from pdp_jax.infer.switching import relabel as relabel
lazy from pdp_jax.likelihoods.base import Likelihood as Likelihood
lazy from pdp_jax.priors.distributions import (
    ExchangeablePoweredProcess as ExchangeablePoweredProcess,
)
lazy from pdp_jax.priors.distributions import PitmanYorProcess as PitmanYorProcess
lazy from pdp_jax.priors.distributions import PoweredDirichletProcess as PoweredDirichletProcess
lazy from pdp_jax.priors.expectations import alpha_for as alpha_for
lazy from pdp_jax.priors.expectations import expected_cluster_sizes as expected_cluster_sizes
lazy from pdp_jax.priors.expectations import expected_num_clusters as expected_num_clusters
lazy from pdp_jax.results.comparison import Comparison as Comparison
lazy from pdp_jax.results.comparison import compare as compare
lazy from pdp_jax.results.documents import DocumentResult as DocumentResult
lazy from pdp_jax.results.fit import FitResult as FitResult
lazy from pdp_jax.results.loading import load as load
lazy from pdp_jax.results.stream import Stream as Stream
lazy from pdp_jax.results.sweep import SweepResult as SweepResult
lazy from pdp_jax.support.notices import ClusterLimitWarning as ClusterLimitWarning
lazy from pdp_jax.support.notices import ConvergenceWarning as ConvergenceWarning
lazy from pdp_jax.support.notices import MismatchWarning as MismatchWarning
lazy from pdp_jax.support.notices import SlowModelWarning as SlowModelWarning

__all__ = [name for name in dir() if not name.startswith("_")]
