"""The variational fit for one r, to use inside your own `jit`, `vmap` and `scan`."""

from pdp_jax.variational.kernel import VariationalInfo, VariationalState, elbo, grow, init, step

__all__ = ["VariationalInfo", "VariationalState", "elbo", "grow", "init", "step"]
