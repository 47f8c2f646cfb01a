"""Imports run one way: down the layers, and never in a circle."""

import ast
import graphlib
from pathlib import Path

import pdp_jax

PACKAGE = Path(pdp_jax.__file__).parent
LAYERS = [
    *("numerics", "support", "partitions", "priors", "likelihoods"),
    *("gibbs", "variational", "documents", "topics", "kernels"),
    *("datasets", "data", "storage", "scoring", "plots", "run", "results"),
    *("fitting", "estimators", "infer", "", "experiments", "cli"),  # "" is the public names.
]
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
    .removesuffix("__init__")
    .strip("."): path
    for path in PACKAGE.rglob("*.py")
}


def imported(path):
    """The package's modules that a file imports, lazily or inside functions too."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            parent = [node.module] if isinstance(node, ast.ImportFrom) else []
            for alias in node.names:
                top, *parts = ".".join([*parent, alias.name]).split(".")
                if top == "pdp_jax":
                    yield name if (name := ".".join(parts)) in MODULES else ".".join(parts[:-1])


IMPORTS = {name: set(imported(path)) for name, path in MODULES.items()}


def height(module):
    return LAYERS.index(module.partition(".")[0])


def test_no_module_imports_from_a_higher_layer():
    assert [(a, b) for a in IMPORTS for b in IMPORTS[a] if height(b) > height(a)] == []


def test_no_import_cycle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(MODULES)


def test_few_modules_are_at_the_top():
    assert len(list(PACKAGE.glob("*.py"))) <= 8
