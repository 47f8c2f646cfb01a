"""The two papers' experiments on texts, both on 20 Newsgroups."""

import itertools
import warnings
import zipfile
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import sparse

import pdp_jax
from pdp_jax.experiments import Context, Outcome, mean_and_error, with_errors
from pdp_jax.experiments.gaussians import Published
from pdp_jax.partitions.metrics import agreement


def _newsgroups(context: Context) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """The posts that have words: their counts, their groups, and which are for testing."""
    path = context.file("newsgroups.npz")
    try:
        with np.load(path) as file:
            parts = file["data"], file["indices"], file["indptr"]
            counts = sparse.csr_array(parts, tuple(file["shape"]))
            kept = counts.sum(1) > 0
            return counts[kept], file["label"][kept], file["is_test"][kept].astype(bool)
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"cannot read {path} as docs/papers.md describes it: {error}") from None


def topics(
    context: Context,
    r: list[float],
    num_topics: int,
    sweeps: int,
    runs: int,
    alpha: float = 1.0,
    beta: float = 0.1,
    published: tuple[Published, ...] = (),
    seed: int = 0,
) -> Outcome:
    """Table 1's topic-model row: each training post's main topic, against its true group."""
    counts, groups, is_test = _newsgroups(context)
    quoted, scores = [row.row() for row in published], []
    for run, power in context.each(list(itertools.product(range(runs), r))):
        model = pdp_jax.PoweredLDA(num_topics, power, alpha=alpha, beta=beta, num_sweeps=sweeps)
        model.set_params(random_state=seed + run, progress=False).fit(counts[~is_test])
        found = agreement(groups[~is_test], model.document_topics_.argmax(1))
        scores.append({"source": "ours", "r": power} | found)
    ours = mean_and_error(pd.DataFrame(scores), ["source", "r"])
    table = pd.concat([pd.DataFrame(quoted), ours])[ours.columns].sort_values("r", kind="stable")
    table = table.drop(columns=["k_error", "k_error_sem"]).astype({"runs": "Int64"})
    caption = (
        "Table 1, 20-NG. Rows marked 'published' are quoted from Poux-Medard, Velcin and Loudcher\n"
        "(2023). They were scored against other labels, so compare trends in r, not levels."
    )
    return Outcome(table, caption, shown=with_errors(table.drop(columns="runs")))


def held_out(
    context: Context,
    alpha: list[float],
    runs: int,
    num_train: int,
    num_test: int,
    num_warmup: int,
    num_samples: int,
    seed: int = 0,
) -> Outcome:
    """The probability of held-out documents under the Dirichlet and uniform processes."""
    counts, _, is_test = _newsgroups(context)
    rng, parts = np.random.default_rng(seed), []
    for name, size, mask in (("num_train", num_train, ~is_test), ("num_test", num_test, is_test)):
        if size > mask.sum():
            raise ValueError(f"{name} is {size}, but there are only {mask.sum()} such documents")
        parts.append(counts[rng.choice(np.flatnonzero(mask), size, replace=False)])
    train, test = (part[:, parts[0].sum(0) > 0] for part in parts)
    processes, scores = {"Dirichlet": 1.0, "uniform": 0.0}, []
    for value, run in context.each(list(itertools.product(alpha, range(runs)))):
        # Each run is one chain; the spread between runs stands in for R-hat.
        with warnings.catch_warnings(action="ignore", category=pdp_jax.ConvergenceWarning):
            fits: Any = pdp_jax.sweep(
                train,
                list(processes.values()),
                value,
                likelihood=pdp_jax.CompoundMultinomial(),
                order="given",
                num_chains=1,
                num_warmup=num_warmup,
                num_samples=num_samples,
                seed=seed + run,
                progress=False,
            )
        for name, fit in zip(processes, fits, strict=True):
            found = fit.held_out(test, seed=seed + run).log_probability
            scores.append((name, value, fit.posterior["num_clusters"].mean(), found))
    each = pd.DataFrame(scores, columns=["process", "alpha", "clusters", "log_probability"])
    table = mean_and_error(each, ["process", "alpha"])
    figure = Figure(figsize=(12, 4.8), layout="constrained")
    figure.suptitle(f"20 Newsgroups: means of {runs} runs, with standard errors")
    labels = {
        "log_probability": f"log probability of {num_test:,} held-out posts",
        "clusters": f"clusters among {num_train:,} training posts",
    }
    for axes, (column, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        for name, own in table.groupby("process"):
            errors = own[f"{column}_sem"]
            axes.errorbar(own["alpha"], own[column], errors, fmt="o-", label=f"{name} process")
        axes.set(xlabel="concentration, alpha", ylabel=label, xscale="log")
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.legend()
    caption = (
        "The patent abstracts of Wallach et al. (2010) are not available, so these are newsgroup\n"
        f"posts: {num_train:,} in a fixed order, and {num_test:,} held out ({test.sum():,} words)."
    )
    return Outcome(table, caption, figure, with_errors(table))
