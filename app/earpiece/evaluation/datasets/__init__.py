"""Reads a data set into tasks: `locate` finds its files, `layouts` picks a reader for each,
`selection` picks the rows to score, and `rows` turns each into a task. `read` is the way in.
"""

from importlib.util import find_spec

from earpiece.errors import UsageError


def require_data_extra(module: str, purpose: str) -> None:
    if not find_spec(module):
        raise UsageError(
            f"{purpose} needs the extra 'data' (missing: {module}). "
            "In Earpiece's folder, run: pip install '.[data]'"
        )
