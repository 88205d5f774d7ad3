"""The other fitters. Each takes NumPy data, and gives NumPy estimates by jaxmle's names."""

import functools

import by_hand
import jax
import jax.numpy as jnp
import numpy as np
import optax
import optimistix
from catalogue import CATALOGUE
from scipy import optimize

import jaxmle as jm

TOLERANCE, MOST_STEPS = 1e-6, 100

# From what scipy's `fit` returns, where that is not the parameters in order.
FROM_SCIPY = {
    "beta": lambda a, b, *_: (a, b),
    "burr": lambda c, k, _, scale: (c, k, scale),
    "exponential": lambda _, scale: (1 / scale,),
    "gamma": lambda shape, _, scale: (shape, 1 / scale),
    "gev": lambda c, loc, scale: (loc, scale, -c),
    "gompertz": lambda c, _, scale: (1 / scale, c / scale),
    "inverse_gaussian": lambda mu, _, scale: (mu * scale, scale),
    "lognormal": lambda sigma, _, scale: (np.log(scale), sigma),
    "skew_normal": lambda shape, loc, scale: (loc, scale, shape),
    "uniform": lambda low, width: (low, low + width),
    "von_mises": lambda concentration, loc, _: (loc, concentration),
}
FROM_SCIPY |= dict.fromkeys(["gpd", "lomax", "pareto"], lambda shape, _, scale: (scale, shape))
FROM_SCIPY |= dict.fromkeys(["half_normal", "rayleigh"], lambda _, scale: (scale,))
FROM_SCIPY |= dict.fromkeys(
    ["inverse_gamma", "loglogistic", "weibull"], lambda shape, _, scale: (shape, scale)
)


def objective(name, fixed):
    return functools.partial(getattr(by_hand, name), **fixed)


def by_lbfgs(loss, start):
    optimizer, value_and_grad = optax.lbfgs(), optax.value_and_grad_from_state(loss)

    def step(carry):
        v, state = carry
        value, grad = value_and_grad(v, state=state)
        updates, state = optimizer.update(grad, state, v, value=value, grad=grad, value_fn=loss)
        return v + updates, state

    def unfinished(carry):
        count, grad = optax.tree.get(carry[1], "count"), optax.tree.get(carry[1], "grad")
        return (count == 0) | ((count < MOST_STEPS) & (jnp.linalg.norm(grad) > TOLERANCE))

    return jax.lax.while_loop(unfinished, step, (start, optimizer.init(start)))[0]


def by_bfgs(loss, start):
    solver = optimistix.BFGS(rtol=TOLERANCE, atol=TOLERANCE)
    return optimistix.minimise(lambda v, _: loss(v), solver, start, throw=False).value


def in_jax(name, fixed, transform=lambda fit: fit):
    def fit(minimise, x):
        loss, start, params = objective(name, fixed)(x)
        return params(minimise(loss, start))

    minimisers = {"optax.lbfgs": by_lbfgs, "optimistix BFGS": by_bfgs}
    return {k: fetched(transform(functools.partial(fit, m))) for k, m in minimisers.items()}


def fetched(fit):
    compiled = jax.jit(fit)
    return lambda x: jax.device_get(compiled(x))


def in_scipy(name, fixed):
    family, entry = jm.families.get(name), CATALOGUE[name]
    held = {"floc": 0} if family.support[0] == 0 else {}
    held |= {"fscale": 1} if entry.powers is None else {}
    convert = FROM_SCIPY.get(name, lambda *params: params)

    def continuous(x):
        return dict(zip(family.params, convert(*entry.distribution.fit(x, **held)), strict=True))

    def discrete(x):  # these have no `fit` method, and `stats.fit` is a slow global search
        def params(logs):
            return dict(zip(family.params, np.exp(logs), strict=True))

        def loss(logs):
            return -entry.log_prob(params(logs) | fixed, x).sum()

        return params(optimize.minimize(loss, np.asarray(start(x)), method="L-BFGS-B").x)

    start = jax.jit(lambda x: objective(name, fixed)(x)[1])
    return discrete if family.discrete else continuous


def in_minuit(name):
    """MIGRAD on numba-stats' parallel density, for the families that it has; otherwise None."""
    import numba
    from iminuit import Minuit, cost
    from numba_stats import gamma, norm, t

    log_density = {
        "gamma": lambda x, shape, rate: gamma.logpdf(x, shape, 0.0, 1 / rate),
        "normal": lambda x, loc, scale: norm.logpdf(x, loc, scale),
        "student_t": lambda x, df, loc, scale: t.logpdf(x, df, loc, scale),
    }.get(name)
    if log_density is None:
        return None
    compiled = numba.njit(parallel=True, fastmath=True)(log_density)

    @jax.jit
    def start(x):
        _, v, params = objective(name, {})(x)
        return params(v)

    def fit(x):
        minuit = Minuit(cost.UnbinnedNLL(x, compiled, log=True), **jax.device_get(start(x)))
        minuit.strategy = 0
        for key in set(minuit.parameters) - {"loc"}:
            minuit.limits[key] = (0, None)
        return minuit.migrad().values.to_dict()

    return fit
