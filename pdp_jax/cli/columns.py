"""Choose the columns of a table to cluster, and the kind of each."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from pdp_jax.cli import cells
from pdp_jax.cli.cells import Column, place
from pdp_jax.cli.notation import Notation
from pdp_jax.cli.tables import UNNAMED, Source
from pdp_jax.data.mixed import KINDS
from pdp_jax.data.schema import MAX_LEVELS, kind_of

_ID = re.compile(r"(?i:(.*[ _.-])?id|id[ _.-].*|index|row|unnamed: \d+)|.*[a-z]I[dD]")
_LABEL = re.compile(r"(?i)(.*[ _.-])?(label|class|cluster|target)")
_DATE = r"\d{1,4}(-\d\d?-|\.\d\d?\.|/\d\d?/)\d{1,4}([ T].*)?"
_TOTAL = r"(?i)\s*(grand )?(totals?|sum|mean|average):?\s*"
_MANY_ROWS = 20


class Table(NamedTuple):
    """The columns to cluster and their kinds, any true labels, and why the rest were left out.

    `values` has the index of `Source.cells`, and `keys` are `Source.keys`.
    """

    values: pd.DataFrame
    keys: pd.Index
    kinds: dict[str, str]
    labels: np.ndarray | None
    skipped: dict[str, str]


def check_names(frame: pd.DataFrame, wanted: Iterable[str]) -> None:
    """Check that each wanted name is that of exactly one column."""
    names = list(frame.columns)
    for name in wanted:
        if name not in frame.columns:
            raise ValueError(
                f"there is no column {name!r}; the header has {names} (see --skip-rows and --sep)"
            )
        if not frame.columns.is_unique and names.count(name) > 1:
            raise ValueError(
                f"the name {name!r} appears twice in the header, {names}; rename one, or if that "
                "line looks like data, add a header row"
            )


def true_labels(frame: pd.DataFrame, name: str | None) -> np.ndarray | None:
    """The column of --labels, which must be complete."""
    if name is None:
        return None
    check_names(frame, [name])
    labels = cells.read(frame[name], Notation(), False).cells
    if (gaps := labels.isna()).any():
        raise ValueError(f"column {name!r} is empty on {place(frame, gaps.idxmax())}")
    return labels.to_numpy()


def choose(
    source: Source,
    notation: Notation,
    columns: list[str] | None,
    labels: str | None,
    kinds: Mapping[str, str],
    coded: Collection[str] = (),
) -> Table:
    """The named `columns`, or else all but ids, labels and free text.

    `kinds` are the user's. The categories of the `coded` columns are numbers, not text.
    """
    frame, named = source.cells, [*(columns or []), *kinds]
    check_names(frame, [*named, *([] if columns else frame.columns)])
    if columns and len(set(columns)) < len(columns):
        raise ValueError(f"a name appears twice in --columns {','.join(columns)}")
    if labels in named:
        raise ValueError(f"column {labels!r} cannot be both clustered and the --labels")
    truth = true_labels(frame, labels)

    used, skipped = {}, {}
    for name in dict.fromkeys([*(columns or []), *frame.columns]):
        if name == labels or (columns and name not in named):
            skipped[name] = "the true labels" if name == labels else "not in --columns"
            continue
        as_numbers = kinds[name] != "categorical" if name in kinds and name not in coded else None
        column = cells.read(frame[name], notation, as_numbers)
        if name not in named and (reason := _why_skipped(name, column)):
            skipped[name] = reason
        else:
            used[name] = column

    numeric = [column.cells for column in used.values() if column.written]
    chosen, values = {}, {}
    for name, column in used.items():
        found = cells.values(column, notation, numeric)
        if name not in kinds:
            cells.check_codes(column)
        if (kind := kinds.get(name) or kind_of(found)) in KINDS:
            chosen[name], values[name] = kind, found
        elif name in named:
            raise ValueError(f"column {name!r} cannot be clustered: it is {kind}")
        else:
            skipped[name] = kind
    if not chosen:
        raise ValueError(
            f"no column holds measurements: {skipped}; see --columns, --sep and --skip-rows"
        )
    if frame.index.name == "line":
        if not columns:
            _check_header(frame, [str(column.name) for column in numeric] or list(chosen))
        _check_last_row(frame)
    if source.sep:
        notation.check_points(numeric, source.sep)
    return Table(pd.DataFrame(values), source.keys, chosen, truth, skipped)


def _check_header(frame: pd.DataFrame, telling: list[str]) -> None:
    """Stop at a header that is data, as the `telling` names show, or is a title."""
    if all(re.fullmatch(cells.NUMBER_LIKE, name) for name in telling):
        raise ValueError(
            f"the first line, {list(frame.columns)}, looks like data; add a header row, or if "
            "these are the names, give them to --columns"
        )
    if any(n.startswith(UNNAMED) and frame[n].str.strip().any() for n in frame.columns[1:]):
        raise ValueError(
            f"the header, {list(frame.columns)}, leaves a column without a name; if it is a "
            "title, give --skip-rows, and otherwise --columns"
        )


def _check_last_row(frame: pd.DataFrame) -> None:
    """Stop at a total or a note."""
    last, line = [cell.strip() for cell in frame.iloc[-1]], place(frame, frame.index[-1])

    def unique(i: int) -> bool:
        return (frame.iloc[:, i] == frame.iloc[-1, i]).sum() == 1

    if any(re.fullmatch(_TOTAL, cell) and unique(i) for i, cell in enumerate(last)):
        raise ValueError(f"{line} looks like a total of the other rows; remove it")
    if len(last) > 1 and not any(last[1:]) and " " in last[0] and unique(0):
        raise ValueError(f"{line}, {last[0]!r}, looks like a note below the table; remove it")


def _distinct_integers(numbers: pd.Series) -> bool:
    return numbers.dtype.kind in "iuf" and cells.are_whole(numbers) and numbers.is_unique


def _why_skipped(name: str, column: Column) -> str:
    """A name alone is not enough: the cells too must be those of an id or a label."""
    filled = column.cells.dropna()
    numbers = pd.Series(dtype=float) if column.numbers is None else column.numbers.dropna()
    if filled.empty:
        return "empty"
    if cells.are_whole(numbers):
        few = numbers.nunique() <= min(max(len(numbers) / 2, 2), MAX_LEVELS)
        if _ID.fullmatch(name) or (few and _LABEL.fullmatch(name)):
            return "named like an id or a label"
    if filled.dtype.kind in "cmM":
        return f"of type {filled.dtype}"
    if numbers.empty and filled.dtype == "str" and filled.str.fullmatch(_DATE).mean() > 0.5:
        return "dates"
    counting = len(filled) > 2 and _distinct_integers(numbers) and len(numbers) == len(filled)
    return "counts the rows" if counting and np.ptp(numbers) == len(numbers) - 1 else ""


def _lookalikes(column: pd.Series) -> list[str]:
    """Categories that differ only in case, in the width of their letters or in a last stop."""
    groups: dict[str, list[str]] = {}
    for level in column.dropna().unique():
        plain = unicodedata.normalize("NFKC", level).casefold().removesuffix(".")
        groups.setdefault(plain, []).append(level)
    return next((group for group in groups.values() if len(group) > 1), [])


def heading(values: pd.DataFrame, kinds: Mapping[str, str], skipped: Mapping[str, str]) -> str:
    """How each column is used, or why it is not."""
    lines = [f"Read {len(values):,} rows"]
    for kind in KINDS:
        if names := [name for name in values if kinds[name] == kind]:
            lines.append(f"Using as {kind}: {', '.join(names)}")
    lines += [f"Skipped {name}: {reason}" for name, reason in skipped.items()]
    if gaps := [f"{name} {count:,}" for name, count in values.isna().sum().items() if count]:
        lines.append(f"Missing cells: {', '.join(gaps)}")
    for name, column in values.items():
        if column.count() >= _MANY_ROWS and _distinct_integers(column.dropna()):
            doubt = "it holds whole numbers that never repeat. If it is an id, give --columns"
            lines.append(f"Check {name}: {doubt}")
        if column.dtype == "str" and (alike := _lookalikes(column)):
            lines.append(f"Check {name}: {' and '.join(map(repr, alike))} are separate categories")
    return "\n".join([*lines, ""])
