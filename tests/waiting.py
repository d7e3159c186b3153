"""Polling for a condition that another thread or process fulfils."""

import time


def wait_until(condition, timeout_seconds=30):
    """Poll `condition` and return its first truthy result, or fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Condition not met within {timeout_seconds} s"
        time.sleep(0.02)
    return value
