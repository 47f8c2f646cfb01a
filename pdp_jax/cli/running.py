"""`pdp-jax run`: one experiment, from its config to its files."""

from argparse import Namespace
from pathlib import Path

import pandas as pd

from pdp_jax.cli import outputs
from pdp_jax.experiments import Context, config


def run(args: Namespace) -> None:
    """Write NAME.csv, NAME.txt and, if there is a figure, NAME.png, for the config NAME.toml."""
    experiment = config.read(args.config, args.quick)
    if args.data is not None and not args.data.is_dir():
        raise ValueError(f"--data must be a folder; got {args.data}")
    name = args.config.stem + "-quick" * args.quick
    folder, names = args.out or Path("results"), [f"{name}.{end}" for end in ("csv", "txt", "png")]
    out = outputs.Destination(folder, names, args.overwrite)
    out.reserve(args.config)
    outcome = experiment(Context(args.data, not args.quiet))
    shown = outcome.table if outcome.shown is None else outcome.shown
    lines = [
        *["A quick trial: its runs are too few and too short to compare."] * args.quick,
        outcome.caption,
        "",
        pd.DataFrame(shown).to_string(index=False, float_format="{:.4g}".format, na_rep="-"),
    ]
    report = "\n".join(lines)
    contents = zip(names, (outcome.table, f"{report}\n", outcome.figure), strict=True)
    out.publish({name: c for name, c in contents if c is not None}, report)
