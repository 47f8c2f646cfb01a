"""`pdp-jax run`: its configs, their errors, and each experiment in quick mode."""

import ast
from pathlib import Path

import numpy as np
import oracles
import pandas as pd
import pytest
from matplotlib import image

import pdp_jax
from pdp_jax import experiments
from pdp_jax.cli.main import main
from pdp_jax.experiments import config
from pdp_jax.experiments.recipe import Recipe

CONFIGS = Path(__file__).parent.parent / "configs"
NAMES = sorted(path.stem for path in CONFIGS.glob("*.toml") if path.stem != "benchmark")


def _run(name, out, *more):
    assert main(["run", str(CONFIGS / f"{name}.toml"), "--out", str(out), "--quick", *more]) == 0
    return pd.read_csv(out / f"{name}-quick.csv")


def test_every_experiment_has_a_sound_config():
    used = {config.read(CONFIGS / f"{name}.toml", False).func for name in NAMES}
    assert used == set(config.EXPERIMENTS.values())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("runs = 100", "rnus = 100", "unknown key 'rnus'"),
        ("sd = 0.03", "sdd = 0.03", "unknown key 'datasets.density.sdd'"),
        ("runs = 2", "rusn = 2", "unknown key 'quick.rusn'"),
        ("runs = 100", "", "'runs' is missing"),
        ("runs = 100", "runs = 0.5", "runs must be an integer"),
        ("sd = 0.03", "sd = -1", "datasets.density.sd must be above 0"),
        ("r = [0.0, 0.6, 1.0]", "r = 1", "datasets.density.r must be a list"),
        ("datasets.iris", "datasets.irsi", "unknown key 'datasets.irsi'"),
        ('"table"', '"tabel"', "got 'tabel'"),
        ("runs = 100", "runs 100", "line 4"),
    ],
)
def test_a_wrong_config_is_named(old, new, message, tmp_path, capsys):
    path = tmp_path / "mine.toml"
    path.write_text((CONFIGS / "table1.toml").read_text().replace(old, new))
    assert main(["run", str(path), "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err


def test_missing_data_are_named(tmp_path, capsys):
    assert main(["run", str(CONFIGS / "figure4.toml"), "--out", str(tmp_path)]) == 2
    assert "needs antoni.csv" in capsys.readouterr().err


def test_experiments_use_only_the_public_api():
    public = {"pdp_jax", "pdp_jax.partitions.metrics", "pdp_jax.plots.clusters"}
    for path in Path(experiments.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("pdp_jax"):
                assert node.module in public or node.module.startswith(experiments.__name__)
                if node.module == "pdp_jax":
                    assert {alias.name for alias in node.names} <= set(pdp_jax.__all__)
            assert not (isinstance(node, ast.Attribute) and node.attr in ("_data", "_found"))


def test_figure_1_shows_the_powered_weights(tmp_path):
    table = _run("figure1", tmp_path)
    for r in (0, 0.5, 2):
        powers = table["size"] ** r
        np.testing.assert_allclose(table[f"r={r}"], powers / powers.sum(), rtol=5e-3)


@pytest.mark.slow
def test_the_recipe_samples_the_exchangeable_posterior():
    recipe = Recipe(sd=0.6, distance=1.0, sweeps=60, start=3)
    labels, log_marginals = recipe.run(oracles.POINTS, 0.3, 24_000, seed=0)
    logs = oracles.log_likelihoods(
        oracles.POINTS,
        lambda rows: oracles.gaussian_marginal(rows, [0, 0], 0.36, 5, 1.8 * np.eye(2)),
    )
    exact = oracles.posterior(lambda z: oracles.exchangeable(z, 1.0, 0.3), logs)
    oracles.assert_matches(labels.reshape(16, -1, 5), exact)
    first = oracles.partitions(5).index(oracles.canonical(labels[0]))
    assert log_marginals[0] == pytest.approx(logs[first], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_quick_mode(name, tmp_path):
    more = []
    if name in ("figure4", "topics", "held_out"):
        places = pdp_jax.datasets.blobs(300, num_columns=2, num_clusters=3)[0] * 1e5
        pd.DataFrame(places, columns=["east_m", "north_m"]).to_csv(tmp_path / "antoni.csv")
        counts, label = pdp_jax.datasets.documents(100, 3, 100, 30)
        parts = {key: getattr(counts, key) for key in ("data", "indices", "indptr", "shape")}
        np.savez(tmp_path / "newsgroups.npz", **parts, label=label, is_test=np.arange(100) > 79)
        more = ["--data", str(tmp_path)]
    table = _run(name, tmp_path / "out", *more)
    ours = table[table["source"] != "published"] if "source" in table else table
    means = ours.select_dtypes("number").filter(regex="^(?!.*_sem$|rhat)")
    assert len(means) > 1 and np.isfinite(means).all(axis=None)
    for picture in (tmp_path / "out").glob("*.png"):
        assert image.imread(picture).std() > 0.03
