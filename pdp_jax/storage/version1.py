"""Translate a manifest of format 1, a graph of objects by their class names, into format 2."""

from typing import Any

type Json = Any

# The records that differ only in their names. Those of their fields are in `_FIELDS`.
_KINDS = {
    "Assignment": "assignment",
    "Categorical": "categorical",
    "Columns": "plain columns",
    "CompoundMultinomial": "compound",
    "Dataset": "table",
    "DirichletCategorical": "dirichlet",
    "DocumentState": "document chain",
    "ExchangeableLaw": "exchangeable",
    "GammaPoisson": "gamma",
    "GappyWishart": "wishart with gaps",
    "Gaussian": "gaussian",
    "GibbsInfo": "traces",
    "GibbsState": "table chain",
    "HeavyWishart": "wishart with weights",
    "HierarchicalWishart": "wishart",
    "Indicators": "category columns",
    "Mixed": "mixed",
    "Moments": "moments",
    "Multinomial": "multinomial",
    "PitmanYorLaw": "pitman-yor",
    "Poisson": "poisson",
    "Product": "product",
    "Schema": "typed columns",
    "SequentialLaw": "sequential",
    "SideBySide": "mixed columns",
    "Standardized": "scaled columns",
    "StudentT": "student-t",
    "Tallies": "count columns",
    "Weighted": "scaled columns and weight",
    "WeightedMoments": "weighted moments",
    "WordModel": "words",
}
_CHAIN = {"stats": "statistics", "law": "prior", "rows": "completed_rows", "drawn": "drawn_tokens"}
_TABLE = {"columns": "encoding", "_whole": "encoded_rows", "_cells": "raw_rows"}
_FIELDS = {"GibbsState": _CHAIN, "DocumentState": _CHAIN, "Dataset": _TABLE}


def _record(kind: str, **fields: Json) -> Json:
    return {"kind": kind, "fields": fields}


def _renamed(node: Json) -> Json:
    kind, fields = node.get("kind"), node.get("fields")
    if kind == "Documents":
        kept = ("num_rows", "width", "names", "checksum", "counts", "base", "likelihood")
        return _record("documents", **{name: fields.get(name) for name in kept})
    if kind in _KINDS:
        names = _FIELDS.get(kind, {})
        return _record(_KINDS[kind], **{names.get(name, name): a for name, a in fields.items()})
    return node


def _fit(result: Json) -> Json:
    found = result["_found"]["fields"]
    if "_end" in found:
        end = found["_end"]["fields"]
        draws = end["record"]["fields"]
        restart = {name: end[name] for name in ("seeds", "states", "moves")}
        chains = _record("chains", traces=draws["info"], num_warmup=found["num_warmup"], **restart)
        own = {"thin": found["thin"], "chains": chains}
    else:
        draws = found["draws"]["fields"]
        slots = {n: found[f"_{n}"] for n in ("sizes", "homes", "owner", "learned", "batched")}
        slots |= {"elbo_trace": found["elbo_trace"], "statistics": found["_stats"]}
        own = {"slots": _record("slots", **slots)}
    own |= {name: result[name] for name in ("order", "labels", "certainty")}
    own |= {"draws": draws["labels"], "prior": draws["law"], "likelihood": draws["likelihood"]}
    posterior = _record("posterior", model=result["_model"], **own)
    return _record("fit", posterior=posterior, seconds=result["seconds"])


def translated(manifest: Json) -> Json:
    """The content of a file, or None if that is a checkpoint."""
    nodes: list[Json] = []

    def inlined(value: Json) -> Json:
        if isinstance(value, list):
            return [inlined(item) for item in value]
        if not isinstance(value, dict):
            return value
        if isinstance(value.get("node"), int) and len(value) == 1:
            return nodes[value["node"]]
        return {name: inlined(item) for name, item in value.items()}

    for node in manifest["nodes"]:
        nodes.append(_renamed(inlined(node)))
    root = inlined(manifest["root"])
    if "dict" in root:
        return None
    fields = root["fields"]
    if root["kind"] == "SweepResult":
        fits = [fit["fields"] for fit in fields["_fits"]]
        own = {"r": fields["r"], "fits": list(map(_fit, fits)), "true_labels": fields["_labels"]}
        return _record("saved", data=fits[0]["_data"], result=_record("sweep", **own))
    if root["kind"] == "Stream":
        now = fields["_now"]["fields"]
        own = {"likelihood": now["likelihood"], "statistics": now["stats"], "sizes": now["sizes"]}
        result = _record("stream", prior=fields["_law"], **own)
        return _record("saved", data=fields["_data"], result=result)
    return _record("saved", data=fields["_data"], result=_fit(fields))
