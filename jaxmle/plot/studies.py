"""What a simulation study found."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from jaxmle.plot import histogram
from jaxmle.plot.canvas import label, legend, panels
from jaxmle.study import Study


def sampling(study: Study, *, ax: Any = None) -> Figure:
    """The distribution of each estimate at each size, and the truth. `ax` holds one for each."""
    fits, sizes = _checked(study).fits, np.atleast_1d(study.n)
    figure, axes = panels(ax, len(fits.free))
    estimates = study._estimates.reshape(len(sizes), fits.shape[-1], -1)
    converged = fits.converged.reshape(len(sizes), -1)
    for index, (panel, name) in enumerate(zip(axes, fits.free, strict=True)):
        entries: list[Any] = []
        for n, column, kept in zip(sizes, estimates[..., index], converged, strict=True):
            x = column[kept & np.isfinite(column)]
            if not x.size:
                continue
            bars = histogram.of_values(x, np.ones(len(x)), False, False)
            heights = bars.counts / (bars.right - bars.left) / kept.sum()
            edges = np.r_[bars.left, bars.right[-1]]
            hidden = 1 - bars.counts.sum() / kept.sum()
            text = f"n = {n:,}" + f" ({hidden:.1%} beyond)" * bool(hidden >= 0.001)
            entries.append((panel.stairs(heights, edges, linewidth=1.5), text))
        if np.isfinite(truth := study._truth[index]):
            entries.append(
                (panel.axvline(truth, color="0.2", linestyle="--", linewidth=1), "truth")
            )
        label(panel, f"estimates of {name}", name, "density")
        if entries:
            legend(panel, entries)
    return figure


def error(study: Study, *, ax: Any = None) -> Figure:
    """Each estimate's RMSE, spread and bias against n, beside the Cramér-Rao bound, on log axes."""
    fits, sizes = _checked(study).fits, np.atleast_1d(study.n)
    if len(sizes) < 2:
        raise ValueError("This plot needs a study of several sizes: simulate(..., n=[10, 100]).")
    figure, axes = panels(ax, len(fits.free))
    summaries = {"RMSE": study.rmse, "standard deviation": study.sd, "size of the bias": study.bias}
    for index, (panel, name) in enumerate(zip(axes, fits.free, strict=True)):
        entries: list[Any] = []
        for (text, summary), marker in zip(summaries.items(), "o.s", strict=True):
            value, noise = (np.abs(part[:, index]) for part in study._flat(summary))
            is_shown = np.isfinite(value) & (value > 2 * noise)  # a bias may be lost in the noise
            if is_shown.any():
                found = panel.errorbar(
                    sizes,
                    np.where(is_shown, value, np.nan),
                    np.nan_to_num(noise) * is_shown,
                    marker=marker,
                )
                entries.append((found, text))
        if np.isfinite(bound := study._bound[:, index]).any():
            entries.append(
                (panel.plot(sizes, bound, "--", color="0.2", linewidth=1)[0], "Cramér-Rao bound")
            )
        label(panel, f"error of {name}", "n", name)
        panel.set(xscale="log", yscale="log" if entries else "linear")
        panel.set_xticks(sizes, [f"{n:,}" for n in sizes])
        panel.xaxis.set_minor_locator(NullLocator())
        if entries:
            legend(panel, entries)
    return figure


def _checked(study: Study) -> Study:
    if not isinstance(study, Study):
        raise TypeError(f"Expected the result of jm.simulate, not {type(study).__name__}.")
    return study
