"""The timings of docs/performance.md, beside its peer: python benchmarks/speed.py [SECTION ...]"""

import sys
from functools import partial

import accelerator
import documents
import gibbs_speed
import interfaces
import tables
import user_model
import variational

SECTIONS = {
    "gibbs": gibbs_speed.fits,
    "mixing": gibbs_speed.mixing,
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
    "topics": documents.topics,
    "documents": documents.clusters,
}

if __name__ == "__main__":
    every = SECTIONS | ON_REQUEST
    if unknown := set(sys.argv[1:]) - every.keys():
        sys.exit(f"no section {', '.join(sorted(unknown))}; choose from {', '.join(every)}")
    for name in sys.argv[1:] or SECTIONS:
        print(f"\n== {name}", flush=True)
        every[name]()
