"""Arguments and exit codes. Nothing heavy is imported until a command runs."""

import argparse
import gc
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from pdp_jax.cli import CHECKPOINT
from pdp_jax.support import memory
lazy from pdp_jax.cli import commands, text_commands

type _Add = Callable[..., argparse.Action]

_INTERRUPTED = 130
_FORMATS = "CSV or TSV with a header row (or its .gz, .bz2, .xz or .zst), .xlsx, .parquet"
_LABELS = "true labels, used only to score the result"


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers like 0.5,1.0; got {text!r}") from None


def _separator(text: str) -> str:
    sep = "\t" if text in ("\\t", "tab") else text
    if len(sep) != 1 or sep in '"\r\n':
        raise argparse.ArgumentTypeError(
            f"expected one character, such as ';' or '\\t'; got {text}"
        )
    return sep


def _add_output(add: _Add, required: bool) -> None:
    add("--out", type=Path, required=required, metavar="DIR", help="the folder for the results")
    add("--overwrite", action="store_true", help="replace earlier results in DIR")
    add("--quiet", action="store_true", help="hide the progress bar")


def _add_files(parser: argparse.ArgumentParser, source: str, needs_out: bool = True) -> _Add:
    """Returns the function that adds arguments about a table."""
    parser.add_argument("file", type=Path, help=source)
    _add_output(parser.add_argument, needs_out)

    add = parser.add_argument_group("table").add_argument
    add("--sep", type=_separator, help="default: a tab, semicolon or comma, by the header")
    add("--encoding", default="utf-8-sig", help="default: UTF-8")
    add("--skip-rows", type=int, default=0, metavar="N", help="lines above the header")
    quotes = "quotes are ordinary text; or they do join lines that look like rows"
    add("--quotes", choices=["text", "multiline"], help=quotes)
    add("--sheet", metavar="NAME", help="of an .xlsx file; default: the only one with cells")
    return add


def _add_table(parser: argparse.ArgumentParser, needs_out: bool = True) -> _Add:
    add = _add_files(parser, f"{_FORMATS}, .npy, or - for standard input", needs_out)
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' (default) or ','")
    add("--thousands", choices=[",", ".", " ", "'"], metavar="MARK", help="default: none")
    add_each = partial(add, action="append", default=[], metavar="TEXT")
    add_each("--missing", help="marks a missing cell, such as ? or -999; may be repeated")
    add_each("--unit", help="stands beside numbers, such as $ or kg; may be repeated")
    return add


def _add_numbers(parser: argparse.ArgumentParser, needs_out: bool = True) -> None:
    add = _add_table(parser, needs_out)
    add("--labels", metavar="COLUMN", help=_LABELS)
    add("--columns", type=_names, metavar="A,B", help="default: all but ids, labels and free text")
    for kind in ("real", "categorical", "count"):
        add(f"--{kind}", type=_names, metavar="A,B", help=f"take these columns as {kind}")
    add = parser.add_argument_group("real columns").add_argument
    add("--student-t", action="store_true", help="heavy-tailed clusters; default: Gaussian")
    add(
        "--covariance",
        choices=["auto", "full", "diagonal", "reduced"],
        default="auto",
        help="default: auto, which is full up to 50 real columns",
    )
    resolution = "least cluster width; default: from repeats"
    add("--resolution", type=_numbers, metavar="SD", help=resolution)
    add = parser.add_argument
    add("--batch-size", type=int, metavar="N", help="variational; default: by the number of rows")


def _add_texts(parser: argparse.ArgumentParser) -> None:
    add = _add_files(parser, f"{_FORMATS}, - for standard input, or a folder of text files")
    add("--labels", metavar="COLUMN", help=_LABELS)
    add("--text", metavar="COLUMN", help="default: the only column of text")
    pattern = "the files of a folder and its subfolders; default: *.txt"
    add("--pattern", default="*.txt", help=pattern)
    add = parser.add_argument_group("words").add_argument
    add("--stop-words", choices=["english", "none"], default="english", help="default: english")
    add("--min-documents", type=int, default=2, metavar="N", help="drop rarer words; default: 2")


