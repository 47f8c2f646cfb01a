"""The `pdp-jax` command."""
