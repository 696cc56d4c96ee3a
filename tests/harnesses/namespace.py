"""Runs a test in a network namespace that has only loopback, so that nothing can leave it."""

import os
import subprocess
import sys
from functools import wraps

import psutil
import pytest

LOOPBACK_UP = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up'
ENTER = ["unshare", "-rn", "sh", "-ec", f'{LOOPBACK_UP}; exec "$@"', "sh"]
OUTER = "NAMESPACE_OUTSIDE_THE_TEST"  # a variable


def current():
    return os.readlink("/proc/self/ns/net")


def is_inside():
    if OUTER not in os.environ or os.environ[OUTER] == current():
        return False
    return [name for name, state in psutil.net_if_stats().items() if state.isup] == ["lo"]


def skip_without_namespaces():
    try:
        subprocess.run([*ENTER, "true"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = str(getattr(error, "stderr", error)).strip()
        pytest.skip(f"it could reach outside, and no network namespace can be made here: {cause}")


def run_inside(test):
    name = f"{test.__code__.co_filename}::{test.__name__}"
    command = [*ENTER, sys.executable, "-m", "pytest", "-rP", "-pno:cacheprovider", name]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # Not `run`, which at Ctrl-C would kill it before it has stopped its servers.
    with subprocess.Popen(command, env=os.environ | {OUTER: current()}, **options) as inner:
        print(output := inner.communicate()[0])
    assert inner.returncode == 0, output[-8000:]
    assert " 1 passed" in output


def isolated(prepare=lambda: None):
    """The test runs in another pytest, with its servers. `prepare` runs first, with the network."""

    def decorate(test):
        @wraps(test)
        def run(**fixtures):
            if OUTER in os.environ:
                assert is_inside(), "the test's namespace is not a new one with only loopback"
                test(**fixtures)
            else:
                skip_without_namespaces()
                prepare()
                run_inside(test)

        return run

    return decorate
