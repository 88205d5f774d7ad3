"""What the plots share: their axes, their text and the check on what they are given."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxmle.engine.task import Task
from jaxmle.inference import asking
from jaxmle.result import Fit
from jaxmle.status import Status

# Names and labels are the user's text, in which a $ must not start a formula.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def panels(ax: Any, count: int) -> tuple[Figure, list[Axes]]:
    """The caller's axes, or `count` new ones."""
    if ax is None:
        columns = count if count <= 3 else 2 if count == 4 else 3
        rows = math.ceil(count / columns)
        size = (6.4, 4.4) if count == 1 else (4.4 * columns, 3.3 * rows)
        figure = plt.figure(figsize=size, layout="constrained")
        return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    axes = list(np.ravel(ax))
    if len(axes) < count:
        raise ValueError(f"This plot has {count} panels, but ax holds {len(axes)}.")
    return axes[0].figure.figure, axes[:count]  # a subfigure's figure is the whole one


def label(ax: Axes, title: str = "", x: str = "", y: str = "") -> None:
    ax.set_title(title, **PLAIN)
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)
    ax.spines[["top", "right"]].set_visible(False)


def legend(owner: Axes | Figure, entries: Sequence[tuple[Artist, str]], **place: Any) -> None:
    for text in owner.legend(*zip(*entries, strict=True), fontsize="small", **place).get_texts():
        text.set(**PLAIN)


def on_host(fit: Fit) -> Fit:
    """The fit in NumPy arrays, as one that came out of `jax.jit` is not."""
    if not isinstance(fit, Fit):
        raise TypeError(f"Expected the result of jm.fit or jm.fit_many, not {type(fit).__name__}.")
    return asking.on_host(fit, "A plot")


def single(fit: Fit) -> tuple[Fit, Task]:
    """One fit that has estimates to draw, and what it was fitted to."""
    fit = on_host(fit)
    if fit.shape:
        raise ValueError("This plot shows one fit. Pick one from the batch: fits[0].")
    if fit.status == Status.INVALID_DATA or not np.isfinite(fit.loglik):
        raise ValueError(f"This fit has no estimates to plot. {fit.status}: {fit.message}")
    return fit, fit._checked_task()


def title(fit: Fit, subject: str) -> str:
    return f"{fit.model.name} {subject}" + ("" if fit.converged else f" ({fit.status})")
