"""An OpenAI-compatible gateway for sending audio to models and measuring the results."""

__version__ = "0.1.0"
__all__ = ["Results", "evaluate", "load"]

TYPE_CHECKING = False  # importing `typing` would take longer than all the rest
if TYPE_CHECKING:
    from earpiece.library import evaluate
    from earpiece.results import Results, load


def __getattr__(name: str) -> object:
    """Imports the Python API when it is first used, so that the gateway never does."""
    if name not in __all__:
        raise AttributeError(f"module 'earpiece' has no attribute '{name}'")
    from importlib import import_module

    return getattr(import_module(".library" if name == "evaluate" else ".results", __name__), name)
