import time

DAY_SECONDS = 24 * 3600


def measure_clock_offset() -> float:
    """Return wall time minus monotonic time, which grows while the machine is suspended or its clock is set forward."""
    return time.time() - time.monotonic()
