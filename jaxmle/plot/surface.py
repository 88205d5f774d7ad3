"""The log likelihood as a function of one or two parameters."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxmle.constraints import Simplex
from jaxmle.engine.pose import pose
from jaxmle.engine.task import Plan, Task
from jaxmle.errors import require_known
from jaxmle.plot.canvas import label, legend, panels, single, title
from jaxmle.precision import arithmetic
from jaxmle.result import Fit

REACH = 4  # standard errors on each side of the estimate
GRID = np.linspace(-1, 1, 41)


def likelihood(fit: Fit, *, params: Sequence[str] | None = None, ax: Any = None) -> Figure:
    """The log likelihood's curve for one parameter, or its contours for two.

    A fit made with `trace=True` shows the optimiser's path too.

    Args:
        fit: one fit.
        params: one or two names from `fit.free`. Any others are held at their estimates.
        ax: the axes to draw on.
    """
    fit, task = single(fit)
    names = [params] if isinstance(params, str) else list(params or fit.free)
    for name in names:
        require_known(name, fit.free, "parameter")
    if len(set(names)) != len(names) or len(names) not in (1, 2):
        raise ValueError(f"Choose one or two of {fit.free} with params=.")
    chosen = [fit.free.index(name) for name in names]
    centre, cov = fit._solution.theta[chosen], fit.cov[np.ix_(chosen, chosen)]
    if not np.isfinite(centre).all():
        raise ValueError(f"An infinite estimate cannot be drawn. {fit.message}")
    path = framed = np.zeros((0, len(chosen)))
    if fit._solution.path is not None:
        thetas, logliks, _ = (column[: fit.steps + 1] for column in fit._solution.path)
        # A step that ends lower than the start may leave the picture.
        path, framed = (
            thetas[keep][:, chosen] for keep in (logliks > -np.inf, logliks >= logliks[0])
        )

    loglik = _slice(fit, task, chosen)
    reach = np.sqrt(cov.diagonal()) * REACH
    reach = np.where(reach > 0, reach, _search_reach(loglik, centre, fit.loglik))
    # The estimate's surroundings, and the whole path, are each covered by a grid of their own.
    seen = np.vstack([centre - reach, centre + reach, framed])
    margin = np.ptp(seen, axis=0) / 20
    low, high = _allowed(fit, task, chosen, seen.min(axis=0) - margin, seen.max(axis=0) + margin)
    x = _points(low[0], high[0], centre[0], reach[0])

    figure, [ax] = panels(ax, 1)
    held = " with the rest held" * (len(names) < len(fit.free))
    if len(names) == 1:
        x = np.union1d(x, np.linspace(low[0], high[0], 400))
        entries = _curve(ax, x, loglik, centre, path)
        label(ax, title(fit, "log likelihood" + held), names[0], "log likelihood")
    else:
        # Follow the ridge of correlated estimates, which a square grid would step over.
        tilt = np.nan_to_num(cov[0, 1] / cov[0, 0])
        width = reach[1] * np.sqrt(max(1 - (tilt * reach[0] / reach[1]) ** 2, 0))
        y = np.array([_points(low[1], high[1], centre[1] + tilt * d, width) for d in x - centre[0]])
        grid = np.stack(np.broadcast_arrays(x[:, None], y), axis=-1)
        entries = _contours(ax, grid, fit.loglik - loglik(grid), centre, path)
        label(ax, title(fit, "log likelihood" + held), *names)
    legend(ax, entries)
    return figure


def _slice(fit: Fit, task: Task, chosen: list[int]) -> Callable[[np.ndarray], np.ndarray]:
    """The log likelihood at points whose last axis holds the chosen parameters."""

    is_share = fit._layout.each(lambda _, constraint: isinstance(constraint, Simplex))
    gives_way = is_share & ~np.isin(np.arange(len(is_share)), chosen)

    def placed(theta: jax.Array, point: jax.Array) -> jax.Array:
        """A mixture's other weights share what is left of 1, in their fitted proportions."""
        theta = theta.at[np.array(chosen)].set(point)
        left = 1 - theta[is_share & ~gives_way].sum()
        return theta.at[gives_way].multiply(left / theta[gives_way].sum())

    @jax.jit
    def at_each(task: Task, points: jax.Array, theta: jax.Array) -> jax.Array:
        posed = pose(Plan(fit.model, None, False), task)
        thetas = jax.vmap(placed, (None, 0))(theta, points)
        return -posed.n_obs * jax.lax.map(posed.problem.loss, thetas)

    def loglik(points: np.ndarray) -> np.ndarray:
        with arithmetic():
            values = at_each(task, points.reshape(-1, len(chosen)), fit._solution.theta)
        return np.where(np.isfinite(values), values, np.nan).reshape(points.shape[:-1])

    return loglik


