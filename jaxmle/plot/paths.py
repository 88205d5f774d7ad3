"""How optimisers approach the maximum."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from jaxmle.constraints import EPSILON
from jaxmle.engine.task import has_closed_form
from jaxmle.errors import counted, require_known
from jaxmle.fitting import refit
from jaxmle.plot.canvas import label, legend, on_host, panels
from jaxmle.result import Fit


def convergence(
    *fits: Fit | Sequence[Fit] | Mapping[str, Fit],
    labels: Sequence[str] | None = None,
    params: Sequence[str] | None = None,
    ax: Any = None,
) -> Figure:
    """The log likelihood gap, the gradient norm and each parameter's path, step by step.

    Paths are measured against the maximum: the closed form, or else a fit by the default method.
    A batch is drawn as its median and a band from 5% to 95%.

    Args:
        fits: one or more fits or batches made with `trace=True`, a list of them, or a mapping
            from labels to them.
        labels: a name for each, for the legend.
        params: the parameters to show; by default, all that were estimated.
        ax: axes to draw on: two, and one more for each parameter.
    """
    named = _named(fits, labels)
    free = named[0][1]._free
    if any(fit._free != free for _, fit in named):
        raise ValueError("Fits in one plot must estimate the same parameters.")
    names = [params] if isinstance(params, str) else list(params or free)
    for name in names:
        require_known(name, free, "parameter")
    # Each dataset of a batch has its own maximum, so their paths are comparable only from there.
    relative = any(fit.shape for _, fit in named)
    figure, axes = panels(ax, 2 + len(names))

    entries, targets, lengths = [], {}, []
    for index, (text, fit) in enumerate(named):
        best, trace, color = refit(fit), fit.trace, f"C{index}"
        assert trace is not None
        # A failed fit is worth seeing, but in a band it would have no maximum to be measured from.
        shown = np.asarray(best.converged | (not fit.shape))
        if not shown.any():
            raise ValueError(f"No dataset of this batch has a maximum: {best.message}.")
        steps = int(np.max(fit.steps)) + 1
        loglik = trace.loglik[shown][:, :steps]
        top = np.fmax.reduce(np.column_stack([np.asarray(best.loglik)[shown], loglik]), axis=1)
        rounding = EPSILON * np.maximum(np.abs(top), 1)[:, None]
        line = _draw(axes[0], np.maximum(top[:, None] - loglik, rounding), color)
        _draw(axes[1], np.maximum(trace.grad_norm[shown][:, :steps], EPSILON), color)
        for panel, name in zip(axes[2:], names, strict=True):
            paths = trace.params[name][shown][:, :steps].reshape(*loglik.shape, -1)
            ends = np.asarray(best.params[name])[shown].reshape(len(paths), 1, -1)
            for element in np.moveaxis(paths - ends if relative else paths, -1, 0):
                _draw(panel, element, color, framed=(loglik >= loglik[:, :1]).mean(axis=0) > 0.5)
            for end in [0.0] if relative else ends[np.isfinite(ends)]:
                target = panel.axhline(end, color="0.2", linestyle="--", linewidth=1, zorder=1)
                targets["closed form" if has_closed_form(fit.model) else "maximum"] = target
        entries.append((line, f"{text}: {_outcome(fit, shown)}"))
        lengths.append(steps)

    titles = ["log likelihood gap", "gradient norm", *names]
    units = ["below the maximum", "standard errors"]
    units += ["less its value at the maximum" if relative else "estimate"] * len(names)
    for panel, heading, unit in zip(axes, titles, units, strict=True):
        label(panel, heading, "step", unit)
        _scale_steps(panel, lengths)
    for panel in axes[:2]:
        panel.set_yscale("log")
    for panel in axes:
        panel.autoscale_view()
    entries += [(line, text) for text, line in targets.items()]
    if ax is None:
        legend(figure, entries, loc="outside lower center", ncols=3, frameon=False)
    else:
        legend(axes[0], entries)
    return figure


def _named(arguments: Sequence[Any], labels: Sequence[str] | None) -> list[tuple[str, Fit]]:
    given = arguments[0] if len(arguments) == 1 and not isinstance(arguments[0], Fit) else arguments
    if isinstance(given, Mapping):
        labels, given = labels or list(given), list(given.values())
    fits = [on_host(fit) for fit in (given if isinstance(given, Sequence) else [given])]
    if not fits or any(fit.trace is None for fit in fits):
        raise ValueError("A convergence plot needs fits made with trace=True.")
    if labels is None:
        labels = [f"fit {i + 1}" for i in range(len(fits))] if fits[1:] else [fits[0].model.name]
    if len(labels) != len(fits):
        raise ValueError(f"Got {counted(len(labels), 'label')} for {counted(len(fits), 'fit')}.")
    return list(zip(map(str, labels), fits, strict=True))


def _draw(ax: Axes, paths: np.ndarray, color: str, framed: Any = True) -> Artist:
    """One path, or the band of a path for each dataset.

    Only `framed` steps widen the axes, so that one wild step does not flatten all the others.
    """
    steps = np.arange(paths.shape[1])
    # An optimiser that diverged counts as far away, and a matplotlib axis cannot reach 1e308.
    bands = np.quantile(np.nan_to_num(paths, nan=np.inf), [0.05, 0.5, 0.95], 0, method="nearest")
    low, median, high = np.where(np.abs(bands) < 1e200, bands, np.nan)
    if len(paths) > 1:
        ax.fill_between(steps, low, high, color=color, alpha=0.25, linewidth=0)
    ax.update_datalim(np.column_stack([steps, np.where(framed, median, median[0])]))
    return ax.add_artist(Line2D(steps, median, color=color, marker="." * (len(steps) <= 30)))


def _outcome(fit: Fit, shown: np.ndarray) -> str:
    if not fit.shape:
        return counted(fit.steps, "step") + ("" if fit.converged else f", {fit.status}")
    among = "" if shown.all() else f"{shown.sum():,} of "
    return f"median and 5–95% of {among}{counted(shown.size, 'fit')}"


def _scale_steps(ax: Axes, lengths: list[int]) -> None:
    """A log axis where a linear one would hide the quickest optimiser."""
    if max(lengths) > 10 * min(lengths):
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.xaxis.set_major_formatter(ScalarFormatter())
        ax.set_xlim(-0.1, 1.1 * max(lengths))
    else:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
