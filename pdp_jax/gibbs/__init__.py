"""Exact MCMC for one chain and one r, to use inside your own `jit`, `vmap` and `scan`."""

from pdp_jax.gibbs.kernel import init, step
from pdp_jax.gibbs.state import GibbsInfo, GibbsState, grow

__all__ = ["GibbsInfo", "GibbsState", "grow", "init", "step"]
