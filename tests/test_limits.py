"""Work that cannot fit in memory is refused at once, with the remedy."""

import gzip

import jax.numpy as jnp
import numpy as np
import pytest

import pdp_jax
from pdp_jax.cli.main import main
from pdp_jax.run import driver
from pdp_jax.support import memory

ROWS = np.random.default_rng(0).normal(size=(60, 40))
COUNTS = pdp_jax.datasets.documents(40, 2, 50, 20)[0]
ONE_DRAW = {"num_samples": 1, "num_warmup": 0}


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Control groups as Linux shows them, in a folder."""

    def enter(own, limits):
        (tmp_path / "own").write_text(own)
        for name, limit in limits.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{limit}\n")
        monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
        monkeypatch.setattr(memory, "_GROUPS", tmp_path)

    return enter


@pytest.mark.parametrize(
    ("own", "limits"),
    [
        ("0::/\n", {"memory.max": 5000}),
        ("0::/pod/box\n", {"pod/memory.max": 5000, "pod/box/memory.max": "max"}),
        ("5:cpu,cpuacct:/\n4:memory:/docker/box\n", {"memory/memory.limit_in_bytes": 5000}),
    ],
)
def test_a_containers_limit_is_found(container, own, limits):
    container(own, limits)
    assert memory.available() == 5000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pdp_jax.fit(ROWS, num_chains=2000, **ONE_DRAW), "2,000 chains.*lower num_chains"),
        (lambda: pdp_jax.sweep(ROWS, np.linspace(0, 1, 10**4)), "fewer values of r"),
        (
            lambda: pdp_jax.sweep(ROWS, np.ones(2000), method="variational", num_samples=1),
            "2,000 variational fits.*fewer values of r",
        ),
        (
            lambda: pdp_jax.fit(
                COUNTS, likelihood=pdp_jax.Multinomial(), num_chains=50_000, **ONE_DRAW
            ),
            "50,000 chains",
        ),
        (lambda: pdp_jax.PoweredLDA(10**9).fit(COUNTS), "lower num_topics"),
        (lambda: pdp_jax.PoweredLDA().sweep(COUNTS, np.ones(10**6)), "values of r"),
    ],
)
def test_too_much_is_refused(container, call, message):
    container("0::/\n", {"memory.max": 2 * 10**8})
    with pytest.raises(MemoryError, match=r"may use 0\.2 GB") as caught:
        call()
    caught.match(message)


def test_a_compressed_file_is_refused_as_it_unpacks(container, tmp_path, capsys):
    (path := tmp_path / "rows.csv.gz").write_bytes(gzip.compress(b"x,y\n" + b"1,2\n" * 10**6))
    container("0::/\n", {"memory.max": 10**5})
    assert main(["compare", str(path)]) == 2
    assert "up to line 4,097 needs" in capsys.readouterr().err


def test_a_device_that_runs_out_of_memory(monkeypatch):
    monkeypatch.setattr(
        driver.Runs, "start", lambda *_: jnp.zeros((2**24, 2**24)).block_until_ready()
    )
    with pytest.raises(MemoryError, match=r"device ran out of memory.*lower num_chains"):
        pdp_jax.fit(ROWS[:, :2])
