"""The tables and figures of the two papers, each a function of a `Context` and its settings."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure
from tqdm.auto import tqdm


class Context(NamedTuple):
    """The folder with the papers' data, if there is one, and whether to show progress."""

    data: Path | None = None
    progress: bool = False

    def file(self, name: str) -> Path:
        """A data file that the experiment cannot do without."""
        if self.data is None or not (self.data / name).is_file():
            raise ValueError(
                f"this experiment needs {name}; give --data a folder that holds it "
                "(docs/papers.md says where to get it)"
            )
        return self.data / name

    def each[Item](self, items: Collection[Item]) -> Iterable[Item]:
        """The items, under a progress bar."""
        return tqdm(items, disable=not self.progress)


class Outcome(NamedTuple):
    """The numbers, what they are, their picture, and a shorter table to print in their place."""

    table: pd.DataFrame
    caption: str
    figure: Figure | None = None
    shown: pd.DataFrame | None = None


def mean_and_error(runs: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """For each group, the number of runs and every other column's mean and standard error."""
    groups = runs.groupby(by, sort=False, dropna=False)
    means, errors = groups.mean(), groups.sem().add_suffix("_sem")
    paired = [name + end for name in means.columns for end in ("", "_sem")]
    return groups.size().to_frame("runs").join(means.join(errors)[paired]).reset_index()


def with_errors(table: pd.DataFrame) -> pd.DataFrame:
    """For printing: each standard error goes in brackets after its mean."""
    table = table.copy()
    for name in [name for name in table.columns if f"{name}_sem" in table.columns]:
        table[name] = [
            "-" if pd.isna(mean) else f"{mean:.3f}" + f" ({error:.3f})" * pd.notna(error)
            for mean, error in zip(table[name], table.pop(f"{name}_sem"), strict=True)
        ]
    return table
