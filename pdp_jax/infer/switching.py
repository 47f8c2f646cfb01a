"""Undo label switching, so that per-cluster sites can be summarised."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pdp_jax.infer import layout
from pdp_jax.infer.kernel import PDPGibbs
from pdp_jax.partitions.summary import num_summarized, overlaps, summarize_draws


class Relabelled(NamedTuple):
    """Draws in terms of one summary partition with K clusters.

    Attributes:
        labels: (N,) the summary partition, largest cluster first, as in `fit`.
        certainty: (N,) the share of draws that put each point in its cluster.
        samples: Every site, with the leading axes that it came with. A per-cluster site has K
            entries: for each summary cluster, those of the slot that holds most of its points.
            The partition site names the summary cluster that each point's slot overlaps most.
    """

    labels: np.ndarray
    certainty: np.ndarray
    samples: dict[str, np.ndarray]


def relabel(
    model: Callable[..., object], samples: Mapping[str, ArrayLike], *args: object, **kwargs: object
) -> Relabelled:
    """Number the clusters of every draw alike, and drop the empty slots.

    Args:
        model: The model that `PDPGibbs` sampled.
        samples: From `MCMC.get_samples`, grouped by chain or not.
        *args: The model's arguments.
        **kwargs: Its keyword arguments.

    Returns:
        The summary partition's `labels`, each point's `certainty`, and the renumbered `samples`.

    Example:
        >>> import numpy as np
        >>> import numpyro
        >>> import numpyro.distributions as dist
        >>> from pdp_jax import PoweredDirichletProcess, relabel
        >>> def model(y):
        ...     z = numpyro.sample("z", PoweredDirichletProcess(1.0, 0.8, len(y), max_clusters=2))
        ...     mu = numpyro.sample("mu", dist.Normal(0.0, 10.0).expand([2]))
        ...     numpyro.sample("y", dist.Normal(mu[z]), obs=y)
        >>> samples = {"z": [[0, 0, 1], [1, 1, 0]], "mu": [[0.1, 9.0], [9.2, 0.3]]}
        >>> relabel(model, samples, np.array([0.0, 0.4, 9.1])).samples["mu"].tolist()
        [[0.1, 9.0], [0.3, 9.2]]
    """
    found = layout.read(partial(PDPGibbs(model).model, *args, **kwargs))
    if np.shape(samples.get(found.partition, ()))[-1:] != (found.num_points,):
        raise ValueError(
            f"samples must hold site {found.partition!r}, with {found.num_points} labels a draw"
        )
    result = {name: np.asarray(value) for name, value in samples.items()}
    leading = result[found.partition].shape[:-1]
    draws = result[found.partition].reshape(-1, found.num_points)
    spaced = np.linspace(0, len(draws) - 1, min(num_summarized(found.num_points), len(draws)))
    labels, certainty = summarize_draws(draws[spaced.astype(int)])

    homes, renamed = np.empty((len(draws), labels.max() + 1), int), np.empty_like(draws)
    for i, draw in enumerate(draws):
        table = overlaps(labels, draw)
        homes[i], renamed[i] = table.argmax(1), table.argmax(0)[draw]
    result[found.partition] = renamed.reshape(*leading, -1)
    for name, axis in (found.slot_axes | found.derived_axes).items():
        if name in result:
            after = result[name].ndim - len(leading) - axis - 1
            index = homes.reshape(*leading, *[1] * axis, -1, *[1] * after)
            result[name] = np.take_along_axis(result[name], index, len(leading) + axis)
    return Relabelled(labels, certainty, result)
