"""The `pdp-jax` command."""

CHECKPOINT = "checkpoint.npz"
