"""Choose a form for each column that the user has left open, so that none cuts a group in slices.

docs/tables.md gives the rules. They see only the rows, so every method and every r share them.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pdp_jax.data import dependence, encoding, modes, shapes
from pdp_jax.data.encoding import KINDS, Indicators, SideBySide
from pdp_jax.data.forms import Amount, Aside, Form, OneHot, Rating, Reformed
from pdp_jax.data.gaussian import Gaussian
from pdp_jax.data.mixed import Mixed
from pdp_jax.data.standardize import standardize
from pdp_jax.likelihoods.base import Prepared
lazy from pdp_jax.data.schema import Schema

_SAMPLE = 4000
_MAX_COLUMNS = 100
_SOME_EVIDENCE, _DECISIVE = np.log(3), np.log(100)

type Levels = list[str | float] | None


class _Part(NamedTuple):
    """Some of the user's columns, their form, and the kind and levels of each that it makes."""

    places: list[int]
    form: Form
    kinds: list[str]
    levels: list[Levels]
    free: bool = False


def prepare(
    chosen: Mixed, family: Gaussian | Schema, rows: np.ndarray, names: Sequence[str] | None
) -> Prepared:
    """`family.prepare`, where `family` is `chosen.bind` of the table that `rows` come from."""
    width = rows.shape[1]
    names = names or [str(column) for column in range(width)]
    levels: Sequence[Levels]
    if isinstance(family, Gaussian):
        families, kinds, levels = Mixed(real=family), ["real"] * width, [None] * width
    else:
        families, kinds, levels = family.families, family.kinds, family.levels
    if not chosen.real._is_open or families.real.covariance != "full":
        return family.prepare(rows, names)

    named = {str(name) for name in chosen.columns or {}}
    parts = [
        _Part([i], Form(), [kind], [levels[i]], name not in named and _varies(rows[:, i]))
        for i, (name, kind) in enumerate(zip(names, kinds, strict=True))
    ]
    sample = rows[np.random.default_rng(0).choice(len(rows), min(len(rows), _SAMPLE), False)]
    parts = list(_joined(parts, rows, names))
    for i in _unrelated(parts, rows, sample):
        (place,) = parts[i].places
        parts[i] = _Part([place], Aside.of(names[place], _present(rows[:, place])), [], [])
    if not _has_identities(parts, sample):
        firsts = np.unique(np.nan_to_num(sample, nan=np.inf), axis=0, return_index=True)[1]
        distinct = sample[firsts]
        parts = [_shaped(part, rows, distinct, names) for part in parts]
    if all(type(part.form) is Form for part in parts):
        return family.prepare(rows, names)
    return _encoded(parts, families, rows, names)


def _encoded(
    parts: list[_Part], families: Mixed, rows: np.ndarray, names: Sequence[str]
) -> Prepared:
    places, widths = [np.array(part.places) for part in parts], [len(part.kinds) for part in parts]
    forms = SideBySide([part.form for part in parts], places, widths, {}, rows.shape[1])
    kinds = [kind for part in parts for kind in part.kinds]
    levels = [each for part in parts for each in part.levels]
    titles = [names[part.places[0]] for part in parts for _ in part.kinds]
    formed = forms.to_fit(rows, np.random.default_rng(0))
    if set(kinds) == {"real"}:
        x, likelihood, inner = families.real.prepare(formed, titles)
    else:
        x, likelihood, inner = encoding.prepare(families, kinds, levels, formed, titles)
    return Prepared(x, likelihood, Reformed(forms, inner, float(forms.log_remainders(rows).mean())))


