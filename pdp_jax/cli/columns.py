"""Choose the columns of a table to cluster, and the kind of each."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from pdp_jax.likelihoods.mixed import KINDS
from pdp_jax.likelihoods.schema import kind_of

_NOT_MEASURED = re.compile(
    r"(?i:(.*[ _.-])?(id|index|label|class|cluster|target)|row|id[ _.-].*|unnamed: \d+)"
    r"|.*[a-z]I[dD]"
)
_NUMBER_LIKE = r"[-+\N{MINUS SIGN}(]?\W?\s?\d[\d.,'\s]*([eE][-+]?\d+)?\s?[-%)€$£]?"
_DATE = re.compile(r"\d{1,4}([-./])\d\d?\1\d{1,4}([ T].*)?")
_TOTAL = r"(?i)\s*(grand )?(totals?|sum|mean|average):?\s*"
_MANY_ROWS = 20


class Table(NamedTuple):
    """The columns to cluster and their kinds, any true labels, and why the rest were left out."""

    values: pd.DataFrame
    kinds: dict[str, str]
    labels: np.ndarray | None
    skipped: dict[str, str]


def _place(table: pd.DataFrame | pd.Series, label: int) -> str:
    return f"{table.index.name} {label}"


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
    if labels and (gaps := frame[labels].isna()).any():
        raise ValueError(f"column {labels!r} is empty on {_place(frame, gaps.idxmax())}")


def choose(
    frame: pd.DataFrame, columns: list[str] | None, labels: str | None, kinds: Mapping[str, str]
) -> Table:
    """The named columns, or else all but ids, labels and free text. `kinds` are the user's."""
    check_names(frame, columns, labels)
    check_names(frame, list(kinds), None)
    if labels in [*(columns or []), *kinds]:
        raise ValueError(f"column {labels!r} cannot be both clustered and the --labels")
    chosen, values, skipped = {}, {}, {}
    for name in [*(columns or []), *(name for name in frame if name not in (columns or []))]:
        wanted = name in kinds or name in (columns or [])
        if name == labels or (columns and not wanted):
            skipped[name] = "the true labels" if name == labels else "not in --columns"
        elif not wanted and (reason := _why_skipped(frame[name])):
            skipped[name] = reason
        else:
            numeric = kinds[name] != "categorical" if name in kinds else _is_numeric(frame[name])
            column = _numbers(frame[name]) if numeric else _categories(frame[name])
            if (kind := kinds.get(name) or kind_of(column)) in KINDS:
                chosen[name], values[name] = kind, column
            elif wanted:
                raise ValueError(f"column {name!r} cannot be clustered: it is {kind}")
            else:
                skipped[name] = kind
    if not chosen:
        raise ValueError(
            f"no column holds measurements: {skipped}; see --columns, --sep and --skip-rows"
        )
    if frame.index.name == "line":
        _check_edges(frame, None if columns else list(chosen))
    return Table(
        pd.DataFrame(values), chosen, frame[labels].to_numpy() if labels else None, skipped
    )


def _check_edges(frame: pd.DataFrame, guessed: list[str] | None) -> None:
    """A header that is data or a title, and a last row that is a total or a note."""
    if guessed:
        numeric = [name for name in guessed if _is_numeric(frame[name])]
        if all(re.fullmatch(_NUMBER_LIKE, name) for name in numeric or guessed):
            raise ValueError(
                f"the first line, {guessed}, looks like data; add a header row, or if these are "
                "the names, give them to --columns"
            )
        if any(n.startswith("Unnamed: ") and frame[n].notna().any() for n in frame.columns[1:]):
            raise ValueError(
                f"the header, {list(frame.columns)}, leaves a column without a name; if it is a "
                "title, give --skip-rows, and otherwise --columns"
            )
    last, line = frame.iloc[-1], _place(frame, frame.index[-1])
    total = last.astype(str).str.fullmatch(_TOTAL).fillna(False).astype(bool)
    if total.any() and (frame.loc[:, total] == last[total]).sum().max() == 1:
        raise ValueError(f"{line} looks like a total of the other rows; remove it")
    alone = len(last) > 1 and last.count() == 1 and isinstance(text := last.iloc[0], str)
    if alone and " " in text.strip() and (frame.iloc[:, 0] == text).sum() == 1:
        raise ValueError(f"{line}, {text!r}, looks like a note below the table; remove it")


