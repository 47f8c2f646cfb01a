"""`PDPGibbs`: the adapter between `chain` and NumPyro's `MCMC`."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer import HMC, NUTS
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from pdp_jax.gibbs.schedule import check_moves
from pdp_jax.infer import continuous, layout, probes
from pdp_jax.infer.chain import Chain, PDPGibbsState
from pdp_jax.infer.collapsed import WithHyperpriors
from pdp_jax.infer.density import Density
from pdp_jax.numerics.branching import anywhere, is_traced, on_host
from pdp_jax.support import checks
from pdp_jax.support.notices import ClusterLimitWarning


class _Setup(NamedTuple):
    """What the chains of one run share, so that it is compiled once."""

    arguments: tuple[Any, Any]
    chain: Chain
    init: Callable[..., tuple[PDPGibbsState, dict[str, Array]]]
    flags: dict[str, Any]
    coupled: dict[str, Array]


class PDPGibbs(MCMCKernel):
    """An MCMC kernel for a NumPyro model with one latent partition and any continuous sites.

    It leaves the model's joint posterior invariant. Labels move by Gibbs sweeps and by births,
    splits and merges; everything else moves by NUTS.

    Args:
        model: Has one latent site with a partition prior. Either its labels index sites with
            `max_clusters` entries, or they go to a `Collapsed` site.
        inner_kernel: An `HMC` or `NUTS` whose settings, `init_strategy` included, are used for the
            continuous sites. By default `NUTS(model)`.
        moves: For a `Collapsed` model, as in `fit`.
        num_slots: For a `Collapsed` model whose prior has no `max_clusters`, room for so many.

    Warns:
        ClusterLimitWarning: A draw after warm-up fills every slot.
        SlowModelWarning: The model ties its points together, or treats slots unequally.
    """

    sample_field = "z"
    default_fields = ("z", "diverging", "num_clusters", "slots_full")

    def __init__(
        self,
        model: Callable[..., Any],
        inner_kernel: HMC | None = None,
        *,
        moves: Sequence[str] | None = None,
        num_slots: int = 64,
    ) -> None:
        if not callable(model):
            raise ValueError(f"model must be a NumPyro model function; got {model!r}")
        inner_kernel = NUTS(model) if inner_kernel is None else inner_kernel
        if not isinstance(inner_kernel, HMC) or inner_kernel.model is None:
            raise ValueError(
                f"inner_kernel must be like NUTS(model) or HMC(model); got {inner_kernel!r}"
            )
        self._model, self.inner_kernel = model, inner_kernel
        self._moves, self._num_slots = check_moves(moves), checks.count("num_slots", num_slots)
        self._setup: _Setup | None = None

    @property
    def model(self) -> Callable[..., Any]:
        """The model, with a site for each hyperparameter that a `Collapsed` site leaves open."""
        return WithHyperpriors(self._model)

    def _density(self, args: tuple, kwargs: dict | None) -> Density:
        model = partial(self.model, *args, **(kwargs or {}))
        found = layout.read(model)
        if self._moves is not None and not found.collapsed:
            raise ValueError("moves applies only where the labels go to one Collapsed site alone")
        return Density(model, found, found.max_clusters or min(self._num_slots, found.num_points))

    def _set_up(self, num_warmup: int, args: tuple, kwargs: dict | None) -> _Setup:
        density, flags, coupled = self._density(args, kwargs), {}, {}
        if not density.layout.collapsed:
            findings = jax.jit(partial(probes.examine, density))()
            on_host(partial(probes.report, density), findings)
            coupled = findings.coupled
            flags = {"coupled": _any(coupled), "unequal": _any(findings.unequal)}
        kernel, strategy = (
            continuous.retargeted(self.inner_kernel),
            self.inner_kernel._init_strategy,
        )
        chain = Chain(density, kernel, strategy, self._moves, num_warmup)
        return _Setup((args, kwargs), chain, jax.jit(chain.init), flags, coupled)

    def _examined(self) -> tuple[Density, list[str]]:
        """After `init` outside `jit`: the model's density, and the sites that do not factorise."""
        assert self._setup is not None
        coupled = [name for name, found in self._setup.coupled.items() if found]
        return self._setup.chain.density, coupled

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: dict[str, Any] | None = None,
        model_args: tuple = (),
        model_kwargs: dict | None = None,
    ) -> PDPGibbsState:
        """The first state. `init_params` may hold labels, and unconstrained values of any sites."""
        setup = self._setup
        if (
            setup is None
            or setup.arguments[0] is not model_args
            or setup.arguments[1] is not model_kwargs
            or setup.chain.num_warmup != num_warmup
        ):
            setup = self._setup = self._set_up(num_warmup, model_args, model_kwargs)

        def start(key: Array, given: dict[str, Any]) -> tuple[PDPGibbsState, dict[str, Array]]:
            state, finite = setup.init(key, _checked(setup.chain.density, given))
            return state._replace(**setup.flags), finite

        given = {name: jnp.asarray(value) for name, value in (init_params or {}).items()}
        if (labels := given.get(setup.chain.density.layout.partition)) is not None:
            on_host(partial(_check_labels, setup.chain.density), labels)
        state, finite = (start if is_prng_key(rng_key) else jax.vmap(start))(rng_key, given)
        on_host(_check_start, finite)
        return state

    def sample(
        self, state: PDPGibbsState, model_args: tuple, model_kwargs: dict | None
    ) -> PDPGibbsState:
        """One step of one chain, or of a batch of chains."""
        if self._setup is None:
            raise RuntimeError("call init before sample")
        chain = self._setup.chain._replace(density=self._density(model_args, model_kwargs))
        new = (jax.vmap(chain.step) if state.i.ndim else chain.step)(state)
        first_time = new.times_full.any() & ~state.times_full.any()
        warn = partial(
            _warn_full,
            chain.density.layout.partition,
            chain.density.num_slots,
            chain.density.layout.max_clusters is None,
        )
        lax.cond(anywhere(first_time), lambda: jax.debug.callback(warn), lambda: None)
        return new

    def postprocess_fn(
        self, model_args: tuple, model_kwargs: dict | None
    ) -> Callable[[dict[str, Array]], dict[str, Array]]:
        """Maps `state.z` to the values of the latent and deterministic sites."""
        density = self._density(model_args, model_kwargs)

        def constrain(z: dict[str, Array]) -> dict[str, Array]:
            trace = density.trace(z, z[density.layout.partition])
            return {
                name: site["value"]
                for name, site in trace.items()
                if name in z or site["type"] == "deterministic"
            }

        return constrain

    def get_diagnostics_str(self, state: PDPGibbsState) -> str:
        """The text beside the progress bar."""
        full = " (slots full)" if state.slots_full else ""
        inner = self.inner_kernel.get_diagnostics_str(state.hmc_state)
        return f"{state.num_clusters} clusters{full}, {inner}"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_setup": None}


