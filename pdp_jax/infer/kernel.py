"""`PDPGibbs`: the adapter between `chain` and NumPyro's `MCMC`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike
from numpyro.infer import HMC, NUTS
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from pdp_jax.gibbs.schedule import Move, check_moves
from pdp_jax.infer import continuous, layout, probes
from pdp_jax.infer.chain import Chain, PDPGibbsState
from pdp_jax.infer.collapsed import WithHyperpriors
from pdp_jax.infer.density import Density
from pdp_jax.infer.sites import Values
from pdp_jax.numerics.branching import anywhere, is_traced, on_host
from pdp_jax.support import checks
from pdp_jax.support.notices import ClusterLimitWarning


class _Setup(NamedTuple):
    """What the chains of one run share, so that it is compiled once."""

    args: tuple
    kwargs: dict | None
    chain: Chain
    init: Callable[[Array, Values], tuple[PDPGibbsState, Values]]
    findings: probes.Findings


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

    Example:
        >>> import numpy as np
        >>> import jax
        >>> import numpyro
        >>> from pdp_jax import Collapsed, Gaussian, PDPGibbs, PoweredDirichletProcess
        >>> def model(x):
        ...     z = numpyro.sample("z", PoweredDirichletProcess(1.0, 0.8, len(x)))
        ...     numpyro.sample("x", Collapsed(Gaussian(kappa=0.01, nu=4, scale=1), z), obs=x)
        >>> kernel = PDPGibbs(model, moves=["collapsed"])
        >>> mcmc = numpyro.infer.MCMC(kernel, num_warmup=50, num_samples=50, progress_bar=False)
        >>> mcmc.run(jax.random.key(0), np.array([0.0, 0.1, 0.2, 9.0, 9.1]))
        >>> mcmc.get_samples()["z"][-1].tolist()
        [0, 0, 0, 1, 1]
    """

    sample_field = "z"
    default_fields = ("z", "diverging", "num_clusters", "slots_full")

    def __init__(
        self,
        model: Callable[..., object],
        inner_kernel: HMC | None = None,
        *,
        moves: Sequence[Move] | None = None,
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
    def model(self) -> Callable[..., object]:
        """The model, with a site for each hyperparameter that a `Collapsed` site leaves open."""
        return WithHyperpriors(self._model)

    def _density(self, args: tuple, kwargs: dict | None) -> Density:
        model = partial(self.model, *args, **(kwargs or {}))
        found = layout.read(model)
        if self._moves is not None and not found.collapsed:
            raise ValueError("moves applies only where the labels go to one Collapsed site alone")
        return Density(model, found, found.max_clusters or min(self._num_slots, found.num_points))

    def _set_up(self, num_warmup: int, args: tuple, kwargs: dict | None) -> _Setup:
        density, findings = self._density(args, kwargs), probes.Findings({}, {}, {})
        if not density.layout.collapsed:
            findings = jax.jit(partial(probes.examine, density))()
            on_host(partial(probes.report, density), findings)
        kernel = continuous.retargeted(self.inner_kernel)
        chain = Chain(density, kernel, self.inner_kernel._init_strategy, self._moves, num_warmup)
        return _Setup(args, kwargs, chain, jax.jit(chain.init), findings)

    def _started(self) -> _Setup:
        if self._setup is None:
            raise RuntimeError("call init before sample")
        return self._setup

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Mapping[str, ArrayLike] | None = None,
        model_args: tuple = (),
        model_kwargs: dict | None = None,
    ) -> PDPGibbsState:
        """The first state. `init_params` may hold labels, and unconstrained values of any sites."""
        setup = self._setup
        if (
            setup is None
            or setup.args is not model_args
            or setup.kwargs is not model_kwargs
            or setup.chain.num_warmup != num_warmup
        ):
            setup = self._setup = self._set_up(num_warmup, model_args, model_kwargs)
        density, findings = setup.chain.density, setup.findings
        coupled, unequal = _any(findings.coupled), _any(findings.unequal)

        def start(key: Array, given: Values) -> tuple[PDPGibbsState, Values]:
            _check_shapes(density, given)
            state, finite = setup.init(key, given)
            return state._replace(coupled=coupled, unequal=unequal), finite

        given = {name: jnp.asarray(value) for name, value in (init_params or {}).items()}
        if density.layout.partition in given:
            on_host(partial(_check_labels, density), given[density.layout.partition])
        state, finite = (start if is_prng_key(rng_key) else jax.vmap(start))(rng_key, given)
        on_host(_check_start, finite)
        return state

    def sample(
        self, state: PDPGibbsState, model_args: tuple, model_kwargs: dict | None
    ) -> PDPGibbsState:
        """The state after one step of one chain, or of a batch of chains."""
        chain = self._started().chain._replace(density=self._density(model_args, model_kwargs))
        new = (jax.vmap(chain.step) if state.i.ndim else chain.step)(state)
        first_time = new.times_full.any() & ~state.times_full.any()
        warn = partial(_warn_full, chain.density.layout, chain.density.num_slots)
        lax.cond(anywhere(first_time), lambda: jax.debug.callback(warn), lambda: None)
        return new

    def postprocess_fn(
        self, model_args: tuple, model_kwargs: dict | None
    ) -> Callable[[Values], Values]:
        """A function from `state.z` to the values of the latent and deterministic sites."""
        density = self._density(model_args, model_kwargs)

        def constrain(z: Values) -> Values:
            trace = density.trace(z, z[density.layout.partition])
            kept = (name for name in trace if name in z or trace[name]["type"] == "deterministic")
            return {name: trace[name]["value"] for name in kept}

        return constrain

    def get_diagnostics_str(self, state: PDPGibbsState) -> str:
        """The text beside the progress bar."""
        full = " (slots full)" if state.slots_full else ""
        inner = self.inner_kernel.get_diagnostics_str(state.hmc_state)
        return f"{state.num_clusters} clusters{full}, {inner}"

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_setup": None}


def _any(flags: dict[str, Array]) -> Array | None:
    """Whether any flag is set; None if it is already known that none is."""
    if is_traced(flags):
        return jnp.stack(list(flags.values())).any()
    return jnp.array(True) if any(flags.values()) else None


def _check_shapes(density: Density, given: Values) -> None:
    shapes = density.layout.shapes | {density.layout.partition: (density.layout.num_points,)}
    for name, value in given.items():
        checks.choice("each key of init_params", name, shapes)
        if value.shape != shapes[name]:
            raise ValueError(
                f"init_params[{name!r}] must have shape {shapes[name]} for each chain, in "
                f"unconstrained coordinates; got {value.shape}"
            )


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


def _warn_full(found: layout.Layout, num_slots: int) -> None:
    warnings.warn(
        f"site {found.partition!r} fills all {num_slots} slots, so the data may hold more "
        f"clusters; raise {'num_slots' if found.max_clusters is None else 'max_clusters'}. "
        "The extra field 'slots_full' marks such draws",
        ClusterLimitWarning,
        stacklevel=1,
    )
