"""Checks of concrete arguments, with errors that name the argument."""

import numbers
from collections.abc import Collection, Sequence

import jax
import numpy as np

_RULES = {
    "finite": lambda value: True,
    "finite and positive": lambda value: value > 0,
    "finite and not negative": lambda value: value >= 0,
    "at least 0 and below 1": lambda value: (value >= 0) & (value < 1),
}
_PARAMETERS = {"alpha": "finite and positive", "r": "finite", "discount": "at least 0 and below 1"}


def real(name: str, value: object, rule: str = "finite") -> np.ndarray:
    """`value` as a float64 array whose entries all satisfy `rule`."""
    try:
        array = np.asarray(value, np.float64)
    except TypeError, ValueError:
        raise ValueError(f"{name} must be numeric; got {value!r}") from None
    if not np.all(np.isfinite(array) & _RULES[rule](array)):
        raise ValueError(f"{name} must be {rule}; got {value}")
    return array


def scalar(name: str, value: object, rule: str = "finite") -> float:
    """`value` as one float that satisfies `rule`."""
    array = real(name, value, rule)
    if array.ndim:
        raise ValueError(f"{name} must be one number; got shape {array.shape}")
    return float(array)


def powers(r: object) -> np.ndarray:
    """The values of a sweep, as a vector."""
    array = np.atleast_1d(real("r", r))
    if array.ndim != 1 or not len(array):
        raise ValueError(f"r must be a list of one or more numbers; got shape {array.shape}")
    return array


def parameter(name: str, value: object) -> None:
    """Check a parameter of a prior. Traced values cannot be seen, and pass."""
    if not isinstance(value, jax.core.Tracer):
        real(name, value, _PARAMETERS[name])


def count(name: str, value: object, minimum: int = 1) -> int:
    """`value` as an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}; got {value!r}")
    return int(value)


def family(value: object) -> None:
    """Check that `value` can stand as a likelihood."""
    if isinstance(value, type) or not hasattr(value, "prepare"):
        raise ValueError(f"likelihood must be like Gaussian(); got {value!r}")


def choice(name: str, value: object, options: Collection[str]) -> None:
    """Check that `value` is one of `options`."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}")


def moves[Move: str](
    chosen: Sequence[str], offered: Sequence[Move], whose: str = ""
) -> tuple[Move, ...]:
    """The `chosen` moves, or the one that a string names, in the order that they are `offered`."""
    chosen = (chosen,) if isinstance(chosen, str) else tuple(chosen)
    for move in chosen:
        choice(f"each of moves{whose}", move, offered)
    return tuple(move for move in offered if move in chosen)
