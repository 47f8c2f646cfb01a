"""The Gaussian mixtures of the PDP paper: Table 1, Figs. 3 and 4, and the effect of slow mixing."""

import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import sklearn.datasets
from matplotlib.figure import Figure

import pdp_jax
from pdp_jax.experiments import Context, Outcome, mean_and_error, with_errors
from pdp_jax.experiments.recipe import Ends, Recipe
from pdp_jax.partitions.metrics import agreement
from pdp_jax.plots.clusters import draw_points

_DESIGNS = ("density", "diamond", "grid")
_MEASURED = {"iris": "iris", "wine": "wine", "cancer": "breast_cancer"}
_PANELS = {
    "agreement (higher is better)": {
        "ami": "adjusted mutual information",
        "ari": "adjusted Rand index",
        "fowlkes_mallows": "Fowlkes-Mallows",
    },
    "error (lower is better)": {"nvi": "normalised VI", "k_error": "|K - true K| / true K"},
    "log marginal likelihood per row": {"log_marginal": "log p(X | labels) / N"},
}

type _Data = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Published:
    """One row of the paper's Table 1. Each score is a mean and its standard error."""

    r: float
    ami: list[float]
    ari: list[float]
    nvi: list[float]
    k_error: tuple[float, ...] = (np.nan, np.nan)

    def row(self) -> dict[str, object]:
        """As a row of `mean_and_error`."""
        scores = asdict(self)
        row = {"source": "published", "r": scores.pop("r")}
        for name, pair in scores.items():
            if len(pair) != 2:
                raise ValueError(f"published.{name} must be [mean, standard error]; got {pair}")
            row[name], row[f"{name}_sem"] = pair
        return row


@dataclass(frozen=True)
class Case(Recipe):
    """A recipe, the values of r to run it at, and the paper's results for any of them."""

    r: tuple[float, ...] = (0.0, 1.0)
    published: tuple[Published, ...] = ()


def _points(path: Path, columns: list[str]) -> pd.DataFrame:
    try:
        return pd.read_csv(path, usecols=columns)[columns]
    except ValueError as error:
        raise ValueError(f"cannot read the columns {columns} of {path}: {error}") from None


def _load(context: Context, name: str) -> _Data:
    if name in _MEASURED:
        return getattr(sklearn.datasets, f"load_{_MEASURED[name]}")(return_X_y=True)
    if name not in _DESIGNS:
        raise ValueError(f"unknown key 'datasets.{name}'; the keys are {[*_DESIGNS, *_MEASURED]}")
    if context.data is None:
        return getattr(pdp_jax.datasets, name)()
    frame = _points(context.file(f"{name}.csv"), ["x", "y", "label"])
    return frame[["x", "y"]].to_numpy(float), frame["label"].to_numpy()


def _origin(context: Context) -> str:
    points = "fresh draws from the paper's designs" if context.data is None else "read from --data"
    return f"The synthetic points are {points}. Standard errors are over runs."


def _scores(truth: np.ndarray, ends: Ends, **keys: object) -> list[dict]:
    return [
        keys | agreement(truth, z) | {"log_marginal": fit / len(z), "clusters": len(set(z))}
        for z, fit in zip(*ends, strict=True)
    ]


def _by_recipe(
    context: Context, data: dict[str, _Data], cases: dict[str, Case], runs: int, seed: int
) -> list[dict]:
    scores = []
    jobs = [(name, r) for name in cases for r in cases[name].r]
    for name, r in context.each(jobs):
        rows, truth = data[name]
        ends = cases[name].run(rows, r, runs, seed)
        scores += _scores(truth, ends, dataset=name, source="recipe", r=r)
    return scores


def _averaged(scores: list[dict]) -> pd.DataFrame:
    return mean_and_error(pd.DataFrame(scores), ["dataset", "source", "r"])


def table(
    context: Context, datasets: dict[str, Case], runs: int, default_runs: int, seed: int = 0
) -> Outcome:
    """Table 1: the published rows, the paper's recipe, and `fit` with its defaults."""
    data = {name: _load(context, name) for name in datasets}
    quoted = [{"dataset": name} | p.row() for name in datasets for p in datasets[name].published]
    scores = _by_recipe(context, data, datasets, runs, seed)
    for name, run in context.each([(name, run) for name in data for run in range(default_runs)]):
        rows, truth = data[name]
        fit = pdp_jax.fit(rows, seed=seed + run, progress=False)
        marginal = fit.posterior["log_likelihood"].mean(dtype=np.float64)
        ends = fit.labels[None], np.array([marginal])
        scores += _scores(truth, ends, dataset=name, source="defaults", r=np.nan)
    ours = _averaged(scores)
    both = pd.concat([pd.DataFrame(quoted), ours])[ours.columns].astype({"runs": "Int64"})
    place = both.assign(dataset=both["dataset"].map(list(data).index)).reset_index(drop=True)
    both = both.iloc[place.sort_values(["dataset", "r"], kind="stable").index]
    caption = (
        "Table 1. Rows marked 'published' are quoted from Poux-Medard et al. (2023).\n"
        "'recipe' is the last state of their sampler; 'defaults' is fit(X), which learns r.\n"
    )
    return Outcome(both, caption + _origin(context), shown=with_errors(both.drop(columns="runs")))


