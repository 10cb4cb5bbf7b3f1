"""One trial of each case of `bench/calibration.py`."""

import pytest

from bench import calibration


@pytest.mark.parametrize("name", calibration.DISTRIBUTIONS)
def test_fresh_samples_match(name):
    report = calibration.evaluate_fresh_pair(name, calibration.create_rng(name, 0, 0), 200, 400)
    assert report.verdict == "matches", report


@pytest.mark.parametrize("name", calibration.FAULTS)
def test_a_planted_fault_is_named(name):
    fault = calibration.FAULTS[name]
    report = calibration.evaluate_fault(fault, calibration.create_rng(name, 0, 0))
    assert report.verdict == fault.verdict
    assert fault.finding in report.summary()
