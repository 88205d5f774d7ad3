"""Races between fitters, the check of their answers, and the rows of the table."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from catalogue import CATALOGUE

import jaxmle as jm

ROUNDS = 200  # at most
OUT_OF_THE_RACE = 3  # times the fastest peer's time


class Row(NamedTuple):
    work: str
    ours: float
    peer: str
    theirs: float
    target: float
    first_call: float | None = None

    @property
    def margin(self):
        return self.theirs / self.ours / self.target

    def __str__(self):
        times = [figure(1e3 * time) for time in (self.ours, self.theirs)]
        cells = [self.work, figure(self.first_call) if self.first_call else "", times[0], self.peer]
        cells += [times[1], figure(self.theirs / self.ours), f"{self.target:g}"]
        return f"| {' | '.join(cells)} | {'yes' if self.margin >= 1 else 'no'} |"


HEADING = "| work | first call, s | jaxmle, ms | fastest peer | peer, ms | ratio | target | met |\n"
HEADING += "|---" * 8 + "|"


def figure(number):
    return f"{float(f'{number:.3g}'):,g}"


def seconds(fit, *data):
    start = time.perf_counter()
    fit(*data)
    return time.perf_counter() - start


def warm_seconds(fit, *data):
    fit(*data)  # so that no fitter pays for the caches that the last one emptied
    return seconds(fit, *data)


def afresh(function, *arguments):
    """Call it in a process of its own, which has compiled nothing."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(function, *arguments).result()


class Result(NamedTuple):
    answer: object
    first_call: float
    warm: float


def race(ours, peers, data, seconds_allowed=3.0):
    """Each fitter's answer, first call and median warm time. Both dicts are by name."""
    answers, first, times = {}, {}, {}
    for name, fit in (ours | peers).items():
        start = time.perf_counter()
        answers[name] = fit(data)
        first[name] = time.perf_counter() - start
        is_compiled = name in ours or not name.startswith("scipy")
        times[name] = [seconds(fit, data) if is_compiled or first[name] < 1 else first[name]]
    limit = OUT_OF_THE_RACE * min(times[name][0] for name in peers)
    runners = ours | {name: fit for name, fit in peers.items() if times[name][0] < limit}
    # Taking turns spreads the machine's moods over all of them.
    end = time.perf_counter() + seconds_allowed
    for turn in range(1, ROUNDS):
        for name, fit in runners.items():
            is_quick = times[name][0] < 0.1
            if time.perf_counter() < end or (is_quick and turn < 5):
                times[name].append((warm_seconds if is_quick else seconds)(fit, data))
    return {name: Result(answers[name], first[name], np.median(times[name])) for name in times}


def draw(name, shape, seed):
    """Data, from usual parameters that the seed picks, and those of them that are never fitted."""
    rng, entry = np.random.default_rng([seed, *name.encode()]), CATALOGUE[name]
    truth = entry.draw_params(rng)
    fixed = {key: truth[key] for key in jm.families.get(name).given}
    return entry.scipy(truth).rvs(shape, rng).astype(float), fixed


def loglik(name, params, x):
    """By scipy, for the datasets that have estimates."""
    params = {key: np.asarray(value)[..., None] for key, value in params.items()}
    with np.errstate(all="ignore"):
        return np.nan_to_num(CATALOGUE[name].log_prob(params, x).sum(axis=-1), nan=-np.inf)


def checked(name, fit, peers, x, fixed=None):
    """The peers that mostly missed our maximum, once it is seen that none beat it.

    Every log likelihood is scipy's, which must equal the one that we report.
    """
    assert np.all(fit.converged), f"{name}: a fit failed"
    ours, inside = np.asarray(fit.loglik), np.asarray(fit.status) == jm.Status.CONVERGED
    np.testing.assert_allclose(ours[inside], loglik(name, fit.params, x)[inside], 1e-9, 1e-6)
    wrong = []
    for peer, (params, *_) in peers.items():
        # scipy's densities lose their digits far out, and below a shape of -1 there is no maximum.
        is_sound = np.all([np.abs(value) < 1e6 for value in params.values()], axis=0)
        if name in ("gev", "gpd"):
            is_sound &= params["shape"] > -1
        fitted = slice(len(is_sound)) if is_sound.ndim else ...
        gain = loglik(name, params | (fixed or {}), x[fitted]) - ours[fitted]
        assert np.all(gain[is_sound] < 1e-6 + 1e-12 * x.shape[-1]), f"{name}: {peer} beat us"
        wrong += [peer] * bool(np.median(gain) < -0.01)
    return wrong


def row(work, ours, peers, target, wrong=()):
    """Against the fastest peer. One that was `wrong` counts only if they all were."""
    peer = min(peers, key=lambda name: (name in wrong, peers[name].warm))
    label = peer + ", wrong" * (peer in wrong)
    return Row(work, ours.warm, label, peers[peer].warm, target, ours.first_call)
