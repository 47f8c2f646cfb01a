"""The subcommands for tables, and the one for experiments."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pdp_jax
from pdp_jax.cli import columns, messages, outputs, tables
from pdp_jax.cli.notation import Notation
from pdp_jax.data.encoding import Kind
from pdp_jax.data.mixed import KINDS
from pdp_jax.partitions.metrics import against, agreement
from pdp_jax.results.fit import FitResult, plot_clusters
from pdp_jax.run.problem import ONLY_FOR, Method
from pdp_jax.support import checks
lazy from pdp_jax.experiments import Context, config


def example(args: Namespace) -> None:
    """Print one of the paper's synthetic designs as CSV."""
    rows, labels = getattr(pdp_jax.datasets, args.name)()
    table = pd.DataFrame(rows, columns=["x", "y"]).assign(label=labels)
    table.to_csv(sys.stdout, index=False, lineterminator="\n")


def fit(args: Namespace) -> None:
    """Fit one model."""
    table, heading, out = _begin(args, outputs.FIT_FILES)
    result = _fitted(pdp_jax.fit, args, table, discount=args.discount)
    report = result.summary() + against(table.labels, result.labels)
    files = {
        "labels.csv": outputs.label_table(result).set_index(table.keys).reset_index(),
        "clusters.csv": outputs.cluster_table(result, table.values.columns),
        "traces.png": result.plot("traces"),
        "fit.npz": result,
        "clusters.png": plot_clusters([result], [f"{result.num_clusters} clusters"]),
        "summary.txt": f"{heading}\n{report}\n",
    }
    out.publish(files, report)


def sweep(args: Namespace) -> None:
    """Fit each r. The `cluster` column of labels.csv is that of the best."""
    table, heading, out = _begin(args, outputs.FIT_FILES)
    results = _fitted(pdp_jax.sweep, args, table, labels=table.labels)
    each = list(zip(args.r, results, strict=True))
    best = args.r[results.best_index]
    report = f"{results}\n\nThe data favour r = {best:g}:\n{results.best.summary()}"
    labels = [outputs.label_table(results.best)]
    labels += [outputs.label_table(result, f"_r{r:g}") for r, result in each]
    clusters = [outputs.cluster_table(result, table.values.columns) for result in results]
    titles = [f"r = {r:g}: {result.num_clusters} clusters" for r, result in each]
    titles[results.best_index] += " (favoured)"
    files = {
        "labels.csv": pd.concat(labels, axis=1).set_index(table.keys).reset_index(),
        "clusters.csv": pd.concat(clusters, keys=args.r, names=["r"]).reset_index("r"),
        "sweep.csv": results.table(),
        "sweep.png": results.plot(),
        "fit.npz": results.best,
        "clusters.png": plot_clusters(list(results), titles),
        "summary.txt": f"{heading}\n{report}\n",
    }
    out.publish(files, report)


def compare(args: Namespace) -> None:
    """Fit one model by both methods, and score them on rows that neither sees."""
    checks.scalar("--held-out", args.held_out, "at least 0 and below 1")
    table, heading, out = _begin(args, outputs.COMPARISON_FILES)
    rng = np.random.default_rng(checks.count("--seed", args.seed, 0))
    held = rng.permutation(len(table.values)) < int(args.held_out * len(table.values))
    seen, unseen = table.values[~held], table.values[held]

    def fitted(method: Method, other: Method) -> FitResult:
        with messages.translated(args, seen.index, seen.columns):
            options = {k: v for k, v in _options(args).items() if k not in ONLY_FOR[other]}
            return pdp_jax.fit(seen, method=method, discount=args.discount, **options)

    # The variational fit goes first, because it refuses some values of r.
    variational, gibbs = fitted("variational", "gibbs"), fitted("gibbs", "variational")
    with messages.translated(args, unseen.index, unseen.columns):
        comparison = pdp_jax.compare(gibbs, variational, unseen if held.any() else None)
    scores = comparison.table()
    report = f"Fitted {len(seen):,} rows and held out {len(unseen):,}\n\n{comparison!r}"
    if table.labels is not None:
        truth = np.asarray(table.labels)[~held]
        scores["ari"] = ari = [agreement(truth, fit.labels)["ari"] for fit in comparison.fits]
        report += f"\nARI against the labels: gibbs {ari[0]:.3f}, variational {ari[1]:.3f}"
    if args.out is None:
        print(f"\n{report}")
    else:
        contents = scores, comparison.figure(), f"{heading}\n{report}\n"
        out.publish(dict(zip(out.names, contents, strict=True)), report)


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
    found = pd.DataFrame({"cluster": chances.argmax(1)}, source.keys)
    found = found.assign(certainty=chances.max(1).round(3), log_density=scores.round(4))
    sizes = ", ".join(map(str, np.bincount(found["cluster"], minlength=fitted.num_clusters)))
    report = f"{columns.heading(values[list(kinds)], kinds, {})}\nRows in each cluster: {sizes}"
    out.publish({"predictions.csv": found.reset_index()}, report)


