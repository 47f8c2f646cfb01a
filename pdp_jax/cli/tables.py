"""Read a delimited file, and choose the columns to cluster."""

import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

_NOT_MEASURED = re.compile(
    r"(?i:(.*[ _.-])?(id|index|label|class|cluster|target)|row|id[ _.-].*|unnamed: \d+)"
    r"|.*[a-z]I[dD]"
)
_NUMBER_LIKE = r"[-+\N{MINUS SIGN}(]?\W?\s?\d[\d.,'\s]*([eE][-+]?\d+)?\s?[%)€$£]?"


class Table(NamedTuple):
    """The columns to cluster, the true labels if any, and why each other column was left out."""

    values: pd.DataFrame
    labels: np.ndarray | None
    skipped: dict[str, str]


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
    frame.index += skip_rows + 2
    frame = frame.replace(r"^\s*$", np.nan, regex=True).dropna(how="all")
    if frame.empty:
        raise ValueError(
            f"{path} has no rows below its header; for lines above it, give --skip-rows"
        )
    return frame


def check_names(frame: pd.DataFrame, columns: list[str] | None, labels: str | None) -> None:
    """Check that the named columns exist, and that the true `labels` are complete."""
    names = list(frame.columns)
    if len(set(names)) < len(names) or (columns and len(set(columns)) < len(columns)):
        raise ValueError(f"a column name appears twice in {columns or names}")
    for name in [*(columns or []), *([labels] if labels else [])]:
        if name not in names:
            raise ValueError(
                f"there is no column {name!r}; the header has {names} (see --skip-rows and --sep)"
            )
    if labels and frame[labels].isna().any():
        raise ValueError(f"column {labels!r} is empty on line {frame[labels].isna().idxmax()}")


def choose(frame: pd.DataFrame, columns: list[str] | None, labels: str | None) -> Table:
    """The named columns, or else every numeric one that is not an id or a label."""
    names = list(frame.columns)
    check_names(frame, columns, labels)
    if columns and labels in columns:
        raise ValueError(f"column {labels!r} cannot be in both --columns and --labels")
    reasons = {
        name: "the true labels" if name == labels else _why_skipped(frame[name], columns)
        for name in names
    }
    used = columns or [name for name in names if not reasons[name]]
    if not used:
        raise ValueError(
            f"no column holds measurements: {reasons}; see --columns, --sep and --skip-rows"
        )
    if not columns and all(re.fullmatch(_NUMBER_LIKE, name) for name in used):
        raise ValueError(
            f"the first line, {used}, looks like data; add a header row, or if these are the "
            "names, give them to --columns"
        )
    last = (
        frame.iloc[-1].astype(str).str.fullmatch(r"(?i)\s*(grand )?(totals?|sum|mean|average):?\s*")
    )
    if last.any() and (frame.loc[:, last] == frame.iloc[-1][last]).sum().max() == 1:
        raise ValueError(f"line {frame.index[-1]} looks like a total of the other rows; remove it")
    return Table(
        pd.DataFrame({name: _numbers(frame[name]) for name in used}),
        frame[labels].to_numpy() if labels else None,
        {name: reason for name, reason in reasons.items() if reason},
    )


def _why_skipped(column: pd.Series, columns: list[str] | None) -> str:
    if columns:
        return "" if column.name in columns else "not in --columns"
    cells = column.dropna()
    if cells.empty:
        return "empty"
    if _NOT_MEASURED.fullmatch(str(column.name)):
        return "named like an id or a label"
    if cells.dtype.kind not in "iuf":
        # A column of mostly numbers is kept, so that its odd cells are reported and not skipped.
        return (
            ""
            if cells.astype(str).str.strip().str.fullmatch(_NUMBER_LIKE).mean() >= 0.5
            else "text"
        )
    return "counts the rows" if len(cells) > 2 and (np.diff(np.sort(cells)) == 1).all() else ""


def _numbers(column: pd.Series) -> pd.Series:
    values = pd.to_numeric(column, errors="coerce").astype(float)
    bad = ~np.isfinite(values)
    if not bad.any():
        return values
    odd = bad & column.notna() & ~column.astype(str).str.fullmatch(r"-?\d+,\d+")
    line = (odd if odd.any() else bad).idxmax()
    cell = column[line]
    if pd.isna(cell):
        raise ValueError(
            f"column {column.name!r} has no value on line {line}; "
            "fill it, remove the row, or leave the column out with --columns"
        )
    hint = "fix it, or leave the column out with --columns"
    if "," in str(cell):
        hint = "remove thousands separators, or for a decimal comma give --decimal ,"
    elif line <= column.index[:2].max():
        hint += "; for lines above the header, give --skip-rows"
    raise ValueError(
        f"column {column.name!r} has {str(cell)!r} on line {line}, not a finite number; {hint}"
    )
