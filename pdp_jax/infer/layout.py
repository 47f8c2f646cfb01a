"""What each site of a model is to the partition, read from shapes and from the flow of data.

Nothing here needs a value, so it works inside `jit` and `vmap`. The axes are guesses: `probes`
tests them, and a wrong one costs speed but not exactness.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct
from jax.extend.core import Var
from numpyro import handlers
from numpyro.distributions import ExpandedDistribution, MaskedDistribution

from pdp_jax.infer import sites
from pdp_jax.infer.collapsed import Collapsed
from pdp_jax.infer.sites import Model, Site, Values
from pdp_jax.likelihoods.base import summarize
from pdp_jax.priors.distributions import PartitionDistribution


class Layout(NamedTuple):
    """The roles of a model's sites.

    Attributes:
        partition: The site that holds the labels.
        num_points: N.
        max_clusters: T, if the prior has a limit.
        shapes: The unconstrained shape of each continuous latent site.
        slot_axes: The latent sites with one entry for each slot, and that axis.
        derived_axes: The same for deterministic sites.
        point_axes: The sites that depend on the labels and have a term for each point.
        tied: The other sites that depend on the labels.
        constant: The sites whose terms no continuous site affects.
        direct: The observed `Collapsed` sites that take the labels as they are.
        collapsed: The one such site, if the labels affect nothing else.
        fixed_stats: No continuous site affects its sufficient statistics.
    """

    partition: str
    num_points: int
    max_clusters: int | None
    shapes: dict[str, tuple[int, ...]]
    slot_axes: dict[str, int]
    derived_axes: dict[str, int]
    point_axes: dict[str, int]
    tied: list[str]
    constant: set[str]
    direct: list[str]
    collapsed: str | None
    fixed_stats: bool


def read(model: Model) -> Layout:
    """The layout of a model, or an error that names a site that cannot be sampled."""
    trace, shapes = _outline(model)
    partition = _find_partition(trace)
    prior = trace[partition]["fn"]
    scored = {name: site for name, site in trace.items() if site["type"] == "sample"}
    direct = [
        name
        for name, site in scored.items()
        if isinstance(site["fn"], Collapsed)
        and site["fn"].z is trace[partition]["value"]
        and site["is_observed"]
        and site["scale"] is None
    ]

    def outputs(values: dict[str, Array]) -> dict[str, Mapping[str, object]]:
        labels = values[partition]
        ran = sites.run(model, {partition: labels}, lambda site: values.get(site["name"]))
        prepared = {name: ran[name]["fn"].prepare(ran[name]["value"])[:2] for name in direct}
        return {
            "terms": {name: sites.log_terms(ran[name], values) for name in scored.keys() - skipped},
            "values": {n: s["value"] for n, s in ran.items() if s["type"] == "deterministic"},
            "law": {partition: ran[partition]["fn"].law},
            "prepared": prepared,
            "stats": {name: summarize(f, x, labels, 1) for name, (x, f) in prepared.items()},
        }

    skipped, dtype = {partition, *direct}, jnp.result_type(float)
    inputs = {name: ShapeDtypeStruct(shape, dtype) for name, shape in shapes.items()}
    inputs[partition] = ShapeDtypeStruct((prior.num_points,), jnp.int32)
    found, sources, indexed = _flow(outputs, inputs, partition)

    dependent = [name for name, used in sources["terms"].items() if partition in used]
    point_axes = _axes(trace, {name: found["terms"][name] for name in dependent}, prior.num_points)
    point_plates = {frame.name for name in point_axes for frame in trace[name]["cond_indep_stack"]}
    candidates = {
        name: found["terms"][name]
        for name in shapes
        if name not in dependent and _can_be_drawn(trace[name]) and (name in indexed or not indexed)
    }
    derived = {n: v for n, v in found["values"].items() if partition not in sources["values"][n]}
    alone = len(direct) == 1 and not dependent and partition not in sources["prepared"][direct[0]]
    if not alone and prior.max_clusters is None:
        raise ValueError(
            f"site {partition!r} needs a prior with max_clusters, the number of slots that its "
            "labels index, unless the labels go only to one observed Collapsed site"
        )
    slots, avoided = (None if alone else prior.max_clusters), set() if indexed else point_plates
    affected = sources["terms"] | sources["law"] | sources["prepared"]
    return Layout(
        partition,
        prior.num_points,
        prior.max_clusters,
        shapes,
        _axes(trace, candidates, slots, avoided),
        _axes(trace, derived, slots, point_plates),
        point_axes,
        [name for name in scored if name in (*dependent, *direct) and name not in point_axes],
        {name for name, used in affected.items() if used <= {partition}},
        direct,
        direct[0] if alone else None,
        alone and sources["stats"][direct[0]] <= {partition},
    )


def _outline(model: Model) -> tuple[dict[str, Site], dict[str, tuple[int, ...]]]:
    """A trace that is good for its shapes alone, and the continuous sites' unconstrained shapes."""
    trace: dict[str, Site] = {}
    shapes: dict[str, tuple[int, ...]] = {}

    def placeholder(site: Site) -> Array | None:
        name = site["name"]
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise ValueError(f"plate {name!r} subsamples, but exact sampling needs every row")
        if site["type"] != "sample":
            return None
        base = fn = site["fn"]
        while hasattr(base, "base_dist"):
            base = base.base_dist
        partition = isinstance(base, PartitionDistribution) and not site["is_observed"]
        shape = fn.shape(site["kwargs"].get("sample_shape", ()))
        if partition and (base is not fn or len(shape) > 1 or site["scale"] is not None):
            raise ValueError(
                f"site {name!r} must be one partition: give it scalar parameters, and keep it "
                "outside plates, masks and scales"
            )
        if isinstance(base, Collapsed) and fn.batch_shape:
            raise ValueError(f"site {name!r} covers all its rows at once; take it out of the plate")
        if site["is_observed"]:
            return None
        if partition:
            return jnp.zeros(shape, jnp.int32)
        if fn.support.is_discrete:
            raise ValueError(
                f"site {name!r} is discrete and latent, and only the partition may be; "
                "observe it, or sum it out"
            )
        return sites.transform(site)(jnp.zeros(sites.transform(site).inverse_shape(shape)))

    def record() -> None:
        filled = handlers.substitute(handlers.seed(model, 0), substitute_fn=placeholder)
        trace.update(handlers.trace(filled).get_trace())
        for name, site in trace.items():
            if site["type"] == "sample" and not (site["is_observed"] or site["fn"].is_discrete):
                shapes[name] = tuple(sites.transform(site).inverse_shape(jnp.shape(site["value"])))

    jax.eval_shape(record)
    return trace, shapes


