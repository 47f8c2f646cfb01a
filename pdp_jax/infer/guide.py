"""`PDPGuide`: a mean-field family for a user's model, started from a short run of `PDPGibbs`."""

import math
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from numpy.typing import ArrayLike
from numpyro import distributions as dist
from numpyro import handlers

from pdp_jax.infer.chain import PDPGibbsState
from pdp_jax.infer.density import Density
from pdp_jax.infer.kernel import PDPGibbs
from pdp_jax.infer.layout import Layout
from pdp_jax.infer.sites import Position, Values
from pdp_jax.likelihoods.base import expected_scores, summarize
from pdp_jax.numerics.branching import is_traced
from pdp_jax.numerics.pytrees import take
from pdp_jax.partitions import counting
from pdp_jax.partitions.summary import overlaps, summarize_draws, variation_of_information
from pdp_jax.support import checks
from pdp_jax.support.notices import SlowModelWarning
from pdp_jax.variational.kernel import check_likelihood

_NUM_DRAWS = 40
_FALLBACK_SPREAD = 1e-3


class Frame(NamedTuple):
    """What the short run fixes: the open slots, and an origin and units for the parameters.

    Attributes:
        slots: (K,) the slots that may hold points.
        position: A whole position, for the entries of the other slots.
        center: Of the shared sites and the open slots, as one vector.
        spread: Likewise.
        unravel: From such a vector to the shared sites and the (K, P) rows.
        logits: (N, K) starting logits of the labels.
    """

    layout: Layout
    num_slots: int
    slots: np.ndarray
    position: Position
    center: Array
    spread: Array
    unravel: Callable[[Array], tuple[Position, Array]]
    logits: Array

    @property
    def closed(self) -> Array:
        """(T,) mask of the slots that hold no points."""
        return jnp.asarray(~np.isin(np.arange(self.num_slots), self.slots))

    def draw(self, key: Array, density: Density, params: Mapping[str, Array]) -> Position:
        """A draw of the continuous sites."""
        white = jnp.exp(params["pdp_log_scale"]) * jax.random.normal(key, self.center.shape)
        shared, rows = self.unravel(self.center + self.spread * (params["pdp_loc"] + white))
        rows = density.rows(self.position).at[self.slots].set(rows)
        return density.with_rows(self.position | shared, rows)

    def entropy(self, params: Mapping[str, Array]) -> Array:
        """The entropy of `draw`."""
        scales = params["pdp_log_scale"] + jnp.log(self.spread)
        return (scales + math.log(2 * math.pi * math.e) / 2).sum()


class _Drawn(dist.Delta):
    """A value of the guide. A stock objective would score it, and get a wrong gradient."""

    def log_prob(self, value: Array) -> Array:
        raise ValueError(
            "PDPGuide needs its own objective: SVI(model, guide, optimizer, PDPELBO())"
        )


