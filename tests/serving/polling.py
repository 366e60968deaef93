"""Poll a condition that a background thread makes true."""

import time


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("the condition did not hold within 60 seconds")
