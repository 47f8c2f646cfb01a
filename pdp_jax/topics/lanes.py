"""Documents laid out side by side, so that one vectorised step visits a token of each of many."""

from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from pdp_jax.support.counts import Tokens, lengths, offsets
from pdp_jax.support.devices import num_cores

CHUNK = 16

_CPU_LANES, _CPU_WINDOW = 384, 96
_GPU_LANES, _GPU_WINDOW = 2**17, 16
_VECTOR = 32  # Lanes beyond a multiple of this would be run one at a time.
_TOKENS_FOR_A_CORE, _MAX_CORES = 2**17, 4


class Lanes[Integers = jax.Array](NamedTuple):
    """D documents cut into chunks of tokens, and a timetable of S steps in W lanes.

    A last document of one chunk, all padding, fills the gaps. No step has a document twice.

    Attributes:
        words: (chunks, CHUNK) with the size of the vocabulary for padding.
        owners: (chunks,) the document of each.
        streams: (chunks,) which random numbers each takes.
        first: (D + 1,) each document's first chunk.
        sizes: (D + 1,) its number of chunks.
        windows: (D + 1,) how many of them a sweep visits. Those of a long document take turns.
        documents: (S, W) the document in each lane.
        places: (S, W) the place in its window.
    """

    words: Integers
    owners: Integers
    streams: Integers
    first: Integers
    sizes: Integers
    windows: Integers
    documents: Integers
    places: Integers


type HostLanes = Lanes[np.ndarray]


def _lanes(counts: sparse.csr_array, streams: np.ndarray, width: int, window: int) -> HostLanes:
    tokens, length = Tokens.of(counts), lengths(counts)
    sizes = np.append(-(-length // CHUNK), 1)
    first, windows = np.cumsum(sizes) - sizes, np.minimum(sizes, window)
    words = np.full((sizes.sum(), CHUNK), counts.shape[1])
    words.flat[CHUNK * first[tokens.documents] + offsets(length)] = tokens.words
    owners = np.repeat(np.arange(len(sizes)), sizes)

    # A document that runs over the end of a lane goes on at the start of the next.
    total = windows.sum()
    steps = max(windows.max(), -(-total // width))
    width = min(width, -(-total // (steps * _VECTOR)) * _VECTOR)
    documents, places = np.repeat(np.arange(len(sizes)), windows), np.empty(total, int)
    places[np.lexsort((np.arange(total) % steps, documents))] = offsets(windows)
    visits = documents, places
    table = (np.pad(a, (0, steps * width - total), "edge").reshape(width, steps).T for a in visits)
    streams = np.append(streams, 0)[owners] + offsets(sizes)
    arrays = words, owners, streams, first, sizes, windows, *table
    return Lanes(*(array.astype(np.int32) for array in arrays))


def lay_out(counts: sparse.csr_array, streams: np.ndarray | None = None) -> list[HostLanes]:
    """Consecutive groups of documents with about equal work, which cores can run side by side.

    `streams` gives each document's first stream; by default no two chunks share one.
    """
    ends = np.cumsum(lengths(counts) // CHUNK + 1)
    streams = np.pad(ends[:-1], (1, 0)) if streams is None else streams
    width, window, groups = _GPU_LANES, _GPU_WINDOW, 1
    if jax.default_backend() == "cpu":
        width, window = _CPU_LANES, _CPU_WINDOW
        groups = np.clip(CHUNK * ends[-1] // _TOKENS_FOR_A_CORE, 1, min(num_cores(), _MAX_CORES))
    cuts = np.searchsorted(ends, np.arange(1, groups) * ends[-1] / groups)
    parts = np.split(np.arange(len(ends)), cuts)
    return [_lanes(counts[part], streams[part], width, window) for part in parts]