def _any(flags: dict[str, Array]) -> Array | None:
    """Whether any flag is set; None if it is already known that none is."""
    if is_traced(flags):
        return jnp.stack(list(flags.values())).any()
    return jnp.array(True) if any(flags.values()) else None


def _checked(density: Density, given: dict[str, Array]) -> dict[str, Array]:
    shapes = density.layout.shapes | {density.layout.partition: (density.layout.num_points,)}
    for name, value in given.items():
        checks.choice("each key of init_params", name, shapes)
        if value.shape != shapes[name]:
            raise ValueError(
                f"init_params[{name!r}] must have shape {shapes[name]} for each chain, in "
                f"unconstrained coordinates; got {value.shape}"
            )
    return given


def _check_labels(density: Density, labels: Array) -> None:
    if not np.isin(labels, np.arange(density.num_slots)).all():
        raise ValueError(
            f"init_params[{density.layout.partition!r}] must hold integers from 0 to "
            f"{density.num_slots - 1}"
        )


def _check_start(finite: dict[str, Array]) -> None:
    for name, flag in finite.items():
        if not np.all(flag):
            raise ValueError(
                f"the density of site {name!r} is not finite at the start. Check its data for NaN "
                "and for values outside its support; if one cluster cannot hold every point, "
                "give starting labels in init_params"
            )


def _warn_full(partition: str, num_slots: int, unlimited: bool) -> None:
    warnings.warn(
        f"site {partition!r} fills all {num_slots} slots, so the data may hold more clusters; "
        f"raise {'num_slots' if unlimited else 'max_clusters'}. "
        "The extra field 'slots_full' marks such draws",
        ClusterLimitWarning,
        stacklevel=1,
    )
