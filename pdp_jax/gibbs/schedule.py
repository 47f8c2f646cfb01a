"""Which moves make up one step, and how much of each."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from pdp_jax.priors.laws import Law
from pdp_jax.support import checks

Move = Literal["collapsed", "split_merge", "parallel"]
MOVES = get_args(Move)

_SCAN_POINTS = 128
_SMALL = 8
_MAX_POINTS_FOR_SCAN = 3072
_MANY_POINTS = 20_480


class Schedule(NamedTuple):
    """The work in one step.

    Attributes:
        scan_length: Points that the collapsed sweep visits.
        split_rounds: Split-merge moves, one after another.
        num_pairs: Proposals in each.
        parallel: Whether the parallel sweep runs.
        small: The collapsed sweep moves points only into and out of clusters below this size.
    """

    scan_length: int
    split_rounds: int
    num_pairs: int
    parallel: bool
    small: int | None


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
    small = _SMALL if moves is None else None
    if moves is not None:
        scan_length = num_points * ("collapsed" in moves)
        # Few clusters admit few proposals at once. Small data can afford to take turns.
        split_rounds = max(1, min(12, 200 // num_points)) * ("split_merge" in moves)
    else:
        # The scan pays for each point that moves, so it is kept to what the other moves do badly:
        # opening and closing small clusters. Large statistics make it dearer.
        moves, split_rounds = MOVES, 1
        affordable = max(4, min(_SCAN_POINTS, 2**15 // stats_size))
        scan_length = min(num_points, affordable) * (num_points <= _MAX_POINTS_FOR_SCAN)
    # Every pair costs a pass over the rows.
    num_pairs = num_slots // (8 if num_points > _MANY_POINTS else 4)
    num_pairs = max(2, min(num_pairs, 2**13 // stats_size))
    if num_points == 1:
        return Schedule(0, 0, 0, False, small)
    return Schedule(scan_length, split_rounds, num_pairs, "parallel" in moves, small)


def hyper_rounds(law: Law, num_points: int) -> int:
    """Metropolis steps on each learned parameter of the prior."""
    return 1 if law.costly_constant or num_points > _MANY_POINTS else 3
