"""Sweeps over several devices and several processes equal those on one device."""

import socket
import subprocess
import sys

import numpy as np
import pytest

pytestmark = pytest.mark.slow

# The slots grow in the Gibbs sweep. Groups hold one run, so that all round alike.
PROGRAM = """
import sys, warnings
import jax, numpy as np

path, count, *cluster = sys.argv[1:]
jax.config.update("jax_num_cpu_devices", int(count))
if cluster:
    address = f"127.0.0.1:{cluster[0]}"
    jax.distributed.initialize(address, 2, int(cluster[1]), coordinator_bind_address=address)
import pdp_jax
from pdp_jax.support import devices

warnings.simplefilter("ignore", pdp_jax.ConvergenceWarning)
devices.MEMORY_BUDGET = 1
X, _ = pdp_jax.datasets.diamond(100)
r = [0.0, 1.0, 1.5]
noise, short = np.random.default_rng(0).normal(size=(100, 2)), {"num_warmup": 40, "num_samples": 20}
short["moves"] = "collapsed"  # How runs are shared out does not depend on the moves.
gibbs = pdp_jax.sweep(noise, r, 20.0, law="exchangeable", num_chains=1, init=[0] * 100, **short)
variational = pdp_jax.sweep(X, r, method="variational", moves=["merge"])
np.savez(
    path,
    devices=jax.device_count(),
    draws=[fit.draws for fit in gibbs],
    labels=[fit.labels for fit in variational],
    elbos=[fit.elbo for fit in variational],
)
"""


def results(folder, *each):
    paths = [folder / f"{i}.npz" for i in range(len(each))]
    processes = [
        subprocess.Popen([sys.executable, "-c", PROGRAM, str(path), *map(str, arguments)])
        for path, arguments in zip(paths, each, strict=True)
    ]
    try:
        assert [process.wait(600) for process in processes] == [0] * len(each)
    finally:
        for process in processes:
            process.kill()
    return [dict(np.load(path)) for path in paths]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    (found,) = results(tmp_path_factory.mktemp("alone"), [1])
    assert found["draws"].max() >= 32
    return found


def assert_same(found, alone, devices):
    assert found["devices"] == devices
    assert (found["draws"] == alone["draws"]).all() and (found["labels"] == alone["labels"]).all()
    np.testing.assert_allclose(found["elbos"], alone["elbos"], atol=1e-3)


def test_host_devices(alone, tmp_path):
    assert_same(*results(tmp_path, [2]), alone, 2)


@pytest.mark.thorough
def test_two_processes(alone, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for found in results(tmp_path, [2, port, 0], [2, port, 1]):
        assert_same(found, alone, 4)
