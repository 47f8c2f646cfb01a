"""The subcommands for texts."""

import textwrap
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

import pdp_jax
from pdp_jax.cli import messages, outputs, texts
from pdp_jax.cli.commands import model_options
from pdp_jax.cli.outputs import Content, Destination
from pdp_jax.cli.texts import Texts
from pdp_jax.partitions.metrics import against
from pdp_jax.support import checks

_NUM_TYPICAL = 3
_MAX_PRINTED = 30
_EXCERPT = 80


def documents(args: Namespace) -> None:
    """Cluster texts."""
    corpus, out = _begin(args, outputs.FIT_FILES)
    plain = args.likelihood == "multinomial"
    likelihood = pdp_jax.Multinomial() if plain else pdp_jax.CompoundMultinomial()
    options = model_options(args) | {"method": args.method, "discount": args.discount}
    run = partial(pdp_jax.fit, corpus.counts, likelihood=likelihood, **options)
    with messages.translated(args, corpus.texts.index):
        result = cast(pdp_jax.DocumentResult, outputs.checkpointed(args, run))
    clusters = pd.DataFrame({"cluster": range(result.num_clusters), "size": result.sizes})
    titles = [f"Cluster {k}, {size:,} documents" for k, size in enumerate(result.sizes)]
    words, typical = result.top_words(corpus.vocabulary), result.typical_documents(_NUM_TYPICAL)
    columns, entries = _describe(corpus, titles, words, typical)
    labels = outputs.label_table(result).assign(empty=result.empty)
    labels = labels.set_index(corpus.keys).reset_index()
    files = {"labels.csv": labels, "clusters.csv": clusters.assign(**columns)}
    report = result.summary() + against(corpus.labels, result.labels)
    _finish(out, files, "summary.txt", corpus.heading, [report, *entries])


def topics(args: Namespace) -> None:
    """Fit a topic model."""
    corpus, out = _begin(args, outputs.TOPIC_FILES)
    names = "num_topics", "r", "alpha", "beta", "num_sweeps"
    settings = {name: getattr(args, name) for name in names}
    seed = checks.count("--seed", args.seed, 0)
    model = pdp_jax.PoweredLDA(**settings, random_state=seed, progress=not args.quiet)
    with messages.translated(args, corpus.texts.index):
        model.fit(corpus.counts)
    shares, length = model.document_topics_, corpus.counts.sum(1)
    overall = length @ shares / length.sum()
    # A share counts for less in a text too short to be sure of it.
    sure = shares * (length / (length + np.median(length[length > 0])))[:, None]
    ranked = np.argsort(-sure.T, kind="stable")
    typical = [rows[~model.empty_[rows]][:_NUM_TYPICAL] for rows in ranked]
    titles = [f"Topic {k}, {share:.1%} of tokens" for k, share in enumerate(overall)]
    columns, entries = _describe(corpus, titles, model.top_words(corpus.vocabulary), typical)
    each = {f"share_{k}": column.round(4) for k, column in enumerate(shares.T)}
    by_topic = pd.DataFrame({"topic": range(len(overall)), "share": overall.round(4), **columns})
    by_text = pd.DataFrame({"topic": shares.argmax(1), "empty": model.empty_, **each}, corpus.keys)
    files = {"topics.csv": by_topic, "document_topics.csv": by_text.reset_index()}
    report = f"{len(overall)} topics at r = {args.r:g}" + against(corpus.labels, shares.argmax(1))
    _finish(out, files, "topics.txt", corpus.heading, [report, *entries])


def _begin(args: Namespace, names: Sequence[str]) -> tuple[Texts, Destination]:
    corpus, out = texts.read(args), Destination(args.out, names, args.overwrite)
    out.reserve(args.file)
    print(corpus.heading, flush=True)
    return corpus, out


def _describe(
    corpus: Texts, titles: list[str], words: list[list[str]], typical: list[np.ndarray]
) -> tuple[dict[str, list[str]], list[str]]:
    """Columns for a table of the groups, and a paragraph on each."""
    index, entries = corpus.keys, []
    for title, top, rows in zip(titles, words, typical, strict=True):
        lines = [f"{title}: {' '.join(top)}"]
        for row in rows:
            start = " ".join(corpus.texts.iloc[row].split())[: 2 * _EXCERPT]
            excerpt = outputs.as_text(textwrap.wrap(start, _EXCERPT)[0])
            lines.append(f"  {index.name} {index[row]}: {excerpt}")
        entries.append("\n".join(lines))
    tops = [" ".join(top) for top in words]
    places = ["; ".join(map(str, index[rows])) for rows in typical]
    return {"top_words": tops, f"typical_{index.name}s": places}, entries


def _finish(
    out: Destination, files: dict[str, Content], name: str, heading: str, paragraphs: list[str]
) -> None:
    files[name] = "\n".join([heading, "\n\n".join(paragraphs), ""])
    rest = len(paragraphs) - 1 - _MAX_PRINTED
    shown = paragraphs[: 1 + _MAX_PRINTED] + [f"... and {rest} more in {name}"] * (rest > 0)
    out.publish(files, "\n\n".join(shown))
