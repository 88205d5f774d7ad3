"""Many small datasets: `jm.fit_many` beside a scipy loop and hand-written JAX.

    python benchmarks/many_datasets.py [--datasets 10000] [--size 100] [--seed 0]

Every fitter is timed warm, from a NumPy array to NumPy estimates, and its answers are checked
against roots of the score equations. The hand-written fitters do what a careful user would:
sufficient statistics and logs outside the loop, log parameters, and a start from moments.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import optimistix
from jax.scipy.special import gammaln
from scipy import special, stats
from scipy.optimize import elementwise

import jaxmle as jm

jax.config.update("jax_enable_x64", True)

SCIPY_DATASETS = 200  # scipy's time is scaled up from this many
ROUNDS = 15


def gamma_objective(x):
    mean, mean_log = x.mean(), jnp.log(x).mean()

    def loss(logs):
        shape, rate = jnp.exp(logs)
        return gammaln(shape) - shape * logs[1] - (shape - 1) * mean_log + rate * mean

    shape = mean**2 / x.var()
    return loss, jnp.log(jnp.array([shape, shape / mean]))


def weibull_objective(x):
    log_x = jnp.log(x)

    def loss(logs):
        z = jnp.exp(logs[0]) * (log_x - logs[1])
        return jnp.mean(jnp.exp(z) - z) - logs[0]

    shape = np.pi / np.sqrt(6) / log_x.std()
    return loss, jnp.array([jnp.log(shape), log_x.mean() + np.euler_gamma / shape])


def by_lbfgs(loss, start):
    optimizer, value_and_grad = optax.lbfgs(), optax.value_and_grad_from_state(loss)

    def step(carry):
        logs, state = carry
        value, grad = value_and_grad(logs, state=state)
        updates, state = optimizer.update(grad, state, logs, value=value, grad=grad, value_fn=loss)
        return logs + updates, state

    def unfinished(carry):
        count, grad = optax.tree.get(carry[1], "count"), optax.tree.get(carry[1], "grad")
        return (count == 0) | ((count < 100) & (jnp.linalg.norm(grad) > 1e-6))

    return jax.lax.while_loop(unfinished, step, (start, optimizer.init(start)))[0]


def by_bfgs(loss, start):
    solver = optimistix.BFGS(rtol=1e-6, atol=1e-6)
    return optimistix.minimise(lambda logs, _: loss(logs), solver, start, throw=False).value


def hand_written(minimise, objective):
    fit = jax.jit(jax.vmap(lambda x: jnp.exp(minimise(*objective(x)))))
    return lambda datasets: np.asarray(fit(datasets))


def scipy_gamma(x):
    shape, _, scale = stats.gamma.fit(x, floc=0)
    return shape, 1 / scale


def scipy_weibull(x):
    return stats.weibull_min.fit(x, floc=0)[::2]


def root(score, datasets):
    rows = np.arange(len(datasets))
    return elementwise.find_root(score, (1e-2, 1e2), args=(rows,)).x


def exact_gamma(x):
    spread = np.log(x.mean(1)) - np.log(x).mean(1)
    shape = root(lambda a, rows: np.log(a) - special.digamma(a) - spread[rows], x)
    return np.column_stack([shape, shape / x.mean(1)])


def exact_weibull(x):
    log_x = np.log(x)

    def score(k, rows):
        tilt = special.softmax(k[:, None] * log_x[rows], axis=1)
        return (tilt * log_x[rows]).sum(1) - log_x[rows].mean(1) - 1 / k

    shape = root(score, x)
    return np.column_stack([shape, (x ** shape[:, None]).mean(1) ** (1 / shape)])


def seconds(fit, datasets):
    start = time.perf_counter()
    fit(datasets)
    return time.perf_counter() - start


def warm_seconds(fit, datasets):
    fit(datasets)  # so that no fitter pays for the caches that the last one emptied
    return seconds(fit, datasets)


def compare(family, datasets, objective, scipy_fit, exact):
    def ours(x, **options):
        fits = jm.fit_many(family, x, **options)
        assert fits.converged.all()
        return np.column_stack(list(fits.params.values()))

    mapped = jax.jit(jax.vmap(lambda x: jnp.stack(list(jm.fit(family, x).params.values()))))
    fitters = {
        "jm.fit_many": (ours, datasets),
        "jm.fit_many, displaced start": (lambda x: ours(x, optimizer=jm.newton()), datasets),
        "jit(vmap(jm.fit))": (lambda x: np.asarray(mapped(x)), datasets),
        "jit(vmap(optax.lbfgs))": (hand_written(by_lbfgs, objective), datasets),
        "jit(vmap(optimistix BFGS))": (hand_written(by_bfgs, objective), datasets),
        "scipy loop": (lambda x: np.array(list(map(scipy_fit, x))), datasets[:SCIPY_DATASETS]),
    }
    first = {name: seconds(fit, x) for name, (fit, x) in fitters.items()}
    # Taking turns spreads the machine's moods over all of them.
    rounds = [[warm_seconds(fit, x) for fit, x in fitters.values()] for _ in range(ROUNDS)]
    warm = np.median(rounds, axis=0) * [len(datasets) / len(x) for _, x in fitters.values()]
    answers = exact(datasets)

    print(f"\n{family}: {len(datasets):,} datasets of {datasets.shape[1]:,}")
    print(f"{'':30}{'first call, s':>14}{'warm, ms':>11}{'ratio':>9}{'worst error':>13}")
    for (name, (fit, x)), took in zip(fitters.items(), warm, strict=True):
        error = np.abs(fit(x) / answers[: len(x)] - 1).max()
        assert error < (1e-6 if "jm." in name else 1e-2), f"{name} is wrong by {error:.1e}"
        cold = f"{first[name]:.1f}" if x is datasets else "-"
        print(f"{name:30}{cold:>14}{1e3 * took:11.1f}{took / warm[0]:9.1f}{error:13.1e}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=10_000)
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, shape = np.random.default_rng(args.seed), (args.datasets, args.size)
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    compare("gamma", rng.gamma(2.5, 2.0, shape), gamma_objective, scipy_gamma, exact_gamma)
    compare("weibull", 3 * rng.weibull(1.7, shape), weibull_objective, scipy_weibull, exact_weibull)


if __name__ == "__main__":
    main()
