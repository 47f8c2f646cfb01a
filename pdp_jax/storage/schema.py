"""The file format: each kind of record by its name in a file, with the names of its fields there.

These names never change. If an attribute's does, its field here becomes "in_file=attribute". A new
kind, or a new field whose class has a default for it, needs no new version; any other change does.
"""

from collections.abc import Mapping
from typing import NamedTuple

from pdp_jax.data import encoding, forms, gaussian, mixed, posterior, principal, standardize, words
from pdp_jax.data.documents import Documents
from pdp_jax.data.schema import Schema
from pdp_jax.data.table import Table
from pdp_jax.documents.kernel import DocumentState
from pdp_jax.documents.model import WordModel
from pdp_jax.gibbs.state import Assignment, GibbsInfo, GibbsState
from pdp_jax.kernels.samplers import Iteration
from pdp_jax.likelihoods import (
    base,
    discrete,
    dispersed,
    gaps,
    heavy,
    hierarchical,
    product,
    wishart,
)
from pdp_jax.priors import laws
from pdp_jax.priors.hyperpriors import Hyperpriors
from pdp_jax.storage import saved

VERSION = 2

_GAUSSIAN = "covariance mean kappa nu scale resolution"
_WISHART = "mean kappa nu scale blur learned"
_SCALING = "center forward backward kept names reasons"
_CHAIN = (
    "assignment statistics=stats prior=law likelihood tuning learned completed_rows=rows "
    "hyperpriors"
)
_UNSTATED_PRIORS = frozendict(hyperpriors=Hyperpriors(r=(1.0, 0.5), log_alpha=(0.0, 1.5)))
_TABLE = (
    "num_rows width names checksum family likelihood encoding=columns "
    "encoded_width dtype encoded_rows=_whole raw_rows=_cells"
)
_POSTERIOR = "model order labels certainty draws thin prior=law likelihood chains slots=soft"


class Kind(NamedTuple):
    """A class, its fields, and the attributes that a file means if it lacks them."""

    cls: type
    fields: str
    absent: Mapping[str, object] = frozendict()

    @property
    def attributes(self) -> dict[str, str]:
        """The attribute that holds each field."""
        return {name.split("=")[0]: name.split("=")[-1] for name in self.fields.split()}


KINDS = {
    # Results
    "saved": Kind(saved.Saved, "data result"),
    "fit": Kind(saved.Fit, "posterior seconds"),
    "sweep": Kind(saved.Sweep, "r fits true_labels=labels"),
    "stream": Kind(saved.Seating, "prior=law likelihood statistics=stats sizes"),
    "posterior": Kind(posterior.Posterior, _POSTERIOR),
    "chains": Kind(posterior.Chains, "traces=info seeds states moves num_warmup"),
    "slots": Kind(posterior.Soft, "elbo_trace statistics=stats sizes homes owner learned batched"),
    # Chains
    "table chain": Kind(GibbsState, _CHAIN, _UNSTATED_PRIORS),
    "document chain": Kind(DocumentState, f"{_CHAIN} drawn_tokens=drawn", _UNSTATED_PRIORS),
    "assignment": Kind(Assignment, "labels ranks sizes"),
    "traces": Kind(GibbsInfo, "num_clusters log_likelihood log_joint overflow acceptance"),
    "iterations": Kind(Iteration, "labels prior=law likelihood traces=info"),
    # Rows, and their encodings
    "table": Kind(Table, _TABLE),
    "documents": Kind(Documents, "num_rows width names checksum counts base likelihood"),
    "typed columns": Kind(Schema, "families kinds levels"),
    "plain columns": Kind(base.Columns, ""),
    "scaled columns": Kind(standardize.Standardized, _SCALING),
    "scaled columns and weight": Kind(standardize.Weighted, _SCALING),
    "principal axes": Kind(principal.Principal, "outer axes variances noise inner"),
    "category columns": Kind(encoding.Indicators, "names levels"),
    "count columns": Kind(encoding.Tallies, "names unit"),
    "mixed columns": Kind(encoding.SideBySide, "parts places widths unused size"),
    "reformed columns": Kind(forms.Reformed, "forms inner typical"),
    "unchanged column": Kind(forms.Form, ""),
    "column set aside": Kind(forms.Aside, "name values edges counts moments"),
    "one-hot block": Kind(forms.OneHot, "columns optional"),
    "rating": Kind(forms.Rating, "values"),
    "amount": Kind(forms.Amount, "name spikes unit tails limits whole"),
    # Likelihoods, as the user chose them
    "gaussian": Kind(gaussian.Gaussian, _GAUSSIAN),
    "student-t": Kind(gaussian.StudentT, f"{_GAUSSIAN} df"),
    "categorical": Kind(mixed.Categorical, "concentration"),
    "poisson": Kind(mixed.Poisson, "concentration"),
    "mixed": Kind(mixed.Mixed, "columns real categorical count"),
    "multinomial": Kind(words.Multinomial, "concentration base"),
    "compound": Kind(words.CompoundMultinomial, "concentration base document_concentration"),
    # The same for encoded rows, and their statistics
    "wishart": Kind(hierarchical.HierarchicalWishart, _WISHART),
    "wishart with gaps": Kind(gaps.GappyWishart, f"{_WISHART} max_gaps"),
    "wishart with weights": Kind(heavy.HeavyWishart, f"{_WISHART} max_gaps df"),
    "dirichlet": Kind(discrete.DirichletCategorical, "concentration learned base sizes"),
    "gamma": Kind(discrete.GammaPoisson, "concentration learned mean unit"),
    "beta": Kind(dispersed.BetaNegativeBinomial, "concentration learned mean unit shape"),
    "product": Kind(product.Product, "parts widths"),
    "words": Kind(WordModel, "concentration document_concentration learned"),
    "moments": Kind(wishart.Moments, "count mean scatter"),
    "weighted moments": Kind(gaps.WeightedMoments, "count mean scatter mass offset"),
    # Priors
    "hyperpriors": Kind(Hyperpriors, "r log_alpha"),
    "sequential": Kind(laws.SequentialLaw, "alpha r max_clusters moderate"),
    "exchangeable": Kind(laws.ExchangeableLaw, "alpha r max_clusters"),
    "pitman-yor": Kind(laws.PitmanYorLaw, "alpha discount max_clusters"),
}
