"""The variational fit for one r, to use inside your own `jit`, `vmap` and `scan`."""

from pdp_jax.variational.kernel import elbo, init, step
from pdp_jax.variational.state import VariationalInfo, VariationalState, grow

__all__ = ["VariationalInfo", "VariationalState", "elbo", "grow", "init", "step"]
