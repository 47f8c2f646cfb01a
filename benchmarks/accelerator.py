"""Sweeps that fill a GPU. With `shrink`, a check that they run, at sizes that suit a CPU."""

import jax
import jax.numpy as jnp
import numpy as np
from harness import chain, cold_and_warm, fresh

from pdp_jax import datasets, fit


def _many_chains(num_powers, num_chains, length, **options):
    run, x = chain(*datasets.grid(), length, **options)
    powers = jnp.linspace(0, 1.6, num_powers).repeat(num_chains)
    keys = jax.random.split(jax.random.key(0), len(powers))
    compiled = jax.jit(jax.vmap(lambda *arguments: run(*arguments)[1], (0, 0, None)))
    cold, warm = cold_and_warm(lambda: compiled(keys, powers, x), 1)
    return cold, warm, len(powers) * length * len(x) / warm / 1e6


def _long_table(num_rows):
    run, x = chain(*datasets.blobs(num_rows), 10)
    compiled = jax.jit(lambda key, x: run(key, None, x)[1])
    step = cold_and_warm(lambda: compiled(jax.random.key(0), x))[1] / 10
    read = jax.jit(jnp.sum)
    return 1e3 * step, 1e3 * cold_and_warm(lambda: read(x), 20)[1]


def _disagreement():
    rows, _ = datasets.blobs(2000)
    scores = []
    for device in (jax.devices()[0], jax.devices("cpu")[0]):
        with jax.default_device(device):
            scores.append(fit(rows, method="variational", progress=False).score_samples(rows))
    return np.abs(np.subtract(*scores)).max()


def _measure(shrink):
    if shrink == 1 and jax.default_backend() == "cpu":
        return "There is no GPU."
    sweep = _many_chains(16, max(128 // shrink, 1), max(100 // shrink, 3))
    textbook = {"law": "exchangeable", "moves": ("collapsed",), "alpha": 1.0}
    panel = _many_chains(17, max(100 // shrink, 1), max(500 // shrink, 3), **textbook)
    step, read = _long_table(10**7 // shrink)
    return (
        f"{jax.devices()[0].device_kind}, at 1/{shrink} of the full sizes\n"
        "16 r x 128 chains: {:.1f} s cold, {:.1f} s warm, {:.1f} million updates a second\n"
        "17 r x 100 runs x 500 collapsed sweeps: {:.1f} s cold, {:.1f} s warm\n".format(
            *sweep, *panel[:2]
        )
        + f"10^7 x 10: {step:.1f} ms an iteration, {step / read:.0f} times one read of the rows\n"
        f"Largest difference from the CPU's scores: {_disagreement():.1e}"
    )


def main(shrink=1):
    print(fresh(_measure, shrink))
