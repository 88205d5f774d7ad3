import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxmle as jm


@pytest.mark.parametrize(("devices", "processes"), [(3, 1), (1, 2)])
def test_a_mesh_gives_the_results_of_one_device(devices, processes, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    logs = [tmp_path / f"{number}.log" for number in range(processes)]
    running = []
    try:
        for number, log in enumerate(logs):
            arguments = Path(__file__).with_name("on_devices.py"), devices, processes, number, port
            with log.open("w") as output:
                command = [sys.executable, *map(str, arguments)]
                running.append(subprocess.Popen(command, stdout=output, stderr=output))
        for process, log in zip(running, logs, strict=True):
            assert process.wait(900) == 0, log.read_text()
            assert "agreed" in log.read_text()
    finally:
        for process in running:
            process.kill()


def test_a_mesh_is_refused_where_it_cannot_work(x64):
    mesh, x = jax.sharding.Mesh(jax.devices(), "data"), np.ones((2, 3))
    with pytest.raises(TypeError, match="jax.sharding.Mesh"):
        jm.fit_many("exponential", x, mesh=jax.devices())
    with pytest.raises(TypeError, match="batch_size"):
        jm.fit("exponential", x[0], batch_size=2, mesh=mesh)
    with pytest.raises(TypeError, match="outside jax.jit"):
        jax.jit(lambda x: jm.fit_many("exponential", x, mesh=mesh))(x)