def _search_reach(loglik: Callable[..., np.ndarray], centre: np.ndarray, top: float) -> np.ndarray:
    """Without a standard error: the least move of each parameter that costs as much."""
    moves = np.where(centre == 0, 1.0, np.abs(centre)) * 2.0 ** np.arange(-50, 50)[:, None]
    steps = moves[..., None] * np.eye(len(centre))
    costly = (top - loglik(np.stack([centre + steps, centre - steps])) > REACH**2 / 2).any(axis=0)
    return moves[np.where(costly.any(axis=0), costly.argmax(axis=0), 50), range(len(centre))]


def _allowed(fit: Fit, task: Task, chosen: list[int], *ends: np.ndarray) -> list[np.ndarray]:
    plan = Plan(fit.model, None, False)
    with arithmetic():
        low, high = map(np.asarray, jax.jit(lambda task: pose(plan, task).problem.limits)(task))
    return [np.clip(end, low[chosen], high[chosen]) for end in ends]


def _points(low: float, high: float, centre: float, reach: float) -> np.ndarray:
    wide = low + (high - low) * (GRID + 1) / 2
    return np.sort(np.concatenate([wide, centre + reach * GRID])).clip(low, high)


def _curve(
    ax: Axes, x: np.ndarray, loglik: Callable[..., np.ndarray], centre: np.ndarray, path: np.ndarray
) -> list[tuple[Artist, str]]:
    ax.plot(x, loglik(x[:, None]), color="C0")
    marks = np.vstack([path, centre])
    marks = np.column_stack([marks, loglik(marks)])
    return _route(ax, marks[:-1], marks[-1], linestyle="")


def _contours(
    ax: Axes, grid: np.ndarray, drop: np.ndarray, centre: np.ndarray, path: np.ndarray
) -> list[tuple[Artist, str]]:
    deepest = max(np.nanquantile(drop, 0.9), 10)
    levels = np.outer(10.0 ** np.arange(np.log10(deepest) + 1), [1, 3]).ravel()
    levels = np.union1d(levels[:3], levels[:: 1 + len(levels) // 10])
    lines = ax.contour(*grid.T, drop.T, levels, colors="C0", linewidths=0.9)
    ax.clabel(lines, fmt=lambda level: f"−{level:g}", fontsize="small")
    return [(lines.legend_elements()[0][0], "fall from the estimate"), *_route(ax, path, centre)]


def _route(ax: Axes, path: np.ndarray, end: np.ndarray, **style: Any) -> list[tuple[Artist, str]]:
    entries: list[tuple[Artist, str]] = []
    if len(path):
        line = ax.add_artist(Line2D(*path.T, color="C1", marker=".", **style))
        entries.append((line, "optimiser's path"))
        entries.append((ax.plot(*path[0], "o", color="C1", mfc="white", clip_on=False)[0], "start"))
    return [*entries, (ax.plot(*end, "*", color="0.1", ms=11, clip_on=False)[0], "estimate")]
