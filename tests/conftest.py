import gc

import jax
import matplotlib
import numpy as np
import pytest

import jaxmle as jm

matplotlib.use("agg")

# Tracing makes millions of lasting objects, which the collector would search again and again.
gc.set_threshold(200_000, 30, 100)

# jaxmle must work whatever the caller's settings, so the tests run under the strictest.
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture
def x64():
    """The setting that a caller needs for their own jit or vmap."""
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that gains an entry for each program that XLA compiles."""
    seen = []
    # The first fit of each size class also asks XLA which options it knows.
    jm.fit("exponential", [1])
    jm.fit("exponential", np.ones(5000))

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
