"""Small inputs that trip other fitters, with answers solved in high precision."""

import json
from pathlib import Path

import numpy as np
import pytest

import jaxmle as jm

CASES = json.loads(Path(__file__).with_name("hard_cases.json").read_text())


def fit_case(case):
    values = case["values"]
    if "x" in values:
        data = np.array(values["x"], case.get("dtype", float))
    else:  # null is an open end
        data = jm.Censored(
            [-np.inf if end is None else end for end in values["lower"]],
            [np.inf if end is None else end for end in values["upper"]],
        )
    options = {name: case.get(name) for name in ("fixed", "init")}
    window = values.get("truncate_low"), None
    return jm.fit(case["family"], data, weights=values.get("weights"), truncate=window, **options)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case):
    outcome = case.get("outcome")
    if outcome == "error":
        with pytest.raises(jm.DataError, match="position"):
            fit_case(case)
        return
    if outcome == "no_mle":
        with pytest.raises(jm.FitError, match="NO_MAXIMUM"):
            fit_case(case)
        return
    fit = fit_case(case)
    assert fit.status == (jm.Status.BOUNDARY if outcome else jm.Status.CONVERGED)
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-6)
    for name, value in case["params"].items():
        if se := (case.get("se") or {}).get(name):
            assert abs(fit.params[name] - value) <= 1e-6 * se + 1e-15 * abs(value)
            assert fit.se[name] == pytest.approx(se, rel=1e-4, abs=0)
        else:
            assert fit.params[name] == pytest.approx(float(value), rel=1e-11, abs=0)
