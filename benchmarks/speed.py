"""The timings of docs/performance.md, beside their peers."""

import argparse
import shutil
import subprocess
from functools import partial

import accelerator
import convergence
import documents
import gibbs_speed
import interfaces
import tables
import user_model
import variational

SECTIONS = {
    "gibbs": gibbs_speed.fits,
    "mixing": gibbs_speed.mixing,
    "overlapping": convergence.overlapping,
    "shapes": convergence.shapes,
    "million": convergence.million,
    "scaling": gibbs_speed.scaling,
    "startup": interfaces.startup,
    "calls": interfaces.calls,
    "variational": variational.speed,
    "minibatch": variational.scale,
    "tables": tables.kinds,
    "streams": tables.streams,
    "numpyro": user_model.main,
    "gpu": accelerator.main,
}
ON_REQUEST = {
    "gpu-check": partial(accelerator.main, 100),
    "suite": convergence.suite,
    "topics": documents.topics,
    "documents": documents.clusters,
}
BESIDE_PYLACE = ("gibbs", "mixing")


def has_pylace(python):
    """The argument of --pylace, once it is known to work."""
    check = [python, "-c", "import lace, sklearn"]
    if not shutil.which(python) or subprocess.run(check, capture_output=True).returncode:
        raise argparse.ArgumentTypeError(f"{python} is not a Python with pylace and scikit-learn")
    return python


if __name__ == "__main__":
    every = SECTIONS | ON_REQUEST
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=every)
    parser.add_argument(
        "--pylace", type=has_pylace, metavar="PYTHON", help="an interpreter that has this peer"
    )
    args = parser.parse_args()
    for name in args.sections or SECTIONS:
        print(f"\n== {name}", flush=True)
        if name in BESIDE_PYLACE:
            every[name](args.pylace)
        else:
            every[name]()
