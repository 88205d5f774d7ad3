"""The Fit: its summary, its immutability and its stored form."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxmle as jm


def test_summary():
    assert str(jm.fit("normal", [1, 2, 3, 6])).splitlines() == [
        "normal fit to 4 observations",
        "         estimate  std. error",
        "  loc           3       0.935",
        "  scale   1.87083       0.661",
        "log likelihood -8.1813, AIC 20.36, BIC 19.14",
        "CONVERGED: The maximum was verified directly.",
    ]


def test_summary_shows_the_digits_that_the_error_leaves():
    assert "1000000000.5 " in str(jm.fit("normal", 1e9 + np.array([0.25, 0.75])))


def test_summary_of_a_batch_counts_each_status():
    fits = jm.fit_many("poisson", [[1, 2], [0, 0], [-1, 1], [3, 3]])
    assert "4 poisson fits: 2 CONVERGED, 1 BOUNDARY, 1 INVALID_DATA" in str(fits)


def test_a_fit_cannot_be_changed():
    fits = jm.fit_many("poisson", [[1, 2], [3, 3]])
    with pytest.raises(AttributeError):
        fits.loglik = 0
    with pytest.raises(ValueError, match="read-only"):
        fits.params["rate"][0] = 0


def test_indexing():
    fits = jm.fit_many("poisson", [[1], [2, 2], [3]])
    assert fits[-1].params == {"rate": 3}
    assert_array_equal(fits[1:].params["rate"], [2, 3])
    assert_array_equal(fits[fits.n_obs == 1].params["rate"], [1, 3])
    with pytest.raises(IndexError):
        fits[3]
    with pytest.raises(TypeError, match="one fit, not a batch"):
        fits[0][0]


def stored_fits():
    return {
        "one": jm.fit("binomial", [3, 5], fixed={"trials": 10}, weights=[1, 3], trace=True),
        "stacked": jm.fit_many("poisson", [[1, 2], [-1, 1]]),
        "ragged": jm.fit_many("poisson", [[1, 2], [], [4]]),
    }


def stored_partial_fits():
    data = jm.Censored.right([2, 3, 7], [1, 1, 0])
    return {
        "censored": jm.fit("exponential", data, truncate=(1, None)),
        "zeros": jm.fit(jm.zero_inflated("exponential"), [0, 0, 0, 1, 2, 3, 6, 8]),
        "mixture": jm.fit(jm.mixture("normal", 2), [0, 1, 2, 50, 52, 54]),
    }


def stored_named_fits():
    return jm.fit_many("poisson", {"north": [1, 2], "south": [4]})


def opened(source, make):
    path = Path(__file__).parent / "stored" / source
    return pickle.loads(pickle.dumps(make()) if source == "now" else path.read_bytes())


@pytest.mark.parametrize("source", ["now", "format_2.pickle"])
def test_stored_partial_fits_open_whole(source):
    fits = opened(source, stored_partial_fits)
    assert fits["censored"].params["rate"] == pytest.approx(2 / 9)
    [ax] = jm.plot.fit(fits["censored"]).axes
    assert "1 censored" in ax.get_legend().texts[0].get_text()
    assert "truncation" in ax.get_ylabel()
    assert fits["zeros"].cdf(0) == pytest.approx(3 / 8)
    assert fits["mixture"].model == jm.mixture("normal", 2)
    assert fits["mixture"].params["loc"] == pytest.approx([1, 52])


@pytest.mark.parametrize("source", ["now", "format_1.pickle", "format_2.pickle"])
def test_stored_fits_open_whole(source):
    fits = opened(source, stored_fits)
    one = fits["one"]
    assert one.params == pytest.approx({"p": 0.45, "trials": 10})
    assert one.se["p"] == pytest.approx(np.sqrt(0.45 * 0.55 / 40))
    assert one.trace.loglik[-1] == pytest.approx(one.loglik)
    assert one.model == jm.families.binomial
    assert "CONVERGED" in str(one)
    assert jm.plot.fit(one).axes[0].patches
    assert "negative value" in fits["stacked"][1].message
    assert_array_equal(fits["ragged"].params["rate"], [1.5, np.nan, 4])
    assert "empty" in fits["ragged"][1].message


@pytest.mark.parametrize("source", ["now", "format_3.pickle"])
def test_stored_labels_open_whole(source):
    fits = opened(source, stored_named_fits)
    assert fits.labels == ("north", "south")
    assert (fits["north"].params["rate"], fits["south"].n_obs) == (1.5, 1)


def test_a_fit_error_crosses_processes():
    with pytest.raises(jm.FitError) as caught:
        jm.fit("normal", [1, 1])
    assert pickle.loads(pickle.dumps(caught.value)).fit.status == jm.Status.NO_MAXIMUM
