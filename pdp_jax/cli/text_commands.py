"""The subcommands for texts."""

import textwrap
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

import pdp_jax
from pdp_jax.cli import messages, outputs, texts
from pdp_jax.cli.main import model_options
from pdp_jax.cli.texts import Texts
from pdp_jax.partitions.metrics import against
from pdp_jax.support import checks

_NUM_TYPICAL = 3
_MAX_PRINTED = 30
_EXCERPT = 80


def documents(args: Namespace) -> None:
    """Cluster texts."""
    corpus = _begin(args, outputs.FIT_FILES)
    family = (
        pdp_jax.Multinomial if args.likelihood == "multinomial" else pdp_jax.CompoundMultinomial
    )
    run = partial(
        pdp_jax.fit,
        corpus.counts,
        likelihood=family(),
        method=args.method,
        discount=args.discount,
        **model_options(args),
    )
    with messages.translated(args, corpus.texts.index):
        result = cast(pdp_jax.DocumentResult, outputs.checkpointed(args, run))
    clusters = pd.DataFrame({"cluster": range(result.num_clusters), "size": result.sizes})
    titles = [f"Cluster {k}, {size:,} documents" for k, size in enumerate(result.sizes)]
    columns, entries = _describe(
        corpus, titles, result.top_words(corpus.vocabulary), result.typical_documents(_NUM_TYPICAL)
    )
    labels = outputs.label_table(result).assign(empty=result.empty)
    files = {
        "labels.csv": labels.set_index(corpus.keys).reset_index(),
        "clusters.csv": clusters.assign(**columns),
    }
    _finish(
        args,
        outputs.FIT_FILES,
        files,
        "summary.txt",
        corpus,
        [result.summary() + against(corpus.labels, result.labels), *entries],
    )


def topics(args: Namespace) -> None:
    """Fit a topic model."""
    corpus = _begin(args, outputs.TOPIC_FILES)
    settings = {
        name: getattr(args, name) for name in ("num_topics", "r", "alpha", "beta", "num_sweeps")
    }
    seed = checks.count("--seed", args.seed, 0)
    model = pdp_jax.PoweredLDA(**settings, random_state=seed, progress=not args.quiet)
    with messages.translated(args, corpus.texts.index):
        model.fit(corpus.counts)
    shares, length = model.document_topics_, corpus.counts.sum(1)
    overall = length @ shares / length.sum()
    # A share counts for less in a text too short to be sure of it.
    sure = shares * (length / (length + np.median(length[length > 0])))[:, None]
    typical = [
        rows[~model.empty_[rows]][:_NUM_TYPICAL] for rows in np.argsort(-sure.T, kind="stable")
    ]
    titles = [f"Topic {k}, {share:.1%} of tokens" for k, share in enumerate(overall)]
    columns, entries = _describe(corpus, titles, model.top_words(corpus.vocabulary), typical)
    each = {f"share_{k}": column.round(4) for k, column in enumerate(shares.T)}
    files = {
        "topics.csv": pd.DataFrame(
            {"topic": range(len(overall)), "share": overall.round(4), **columns}
        ),
        "document_topics.csv": pd.DataFrame(
            {"topic": shares.argmax(1), "empty": model.empty_, **each}, corpus.keys
        ).reset_index(),
    }
    report = f"{len(overall)} topics at r = {args.r:g}" + against(corpus.labels, shares.argmax(1))
    _finish(args, outputs.TOPIC_FILES, files, "topics.txt", corpus, [report, *entries])


def _begin(args: Namespace, names: Sequence[str]) -> Texts:
    corpus = texts.read(args)
    outputs.Destination(args.out, names, args.overwrite).reserve(args.file)
    print(corpus.heading, flush=True)
    return corpus


def _describe(
    corpus: Texts, titles: list[str], words: list[list[str]], typical: list[np.ndarray]
) -> tuple[dict[str, list[str]], list[str]]:
    """Columns for a table of the groups, and a paragraph on each."""
    index, entries = corpus.keys, []
    for title, top, rows in zip(titles, words, typical, strict=True):
        starts = (" ".join(corpus.texts.iloc[row].split()) for row in rows)
        excerpts = (
            outputs.as_text(textwrap.wrap(start[: 2 * _EXCERPT], _EXCERPT)[0]) for start in starts
        )
        lines = (
            f"  {index.name} {index[row]}: {text}" for row, text in zip(rows, excerpts, strict=True)
        )
        entries.append("\n".join([f"{title}: {' '.join(top)}", *lines]))
    places = ["; ".join(map(str, index[rows])) for rows in typical]
    return {
        "top_words": [" ".join(top) for top in words],
        f"typical_{index.name}s": places,
    }, entries


def _finish(
    args: Namespace,
    names: Sequence[str],
    files: dict[str, Any],
    name: str,
    corpus: Texts,
    paragraphs: list[str],
) -> None:
    files[name] = "\n".join([corpus.heading, "\n\n".join(paragraphs), ""])
    rest = len(paragraphs) - 1 - _MAX_PRINTED
    shown = paragraphs[: 1 + _MAX_PRINTED] + [f"... and {rest} more in {name}"] * (rest > 0)
    outputs.Destination(args.out, names, args.overwrite).publish(files, "\n\n".join(shown))