def _present(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _varies(values: np.ndarray) -> bool:
    """By more than rounding."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return bool(high - low > 8 * np.spacing(abs(high)))


def _joined(parts: list[_Part], rows: np.ndarray, names: Sequence[str]) -> Iterator[_Part]:
    """Each run of 0/1 columns in which no row has two 1s becomes one category."""

    def is_flag(part: _Part) -> bool:
        if not part.free or part.levels[0] not in (None, [0, 1]):
            return False
        values = rows[:, part.places[0]]
        return not ((values != 0) & (values != 1) & ~np.isnan(values)).any()

    flags, start = [is_flag(part) for part in parts], 0
    while start < len(parts):
        stop, taken = start + 1, rows[:, start] == 1
        while flags[start] and stop < len(parts) and flags[stop] and 1 not in rows[taken, stop]:
            taken, stop = taken | (rows[:, stop] == 1), stop + 1
        if stop == start + 1:
            yield parts[start]
        else:
            levels = [part.levels[0] or [0.0, 1.0] for part in parts[start:stop]]
            optional = bool((rows[:, start:stop] == 0).all(1).any())
            form = OneHot(Indicators(names[start:stop], levels), optional)
            yield _Part(list(range(start, stop)), form, ["categorical"], [form.levels])
        start = stop


def _unrelated(parts: list[_Part], rows: np.ndarray, sample: np.ndarray) -> Collection[int]:
    """The numeric parts with no sign of groups, if some other part has a clear one.

    A category needs no such care: it has any law within one cluster.
    """
    used = {i: part for i, part in enumerate(parts) if part.kinds[0] in KINDS}
    numeric = [i for i, part in used.items() if part.levels[0] is None]
    if not 2 <= len(used) <= _MAX_COLUMNS or not any(used[i].free for i in numeric):
        return ()
    cells = np.hstack([part.form.encode(sample[:, part.places]) for part in used.values()])
    found = dependence.on_each_other(cells, [i not in numeric for i in used])
    evidence = dict(zip(used, found, strict=True))
    for i in numeric:
        if evidence[i] < _DECISIVE:
            evidence[i] = max(evidence[i], _own_evidence(_present(rows[:, used[i].places[0]])))
    if max(evidence.values()) < _DECISIVE:
        return ()
    return [i for i in numeric if used[i].free and evidence[i] < _SOME_EVIDENCE]


def _own_evidence(values: np.ndarray) -> float:
    """That of groups in a column by itself. The levels of a rating are not groups."""
    if len(np.unique(values)) <= shapes.FEW_LEVELS:
        return -np.inf
    if modes.has_valley(points := shapes.smoothed(values)):
        return _DECISIVE
    return _SOME_EVIDENCE if modes.may_be_two(points) else -np.inf


def _has_identities(parts: list[_Part], sample: np.ndarray) -> bool:
    """Whether some real columns (nearly) determine another, which new forms would hide."""
    real = sample[:, [part.places[0] for part in parts if part.kinds == ["real"]]]
    if np.isnan(real).all():
        return False
    found = standardize(real, [""] * real.shape[1], drop=True, decorrelate=True)
    return bool(((found.backward != 0).sum(1) > 1).any())


def _shaped(part: _Part, rows: np.ndarray, distinct: np.ndarray, names: Sequence[str]) -> _Part:
    """Spikes are judged on `distinct` rows, since a row that repeats is no trait of a column."""
    (place, *_), kind = part.places, part.kinds[:1]
    if not part.free or kind not in (["real"], ["count"]):
        return part
    values, some = _present(rows[:, place]), _present(distinct[:, place])
    spikes = shapes.spikes(some)
    if kind == ["count"] and not spikes.any():  # A low rate puts many counts at zero.
        return part
    if spikes.size and len(levels := np.unique(values)) <= shapes.FEW_LEVELS:
        return _Part([place], Rating(levels), ["categorical"], [levels.tolist()])
    (spikes, unit, tails), whole = shapes.best_fit(some), bool((values % 1 == 0).all())
    ends = np.array([values.min(), values.max()])
    near_zero = 0 <= ends[0] < some.std()
    if not (spikes.size or unit or tails.any() or whole or near_zero):
        return part
    open_ends = [0 if ends[0] >= 0 else -np.inf, np.inf]
    limits = np.where(np.isin(ends, spikes) | (tails > 0), ends, open_ends)
    form = Amount(names[place], spikes, unit, tails, limits, whole)
    if not spikes.size:
        return _Part([place], form, ["real"], [None])
    return _Part([place], form, ["real", "categorical"], [None, form.levels])
