"""Ends a hub's program when the server closes this script's input, which the server's death does too.

It is run as a script beside each program, and reads the program's process id from that input. It imports nothing of
agentlog's, so that it starts at once and stays small.
"""

import os
import signal
import sys
import time

GRACE_SECONDS = 1  # for the program to end by itself, and as long again after SIGTERM


def end_group(leader: int) -> None:
    if sys.platform == "win32":
        os.kill(leader, signal.SIGTERM)
        return
    for how in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < deadline:
            os.killpg(leader, 0)  # raises once the group is gone
            time.sleep(0.01)
        os.killpg(leader, how)


if __name__ == "__main__":
    for stop in (signal.SIGINT, signal.SIGTERM):  # a service manager may send them to all of the server's processes
        signal.signal(stop, signal.SIG_IGN)
    if given := sys.stdin.read():
        try:
            end_group(int(given))
        except OSError:
            sys.exit(0)
