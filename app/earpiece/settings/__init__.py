"""The gateway's settings: their names and defaults, and how they are loaded."""

from earpiece.settings.load import load_settings
from earpiece.settings.model import (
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
    "ApiKey",
    "AudioPolicy",
    "Cut",
    "Guard",
    "LongAudio",
    "ModelSettings",
    "Prices",
    "Settings",
    "UpstreamSettings",
    "load_settings",
]
