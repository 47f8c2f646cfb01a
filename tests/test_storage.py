"""Saving, loading, resuming and checkpoints."""

import dataclasses
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_exactness import Poisson
from test_fit import BASE

import pdp_jax
from pdp_jax import fit, load
from pdp_jax.run import driver
from pdp_jax.storage import archive as storage
from pdp_jax.storage.schema import KINDS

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
    path, leg, seen = tmp_path / "progress", driver.Runs._call, []

    def counted(self, *arguments):
        seen.append(self.iteration)
        if self.iteration == stop and seen.count(stop) == 1:
            raise KeyboardInterrupt
        return leg(self, *arguments)

    monkeypatch.setattr(driver, "_CALL_SECONDS", 0)
    monkeypatch.setattr(driver.Runs, "_call", counted)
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


def test_the_schema_names_every_field():
    for cls, kind in ((kind.cls, kind) for kind in KINDS.values()):
        if dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"):
            fields = getattr(cls, "_fields", None) or [f.name for f in dataclasses.fields(cls)]
            assert sorted(kind.attributes.values()) == sorted(fields), cls


def test_a_file_names_no_class_and_no_private_field(unbroken, tmp_path):
    unbroken.save(tmp_path / "fit")
    with zipfile.ZipFile(tmp_path / "fit") as archive:
        manifest = archive.read("manifest.json").decode()
    assert '"_' not in manifest and not [k for k in KINDS.values() if k.cls.__name__ in manifest]


def test_a_field_that_a_later_release_added_is_not_ignored(unbroken, tmp_path):
    unbroken.save(tmp_path / "fit")
    with zipfile.ZipFile(tmp_path / "fit") as archive:
        manifest = json.loads(archive.read("manifest.json"))
    manifest["content"]["fields"]["tree"] = None
    with zipfile.ZipFile(tmp_path / "later", "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
    with pytest.raises(ValueError, match="upgrade pdp_jax"):
        load(tmp_path / "later")


def test_a_checkpoint_of_format_1_is_refused_and_kept(tmp_path):
    path = shutil.copy(SAVED / "checkpoint1.npz", tmp_path / "progress")
    for call in (lambda: fit(BASE, checkpoint=path, **RUN), lambda: load(path)):
        with pytest.raises(ValueError, match="checkpoint of an earlier pdp_jax"):
            call()
    assert path.read_bytes() == (SAVED / "checkpoint1.npz").read_bytes()


@pytest.mark.parametrize("version", range(1, storage.VERSION + 1))
@pytest.mark.parametrize("name", ["gibbs", "sweep", "stream", "documents", "batches"])
def test_files_of_every_version_open(version, name):
    """Each file stands beside what it answered when it was saved. Neither may be made anew."""
    folder = SAVED / f"v{version}"
    then = json.loads((folder / "answers.json").read_text())[name]
    saved = load(folder / f"{name}.npz")
    result = saved.best if name == "sweep" else saved
    assert repr(saved[-1] if name == "sweep" else saved).startswith(then["heading"])
    X = pd.DataFrame(then["X"]) if isinstance(then["X"], dict) else np.array(then["X"])
    assert result.predict(X).tolist() == then["predict"]
    np.testing.assert_allclose(result.score_samples(X), then["score"], rtol=2e-3)
    for key, values in then["clusters"].items():
        np.testing.assert_allclose(result.clusters[key], values, rtol=2e-3, atol=1e-5)
    if name == "stream":
        assert result.update(X).tolist() == then["predict"]
    elif name == "sweep":
        assert saved.table()["ari"].min() > 0.9


@pytest.mark.parametrize("name", [pytest.param("gibbs", marks=pytest.mark.slow), "documents"])
def test_files_of_every_version_resume_alike(name):
    first, *later = (load(folder / f"{name}.npz") for folder in sorted(SAVED.glob("v*")))
    longer = first.resume(2)
    assert (longer.draws[:, :-2] == first.draws).all()
    for result in later:
        assert_same(result.resume(2), longer)


def test_saved_chains_keep_the_priors_that_they_ran_under(unbroken, tmp_path):
    unbroken.save(tmp_path / "fit")
    paths = SAVED / "v1" / "gibbs.npz", SAVED / "v2" / "gibbs.npz", tmp_path / "fit"
    priors = [load(path)._found.chains.states.hyperpriors for path in paths]
    assert priors == [((1, 0.5), (0, 1.5))] * 2 + [((1, 0.2), (-2, 1))]
