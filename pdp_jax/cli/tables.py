"""Read a table from a file."""

import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy from pyarrow import parquet

from pdp_jax import inputs, memory

# Not pandas' own list, which would take the category "None" for a gap.
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"]
_REMEDY = "in Python, pass a mapped .npy array to fit with method='variational'"


def load(args: Namespace, text: Sequence[str] = ()) -> pd.DataFrame:
    """The table that the arguments name, indexed by "line" or "row". `text` columns stay text."""
    path, suffix = args.file, args.file.suffix.lower()
    memory.require(4 * path.stat().st_size, f"Reading {path}", _REMEDY)
    if suffix not in (".npy", ".parquet", ".pq"):
        options = {
            "keep_default_na": False,
            "na_values": _MISSING,
            "dtype": dict.fromkeys(text, str),
        }
        return read(path, args.sep, args.decimal, args.encoding, args.skip_rows, **options)
    try:
        frame = _array(path) if suffix == ".npy" else _parquet(path)
    except (ValueError, OSError, EOFError) as error:
        raise ValueError(f"cannot read {path} as a {suffix} file: {error}") from None
    if frame.empty:
        raise ValueError(f"{path} has no rows or no columns")
    return frame.set_axis(pd.RangeIndex(len(frame), name="row")).rename(columns=str)


def _array(path: Path) -> pd.DataFrame:
    array = np.lib.format.open_memmap(path, "r")
    frame = pd.DataFrame(array if array.dtype.names else inputs.as_cells(array))
    return frame if array.dtype.names else frame.add_prefix("x")


def _parquet(path: Path) -> pd.DataFrame:
    stored = parquet.read_metadata(path)
    memory.require(32 * stored.num_rows * stored.num_columns, f"Reading {path}", _REMEDY)
    return pd.read_parquet(path)


def undecodable(path: Path, encoding: str, error: Exception) -> ValueError:
    """The error for a file that is not in the given encoding."""
    return ValueError(
        f"{path} is not {encoding.removesuffix('-sig')} text ({error}); "
        "give --encoding, such as cp1252 or utf-16"
    )


def read(
    path: Path, sep: str | None, decimal: str, encoding: str, skip_rows: int, **options: Any
) -> pd.DataFrame:
    """The file's rows, without wholly empty ones, indexed by their line numbers.

    `options` go to `pandas.read_csv`.
    """
    try:
        with path.open(encoding=encoding, newline="") as file, warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)  # It warns of lost cells.
            header = [file.readline() for _ in range(max(skip_rows, 0) + 1)][-1]
            file.seek(0)
            frame = pd.read_csv(
                file,
                sep=sep or max(",;\t" if decimal == "." else ";\t,", key=header.count),
                decimal=decimal,
                skiprows=skip_rows,
                index_col=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
                **options,
            )
    except (UnicodeError, LookupError) as error:
        raise undecodable(path, encoding, error) from None
    except (ValueError, pd.errors.ParserWarning) as error:
        raise ValueError(
            f"cannot read {path} as a table: {str(error).strip()} If there are lines above the "
            "header, give --skip-rows; for another separator or decimal mark, --sep or --decimal"
        ) from None
    frame.columns = [str(name).strip() for name in frame.columns]
    frame.index = (frame.index + skip_rows + 2).rename("line")
    frame = frame.replace(r"^\s*$", np.nan, regex=True).dropna(how="all")
    if frame.empty:
        raise ValueError(
            f"{path} has no rows below its header; for lines above it, give --skip-rows"
        )
    return frame