def _distinct_integers(cells: pd.Series) -> bool:
    return cells.dtype.kind in "iuf" and not (cells % 1).any() and cells.is_unique


def _why_skipped(column: pd.Series) -> str:
    cells = column.dropna()
    if cells.empty:
        return "empty"
    if _NOT_MEASURED.fullmatch(str(column.name)):
        return "named like an id or a label"
    if cells.dtype.kind in "cmM":
        return f"of type {cells.dtype}"
    if cells.dtype.kind == "O" and all(_DATE.fullmatch(str(c)) for c in cells.head(_MANY_ROWS)):
        return "dates"
    counting = len(cells) > 2 and _distinct_integers(cells) and np.ptp(cells) == len(cells) - 1
    return "counts the rows" if counting else ""


def _is_numeric(column: pd.Series) -> bool:
    """A column of mostly numbers is, so that its odd cells are reported and not made categories."""
    if column.dtype.kind in "biufcmM" or isinstance(column.dtype, pd.CategoricalDtype):
        return column.dtype.kind not in "bO"
    return bool(column.dropna().astype(str).str.strip().str.fullmatch(_NUMBER_LIKE).mean() >= 0.5)


def _categories(column: pd.Series) -> pd.Series:
    """Spaces around a name, and the way that its accents are stored, make no other category."""
    if (
        isinstance(column.dtype, pd.CategoricalDtype)
        or column.dropna().infer_objects().dtype.kind != "O"
    ):
        return column
    return column.astype(str).str.strip().str.normalize("NFC").where(column.notna())


def _numbers(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "cmM":
        raise ValueError(f"column {column.name!r} holds {column.dtype}; convert it to numbers")
    values = pd.to_numeric(column, errors="coerce").astype(float)
    bad = ~np.isfinite(values) & column.notna()
    if not bad.any():
        whole = values.notna().all() and not (values % 1).any() and values.abs().max() < 2**53
        return values.astype(np.int64) if whole else values
    odd = bad & ~column.astype(str).str.fullmatch(r"-?\d+,\d+").fillna(False).astype(bool)
    line = (odd if odd.any() else bad).idxmax()
    cell, hint = column[line], "fix it, empty the cell if it is missing, or see --categorical"
    if "," in str(cell):
        hint = "remove thousands separators, or for a decimal comma give --decimal ,"
    elif line <= column.index[:2].max():
        hint += "; for lines above the header, give --skip-rows"
    raise ValueError(
        f"column {column.name!r} has {str(cell)!r} on {_place(column, line)}, "
        f"not a finite number; {hint}"
    )


def heading(values: pd.DataFrame, kinds: Mapping[str, str], skipped: Mapping[str, str]) -> str:
    """How each column is used, or why it is not."""
    lines = [f"Read {len(values):,} rows"]
    for kind in KINDS:
        if names := [name for name in values if kinds[name] == kind]:
            lines.append(f"Using as {kind}: {', '.join(names)}")
    lines += [f"Skipped {name}: {reason}" for name, reason in skipped.items()]
    if gaps := [f"{name} {count:,}" for name, count in values.isna().sum().items() if count]:
        lines.append(f"Missing cells: {', '.join(gaps)}")
    lines += [
        f"Check {name}: it holds whole numbers that never repeat. If it is an id, give --columns"
        for name in values
        if values[name].count() >= _MANY_ROWS and _distinct_integers(values[name].dropna())
    ]
    return "\n".join([*lines, ""])
