"""What `shadowpost engine check` prints."""

from unittest.mock import patch

import pytest

from shadowpost.engine.model.device_check import DeviceCheckResult
from shadowpost.engine.server.service_check import ServiceTimings

CPU_RESULT = DeviceCheckResult("cpu", True, 40, 120, 400)
TIMINGS = ServiceTimings(4, 60, 0.1234, 0.0321, 700, 95, 240, 161.26)


@pytest.fixture
def time_service_mock():
    with patch("shadowpost.engine.server.service_check.time_service", return_value=TIMINGS) as mock:
        yield mock


def run_check(shadowpost, *results):
    with patch("shadowpost.engine.model.device_check.compare_devices_in_subprocess", return_value=results):
        return shadowpost("engine", "check")


def test_engine_check_prints_results_timings_and_targets(shadowpost, time_service_mock):
    result = run_check(shadowpost, CPU_RESULT, DeviceCheckResult("H100", True, 2.54, 3, 12345.6))
    lines = [" ".join(line.split()) for line in result.lines]
    assert result.exit_code == 0
    assert "H100 yes 2.5 ms 3.0 ms 12,346" in lines
    assert lines[-3:] == ["Split 0.123 s 0.15 s", "Recovery 0.032 s 0.05 s", "Splits a second 161.3 150"]
    time_service_mock.assert_awaited_once_with("cuda")


def test_engine_check_times_the_cpu_without_a_gpu(shadowpost, time_service_mock):
    assert run_check(shadowpost, CPU_RESULT).exit_code == 0
    time_service_mock.assert_awaited_once_with("cpu")


def test_engine_check_fails_without_timing_if_device_differs(shadowpost, time_service_mock):
    result = run_check(shadowpost, CPU_RESULT, DeviceCheckResult("H100", False, 2.54, 3, 12345.6))
    assert result.exit_code == 3
    assert result.lines[-1].split()[:2] == ["H100", "NO"]
    time_service_mock.assert_not_awaited()
