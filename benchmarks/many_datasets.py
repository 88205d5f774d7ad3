"""Many small datasets, beside a scipy loop, hand-written JAX and bare NumPy."""

import warnings

import jax
import numpy as np
import peers
from by_hand import FORMULAS
from catalogue import CATALOGUE
from timing import checked, draw, race, row

import jaxmle as jm

DATASETS, SIZE = 10_000, 100
SEARCHED = [name for name in CATALOGUE if name not in FORMULAS]
HEAT_DATASETS = 300  # of the two JAX peers, one that is far behind on this many goes no further
SCIPY_DATASETS = 10  # scipy's time is scaled up from this many


def searched(name, seed, scale):
    x, fixed = draw(name, (DATASETS, round(SIZE * scale)), seed)
    mapped = jax.jit(jax.vmap(lambda x: jm.fit(name, x, fixed=fixed)))
    ours = {
        "fit_many": lambda x: jm.fit_many(name, x, fixed=fixed),
        "vmap": lambda x: jax.block_until_ready(mapped(x)),
    }
    in_jax = peers.in_jax(name, fixed, jax.vmap)
    heat = race({}, in_jax, x[:HEAT_DATASETS], seconds_allowed=0)
    best = min(result.warm for result in heat.values())
    results = race(ours, {k: fit for k, fit in in_jax.items() if heat[k].warm < 2 * best}, x)
    by_scipy = peers.in_scipy(name, fixed)

    def loop(x):
        with warnings.catch_warnings(action="ignore"):
            found = [by_scipy(row) for row in x[:SCIPY_DATASETS]]
        return jax.tree.map(lambda *values: np.array(values), *found)

    looped = race({}, {"scipy loop": loop}, x, seconds_allowed=0)["scipy loop"]
    results["scipy loop"] = looped._replace(warm=looped.warm * len(x) / SCIPY_DATASETS)
    found = {way: results.pop(way) for way in ours}
    for way, target in [("fit_many", 10), ("vmap", 3)]:
        wrong = checked(name, found[way].answer, results, x, fixed)
        yield row(f"{way}, {name}", found[way], results, target, wrong)


def closed(name, seed, scale):
    x, fixed = draw(name, (DATASETS, round(SIZE * scale)), seed)
    ours = {"ours": lambda x: jm.fit_many(name, x, fixed=fixed)}
    results = race(ours, {"NumPy formula": lambda x: FORMULAS[name](x, **fixed)}, x)
    found = results.pop("ours")
    checked(name, found.answer, {}, x)
    for key, expected in zip(found.answer.free, results["NumPy formula"].answer, strict=True):
        np.testing.assert_allclose(found.answer.params[key], expected, 1e-9, 1e-12)
    yield row(f"fit_many, {name}", found, results, 1)
