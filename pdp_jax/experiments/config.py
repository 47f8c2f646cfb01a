"""Read a config. Its keys are an experiment's arguments, checked against their annotations."""

import dataclasses
import inspect
import math
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import get_args, get_origin

from pdp_jax.experiments import Context, Outcome, gaussians, growth, processes, texts

EXPERIMENTS: dict[str, Callable[..., Outcome]] = {
    function.__name__: function
    for function in (
        growth.weights,
        growth.growth,
        gaussians.table,
        gaussians.curves,
        gaussians.mixing,
        gaussians.inscriptions,
        processes.asymptotes,
        processes.orderings,
        texts.topics,
        texts.held_out,
    )
}
_POSITIVE = {"sd", "distance", "alpha", "beta"}


def read(path: Path, quick: bool) -> Callable[[Context], Outcome]:
    """The experiment that `path` describes. Its `[quick]` settings are checked, used or not."""
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
        name, overrides = settings.pop("experiment", None), settings.pop("quick", {})
        if not isinstance(name, str) or name not in EXPERIMENTS:
            raise ValueError(f"experiment must be one of {', '.join(EXPERIMENTS)}; got {name!r}")
        full = _arguments(EXPERIMENTS[name], settings, "")
        short = _arguments(EXPERIMENTS[name], _merged(settings, overrides), "quick.")
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return partial(EXPERIMENTS[name], **(short if quick else full))


def _merged(settings: object, overrides: object) -> object:
    if not (isinstance(settings, dict) and isinstance(overrides, dict)):
        return overrides
    return settings | {key: _merged(settings.get(key), value) for key, value in overrides.items()}


def _arguments(target: Callable[..., object], settings: object, where: str) -> dict[str, object]:
    wanted = dict(inspect.signature(target).parameters)
    wanted.pop("context", None)
    if not isinstance(settings, dict):
        raise ValueError(f"{where[:-1]} must be a table with keys out of {', '.join(wanted)}")
    for key in settings:
        if key not in wanted:
            raise ValueError(f"unknown key {where + key!r}; the keys here are {', '.join(wanted)}")
    for key, parameter in wanted.items():
        if key not in settings and parameter.default is parameter.empty:
            raise ValueError(f"the key {where + key!r} is missing")
    return {key: _value(wanted[key].annotation, settings[key], where + key) for key in settings}


def _value(kind: object, value: object, key: str) -> object:
    name = key.rpartition(".")[2]
    if dataclasses.is_dataclass(kind) and callable(kind):
        return kind(**_arguments(kind, value, f"{key}."))
    if get_origin(kind) is dict:
        if not isinstance(value, dict) or not value:
            raise ValueError(f"{key} must be a table with at least one entry; got {value!r}")
        return {k: _value(get_args(kind)[1], v, f"{key}.{k}") for k, v in value.items()}
    if get_origin(kind) in (list, tuple):
        if not isinstance(value, list) or not value:
            raise ValueError(f"{key} must be a list with at least one entry; got {value!r}")
        return [_value(get_args(kind)[0], entry, key) for entry in value]
    if kind is int:
        least = int(name not in ("seed", "default_runs"))
        if type(value) is not int or value < least:
            raise ValueError(f"{key} must be an integer of at least {least}; got {value!r}")
        return value
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError(f"{key} must be a finite number; got {value!r}")
    if name in _POSITIVE and value <= 0:
        raise ValueError(f"{key} must be above 0; got {value!r}")
    return float(value)
