"""Loaded into a gateway. After SIGUSR1, it lists the Python calls that its event loop makes."""

import os
import signal
import sys


def start(*_):
    calls = open(os.environ["CALLS_FILE"], "w", buffering=1)  # noqa: SIM115 (open until the exit)

    def note(frame, event, argument):
        if event == "call":
            calls.write(f"{frame.f_globals.get('__name__')}:{frame.f_code.co_qualname}\n")

    sys.setprofile(note)


signal.signal(signal.SIGUSR1, start)