def _add_model(parser: argparse.ArgumentParser, one_method: bool = True) -> None:
    add = parser.add_argument_group("prior").add_argument
    add("--alpha", type=float, help="default: learned")
    add("--max-clusters", type=int, metavar="N", help="default: no limit")
    add("--order", choices=["shuffled", "given"], default="shuffled", help="default: shuffled")

    add = parser.add_argument_group("inference").add_argument
    if one_method:
        add("--method", choices=["gibbs", "variational"], default="gibbs", help="default: gibbs")
    for name, only in (("chains", "gibbs; "), ("warmup", "gibbs; "), ("samples", "")):
        add(f"--num-{name}", type=int, metavar="N", help=f"{only}default: by the number of rows")
    add("--thin", type=int, metavar="N", help="gibbs; keep every Nth draw; default: by size")
    add("--max-steps", type=int, metavar="N", help="variational; default: 1000")
    add("--seed", type=int, default=0, help="default: 0")


def make_parser() -> argparse.ArgumentParser:
    """The arguments of every command."""
    description = "Cluster tables and texts with a Powered Dirichlet Process."
    parser = argparse.ArgumentParser(prog="pdp-jax", description=description)
    add_command = parser.add_subparsers(dest="command", required=True).add_parser
    laws = ["sequential", "exchangeable"]

    fit = add_command("fit", help="cluster a table")
    compare = add_command("compare", help="fit a table by both methods, and compare them")
    documents = add_command("documents", help="cluster texts")
    for command in (fit, compare, documents):
        command.add_argument("--r", type=float, help="the power; default: learned")
        command.add_argument("--law", choices=[*laws, "pitman-yor"], default=laws[0])
        command.add_argument("--discount", type=float, help="for pitman-yor; default: learned")
    add = compare.add_argument
    add("--held-out", type=float, default=0.1, metavar="SHARE", help="of the rows; default: 0.1")
    add = documents.add_argument
    likelihood = "default: compound; multinomial suits texts of a few words"
    add("--likelihood", choices=["compound", "multinomial"], default="compound", help=likelihood)

    sweep = add_command("sweep", help="cluster a table at several values of r")
    add = sweep.add_argument
    add("--r", type=_numbers, required=True, metavar="R,R", help="such as 0.5,1 or --r=-0.5,0")
    add("--law", choices=laws, default=laws[0])

    topics = add_command("topics", help="find the topics of texts")
    add = topics.add_argument
    add("--num-topics", type=int, default=10, metavar="K", help="default: 10")
    add("--r", type=float, default=1.0, help="the power; default: 1, which is plain LDA")
    add("--alpha", type=float, default=1.0, help="the weight of an unused topic; default: 1")
    add("--beta", type=float, default=0.1, help="the prior on each word; default: 0.1")
    add("--num-sweeps", type=int, default=1000, metavar="N", help="default: 1000")
    add("--seed", type=int, default=0, help="default: 0")

    for command in (fit, sweep, compare):
        _add_numbers(command, needs_out=command is not compare)
    for command in (documents, topics):
        _add_texts(command)
    for command in (fit, sweep, compare, documents):
        _add_model(command, one_method=command is not compare)

    predict = add_command("predict", help="label the rows of a table by a saved fit")
    predict.add_argument("fit", type=Path, help="a saved fit, or the folder that holds its fit.npz")
    _add_table(predict)

    add = add_command("run", help="regenerate a table or figure of the papers").add_argument
    add("config", type=Path, help="a TOML file, such as configs/table1.toml")
    _add_output(add, required=False)
    add("--data", type=Path, metavar="DIR", help="the folder with the papers' data")
    add("--quick", action="store_true", help="a short trial, with the config's [quick] settings")

    example = add_command("example", help="print a synthetic table with columns x,y,label")
    example.add_argument("name", choices=["density", "diamond", "grid"])
    return parser


def run() -> int:
    """The installed command."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    gc.set_threshold(100_000)  # Imports and tracing make many objects, and little garbage.
    try:
        if (code := main()) == _INTERRUPTED:  # Leave without waiting for a compiler's thread.
            sys.stdout.flush()
            os._exit(code)
        return code
    finally:
        gc.freeze()  # Nor need they be searched on the way out.


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    args = make_parser().parse_args(argv)
    warn_once = cache(lambda text: print(f"warning: {text}", file=sys.stderr))
    try:
        with warnings.catch_warnings(), memory.guarded("use fewer rows, or a larger device"):
            warnings.showwarning = lambda text, *_, **__: warn_once(str(text))
            module = text_commands if args.command in ("documents", "topics") else commands
            getattr(module, args.command)(args)
    except (ValueError, OSError, FloatingPointError, MemoryError) as error:
        print(f"pdp-jax: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        kept = getattr(args, "out", None) and (args.out / CHECKPOINT).exists()
        advice = "; the same command goes on from here" if kept else ""
        print(f"pdp-jax: interrupted{advice}", file=sys.stderr)
        return _INTERRUPTED
    return 0
