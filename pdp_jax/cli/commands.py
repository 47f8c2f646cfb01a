"""What each subcommand does."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

import pdp_jax
from pdp_jax import checks, plots
from pdp_jax.cli import outputs, tables
from pdp_jax.cli.main import model_options
from pdp_jax.metrics import against, agreement
from pdp_jax.problem import ONLY_FOR
from pdp_jax.results import FitResult


def example(args: Namespace) -> None:
    """Print one of the paper's synthetic designs as CSV."""
    rows, labels = getattr(pdp_jax.datasets, args.name)()
    pd.DataFrame(rows, columns=["x", "y"]).assign(label=labels).to_csv(
        sys.stdout, index=False, lineterminator="\n"
    )


def fit(args: Namespace) -> None:
    """Fit one model."""
    table, heading = _begin(args, outputs.FIT_FILES)
    result = pdp_jax.fit(table.values, method=args.method, discount=args.discount, **_options(args))
    report = result.summary() + against(table.labels, result.labels)
    files = {
        "labels.csv": outputs.label_table(result),
        "clusters.csv": outputs.cluster_table(result, table.values.columns),
    }
    _finish(args, table, heading, report, files, [result], [f"{result.num_clusters} clusters"])


def sweep(args: Namespace) -> None:
    """Fit each r. The `cluster` column of labels.csv is that of the best."""
    table, heading = _begin(args, outputs.FIT_FILES)
    results = pdp_jax.sweep(table.values, method=args.method, labels=table.labels, **_options(args))
    each = list(zip(args.r, results, strict=True))
    best = args.r[results.best_index]
    report = f"{results}\n\nThe data favour r = {best:g}:\n{results.best.summary()}"
    labels = [outputs.label_table(result, f"_r{r:g}") for r, result in each]
    clusters = [outputs.cluster_table(result, table.values.columns) for result in results]
    files = {
        "labels.csv": pd.concat([outputs.label_table(results.best), *labels], axis=1),
        "clusters.csv": pd.concat(clusters, keys=args.r, names=["r"]).reset_index("r"),
        "sweep.csv": results.table(),
    }
    titles = [f"r = {r:g}: {result.num_clusters} clusters" for r, result in each]
    titles[results.best_index] += " (favoured)"
    _finish(args, table, heading, report, files, list(results), titles)


def compare(args: Namespace) -> None:
    """Fit one model by both methods, and score them on rows that neither sees."""
    checks.scalar("--held-out", args.held_out, "at least 0 and below 1")
    table, heading = _begin(args, outputs.COMPARISON_FILES)
    rng = np.random.default_rng(checks.count("seed", args.seed, 0))
    held = rng.permutation(len(table.values)) < int(args.held_out * len(table.values))

    def fitted(method: str, other: str) -> FitResult:
        options = {k: v for k, v in _options(args).items() if k not in ONLY_FOR[other]}
        return pdp_jax.fit(table.values[~held], method=method, discount=args.discount, **options)

    # The variational fit goes first, because it refuses some values of r.
    variational, gibbs = fitted("variational", "gibbs"), fitted("gibbs", "variational")
    comparison = pdp_jax.compare(gibbs, variational, table.values[held] if held.any() else None)
    report, scores = (
        f"Fitted {(~held).sum():,} rows and held out {held.sum():,}\n\n",
        comparison.table(),
    )
    report += repr(comparison)
    if table.labels is not None:
        truth = np.asarray(table.labels)[~held]
        scores["ari"] = [agreement(truth, fit.labels)["ari"] for fit in comparison.fits]
        report += "\nARI against the labels: gibbs {:.3f}, variational {:.3f}".format(
            *scores["ari"]
        )
    if args.out is None:
        print(f"\n{report}")
    else:
        contents = scores, comparison.figure(), f"{heading}\n{report}\n"
        outputs.publish(
            args.out,
            outputs.COMPARISON_FILES,
            dict(zip(outputs.COMPARISON_FILES, contents, strict=True)),
            report,
        )


def _options(args: Namespace) -> dict[str, Any]:
    resolution = args.resolution[0] if len(args.resolution or ()) == 1 else args.resolution
    return model_options(args) | {
        "likelihood": pdp_jax.Gaussian(args.covariance, resolution=resolution),
        "batch_size": args.batch_size,
    }


def _begin(args: Namespace, names: Sequence[str]) -> tuple[tables.Table, str]:
    frame = tables.read(args.file, args.sep, args.decimal, args.encoding, args.skip_rows)
    table = tables.choose(frame, args.columns, args.labels)
    if args.out is not None:
        outputs.reserve(args.out, names, args.file, args.overwrite)
    heading = f"Read {len(frame):,} rows; using {', '.join(table.values.columns)}\n" + "".join(
        f"Skipped {name}: {reason}\n" for name, reason in table.skipped.items()
    )
    print(heading, flush=True)
    return table, heading


def _finish(
    args: Namespace,
    table: tables.Table,
    heading: str,
    report: str,
    files: dict[str, Any],
    fits: list[FitResult],
    titles: list[str],
) -> None:
    rows, names = table.values.to_numpy(), list(table.values.columns)
    files["labels.csv"].insert(0, "line", table.values.index)
    files["clusters.png"] = plots.cluster_figure(rows, names, fits, titles)
    files["summary.txt"] = f"{heading}\n{report}\n"
    outputs.publish(args.out, outputs.FIT_FILES, files, report)