class PDPGuide:
    """A guide for `numpyro.infer.SVI`, for the models that `PDPGibbs` takes. Use it with `PDPELBO`.

    Each point's label is categorical, and each unconstrained coordinate is normal, independently.
    Gradients cannot open or merge clusters, so a short run of `PDPGibbs` finds them when SVI
    starts. The parameters are in that run's units, so they belong to this guide object
    until SVI starts it again on other data.

    Args:
        model: Must factorise over points and slots.
        num_warmup: The warm-up of that run.
        init_params: Its start, as for `PDPGibbs`.

    Example:
        >>> import numpy as np
        >>> import jax
        >>> import numpyro
        >>> from pdp_jax import Collapsed, Gaussian, PDPELBO, PDPGuide, PoweredDirichletProcess
        >>> def model(x):
        ...     z = numpyro.sample("z", PoweredDirichletProcess(1.0, 0.8, len(x)))
        ...     numpyro.sample("x", Collapsed(Gaussian(kappa=0.01, nu=4, scale=1), z), obs=x)
        >>> svi = numpyro.infer.SVI(model, PDPGuide(model), numpyro.optim.Adam(0.05), PDPELBO())
        >>> state = svi.init(jax.random.key(0), np.array([0.0, 0.1, 0.2, 9.0, 9.1]))
        >>> svi.get_params(state)["pdp_logits"].shape  # 5 points in 2 clusters
        (5, 2)
    """

    def __init__(
        self,
        model: Callable[..., object],
        *,
        num_warmup: int = 200,
        init_params: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self._kernel, self._init_params = PDPGibbs(model), init_params
        self._num_warmup = checks.count("num_warmup", num_warmup, 0)
        self._frame: Frame | None = None
        self._arguments: tuple[tuple, dict[str, object]] = (), {}

    @property
    def model(self) -> Callable[..., object]:
        """The model, with a site for each hyperparameter that a `Collapsed` site leaves open."""
        return self._kernel.model

    def bind(self, params: Values, args: tuple, kwargs: dict[str, object]) -> tuple[Frame, Density]:
        """The frame, and the model's density at these values of its own `param` sites."""
        if self._frame is None:
            raise RuntimeError("the guide has not started; call SVI.init or SVI.run first")
        model = handlers.substitute(partial(self.model, *args, **kwargs), dict(params))
        return self._frame, Density(model, self._frame.layout, self._frame.num_slots)

    def __call__(self, *args: object, **kwargs: object) -> dict[str, Array]:
        """A draw of every latent site. Slots without points are drawn from their prior."""
        keys = jax.random.split(numpyro.prng_key(), 4)
        fitted = numpyro.param("pdp_logits") is not None
        if self._frame is None or not (fitted or _alike(self._arguments, (args, kwargs))):
            with handlers.block():
                self._frame = self._start(keys[0], args, kwargs)
            self._arguments = args, kwargs
        # `Predictive` leaves the observations out, so draws use the arguments of the start.
        frame, density = self.bind({}, *self._arguments)
        params = {
            "pdp_loc": numpyro.param("pdp_loc", jnp.zeros_like(frame.center)),
            "pdp_log_scale": numpyro.param("pdp_log_scale", jnp.zeros_like(frame.center)),
            "pdp_logits": numpyro.param("pdp_logits", frame.logits),
        }
        with handlers.block():
            values = jax.jit(partial(_sample, frame, density))(keys[1:], params)
        drawn = {name: _Drawn(value, event_dim=value.ndim) for name, value in values.items()}
        return {name: numpyro.sample(name, delta) for name, delta in drawn.items()}

    def _start(self, key: Array, args: tuple, kwargs: dict[str, object]) -> Frame:
        if is_traced((key, args, kwargs)):
            raise ValueError("PDPGuide must start outside jit and vmap; call SVI.init there first")
        kernel = self._kernel
        with warnings.catch_warnings(action="ignore", category=SlowModelWarning):
            state = kernel.init(key, self._num_warmup, self._init_params, args, kwargs)
        setup = kernel._started()
        if coupled := [name for name, found in setup.findings.coupled.items() if found]:
            raise ValueError(
                f"PDPGuide needs a model that factorises over points and slots, and site "
                f"{', '.join(map(repr, coupled))} does not; PDPGibbs can sample it"
            )

        def step(state: PDPGibbsState, _: None) -> tuple[PDPGibbsState, Position]:
            state = kernel.sample(state, args, kwargs)
            return state, state.z

        draws = lax.scan(step, state, length=self._num_warmup + _NUM_DRAWS)[1]
        kept = {name: np.asarray(a)[-_NUM_DRAWS:] for name, a in draws.items()}
        return _frame(setup.chain.density, kept)


def _alike(old: object, new: object) -> bool:
    """Whether two sets of arguments are equal, as far as those with values can show."""
    olds, news = jax.tree.leaves(old), jax.tree.leaves(new)
    same = (a is b or is_traced(b) or np.array_equal(a, b) for a, b in zip(olds, news, strict=True))
    return len(olds) == len(news) and all(same)


def _sample(frame: Frame, density: Density, keys: Array, params: Values) -> Values:
    labels = jax.random.categorical(keys[0], params["pdp_logits"])
    if frame.layout.max_clusters is None:
        labels = counting.by_first_appearance(labels, len(frame.slots))
    else:
        labels = jnp.asarray(frame.slots)[labels]
    position = frame.draw(keys[1], density, params)
    trace = density.trace(density.redraw(keys[2], position, labels, frame.closed), labels)
    return {name: trace[name]["value"] for name in (frame.layout.partition, *position)}


def _frame(density: Density, draws: dict[str, Any]) -> Frame:
    """Keep the lasting clusters of the most typical draw, and follow them through the others."""
    layout = density.layout
    labels = draws.pop(layout.partition)
    summary = summarize_draws(labels).labels
    typical = int(np.argmin([variation_of_information(summary, draw) for draw in labels]))
    slots = np.unique(overlaps(summary, labels[typical]).argmax(1))
    homes = np.stack([overlaps(labels[typical], draw).argmax(1)[slots] for draw in labels])

    every = jax.vmap(density.rows, axis_size=len(labels))(draws)
    rows = np.take_along_axis(np.asarray(every), homes[..., None], 1)
    tracks = {name: a for name, a in draws.items() if name not in layout.slot_axes}, rows
    centers = jax.tree.map(lambda a: np.median(a, 0), tracks)
    # The median absolute deviation, as a normal's sd: a short run has not lost all its outliers.
    spreads = jax.tree.map(lambda a, m: 1.48 * np.median(np.abs(a - m), 0), tracks, centers)
    (center, unravel), spread = ravel_pytree(centers), ravel_pytree(spreads)[0]
    position = {name: jnp.asarray(a[typical]) for name, a in draws.items()} | centers[0]
    position = density.with_rows(position, density.rows(position).at[slots].set(centers[1]))

    @jax.jit
    def scores(position: Position, labels: Array) -> Array:
        if not layout.collapsed:
            return density.table(position, slots)
        x, likelihood, _ = density.collapsed(position)
        check_likelihood(likelihood)
        stats = summarize(likelihood, x, labels, density.num_slots)
        return expected_scores(likelihood, take(stats, slots), x)

    logits = scores(position, labels[typical]) + np.log(np.bincount(labels[typical])[slots])
    logits = jnp.maximum(jax.nn.log_softmax(logits), -1e4).astype(center.dtype)
    spread = jnp.where(spread > 0, spread, _FALLBACK_SPREAD)
    return Frame(layout, density.num_slots, slots, position, center, spread, unravel, logits)
