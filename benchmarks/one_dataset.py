"""One dataset at a time: `jm.fit` beside scipy, cold and warm, from small to large.

    python benchmarks/one_dataset.py

It also counts the compilations that 200 datasets of different lengths take.
"""

import jax
import numpy as np
from many_datasets import exact_gamma, exact_weibull, scipy_gamma, scipy_weibull, seconds

import jaxmle as jm

SIZES = [100, 10_000, 1_000_000]


def count_compilations(rng):
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    for n in rng.choice(np.arange(10, 5001), 200, replace=False).tolist() + [10, 50, 200, 5000]:
        jm.fit("gamma", rng.gamma(2.5, size=n), init={"shape": 1})
    return sum(name.endswith("backend_compile_duration") for name in events)


def main():
    rng = np.random.default_rng(0)
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    print(f"{count_compilations(rng)} compilations for lengths from 10 to 5,000\n")
    print(f"{'':8}{'n':>10}{'first call, s':>15}{'warm, ms':>10}{'scipy, ms':>11}{'ratio':>8}")
    for family, peer, exact in [
        ("gamma", scipy_gamma, exact_gamma),
        ("weibull", scipy_weibull, exact_weibull),
    ]:

        def ours(x, family=family):
            return list(jm.fit(family, x).params.values())

        for n in SIZES:
            x = 3 * getattr(rng, family)(1.7, size=n)
            first = seconds(ours, x)
            rounds = [[seconds(ours, x), seconds(peer, x)] for _ in range(3 if n > 1e5 else 31)]
            warm, scipy = 1e3 * np.median(rounds, axis=0)
            np.testing.assert_allclose(ours(x), exact(x[None])[0], rtol=1e-6)
            print(f"{family:8}{n:10,}{first:15.1f}{warm:10.2f}{scipy:11.2f}{scipy / warm:8.1f}")


if __name__ == "__main__":
    main()
