"""A program that `test_devices` runs: fits on a mesh must equal those on one device.

Its arguments are the CPU devices of each process, the processes, this one's number and a port.
"""

import sys

import jax
import numpy as np
import optax
import pytest
from scipy import stats

import jaxmle as jm


def assert_same(spread, alone):
    assert np.array_equal(spread.status, alone.status)
    for name in alone.params:
        np.testing.assert_allclose(spread.params[name], alone.params[name], rtol=1e-9)
    np.testing.assert_allclose(spread.cov, alone.cov, rtol=1e-7, atol=1e-15)
    np.testing.assert_allclose(spread.loglik, alone.loglik, rtol=1e-12)


def autoregression(params, x):
    return jax.scipy.stats.norm.logpdf(x[1:], params["slope"] * x[:-1])


def check_rows(mesh, rng):
    x = rng.gumbel(3, 2, 1001)
    fit = jm.fit("gumbel", x, mesh=mesh)
    assert_same(fit, jm.fit("gumbel", x))
    np.testing.assert_allclose(list(fit.params.values()), stats.gumbel_r.fit(x), rtol=1e-7)
    # Each row depends on the last, across the devices' uneven shares.
    fit = jm.fit(jm.Model(autoregression, {"slope": jm.real()}), x, mesh=mesh)
    np.testing.assert_allclose(fit.params["slope"], x[1:] @ x[:-1] / (x[:-1] @ x[:-1]), rtol=1e-9)
    seen = rng.random(1001) < 0.6
    fit = jm.fit("exponential", jm.Censored.right(abs(x), seen), mesh=mesh)
    np.testing.assert_allclose(fit.params["rate"], seen.sum() / abs(x).sum(), rtol=1e-7)


def check_datasets(mesh, rng):
    x = rng.exponential(size=(1003, 7))
    x[5, 2] = -1
    assert_same(jm.fit_many("exponential", x, mesh=mesh), jm.fit_many("exponential", x))
    ragged = [x[0], x[1, :3], "text", np.tile(x[2], 5)]
    assert_same(jm.fit_many("exponential", ragged, mesh=mesh), jm.fit_many("exponential", ragged))
    fits = jm.fit_many("exponential", x[:5], optimizer=optax.lbfgs(), trace=True, mesh=mesh)
    np.testing.assert_allclose(fits.params["rate"], 1 / x[:5].mean(1), rtol=1e-6)

    fit = jm.fit("exponential", x[0])
    assert_same(fit.bootstrap(300, mesh=mesh).fits, fit.bootstrap(300).fits)
    spread, alone = (jm.simulate("exponential", {"rate": 2}, 7, 300, mesh=m) for m in (mesh, None))
    assert_same(spread.fits, alone.fits)
    assert spread.coverage == alone.coverage


def check_devices_are_used(mesh, rng):
    seen = set()

    def log_prob(params, x):
        jax.debug.inspect_array_sharding(x, callback=lambda s: seen.add(s.shard_shape(x.shape)))
        return -((x - params["loc"]) ** 2)

    jm.fit(jm.Model(log_prob, {"loc": jm.real()}), rng.normal(size=10 * mesh.size), mesh=mesh)
    assert (10,) in seen


def main(devices, processes, number, port):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    if processes > 1:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address,
            processes,
            number,
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
    mesh, rng = jax.make_mesh((processes, devices), ("host", "core")), np.random.default_rng(0)
    check_rows(mesh, rng)
    check_datasets(mesh, rng)
    if processes == 1:
        check_devices_are_used(mesh, rng)
    else:
        with pytest.raises(ValueError, match="same data"):
            jm.fit_many("exponential", np.ones((4, 7)) + number, mesh=mesh)
    print("agreed")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
