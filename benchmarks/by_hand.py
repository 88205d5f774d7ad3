"""Each family as a careful user would write it, for the peers to minimise.

An objective takes the data, and gives a mean loss of unconstrained values, a start from moments or
quartiles, and the map to the parameters. Sufficient statistics and logs stay outside the loss.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betaln, gammaln, i0e, log_ndtr

GUMBEL_DEVIATION = np.pi / np.sqrt(6)
LOGISTIC_DEVIATION = np.pi / np.sqrt(3)


def positive(loss, **starts):
    return mixed(loss, starts, ())


def mixed(loss, starts, reals):
    """Parameters in `reals` move as they are, and the rest in logs."""

    def params(v):
        return {k: v[i] if k in reals else jnp.exp(v[i]) for i, k in enumerate(starts)}

    start = jnp.array([value if k in reals else jnp.log(value) for k, value in starts.items()])
    return (lambda v: loss(**params(v))), start, params


def located(log_density, x, **starts):
    def loss(loc, scale, **shapes):
        return jnp.log(scale) - log_density((x - loc) / scale, **shapes).mean()

    return mixed(loss, starts, ("loc", "shape"))


def quartiles(x):
    """Of at most a few thousand values, since XLA sorts slowly."""
    return jnp.quantile(x[:4096], jnp.array([0.25, 0.5, 0.75]))


def beta(x):
    mean, of_x, of_y = x.mean(), jnp.log(x).mean(), jnp.log1p(-x).mean()
    size = mean * (1 - mean) / x.var() - 1

    def loss(a, b):
        return gammaln(a) + gammaln(b) - gammaln(a + b) - (a - 1) * of_x - (b - 1) * of_y

    return positive(loss, a=mean * size, b=(1 - mean) * size)


def beta_binomial(x, trials):
    p = x.mean() / trials
    size = (trials - 1) / jnp.maximum(x.var() / (trials * p * (1 - p)) - 1, 0.05)

    def loss(a, b):
        rises = gammaln(x + a) + gammaln(trials - x + b)
        return betaln(a, b) + gammaln(trials + a + b) - rises.mean()

    return positive(loss, a=p * size, b=(1 - p) * size)


def burr(x):
    logs = jnp.log(x)

    def loss(c, k, scale):
        z = c * (logs - jnp.log(scale))
        return jnp.mean((k + 1) * jax.nn.softplus(z) - z) - jnp.log(c * k)

    return positive(loss, c=LOGISTIC_DEVIATION / logs.std(), k=1.0, scale=jnp.exp(logs.mean()))


def cauchy(x):
    low, middle, high = quartiles(x)
    return located(lambda z: -jnp.log1p(z * z), x, loc=middle, scale=(high - low) / 2)


def gamma(x):
    mean, mean_log = x.mean(), jnp.log(x).mean()

    def loss(shape, rate):
        return gammaln(shape) - shape * jnp.log(rate) - (shape - 1) * mean_log + rate * mean

    return positive(loss, shape=mean**2 / x.var(), rate=mean / x.var())


def gev(x):
    def log_density(z, shape):
        y = jnp.log(jnp.maximum(1 + shape * z, 1e-12)) / shape
        return jnp.where(shape * z > -1, -(1 + shape) * y - jnp.exp(-y), -1e3)

    low, middle, high = quartiles(x)
    scale = (high - low) / 1.57
    return located(log_density, x, loc=middle - 0.37 * scale, scale=scale, shape=0.05)


def gompertz(x):
    mean = x.mean()

    def loss(shape, rate):
        return rate / shape * (jnp.exp(shape * x).mean() - 1) - jnp.log(rate) - shape * mean

    shape = 1 / x.std()
    return positive(loss, shape=shape, rate=shape / (jnp.exp(shape * x).mean() - 1))


def gpd(x):
    def loss(scale, shape):
        t = shape * x / scale
        terms = (1 + 1 / shape) * jnp.log(jnp.maximum(1 + t, 1e-12))
        return jnp.log(scale) + jnp.where(t > -1, terms, 1e3).mean()

    return mixed(loss, {"scale": quartiles(x)[1] / np.log(2), "shape": 0.1}, ("shape",))


def gumbel(x):
    scale = x.std() / GUMBEL_DEVIATION
    loc = x.mean() - np.euler_gamma * scale
    return located(lambda z: -z - jnp.exp(-z), x, loc=loc, scale=scale)


def inverse_gamma(x):
    loss, start, params = gamma(1 / x)
    return loss, start, lambda v: dict(zip(["shape", "scale"], params(v).values(), strict=True))


def logistic(x):
    scale = x.std() / LOGISTIC_DEVIATION
    return located(lambda z: z - 2 * jax.nn.softplus(z), x, loc=x.mean(), scale=scale)


def loglogistic(x):
    loss, start, _ = logistic(jnp.log(x))
    return loss, start, lambda v: {"shape": jnp.exp(-v[1]), "scale": jnp.exp(v[0])}


def lomax(x):
    def loss(scale, shape):
        return jnp.log(scale / shape) + (shape + 1) * jnp.log1p(x / scale).mean()

    return positive(loss, scale=x.mean(), shape=1 / jnp.log1p(x / x.mean()).mean())


def negative_binomial(x):
    average = x.mean()

    def loss(mean, size):
        rest = size * jnp.log1p(mean / size) + average * jnp.log1p(size / mean)
        return gammaln(size) - gammaln(x + size).mean() + rest

    size = average**2 / jnp.maximum(x.var() - average, average / 20)
    return positive(loss, mean=average, size=size)


def normal(x):
    mean, variance = x.mean(), x.var()

    def loss(loc, scale):
        return jnp.log(scale) + (variance + (mean - loc) ** 2) / (2 * scale**2)

    return mixed(loss, {"loc": mean, "scale": variance**0.5}, ("loc",))


def skew_normal(x):
    def log_density(z, shape):
        return log_ndtr(shape * z) - z * z / 2

    side, scale = jnp.sign(jnp.mean((x - x.mean()) ** 3)), 1.43 * x.std()
    return located(log_density, x, loc=x.mean() - 0.71 * side * scale, scale=scale, shape=2 * side)


def student_t(x):
    def log_density(z, df):
        height = gammaln((df + 1) / 2) - gammaln(df / 2) - jnp.log(df) / 2
        return height - (df + 1) / 2 * jnp.log1p(z * z / df)

    low, middle, high = quartiles(x)
    return located(log_density, x, df=4.0, loc=middle, scale=(high - low) / 1.5)


def von_mises(x):
    sine, cosine = jnp.sin(x).mean(), jnp.cos(x).mean()
    length = jnp.hypot(sine, cosine)

    def loss(loc, concentration):
        along = cosine * jnp.cos(loc) + sine * jnp.sin(loc)
        return jnp.log(i0e(concentration)) + concentration * (1 - along)

    concentration = length * (2 - length**2) / (1 - length**2)
    return mixed(loss, {"loc": jnp.arctan2(sine, cosine), "concentration": concentration}, ("loc",))


def weibull(x):
    loss, start, _ = gumbel(-jnp.log(x))
    return loss, start, lambda v: {"shape": jnp.exp(-v[1]), "scale": jnp.exp(-v[0])}


def _normal(x):
    return x.mean(1), x.std(1)


def _laplace(x):
    loc = np.median(x, 1)
    return loc, np.abs(x - loc[:, None]).mean(1)


def _pareto(x):
    scale = x.min(1)
    return scale, 1 / (np.log(x).mean(1) - np.log(scale))


def _inverse_gaussian(x):
    mean = x.mean(1)
    return mean, 1 / ((1 / x).mean(1) - 1 / mean)


# The closed forms in bare NumPy, for a dataset in each row.
FORMULAS = {
    "binomial": lambda x, trials: [x.mean(1) / trials],
    "exponential": lambda x: [1 / x.mean(1)],
    "geometric": lambda x: [1 / (1 + x.mean(1))],
    "half_normal": lambda x: [np.sqrt((x**2).mean(1))],
    "inverse_gaussian": _inverse_gaussian,
    "laplace": _laplace,
    "lognormal": lambda x: _normal(np.log(x)),
    "normal": _normal,
    "pareto": _pareto,
    "poisson": lambda x: [x.mean(1)],
    "rayleigh": lambda x: [np.sqrt((x**2).mean(1) / 2)],
    "uniform": lambda x: [x.min(1), x.max(1)],
}
