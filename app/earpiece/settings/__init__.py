"""The gateway's settings: their names and defaults, and how they are loaded."""

from earpiece.settings.load import describe_invalid, load_settings, require_variable, variable
from earpiece.settings.model import (
    MIN_CHUNK_SECONDS,
    ApiKey,
    AudioPolicy,
    Cut,
    Guard,
    LongAudio,
    ModelSettings,
    Prices,
    Settings,
    UpstreamSettings,
)

__all__ = [
    "MIN_CHUNK_SECONDS",
    "ApiKey",
    "AudioPolicy",
    "Cut",
    "Guard",
    "LongAudio",
    "ModelSettings",
    "Prices",
    "Settings",
    "UpstreamSettings",
    "describe_invalid",
    "load_settings",
    "require_variable",
    "variable",
]
