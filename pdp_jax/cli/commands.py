"""What each subcommand does."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import pdp_jax
from pdp_jax.cli import columns, messages, outputs, tables
from pdp_jax.cli.main import model_options
from pdp_jax.cli.notation import Notation
from pdp_jax.data.mixed import KINDS
from pdp_jax.partitions.metrics import against, agreement
from pdp_jax.results.fit import FitResult, plot_clusters
from pdp_jax.run.problem import ONLY_FOR
from pdp_jax.support import checks


def example(args: Namespace) -> None:
    """Print one of the paper's synthetic designs as CSV."""
    rows, labels = getattr(pdp_jax.datasets, args.name)()
    pd.DataFrame(rows, columns=["x", "y"]).assign(label=labels).to_csv(
        sys.stdout, index=False, lineterminator="\n"
    )


def fit(args: Namespace) -> None:
    """Fit one model."""
    table, heading = _begin(args, outputs.FIT_FILES)
    result = _run(pdp_jax.fit, args, table, discount=args.discount)
    report = result.summary() + against(table.labels, result.labels)
    files = {
        "labels.csv": outputs.label_table(result),
        "clusters.csv": outputs.cluster_table(result, table.values.columns),
        "traces.png": result.plot("traces"),
        "fit.npz": result,
    }
    _finish(args, table, heading, report, files, [result], [f"{result.num_clusters} clusters"])


def sweep(args: Namespace) -> None:
    """Fit each r. The `cluster` column of labels.csv is that of the best."""
    table, heading = _begin(args, outputs.FIT_FILES)
    results = _run(pdp_jax.sweep, args, table, labels=table.labels)
    each = list(zip(args.r, results, strict=True))
    best = args.r[results.best_index]
    report = f"{results}\n\nThe data favour r = {best:g}:\n{results.best.summary()}"
    labels = [outputs.label_table(result, f"_r{r:g}") for r, result in each]
    clusters = [outputs.cluster_table(result, table.values.columns) for result in results]
    files = {
        "labels.csv": pd.concat([outputs.label_table(results.best), *labels], axis=1),
        "clusters.csv": pd.concat(clusters, keys=args.r, names=["r"]).reset_index("r"),
        "sweep.csv": results.table(),
        "sweep.png": results.plot(),
        "fit.npz": results.best,
    }
    titles = [f"r = {r:g}: {result.num_clusters} clusters" for r, result in each]
    titles[results.best_index] += " (favoured)"
    _finish(args, table, heading, report, files, list(results), titles)


def compare(args: Namespace) -> None:
    """Fit one model by both methods, and score them on rows that neither sees."""
    checks.scalar("--held-out", args.held_out, "at least 0 and below 1")
    table, heading = _begin(args, outputs.COMPARISON_FILES)
    rng = np.random.default_rng(checks.count("--seed", args.seed, 0))
    held = rng.permutation(len(table.values)) < int(args.held_out * len(table.values))
    seen, unseen = table.values[~held], table.values[held]

    def fitted(method: str, other: str) -> FitResult:
        with messages.translated(args, seen.index, seen.columns):
            options = {k: v for k, v in _options(args, table).items() if k not in ONLY_FOR[other]}
            return pdp_jax.fit(seen, method=method, discount=args.discount, **options)

    # The variational fit goes first, because it refuses some values of r.
    variational, gibbs = fitted("variational", "gibbs"), fitted("gibbs", "variational")
    with messages.translated(args, unseen.index, unseen.columns):
        comparison = pdp_jax.compare(gibbs, variational, unseen if held.any() else None)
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
        outputs.Destination(args.out, outputs.COMPARISON_FILES, args.overwrite).publish(
            dict(zip(outputs.COMPARISON_FILES, contents, strict=True)),
            report,
        )


