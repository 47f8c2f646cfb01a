"""The two likelihoods for documents, as users name them."""

from dataclasses import dataclass

from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Multinomial:
    """A cluster's documents all draw their words from one distribution. It suits short texts.

    That distribution is Dirichlet(concentration * base).

    Args:
        concentration: How near each cluster is to `base`; None learns it.
        base: (V,) positive weights of the words; None takes their frequencies in the corpus.

    Example:
        >>> from pdp_jax import Multinomial
        >>> Multinomial(concentration=50.0)  # for fit(counts, likelihood=...)
        Multinomial(concentration=50.0, base=None)
    """

    concentration: float | None = None
    base: ArrayLike | None = None


@dataclass(frozen=True, eq=False)
class CompoundMultinomial(Multinomial):
    """Each document draws its own word distribution around its cluster's (Wallach et al., 2010).

    That is Dirichlet(document_concentration * the cluster's), so a word that a document repeats
    says little more about its cluster than the first use did. It suits longer texts.

    Args:
        concentration: How near each cluster is to `base`; None learns it.
        base: (V,) positive weights of the words; None takes how many documents use each.
        document_concentration: How near each document is to its cluster; None learns it.

    Example:
        >>> from pdp_jax import CompoundMultinomial
        >>> CompoundMultinomial(document_concentration=100.0)  # for fit(counts, likelihood=...)
        CompoundMultinomial(concentration=None, base=None, document_concentration=100.0)
    """

    document_concentration: float | None = None
