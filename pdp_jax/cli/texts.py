"""Read texts from a column of a table or from a folder, and count their words."""

from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import regex
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from pdp_jax.cli import columns, delimited, outputs, tables
from pdp_jax.support import checks

# Unlike in `re`, \w takes in the vowel signs and joiners that many scripts write inside words.
_WORD = regex.compile(
    r"""
    [\p{L}\p{N}_]
    (?: \w
      | [\N{MIDDLE DOT}\N{HEBREW PUNCTUATION GERESH}\N{HEBREW PUNCTUATION GERSHAYIM}] (?=\p{L})
      | (?<=[\p{Cyrillic}\p{Hebrew}]) ['"\N{RIGHT SINGLE QUOTATION MARK}] (?=\p{L})
    )+
    | [\p{Hangul}\p{Han}]  # Here one character is a syllable or a word.
    """,
    regex.VERBOSE,
)
# Soft hyphens, marks of direction and the like, and Armenian's marks of tone.
_SILENT = regex.compile(
    r"[[\p{Default_Ignorable_Code_Point}\u055b\u055c\u055e]--[\u200b-\u200d]]", regex.V1
)
_LETTERS = regex.compile(r"\p{L}[\p{L}\p{M}]|[\p{Hangul}\p{Han}]")


class _Found(NamedTuple):
    texts: pd.Series
    keys: pd.Index
    labels: np.ndarray | None
    source: str


class Texts(NamedTuple):
    """Documents, their counts, and a heading on what was read.

    The index of `texts` and the `keys` are as in `tables.Source`, or else both name each "file".
    """

    texts: pd.Series
    keys: pd.Index
    labels: np.ndarray | None
    counts: sparse.csr_array
    vocabulary: list[str]
    heading: str


def words(text: str) -> list[str]:
    """Runs of two or more letters or digits, with the marks that belong to them."""
    return _WORD.findall(_SILENT.sub("", text))


def read(args: Namespace) -> Texts:
    """The texts that the arguments name."""
    texts, keys, labels, source = _from_folder(args) if args.file.is_dir() else _from_table(args)
    least = checks.count("--min-documents", args.min_documents)
    stop_words = None if args.stop_words == "none" else args.stop_words
    vectorizer = CountVectorizer(
        tokenizer=words, token_pattern=None, stop_words=stop_words, min_df=least
    )
    try:
        counts = sparse.csr_array(vectorizer.fit_transform(texts.str.normalize("NFKC")))
    except ValueError:
        raise ValueError(
            f"no word, other than stop words, is in {least} or more of the {len(texts):,} "
            f"documents {source}; see --min-documents and --stop-words"
        ) from None
    sizes = f"{counts.sum():,} tokens of {counts.shape[1]:,} words"
    heading = f"Read {len(texts):,} documents {source}: {sizes}\n"
    return Texts(texts, keys, labels, counts, list(vectorizer.get_feature_names_out()), heading)


def _from_folder(args: Namespace) -> _Found:
    if args.text or args.labels:
        raise ValueError(
            f"--text and --labels name columns of a table, but {args.file} is a folder"
        )
    out = args.out.resolve()
    if args.file.resolve().is_relative_to(out):
        raise ValueError(f"--out must not hold the texts of {args.file}; choose another")

    def visible(pattern: str) -> set[Path]:
        """Earlier results are not documents, nor are hidden files."""
        files = (path for path in args.file.rglob(pattern) if path.is_file())
        names = (path.relative_to(args.file) for path in files if out not in path.resolve().parents)
        return {name for name in names if not any(part.startswith(".") for part in name.parts)}

    names = sorted(visible(args.pattern))
    skipped = len(visible("*")) - len(names)
    if not names:
        raise ValueError(
            f"none of the {skipped:,} files in {args.file} matches --pattern {args.pattern}"
        )
    index = pd.Index([outputs.as_text(name.as_posix()) for name in names], name="file")
    texts = pd.Series([_text(args.file / name, args.encoding) for name in names], index)
    others = f" (and skipped {skipped:,} other files)" if skipped else ""
    return _Found(texts, index, None, f"named {args.pattern}{others}")


def _text(path: Path, encoding: str) -> str:
    try:
        text = path.read_text(encoding)
        if "\0" in text:
            raise UnicodeError("it holds null bytes")
    except (UnicodeError, LookupError) as error:
        raise delimited.undecodable(path, encoding, error) from None
    return text


def _from_table(args: Namespace) -> _Found:
    frame, keys, _ = tables.load(args)
    columns.check_names(frame, [args.text] if args.text else frame.columns)
    name = args.text or _only_text(frame, args.labels)
    labels = columns.true_labels(frame, args.labels)
    return _Found(frame[name].astype("str").fillna(""), keys, labels, f"from column {name!r}")


def _only_text(frame: pd.DataFrame, labels: str | None) -> str:
    phrases = [name for name in frame if name != labels and _has_phrases(frame[name])]
    if len(phrases) != 1 or phrases[0].startswith(tables.UNNAMED):
        raise ValueError(
            f"give --text to say which column holds the documents; the header has "
            f"{list(frame.columns)} (see --skip-rows and --sep)"
        )
    return phrases[0]


def _has_phrases(column: pd.Series) -> bool:
    cells = column.astype("str").dropna().str.strip()
    return any(_LETTERS.search(cell) for cell in cells[cells.str.contains(r"\s")])