def predict(args: Namespace) -> None:
    """Label the rows of a table by a saved fit."""
    fitted = pdp_jax.load(args.fit / "fit.npz" if args.fit.is_dir() else args.fit)
    fitted = fitted.best if isinstance(fitted, pdp_jax.SweepResult) else fitted
    data = fitted._table("predict")
    kinds = fitted.column_kinds
    coded = [  # Longer codes than these are matched by their digits.
        name
        for name, levels in zip(data.titles, data.levels, strict=True)
        if levels and not any(isinstance(level, str) or abs(level) >= 2**53 for level in levels)
    ]
    notation = Notation.of(args)
    source = tables.load(args, notation.decimal)
    frame = source.cells
    if data.names is None:  # The fit of an array knows its columns only by their places.
        if frame.shape[1] != data.width:
            raise ValueError(
                f"the fit has {data.width} columns without names, "
                f"and {args.file} has {list(frame.columns)}"
            )
        frame.columns = data.titles
    absent = {name.casefold(): name for name in kinds if name not in frame.columns}
    frame.columns = [name if name in kinds else absent.get(name.casefold(), name) for name in frame]
    values = columns.choose(source, notation, list(kinds), None, kinds, coded).values
    values = values.reindex(columns=data.titles)
    out = outputs.Destination(args.out, outputs.PREDICTION_FILES, args.overwrite)
    out.reserve(args.file)
    with messages.translated(args, values.index, values.columns):
        chances, scores = fitted.predict_proba(values), fitted.score_samples(values)
    found = pd.DataFrame(
        {
            "cluster": chances.argmax(1),
            "certainty": chances.max(1).round(3),
            "log_density": scores.round(4),
        },
        source.keys,
    )
    sizes = ", ".join(map(str, np.bincount(found["cluster"], minlength=fitted.num_clusters)))
    report = f"{columns.heading(values[list(kinds)], kinds, {})}\nRows in each cluster: {sizes}"
    out.publish({"predictions.csv": found.reset_index()}, report)


def _options(args: Namespace, table: columns.Table) -> dict[str, Any]:
    resolution = args.resolution[0] if len(args.resolution or ()) == 1 else args.resolution
    family = pdp_jax.StudentT if args.student_t else pdp_jax.Gaussian
    return model_options(args) | {
        "likelihood": pdp_jax.Mixed(table.kinds, family(args.covariance, resolution=resolution)),
        "batch_size": args.batch_size,
    }


def _run[Result](
    function: Callable[..., Result], args: Namespace, table: columns.Table, **more: Any
) -> Result:
    """`fit` or `sweep`, whose report names the dropped columns."""
    with messages.translated(args, table.values.index, table.values.columns):
        warnings.filterwarnings("ignore", "column .* is dropped")
        options = _options(args, table) | more
        return outputs.checkpointed(
            args, partial(function, table.values, method=args.method, **options)
        )


def read_table(args: Namespace) -> columns.Table:
    """The columns that the arguments choose, from the file that they name."""
    named = [(name, kind) for kind in KINDS for name in getattr(args, kind) or ()]
    if len(dict(named)) < len(named):
        raise ValueError("a column is named twice among --real, --categorical and --count")
    notation = Notation.of(args)
    source = tables.load(args, notation.decimal)
    return columns.choose(source, notation, args.columns, args.labels, dict(named))


def _begin(args: Namespace, names: Sequence[str]) -> tuple[columns.Table, str]:
    table = read_table(args)
    if args.out is not None:
        outputs.Destination(args.out, names, args.overwrite).reserve(args.file)
    heading = columns.heading(table.values, table.kinds, table.skipped)
    print(heading, flush=True)
    return table, heading


def _finish(
    args: Namespace,
    table: columns.Table,
    heading: str,
    report: str,
    files: dict[str, Any],
    fits: list[FitResult],
    titles: list[str],
) -> None:
    files["labels.csv"].insert(0, table.keys.name, table.keys)
    files["clusters.png"] = plot_clusters(fits, titles)
    files["summary.txt"] = f"{heading}\n{report}\n"
    outputs.Destination(args.out, outputs.FIT_FILES, args.overwrite).publish(files, report)
