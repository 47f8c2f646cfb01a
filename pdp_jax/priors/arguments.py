"""From the arguments of `fit` and `sweep` to a prior for each chain."""

from collections.abc import Mapping
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np

from pdp_jax.priors.hyperpriors import HYPERPRIORS, R_RANGE
from pdp_jax.priors.laws import ExchangeableLaw, Law, PitmanYorLaw, SequentialLaw, is_moderate
from pdp_jax.support import checks

LawName = Literal["sequential", "exchangeable", "pitman-yor"]
LAWS: dict[str, type[Law]] = {
    "sequential": SequentialLaw,
    "exchangeable": ExchangeableLaw,
    "pitman-yor": PitmanYorLaw,
}
MAX_NORMALIZED_ROWS = 5000
"""The most rows for which a fit evaluates the exchangeable law's O(N^2) normaliser."""


def make_laws(
    law: str, given: Mapping[str, object], max_clusters: int | None, num_rows: int, count: int
) -> tuple[Law, tuple[str, ...]]:
    """A law whose parameters have shape (count,), and the names of those to learn.

    Args:
        law: A key of `LAWS`.
        given: Each parameter as a number, as (count,) numbers, or as None to learn it.
        max_clusters: The limit on the number of clusters, if any.
        num_rows: The number of points.
        count: The number of chains.
    """
    checks.choice("law", law, LAWS)
    law_type = LAWS[law]
    for name, value in given.items():
        if value is not None:
            if name not in law_type.parameter_names:
                takes = " and ".join(law_type.parameter_names)
                raise ValueError(f"{name} does not apply to law={law!r}, which takes {takes}")
            checks.parameter(name, value)
    learned = tuple(name for name in law_type.parameter_names if given[name] is None)
    if max_clusters is not None:
        max_clusters = checks.count("max_clusters", max_clusters)
    fields: dict[str, Any] = {}
    for name in law_type.parameter_names:
        value = HYPERPRIORS.on(name).start if name in learned else given[name]
        fields[name] = np.full(count, value, jnp.result_type(float))
    if law_type is ExchangeableLaw:
        if max_clusters is not None:
            raise ValueError("max_clusters does not apply to law='exchangeable'")
        if learned and num_rows > MAX_NORMALIZED_ROWS:
            raise ValueError(
                f"learning {' and '.join(learned)} under law='exchangeable' takes O(N^2) time and "
                f"is limited to {MAX_NORMALIZED_ROWS:,} rows, but X has {num_rows:,}; "
                "give both r and alpha, or use law='sequential'"
            )
    if law_type is SequentialLaw:
        powers = R_RANGE if "r" in learned else fields["r"]
        fields["moderate"] = all(is_moderate(float(r), num_rows) for r in powers)
    return law_type(**fields, max_clusters=max_clusters), learned