def run(args: Namespace) -> None:
    """Write NAME.csv, NAME.txt and, if there is a figure, NAME.png, for the config NAME.toml."""
    experiment = config.read(args.config, args.quick)
    if args.data is not None and not args.data.is_dir():
        raise ValueError(f"--data must be a folder; got {args.data}")
    name = args.config.stem + "-quick" * args.quick
    names = [f"{name}.{end}" for end in ("csv", "txt", "png")]
    out = outputs.Destination(args.out or Path("results"), names, args.overwrite)
    out.reserve(args.config)
    table, caption, figure, shown = experiment(Context(args.data, not args.quiet))
    shown = table if shown is None else shown
    numbers = shown.to_string(index=False, float_format="{:.4g}".format, na_rep="-")
    trial = "A quick trial: its runs are too few and too short to compare.\n" if args.quick else ""
    report = f"{trial}{caption}\n\n{numbers}"
    contents = zip(names, (table, f"{report}\n", figure), strict=True)
    out.publish({name: c for name, c in contents if c is not None}, report)


def model_options(args: Namespace) -> dict[str, Any]:
    """The arguments of `fit` that every clustering command passes on."""
    names = "r", "alpha", "law", "max_clusters", "order", "seed"
    lengths = "num_chains", "num_warmup", "num_samples", "thin", "max_steps"
    return {name: getattr(args, name) for name in names + lengths} | {"progress": not args.quiet}


def _named_kinds(args: Namespace) -> dict[str, Kind]:
    named = [(name, kind) for kind in KINDS for name in getattr(args, kind) or ()]
    if len(dict(named)) < len(named):
        raise ValueError("a column is named twice among --real, --categorical and --count")
    return dict(named)


def _options(args: Namespace) -> dict[str, Any]:
    resolution = args.resolution[0] if len(args.resolution or ()) == 1 else args.resolution
    family = pdp_jax.StudentT if args.student_t else pdp_jax.Gaussian
    likelihood = pdp_jax.Mixed(_named_kinds(args), family(args.covariance, resolution=resolution))
    return model_options(args) | {"likelihood": likelihood, "batch_size": args.batch_size}


def _fitted[Result](
    function: Callable[..., Result], args: Namespace, table: columns.Table, **more: object
) -> Result:
    """`fit` or `sweep`, whose report names the dropped columns."""
    with messages.translated(args, table.values.index, table.values.columns):
        warnings.filterwarnings("ignore", "column .* is dropped")
        options = _options(args) | {"method": args.method} | more
        return outputs.checkpointed(args, partial(function, table.values, **options))


def read_table(args: Namespace) -> columns.Table:
    """The columns that the arguments choose, from the file that they name."""
    kinds, notation = _named_kinds(args), Notation.of(args)
    source = tables.load(args, notation.decimal)
    return columns.choose(source, notation, args.columns, args.labels, kinds)


def _begin(args: Namespace, names: Sequence[str]) -> tuple[columns.Table, str, outputs.Destination]:
    table, out = read_table(args), outputs.Destination(args.out, names, args.overwrite)
    if args.out is not None:
        out.reserve(args.file)
    heading = columns.heading(table.values, table.kinds, table.skipped)
    print(heading, flush=True)
    return table, heading, out
