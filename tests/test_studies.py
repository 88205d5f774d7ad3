"""Simulation studies reproduce known theory."""

import io
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from test_resampling import CUSTOM

import jaxmle as jm


def assert_agrees(measured, expected):
    assert (abs(measured.value - expected) < 4 * measured.error).all()
    assert (measured.error < 0.05 * np.abs(expected)).all()


def test_a_normals_variance_is_low_by_one_part_in_n():
    study = jm.simulate("normal", {"loc": 0, "scale": 2}, n=10, replicates=50_000, seed=1)
    assert np.mean(study.fits.params["scale"] ** 2) == pytest.approx(4 * 9 / 10, abs=0.03)
    assert_agrees(study.sd["loc"], 2 / 10**0.5)
    assert study.sd["loc"].error == pytest.approx(2 / 10**0.5 / 100_000**0.5, rel=0.02)
    assert study.cramer_rao == pytest.approx({"loc": 2 / 10**0.5, "scale": 2 / 20**0.5}, rel=1e-4)
    # The profile interval is a t interval that is a little too short.
    reach = 3 * np.sqrt(np.expm1(stats.chi2.ppf(0.95, 1) / 10))
    assert_agrees(study.coverage["loc"], 1 - 2 * stats.t.sf(reach, 9))


@pytest.mark.parametrize("model", ["exponential", CUSTOM])
def test_an_exponentials_rate_is_high_by_n_over_n_less_1(model):
    study = jm.simulate(model, {"rate": 3}, n=10, replicates=20_000, method="wald")
    assert_agrees(study.bias["rate"], 3 * (10 / 9 - 1))
    assert study.cramer_rao["rate"] == pytest.approx(3 / 10**0.5)


def test_a_uniforms_error_falls_as_1_over_n_and_its_intervals_cover():
    n = np.array([5, 30])
    study = jm.simulate("uniform", {"low": 0, "high": 1}, n=n, replicates=4000)
    assert study.fits.shape == (2, 4000)
    assert_agrees(study.bias["high"], -1 / (n + 1))
    assert_agrees(study.rmse["low"], np.sqrt(2 / (n + 1) / (n + 2)))
    assert_agrees(study.coverage["high"], 0.95)
    assert np.isnan(study.cramer_rao["high"]).all()


@pytest.mark.parametrize(
    ("family", "params"),
    [("laplace", {"loc": 1, "scale": 2}), ("pareto", {"scale": 1, "shape": 2})],
)
def test_intervals_cover_where_the_chi_square_rule_does_not(family, params):
    for coverage in jm.simulate(family, params, n=8, replicates=4000).coverage.values():
        assert_agrees(coverage, 0.95)


def test_the_chunk_size_does_not_matter():
    def rates(**options):
        study = jm.simulate("exponential", {"rate": 1}, 2000, 100, method=None, **options)
        return study.fits.params["rate"]

    assert_allclose(rates(chunk=25), rates(), rtol=1e-13)
    assert len(set(rates())) == 100
    assert not set(rates(seed=1)) & set(rates())


def test_censoring_costs_information_and_may_leave_no_maximum():
    def observe(x, rng):
        return jm.Censored.right(x.clip(max=0.2), x < 0.2)

    study = jm.simulate("exponential", {"rate": 1}, 10, 4000, observe=observe, method=None)
    assert_agrees(study.failures[jm.Status.NO_MAXIMUM], np.exp(-2))
    assert study.cramer_rao["rate"] == pytest.approx((-10 * np.expm1(-0.2)) ** -0.5, rel=1e-4)
    assert "NO_MAXIMUM, left out" in str(study)


def test_another_model_is_measured_only_against_a_given_truth():
    def study(**options):
        return jm.simulate(
            "exponential", {"rate": 0.5}, 10, 5000, fit="normal", method="wald", **options
        )

    assert_agrees(study().mean["loc"], 2)
    assert np.isnan([study().bias["loc"].value, study().cramer_rao["loc"]]).all()
    assert_agrees(study(truth={"loc": 2}).rmse["loc"], 2 / 10**0.5)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"replicates": 10**13}, "GiB of memory"),
        ({"n": 10**13}, "GiB of memory"),
        ({"n": 0}, "n must be"),
        ({"params": {}}, "needs a value for rate"),
        ({"params": {"rate": -1}}, "rate must lie in"),
        ({"params": {"rate": 1, "scale": 1}}, "Unknown parameter"),
    ],
)
def test_refusals(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        jm.simulate("exponential", **{"params": {"rate": 1}, "n": 5} | options)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    jm.simulate("exponential", {"rate": 1}, 2000, 100, method=None, chunk=25)
    assert_array_equal("0/100" in stream.getvalue(), is_terminal)


def test_ctrl_c_stops_a_long_study():
    program = """if True:
        import signal, jaxmle as jm
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def observe(x, rng):
            print(flush=True)
            return x
        jm.simulate("exponential", {"rate": 1}, 10**5, 10**6, observe=observe, method=None)
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        for _ in range(50):
            process.stdout.readline()
        time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=120)[1]
