"""Read texts from a column of a table or from a folder, and count their words."""

import re
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from pdp_jax import checks
from pdp_jax.cli import columns, outputs, tables


class Texts(NamedTuple):
    """Documents, indexed by "line" or "file"; their counts; and a heading on what was read."""

    texts: pd.Series
    labels: np.ndarray | None
    counts: sparse.csr_array
    vocabulary: list[str]
    heading: str


def read(args: Namespace) -> Texts:
    """The texts that the arguments name."""
    texts, labels, source = _from_folder(args) if args.file.is_dir() else _from_table(args)
    least = checks.count("--min-documents", args.min_documents)
    stop_words = None if args.stop_words == "none" else args.stop_words
    vectorizer = CountVectorizer(stop_words=stop_words, min_df=least)
    try:
        counts = sparse.csr_array(vectorizer.fit_transform(texts.str.normalize("NFKC")))
    except ValueError:
        raise ValueError(
            f"no word, other than stop words, is in {least} or more of the {len(texts):,} "
            f"documents {source}; see --min-documents and --stop-words"
        ) from None
    heading = (
        f"Read {len(texts):,} documents {source}: "
        f"{counts.sum():,} tokens of {counts.shape[1]:,} words\n"
    )
    return Texts(texts, labels, counts, list(vectorizer.get_feature_names_out()), heading)


def _from_folder(args: Namespace) -> tuple[pd.Series, None, str]:
    if args.text or args.labels:
        raise ValueError(
            f"--text and --labels name columns of a table, but {args.file} is a folder"
        )
    out = args.out.resolve()
    if args.file.resolve().is_relative_to(out):
        raise ValueError(f"--out must not hold the texts of {args.file}; choose another")

    def visible(pattern: str) -> set[Path]:
        """Earlier results are not documents, nor are hidden files."""
        return {
            path.relative_to(args.file)
            for path in args.file.rglob(pattern)
            if path.is_file() and out not in path.resolve().parents
            if not any(part.startswith(".") for part in path.relative_to(args.file).parts)
        }

    names = sorted(visible(args.pattern))
    skipped = len(visible("*")) - len(names)
    if not names:
        raise ValueError(
            f"none of the {skipped:,} files in {args.file} matches --pattern {args.pattern}"
        )
    index = pd.Index([outputs.as_text(name.as_posix()) for name in names], name="file")
    texts = pd.Series([_text(args.file / name, args.encoding) for name in names], index)
    return (
        texts,
        None,
        f"named {args.pattern}" + f" (and skipped {skipped:,} other files)" * bool(skipped),
    )


def _text(path: Path, encoding: str) -> str:
    try:
        text = path.read_text(encoding)
        if "\0" in text:
            raise UnicodeError("it holds null bytes")
    except (UnicodeError, LookupError) as error:
        raise tables.undecodable(path, encoding, error) from None
    return text


def _from_table(args: Namespace) -> tuple[pd.Series, np.ndarray | None, str]:
    # A text such as "NA" or "None" is a document like any other.
    frame = tables.read(
        args.file, args.sep, ".", args.encoding, args.skip_rows, dtype=str, keep_default_na=False
    )
    columns.check_names(frame, args.text and [args.text], args.labels)
    phrases = [name for name in frame if name != args.labels and _has_phrases(frame[name])]
    if not args.text and (len(phrases) != 1 or phrases[0].startswith("Unnamed: ")):
        raise ValueError(
            f"give --text to say which column holds the documents; the header has "
            f"{list(frame.columns)} (see --skip-rows and --sep)"
        )
    name = args.text or phrases[0]
    labels = frame[args.labels].to_numpy() if args.labels else None
    return frame[name].fillna("").rename_axis("line"), labels, f"from column {name!r}"


def _has_phrases(column: pd.Series) -> bool:
    cells = column.fillna("").str.strip()
    return any(re.search(r"\s", cell) and re.search(r"[^\W\d]{2}", cell) for cell in cells)
