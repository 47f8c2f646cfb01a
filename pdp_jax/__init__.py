"""Powered Dirichlet Process clustering on JAX and NumPyro."""

# Names load on first use, so that `pdp-jax --help` does not wait for JAX.
lazy from pdp_jax import datasets as datasets
lazy from pdp_jax import gibbs as gibbs
lazy from pdp_jax import variational as variational
lazy from pdp_jax.comparison import Comparison as Comparison
lazy from pdp_jax.comparison import compare as compare
lazy from pdp_jax.diagnostics import ClusterLimitWarning as ClusterLimitWarning
lazy from pdp_jax.diagnostics import ConvergenceWarning as ConvergenceWarning
lazy from pdp_jax.diagnostics import MismatchWarning as MismatchWarning
lazy from pdp_jax.diagnostics import SlowModelWarning as SlowModelWarning
lazy from pdp_jax.documents.families import CompoundMultinomial as CompoundMultinomial
lazy from pdp_jax.documents.families import Multinomial as Multinomial
lazy from pdp_jax.documents.results import DocumentResult as DocumentResult
lazy from pdp_jax.estimator import PoweredMixture as PoweredMixture
lazy from pdp_jax.fitting import fit as fit
lazy from pdp_jax.fitting import sweep as sweep
lazy from pdp_jax.infer.collapsed import Collapsed as Collapsed
lazy from pdp_jax.infer.guide import PDPGuide as PDPGuide
lazy from pdp_jax.infer.kernel import PDPGibbs as PDPGibbs
lazy from pdp_jax.infer.objective import PDPELBO as PDPELBO
lazy from pdp_jax.infer.switching import relabel as relabel
lazy from pdp_jax.likelihoods.base import Likelihood as Likelihood
lazy from pdp_jax.likelihoods.gaussian import Gaussian as Gaussian
lazy from pdp_jax.likelihoods.gaussian import StudentT as StudentT
lazy from pdp_jax.likelihoods.mixed import Categorical as Categorical
lazy from pdp_jax.likelihoods.mixed import Mixed as Mixed
lazy from pdp_jax.likelihoods.mixed import Poisson as Poisson
lazy from pdp_jax.priors.distributions import (
    ExchangeablePoweredProcess as ExchangeablePoweredProcess,
)
lazy from pdp_jax.priors.distributions import PitmanYorProcess as PitmanYorProcess
lazy from pdp_jax.priors.distributions import PoweredDirichletProcess as PoweredDirichletProcess
lazy from pdp_jax.priors.expectations import alpha_for as alpha_for
lazy from pdp_jax.priors.expectations import expected_cluster_sizes as expected_cluster_sizes
lazy from pdp_jax.priors.expectations import expected_num_clusters as expected_num_clusters
lazy from pdp_jax.results import FitResult as FitResult
lazy from pdp_jax.storage import load as load
lazy from pdp_jax.streams import Stream as Stream
lazy from pdp_jax.sweeps import SweepResult as SweepResult
lazy from pdp_jax.topics.estimator import PoweredLDA as PoweredLDA

__all__ = [name for name in dir() if not name.startswith("_")]
