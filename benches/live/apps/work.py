"""What a request asks of a Python server."""

import time


def work(path: str) -> None:
    """For /BURN/WAIT, burns that many microseconds of CPU time and then waits that many. Any other path is free."""
    try:
        burn, wait = (int(part) / 1e6 for part in path.split("/")[1:])
    except ValueError:
        return
    done = time.thread_time() + burn
    while time.thread_time() < done:
        pass
    if wait:
        time.sleep(wait)
