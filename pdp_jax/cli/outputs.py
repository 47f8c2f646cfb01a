"""The files that a command writes. None is replaced unasked, and none is left half-written."""

import os
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pdp_jax.cli import CHECKPOINT
from pdp_jax.results.fit import FitResult
from pdp_jax.run.checkpoints import ForeignCheckpoint
from pdp_jax.support import files

FIT_FILES = (
    "labels.csv",
    "clusters.csv",
    "clusters.png",
    "summary.txt",
    "sweep.csv",
    "sweep.png",
    "traces.png",
    "fit.npz",
)
PREDICTION_FILES = ("predictions.csv",)
TOPIC_FILES = ("topics.csv", "document_topics.csv", "topics.txt")
COMPARISON_FILES = ("comparison.csv", "comparison.png", "comparison.txt")

type Content = str | Figure | pd.DataFrame | FitResult


class Destination(NamedTuple):
    """A folder, the names that a command owns in it, and whether it may replace such files."""

    folder: Path
    names: Sequence[str]
    overwrite: bool

    def _present(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if os.path.lexists(self.folder / name)]

    def reserve(self, source: Path) -> None:
        """Fail now, and not after the fit, if the results could not be written."""
        present = self._present(self.names)
        for path in (self.folder / name for name in present):
            if path.exists() and source.exists() and path.samefile(source):
                raise ValueError(
                    f"the results would replace the input, {source}; choose another --out"
                )
            if path.is_dir():
                raise ValueError(f"cannot write {path}: it is a folder; choose another --out")
        if present and not self.overwrite:
            raise ValueError(
                f"{self.folder} already holds {', '.join(present)}; "
                "change --out, or give --overwrite"
            )
        with files.writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()

    def write(self, contents: Mapping[str, Content]) -> None:
        """Write every file aside, then move them all into place."""
        with files.writing(self.folder):
            temporary = tempfile.TemporaryDirectory(dir=self.folder, prefix=".partial-")
        with temporary:
            aside = Path(temporary.name)
            for name, content in contents.items():
                with files.writing(self.folder / name):
                    _store(content, aside / name)
            if not self.overwrite and (appeared := self._present(contents)):
                kept = aside.rename(self.folder / aside.name.replace(".partial", "results", 1))
                raise ValueError(
                    f"{', '.join(appeared)} appeared in {self.folder} during the run, and only "
                    f"--overwrite replaces a file; the results are in {kept}"
                )
            for name in self.names:
                with files.writing(self.folder / name):
                    if name in contents:
                        files.move(aside / name, self.folder / name)
                    elif self.overwrite:  # It would describe an earlier run.
                        (self.folder / name).unlink(missing_ok=True)

    def publish(self, contents: Mapping[str, Content], report: str) -> None:
        """`write`, then print the report and what was written."""
        self.write(contents)
        print(f"\n{report}\n\nWrote {', '.join(contents)} to {self.folder}")


def _store(content: Content, path: Path) -> None:
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    elif isinstance(content, Figure):
        content.savefig(path, dpi=110)
    elif isinstance(content, pd.DataFrame):
        content.to_csv(path, index=False)
    else:
        content.save(path)


def as_text(cell: str) -> str:
    """Users' text on one line, so that neither a terminal nor a spreadsheet takes it for code."""
    cell = "".join(letter if letter.isprintable() else " " for letter in cell).strip()
    return f"'{cell}" if cell.startswith(tuple("=+-@")) else cell


def label_table(fit: FitResult, suffix: str = "") -> pd.DataFrame:
    """One row for each input row."""
    table = pd.DataFrame({"cluster": fit.labels, "certainty": fit.certainty.round(3)})
    return table.add_suffix(suffix)


def cluster_table(fit: FitResult, names: Sequence[str]) -> pd.DataFrame:
    """One row for each cluster. Column names get a prefix, so none can start a formula."""
    described = fit.clusters
    means = described.pop("mean")
    deviations = np.sqrt(described.pop("covariance").diagonal(0, 1, 2))
    numeric = [i for i in range(len(names)) if not np.isnan(means[0, i])]
    certainty = np.bincount(fit.labels, fit.certainty) / fit.sizes
    table = {"cluster": range(fit.num_clusters), "size": fit.sizes, "certainty": certainty.round(3)}
    table |= {f"mean_{names[i]}": means[:, i] for i in numeric}
    table |= {f"sd_{names[i]}": deviations[:, i] for i in numeric}
    table |= {f"share_{name}": shares.round(4) for name, shares in described.items()}
    return pd.DataFrame(table)


def checkpointed[Result](args: Namespace, run: Callable[..., Result]) -> Result:
    """`run`, which keeps its progress in the output folder if it samples."""
    if args.method != "gibbs":
        return run()
    path = args.out / CHECKPOINT
    if path.exists():
        print(f"Found the progress of an earlier run in {path}\n", flush=True)
    try:
        return run(checkpoint=path)
    except ForeignCheckpoint as error:
        if not args.overwrite:
            raise ValueError(f"{error}, or give --overwrite") from None
        path.unlink()
        return run(checkpoint=path)
