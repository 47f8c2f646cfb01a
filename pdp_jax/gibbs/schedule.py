"""Which moves make up one step, and how much of each."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from pdp_jax.support import checks

Move = Literal["collapsed", "split_merge", "parallel"]
MOVES = get_args(Move)

_FEW_POINTS = 3072
_MANY_POINTS = 20_480
_SMALL_STATS = 32
_SCAN_POINTS = 256


class Schedule(NamedTuple):
    """The work in one step.

    Attributes:
        scan_length: Points that the collapsed sweep visits.
        parallel: Whether the parallel sweep runs.
        split_rounds: Split-merge moves, one after another.
        num_pairs: Proposals in each.
    """

    scan_length: int
    parallel: bool
    split_rounds: int
    num_pairs: int


def check_moves(moves: Sequence[str] | str | None) -> tuple[Move, ...] | None:
    """The chosen moves in a fixed order, or an error if they cannot reach every partition."""
    if moves is None:
        return None
    moves = checks.moves(moves, MOVES)
    if not set(moves) - {"parallel"}:
        raise ValueError(
            "moves must include 'split_merge' or 'collapsed': "
            "the parallel sweep alone never changes the number of clusters"
        )
    return moves


def schedule(
    moves: Sequence[str] | None, num_points: int, num_slots: int, stats_size: int
) -> Schedule:
    """Fit the work to the problem. Named moves run in full; None chooses by size."""
    moves = check_moves(moves)
    if num_points == 1:
        return Schedule(0, False, 0, 0)
    few, simple = num_points <= _FEW_POINTS, stats_size <= _SMALL_STATS
    if moves is not None:
        scan_length = num_points * ("collapsed" in moves)
    else:
        # Where a cluster has few rows for its parameters, a draw of those holds on to the rows,
        # and the parallel sweep hardly moves them.
        affordable = max(4, min(_SCAN_POINTS, 2**15 // stats_size))
        moves, scan_length = MOVES, min(num_points, affordable) * (few and not simple)
    # Splits and merges limit how fast the number of clusters mixes. Few clusters admit few
    # proposals at once, so they take turns, as far as the size of the data allows.
    rounds = 1 if num_points > _MANY_POINTS else 4 if few and simple else 2
    # Every pair costs a pass over the rows.
    num_pairs = num_slots // (4 if rounds == 2 else 8)
    num_pairs = max(2, min(num_pairs, 2**13 // stats_size))
    return Schedule(scan_length, "parallel" in moves, rounds * ("split_merge" in moves), num_pairs)
