"""A user's Gaussian mixture on the diamond, under PDPGibbs and as stick-breaking under NUTS.

Both models have the same Dirichlet process, truncation and priors, and start from their defaults.
Each run is one chain of 500 + 500 steps in a fresh process, so its time includes compilation.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from harness import fresh
from numpyro.infer import MCMC, NUTS
from sklearn.metrics import adjusted_rand_score

from pdp_jax import PDPGibbs, PoweredDirichletProcess, datasets

SLOTS, ALPHA, STEPS = 20, 1.0, 500


def clusters():
    with numpyro.plate("clusters", SLOTS):
        mu = numpyro.sample("mu", dist.Normal(0.0, 1.0).expand([2]).to_event(1))
        sigma = numpyro.sample("sigma", dist.HalfNormal(1.0))
    return mu, sigma[:, None]


def powered(x):
    z = numpyro.sample("z", PoweredDirichletProcess(ALPHA, 1.0, len(x), max_clusters=SLOTS))
    mu, sigma = clusters()
    with numpyro.plate("points", len(x)):
        numpyro.sample("x", dist.Normal(mu[z], sigma[z]).to_event(1), obs=x)


def stick_breaking(x):
    cuts = numpyro.sample("cuts", dist.Beta(1.0, ALPHA).expand([SLOTS - 1]).to_event(1))
    log_weights = jnp.pad(jnp.log(cuts), (0, 1)) + jnp.pad(jnp.cumsum(jnp.log1p(-cuts)), (1, 0))
    scores = log_weights + dist.Normal(*clusters()).to_event(1).log_prob(x[:, None])
    numpyro.factor("x", jax.nn.logsumexp(scores, 1))
    numpyro.deterministic("z", scores.argmax(1))


def measure(name, seed):
    rows, truth = datasets.diamond(seed=seed)
    kernel = PDPGibbs(powered) if name == "PDPGibbs" else NUTS(stick_breaking)
    mcmc = MCMC(kernel, num_warmup=STEPS, num_samples=STEPS, progress_bar=False)
    began = time.perf_counter()
    mcmc.run(jax.random.key(seed), rows)
    labels = np.asarray(mcmc.get_samples()["z"])[-1]
    seconds = time.perf_counter() - began
    overlaps = pd.crosstab(truth, labels).to_numpy()
    found = overlaps > 0.9 * np.maximum(overlaps.sum(0), overlaps.sum(1)[:, None])
    return {"seconds": seconds, "found": found.sum(), "ari": adjusted_rand_score(truth, labels)}


def main(seeds=3):
    runs = {}
    for seed in range(seeds):
        for name in ("PDPGibbs", "stick-breaking"):
            runs[name, seed] = fresh(measure, name, seed)
    table = pd.DataFrame.from_dict(runs, orient="index").sort_index()
    print(table.round(2).to_string())
    seconds = table.seconds.groupby(level=0).median()
    print(f"stick-breaking / PDPGibbs: {seconds['stick-breaking'] / seconds['PDPGibbs']:.1f}")
