"""The check for the libraries of the extra `data`."""

from importlib.util import find_spec

from earpiece.errors import UsageError


def require_data_extra(module: str, purpose: str) -> None:
    if not find_spec(module):
        raise UsageError(
            f"{purpose} needs the extra 'data' (missing: {module}). "
            "In Earpiece's folder, run: pip install '.[data]'"
        )