def _find_partition(trace: dict[str, Site]) -> str:
    priors = (name for name in trace if isinstance(trace[name].get("fn"), PartitionDistribution))
    names = [name for name in priors if not trace[name]["is_observed"]]
    if len(names) != 1:
        raise ValueError(
            "the model must have exactly one latent site with a partition prior, such as "
            f"PoweredDirichletProcess; it has {names or 'none'}"
        )
    return names[0]


def _can_be_drawn(site: Site) -> bool:
    """Whether the site's terms are the density of what its `sample` method draws."""
    fn = sites.entrywise(site)
    fn = fn.base_dist if isinstance(fn, ExpandedDistribution) else fn
    return site["scale"] is None and not isinstance(fn, MaskedDistribution)


def _axes(
    trace: dict[str, Site], arrays: Values, size: int | None, avoided: Collection[str] = ()
) -> dict[str, int]:
    """For each array with an axis of `size`: the outermost such plate's, or else the first."""
    axes = {}
    for name, array in arrays.items():
        site, shape = trace[name], jnp.shape(array)
        options = [axis for axis, length in enumerate(shape) if length == size]
        for frame in site["cond_indep_stack"]:
            if frame.size == size and options:
                axis = options[0]
                if site["type"] == "sample":
                    summed = site["fn"].event_dim - sites.entrywise(site).event_dim
                    axis = len(shape) - summed + frame.dim
                options = [axis] * (frame.name not in avoided) + [a for a in options if a != axis]
        if options:
            axes[name] = options[0]
    return dict(sorted(axes.items()))


def _flow(
    function: Callable[[Values], object], inputs: dict[str, ShapeDtypeStruct], partition: str
) -> tuple[dict[str, Values], dict[str, dict[str, set[str]]], set[str]]:
    """The shapes of nested outputs, the inputs behind each, and the inputs that labels index.

    Every result of an operation counts as depending on all its operands, so none is ever missed.
    """
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(inputs)
    behind: dict[Var, set[str]] = defaultdict(set)
    behind.update(zip(closed.jaxpr.invars, ({name} for name in sorted(inputs)), strict=True))

    def union(variables: Iterable[object]) -> set[str]:
        return set().union(*(behind[v] for v in variables if isinstance(v, Var)))

    indexed: set[str] = set()
    for equation in closed.jaxpr.eqns:
        kind = str(equation.params.get("name", equation.primitive.name))
        if ("gather" in kind or "take" in kind) and partition in union(equation.invars[1:]):
            indexed |= union(equation.invars[:1])
        behind.update(dict.fromkeys(equation.outvars, union(equation.invars)))
    results = jax.tree.unflatten(jax.tree.structure(shapes), closed.jaxpr.outvars)
    sources = {
        group: {name: union(jax.tree.leaves(output)) for name, output in outputs.items()}
        for group, outputs in results.items()
    }
    return shapes, sources, indexed - {partition}
