"""The gateway's settings: their names and defaults, and how they are loaded."""

from earpiece.settings.load import describe_invalid, load_settings
from earpiece.settings.model import (
    ApiKey,
    AudioPolicy,
    Cut,
    LongAudio,
    ModelSettings,
    Prices,
    Settings,
    UpstreamSettings,
)

__all__ = [
    "ApiKey",
    "AudioPolicy",
    "Cut",
    "LongAudio",
    "ModelSettings",
    "Prices",
    "Settings",
    "UpstreamSettings",
    "describe_invalid",
    "load_settings",
]
