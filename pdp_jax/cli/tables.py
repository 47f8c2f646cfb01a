"""Read a table from a file. Cells that are written as text stay text."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
lazy from pyarrow import parquet
lazy from python_calamine import CalamineError, CalamineWorkbook, CellError

from pdp_jax.cli import delimited
from pdp_jax.cli.delimited import Record
from pdp_jax.support import checks, inputs, memory

UNNAMED = "Unnamed: "
_REMEDY = "in Python, pass a mapped .npy array to fit with method='variational'"
_BATCH_ROWS = 2**12
_COPIES = 3  # The text, the same without spaces around it, and its numbers.


class Source(NamedTuple):
    """A table as its file holds it.

    Attributes:
        cells: Indexed by the "line" on which each row starts, or by "row" in a binary table.
        keys: What names each row in the results. There a cell that spans lines counts as one.
        sep: The separator, if the file is delimited text.
    """

    cells: pd.DataFrame
    keys: pd.Index
    sep: str | None = None


def load(args: Namespace, decimal: str | None = None) -> Source:
    """The table that the arguments name. `decimal` is the user's mark."""
    path, suffix = args.file, args.file.suffix.lower()
    checks.count("--skip-rows", args.skip_rows, 0)
    if path != delimited.STANDARD_INPUT:
        memory.require(_COPIES * path.stat().st_size, f"Reading {path}", _REMEDY)
    if suffix == ".xlsx":
        return _gather(_sheet(args, decimal or "."), path, None)
    if suffix not in (".npy", ".parquet", ".pq"):
        sep, records = delimited.read(args, decimal)
        return _gather(records, path, sep)
    try:
        frame = _array(path) if suffix == ".npy" else _parquet(path)
    except (ValueError, OSError, EOFError) as error:
        raise ValueError(f"cannot read {path} as a {suffix} file: {error}") from None
    if frame.empty:
        raise ValueError(f"{path} has no rows or no columns")
    rows = pd.RangeIndex(len(frame), name="row")
    return Source(frame.set_axis(rows).rename(columns=str), rows)


def _array(path: Path) -> pd.DataFrame:
    array = np.lib.format.open_memmap(path, "r")
    frame = pd.DataFrame(array if array.dtype.names else inputs.as_cells(array))
    return frame if array.dtype.names else frame.add_prefix("x")


def _parquet(path: Path) -> pd.DataFrame:
    stored = parquet.read_metadata(path)
    memory.require(32 * stored.num_rows * stored.num_columns, f"Reading {path}", _REMEDY)
    return pd.read_parquet(path, dtype_backend="numpy_nullable")


def _sheet(args: Namespace, decimal: str) -> Iterator[Record]:
    def written(cell: object) -> str:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", decimal)
        return cell.value if isinstance(cell, CellError) else str(cell)

    try:
        with CalamineWorkbook.from_path(args.file) as book:
            sheet = partial(book.get_sheet_by_name, load_merged_cells=False)
            filled = [name for name in book.sheet_names if sheet(name).height]
            if args.sheet not in filled and (args.sheet or len(filled) != 1):
                raise ValueError(f"{args.file} has cells in the sheets {filled}; give --sheet one")
            chosen = sheet(args.sheet or filled[0])
            rows: list[Any] = chosen.to_python(skip_empty_area=False, preserve_errors=True)
    except CalamineError as error:
        raise ValueError(f"cannot read {args.file} as a .xlsx file: {error}") from None
    for line, row in enumerate(rows[args.skip_rows :], args.skip_rows + 1):
        yield line, [written(cell) for cell in row]


def _gather(records: Iterator[Record], path: Path, sep: str | None) -> Source:
    """The first record is the header. Wholly empty rows are left out."""
    top, header = next(records, (1, []))
    if not (names := [name.strip() for name in header]) or not any(names):
        raise ValueError(
            f"cannot read {path}: line {top} is empty, where the header should be; "
            "for lines above the header, give --skip-rows"
        )
    numbered = enumerate(records, top + 1)
    rows = ((line, key, cells) for key, (line, cells) in numbered if any(map(str.strip, cells)))
    if (first := next(rows, None)) is None:
        raise ValueError(
            f"{path} has no rows below its header; for lines above it, give --skip-rows"
        )
    # Some programs end the header with a separator but not the rows, or the other way round.
    width = len(first[2])
    if "".join([*names[width:], *first[2][len(names) :]]).strip():
        width = len(names)
    names = (names + [""] * width)[:width]

    blocks, places, size = [], [], 0
    for batch in batched(chain([first], rows), _BATCH_ROWS, strict=False):
        lines, keys, cells = zip(*batch, strict=True)
        if set(map(len, cells)) != {width}:
            line, _, odd = next(row for row in batch if len(row[2]) != width)
            raise ValueError(
                f"cannot read {path}: line {line} has {len(odd)} cells, and the header has "
                f"{width}. Mend that line; or for lines above the header give --skip-rows, and "
                "for another separator --sep"
            )
        blocks.append([pa.array(column, pa.large_string()) for column in zip(*cells, strict=True)])
        places.append(np.array([lines, keys]))
        size += sum(column.nbytes for column in blocks[-1])
        memory.require(_COPIES * size, f"Reading {path} up to line {lines[-1]:,}", _REMEDY)
    arrays = [pa.chunked_array(parts) for parts in zip(*blocks, strict=True)]
    table = pa.table(arrays, [name or f"{UNNAMED}{i}" for i, name in enumerate(names)])
    lines, keys = (pd.Index(numbers, name="line") for numbers in np.hstack(places))
    return Source(table.to_pandas().set_axis(lines), keys, sep)
