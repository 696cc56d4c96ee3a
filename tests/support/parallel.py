"""Runs test files side by side with pytest-xdist, and keeps each worker cheap."""

import gc
import os
import sys
from pathlib import Path

import psutil
import pytest

WORKERS_PER_CORE = 2  # a test waits for about half of its time
WORKER_BYTES = 2 * 2**30  # with the servers, model or browser that it starts
MOST_WORKERS = 8  # with more, the longest file sets the time
# These start first, so that no worker is left alone with one of them at the end.
LONGEST = (
    "local_model",
    "tests/docs/test_tutorial.py",
    "tests/docs/test_docs.py",
    "tests/store/test_faults.py",
    "tests/api/test_memory.py",
    "tests/cli/test_demo.py",
    "tests/evaluation/test_eval.py",
    "tests/api/test_fuzzing.py",
    "tests/evaluation/test_suite.py",
    "tests/providers/test_audio_matrix.py",
    "tests/page/test_results.py",
    "tests/page/test_samples.py",
    "tests/page/test_after_eval.py",
    "tests/cli/test_reload.py",
    "tests/evaluation/test_known_answers.py",
    "tests/cli/test_shutdown.py",
)


def pytest_xdist_auto_num_workers(config):
    """No workers for named files or -k, which are quicker without, or for -s, which needs that."""
    has_folder = any(Path(argument).is_dir() for argument in config.args)
    if not has_folder or config.option.keyword or config.option.capture == "no":
        return 0
    by_memory = psutil.virtual_memory().total // WORKER_BYTES
    return min(WORKERS_PER_CORE * psutil.cpu_count(), by_memory, MOST_WORKERS)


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
        gc.enable()


def group_of(item):
    """One worker runs a whole group, so that a file's servers start once, and so does Whisper."""
    return "local_model" if "local_model" in item.fixturenames else item.nodeid.partition("::")[0]


def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        for item in items:
            item.add_marker(pytest.mark.xdist_group(group_of(item)))
        places = {group: place for place, group in enumerate(LONGEST)}
        items.sort(key=lambda item: places.get(group_of(item), len(places)))