def curves(context: Context, datasets: dict[str, Case], runs: int, seed: int = 0) -> Outcome:
    """Fig. 3: the six metrics against r, by the paper's recipe."""
    data = {name: _load(context, name) for name in datasets}
    scores = _averaged(_by_recipe(context, data, datasets, runs, seed))
    figure = Figure(figsize=(4.6 * len(data), 13), layout="constrained")
    figure.suptitle(f"The paper's recipe: means of {runs} runs, with standard errors")
    panels = figure.subplots(4, len(data), squeeze=False).T
    for name, (top, *below) in zip(data, panels, strict=True):
        rows, truth = data[name]
        draw_points(top, rows[:, :2], np.unique(truth, return_inverse=True)[1])
        top.set(title=f"{name}: {len(set(truth))} true clusters", xlabel="x", ylabel="y")
        own = scores[scores["dataset"] == name].sort_values("r")
        for axes, (title, metrics) in zip(below, _PANELS.items(), strict=True):
            for metric, label in metrics.items():
                axes.errorbar(own["r"], own[metric], own[f"{metric}_sem"], fmt=".-", label=label)
            axes.axvline(1, color="grey", linestyle="--", label="Dirichlet process")
            axes.set(xlabel="r", ylabel=title)
            axes.legend(fontsize=8)
    return Outcome(scores, f"Fig. 3. {_origin(context)}", figure, with_errors(scores))


def mixing(context: Context, datasets: dict[str, Case], runs: int, seed: int = 0) -> Outcome:
    """The paper's model under its own sampler, and under both laws with all of our moves."""
    data = {name: _load(context, name) for name in datasets}
    scores = _by_recipe(context, data, datasets, runs, seed)
    laws: list[Literal["exchangeable", "sequential"]] = ["exchangeable", "sequential"]
    jobs = [(name, law) for name in datasets for law in laws]
    for name, law in context.each(jobs):
        (rows, truth), case = data[name], datasets[name]
        fits = pdp_jax.sweep(
            rows,
            case.r,
            alpha=1.0,
            law=law,
            likelihood=case.likelihood(rows.shape[1]),
            moves=("collapsed", "split_merge"),
            init=np.zeros(len(rows), int),
            num_chains=runs,
            num_warmup=case.sweeps - 1,
            num_samples=1,
            seed=seed,
            progress=False,
        )
        for r, fit in zip(case.r, fits, strict=True):
            ends = fit.draws[:, -1], fit.posterior["log_likelihood"][:, -1]
            scores += _scores(truth, ends, dataset=name, source=f"{law} + split-merge", r=r)
    averaged = _averaged(scores).sort_values(["dataset", "r"], kind="stable")
    shown = with_errors(averaged)[["dataset", "r", "source", "ari", "clusters"]]
    caption = "The last state of each run, all with the paper's likelihood, start and length.\n"
    return Outcome(averaged, caption + _origin(context), shown=shown)


def inscriptions(context: Context, recipe: Case, runs: int, seed: int = 0) -> Outcome:
    """Fig. 4: clusters of Roman inscriptions, by the paper's recipe and by our defaults."""
    rows = _points(context.file("antoni.csv"), ["east_m", "north_m"]).to_numpy(float)
    found = []
    figure = Figure(figsize=(6 * len(recipe.r), 9), layout="constrained")
    panels = figure.subplots(2, len(recipe.r), squeeze=False).T
    with warnings.catch_warnings(action="ignore", category=pdp_jax.ConvergenceWarning):
        fits = pdp_jax.sweep(rows, recipe.r, seed=seed, progress=context.progress)
    for r, fit, pair in context.each(list(zip(recipe.r, fits, panels, strict=True))):
        ends = [np.unique(z, return_inverse=True)[1] for z in recipe.run(rows, r, runs, seed)[0]]
        found += [{"source": "recipe", "r": r, "clusters": z.max() + 1} for z in ends]
        rhat = fit.rhat["log_joint"]
        found.append({"source": "defaults", "r": r, "clusters": fit.num_clusters, "rhat": rhat})
        shown = {f"recipe, median of {runs} runs": sorted(ends, key=np.max)[runs // 2]}
        for axes, (title, z) in zip(pair, (shown | {"defaults": fit.labels}).items(), strict=True):
            draw_points(axes, rows / 1000, z)
            axes.set(xlabel="east (km)", ylabel="north (km)")
            axes.set_title(f"r = {r:g}, {title}: {z.max() + 1} clusters")
    averaged = mean_and_error(pd.DataFrame(found), ["source", "r"])
    caption = "Fig. 4. Larger markers are places with more inscriptions; colours repeat after 20."
    return Outcome(averaged, caption, figure, with_errors(averaged))
