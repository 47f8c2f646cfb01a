"""Saving, loading, resuming and checkpoints."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_exactness import Poisson
from test_fit import BASE

import pdp_jax
from pdp_jax import fit, load
from pdp_jax.run import chains
from pdp_jax.storage import archive as storage

pytestmark = pytest.mark.filterwarnings("ignore::pdp_jax.ConvergenceWarning")
RUN = {"num_warmup": 60, "num_samples": 40, "thin": 3}
SAVED = Path(__file__).parent / "saved"


@pytest.fixture(scope="module")
def unbroken():
    return fit(BASE, **RUN)


def assert_same(a, b):
    for name in ("labels", "certainty", "draws", "order", "posterior", "clusters", "acceptance"):
        np.testing.assert_equal(getattr(a, name), getattr(b, name), name)


def test_a_loaded_fit_is_whole(unbroken, tmp_path):
    unbroken.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    assert_same(loaded, unbroken)
    assert repr(loaded) == repr(unbroken) and loaded.seconds == unbroken.seconds
    assert (loaded.score_samples(BASE) == unbroken.score_samples(BASE)).all()


def test_a_resumed_chain_equals_an_unbroken_one(unbroken, tmp_path):
    fit(BASE, **RUN | {"num_samples": 17}).save(tmp_path / "fit")
    assert_same(load(tmp_path / "fit").resume(3).resume(20), unbroken)


@pytest.mark.parametrize("stop", [7, 20, 38, 55, 75])
def test_an_interrupted_fit_goes_on_from_its_checkpoint(unbroken, stop, tmp_path, monkeypatch):
    path, leg, seen = tmp_path / "progress", chains.Chains._leg, []

    def counted(self, *arguments):
        seen.append(self.iteration)
        if self.iteration == stop and seen.count(stop) == 1:
            raise KeyboardInterrupt
        return leg(self, *arguments)

    monkeypatch.setattr(chains, "_CALL_SECONDS", 0)
    monkeypatch.setattr(chains.Chains, "_leg", counted)
    with pytest.raises(KeyboardInterrupt):
        fit(BASE, checkpoint=path, **RUN)
    for other in ({"seed": 1}, {"law": "exchangeable"}, {"X": BASE + 1}):
        with pytest.raises(ValueError, match="not a checkpoint of these rows"):
            fit(**{"X": BASE} | other, checkpoint=path, **RUN)
    with pytest.raises(ValueError, match="unfinished"):
        load(path)
    assert_same(fit(BASE, checkpoint=path, **RUN), unbroken)
    assert seen == sorted([*range(100), stop]) and not list(tmp_path.iterdir())


def test_damaged_and_newer_files_are_refused(unbroken, tmp_path):
    path = tmp_path / "fit"
    unbroken.save(path)
    whole = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        manifest = json.loads(archive.read("manifest.json"))
        inside = [i.header_offset + 60 + i.compress_size // 2 for i in archive.filelist]
    flipped = (whole[:i] + bytes([whole[i] ^ 16]) + whole[i + 1 :] for i in inside)
    for content in (b"", whole[:-50], whole[: len(whole) // 2], *flipped):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest | {"version": storage.VERSION + 1}))
    with pytest.raises(ValueError, match="upgrade pdp_jax"):
        load(path)


def test_a_failed_save_leaves_the_earlier_file(unbroken, tmp_path):
    unbroken.save(path := tmp_path / "fit")
    with pytest.raises(ValueError, match="cannot save"):
        storage.save([BASE, object()], path)
    assert list(tmp_path.iterdir()) == [path] and (load(path).draws == unbroken.draws).all()


@pytest.mark.slow
def test_a_users_likelihood_and_documents_resume(tmp_path):
    texts = pdp_jax.datasets.documents(40, 2, 50, 20)[0]
    for X, likelihood in ((texts, pdp_jax.CompoundMultinomial()), (np.arange(12), Poisson(2, 0.5))):
        fit(X, likelihood=likelihood, **RUN | {"num_samples": 10}).save(tmp_path / "fit")
        resumed = load(tmp_path / "fit", [Poisson]).resume(30)
        assert_same(resumed, fit(X, likelihood=likelihood, **RUN))
    with pytest.raises(ValueError, match="needs your class Poisson"):
        load(tmp_path / "fit")


def test_every_version_has_files_that_load():
    for version in range(1, storage.VERSION + 1):
        for name, then in json.loads((SAVED / f"v{version}/answers.json").read_text()).items():
            saved = load(SAVED / f"v{version}/{name}.npz")
            assert repr(saved[-1] if name == "sweep" else saved).startswith(then["heading"])


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, storage.VERSION + 1))
@pytest.mark.parametrize("name", ["gibbs", "sweep", "stream", "documents", "batches"])
def test_files_of_every_version_open(version, name):
    """Each file stands beside what it answered when it was saved. Neither may be made anew."""
    folder = SAVED / f"v{version}"
    then = json.loads((folder / "answers.json").read_text())[name]
    saved = load(folder / f"{name}.npz")
    result = saved.best if name == "sweep" else saved
    X = pd.DataFrame(then["X"]) if isinstance(then["X"], dict) else np.array(then["X"])
    assert result.predict(X).tolist() == then["predict"]
    np.testing.assert_allclose(result.score_samples(X), then["score"], rtol=2e-3)
    for key, values in then["clusters"].items():
        np.testing.assert_allclose(result.clusters[key], values, rtol=2e-3, atol=1e-5)
    if name == "stream":
        assert result.update(X).tolist() == then["predict"]
    elif name == "sweep":
        assert saved.table()["ari"].min() > 0.9
    elif name != "batches":
        assert (result.resume(2).draws[:, :-2] == result.draws).all()
