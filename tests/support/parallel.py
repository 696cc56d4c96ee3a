"""Runs test files side by side with pytest-xdist, and keeps each worker cheap."""

import gc
import importlib
import os
import pkgutil
import sys
from pathlib import Path

import psutil
import pytest

import earpiece

WORKERS_PER_CORE = 2  # a test waits for about half of its time
WORKER_BYTES = 2 * 2**30  # with the servers, model or browser that it starts
MOST_WORKERS = 8  # with more, the longest file sets the time
# One worker runs all the tests of each of these fixtures, which are dear to start.
DEAR_FIXTURES = ("local_model", "browser", "fleet", "vllm_python")
# These groups start first, so that no worker is left alone with one of them at the end.
LONGEST = (
    "local_model",
    "browser",
    "tests/docs/test_tutorial.py",
    "fleet",
    "tests/api/test_memory.py",
    "tests/docs/test_docs.py",
    "tests/store/test_faults.py",
    "tests/cli/test_demo.py",
    "tests/api/test_fuzzing.py",
    "tests/evaluation/test_eval.py",
    "tests/evaluation/test_suite.py",
)


def pytest_xdist_auto_num_workers(config):
    """No workers for named files or -k, which are quicker without, or for -s, which needs that."""
    has_folder = any(Path(argument).is_dir() for argument in config.args)
    if not has_folder or config.option.keyword or config.option.capture == "no":
        return 0
    by_memory = psutil.virtual_memory().total // WORKER_BYTES
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(WORKERS_PER_CORE * cores, by_memory, MOST_WORKERS)


def pytest_configure(config):
    """Sets what the workers, and the hundreds of processes that tests start, inherit."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # each would compile the package again
    sys.dont_write_bytecode = False
    if config.option.numprocesses:  # on busy cores, a pool's threads only wait for each other
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spares the garbage collector half a million objects that live to the end."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def group_of(item):
    """One worker runs a whole group, so that the servers of a file start once."""
    file = item.nodeid.partition("::")[0]
    return next((name for name in DEAR_FIXTURES if name in item.fixturenames), file)


def import_package():
    """Hypothesis draws on the constants of whatever is imported, so all workers import the same."""
    importlib.import_module("earpiece.local_model.download")  # the rest of it loads torch
    for module in pkgutil.walk_packages(earpiece.__path__, "earpiece."):
        if not module.name.startswith(("earpiece.__main__", "earpiece.local_model.")):
            importlib.import_module(module.name)


def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        import_package()
        for item in items:
            item.add_marker(pytest.mark.xdist_group(group_of(item)))
        places = {group: place for place, group in enumerate(LONGEST)}
        items.sort(key=lambda item: places.get(group_of(item), len(places)))
