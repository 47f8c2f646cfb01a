"""The records of a delimited text file, exactly as they are written."""

import bz2
import csv
import gzip
import lzma
import os
import sys
import zlib
from argparse import Namespace
from collections.abc import Callable, Iterator
from compression import zstd
from itertools import chain, islice
from pathlib import Path
from typing import IO, Literal

type Record = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""

STANDARD_INPUT = Path("-")
_OPENERS: dict[str, Callable[..., IO[str]]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError)
_SEPARATORS = "\t;,"  # A name holds a comma far more often than a semicolon or a tab.
_MAX_CELL = 2**31 - 1


def undecodable(path: Path, encoding: str, error: Exception) -> ValueError:
    """The error for a file that is not in the given encoding."""
    return ValueError(
        f"{path} is not {encoding.removesuffix('-sig')} text ({error}); "
        "give --encoding, such as cp1252 or utf-16"
    )


def _lines(path: Path, encoding: str) -> Iterator[str]:
    opener = _OPENERS.get(path.suffix.lower(), open)
    source = os.dup(sys.stdin.fileno()) if path == STANDARD_INPUT else path
    try:
        with opener(source, "rt", encoding=encoding, newline="") as file:
            yield from file
    except (UnicodeError, LookupError) as error:
        raise undecodable(path, encoding, error) from None
    except _DAMAGE as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def _separator(header: str, decimal: str | None) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(header, _SEPARATORS).delimiter
    except csv.Error:  # There is one column.
        return ";" if decimal == "," else ","


def read(args: Namespace, decimal: str | None) -> tuple[str, Iterator[Record]]:
    """The file's separator, and its records from the header on."""
    lines = islice(_lines(args.file, args.encoding), args.skip_rows, None)
    header = next(lines, "")
    sep = args.sep or _separator(header, decimal)
    return sep, _records(chain([header], lines), sep, args)


def _records(lines: Iterator[str], sep: str, args: Namespace) -> Iterator[Record]:
    """The readers of pandas and PyArrow let a quote that never closes swallow the later rows."""
    csv.field_size_limit(_MAX_CELL)
    quoting: Literal[0, 3] = csv.QUOTE_NONE if args.quotes == "text" else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=sep, quoting=quoting, skipinitialspace=True, strict=True)
    first, suspect, trusted = args.skip_rows + 1, None, args.quotes == "multiline"
    try:
        for cells in reader:
            last = args.skip_rows + reader.line_num
            if last > first and not trusted:
                # One true cell of several lines shows that the writer quotes with care.
                trusted = not _could_be_rows(cells, sep)
                suspect = suspect or (first, last)
            yield first, cells
            first = last + 1
    except csv.Error as error:
        last = args.skip_rows + reader.line_num
        place = f"lines {first} to {last}" if last > first else f"line {first}"
        raise ValueError(
            f"{args.file} has a stray quote on {place} ({error}); "
            "if its quotes are ordinary text, give --quotes text"
        ) from None
    if suspect and not trusted:
        raise ValueError(
            f"quotes join lines {suspect[0]} to {suspect[1]} of {args.file} into one row, but "
            "each looks like a row of its own; if they are, give --quotes text, and if a cell "
            "does span them, --quotes multiline"
        )


def _could_be_rows(cells: list[str], sep: str) -> bool:
    """Whether each line of a record has as many separators as a whole row."""
    lines = filter(None, sep.join(cells).splitlines())
    return len(cells) > 1 and all(line.count(sep) == len(cells) - 1 for line in lines)
