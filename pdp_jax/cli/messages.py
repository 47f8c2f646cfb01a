"""The library's errors and warnings, in the terms of the command line."""

import re
import warnings
from argparse import Namespace
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import pandas as pd

_PHRASES = {
    "make it NaN": "give it to --missing",
    "treat it as real": "name the column in --real",
    "raise thin": "raise --thin",
    "X has": "the input has",
    "of X has": "has",
}
_WORD = re.compile(r"(?<![\w'/.-])(?P<name>[a-z_]+)(=(?P<value>'[\w-]+'|\d+))?(?![\w/])")


def _reworded(text: str, options: Collection[str], rows: pd.Index) -> str:
    def option(word: re.Match[str]) -> str:
        """A plain word is an argument only if it opens the message, or is given a choice."""
        name, value = word["name"], word["value"] or ""
        if name not in options or not ("_" in name or "'" in value or word.start() == 0):
            return word[0]
        return f"--{name.replace('_', '-')} {value.strip("'")}".strip()

    def place(row: re.Match[str]) -> str:
        return f"{'in' if rows.name == 'file' else 'on'} {rows.name} {rows[int(row[1])]}"

    text = re.sub("|".join(_PHRASES), lambda phrase: _PHRASES[phrase[0]], text)
    return re.sub(r"\bat row (\d+)", place, _WORD.sub(option, text))


@contextmanager
def translated(args: Namespace, rows: pd.Index, columns: Collection[str] = ()) -> Iterator[None]:
    """Around calls of the library on these `rows`. The names of the `columns` stay as they are."""
    options, show = vars(args).keys() - set(columns), warnings.showwarning
    with warnings.catch_warnings():
        warnings.showwarning = lambda text, *where, **more: show(
            _reworded(str(text), options, rows), *where, **more
        )
        try:
            yield
        except (ValueError, MemoryError) as error:
            raise ValueError(_reworded(str(error), options, rows)) from None
